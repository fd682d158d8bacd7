/* The running plugin, over its real sockets, with callbacks that the test can hold up. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "base/thread.h"
#include "plugin/kubelet/plugin.h"
#include "plugin/kubelet/pod_resources.h"
#include "plugin/kubelet/rpc_client.h"
#include "plugin/kubelet/unix_socket.h"
#include "proto/dra.pb-c.h"
#include "proto/registration.pb-c.h"
#include "tests/unit/unit.h"

#define V1 "/k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin/"
#define PATIENCE_MS 45000
#define PREPARE_THREADS 16

#define assert_eventually(condition)                                                                         \
	for (msec_t until_ = clock_now() + PATIENCE_MS; !(condition); clock_sleep(5))                        \
	assert_true(clock_now() < until_)

struct fixture {
	void *root;
	char *service, *registration;
	struct kubelet_options options;
	struct kubelet_plugin *plugin;
	atomic_bool held_up;
	atomic_int started, ended;
	_Atomic msec_t allowed;
};

static int prepare(void *context, const struct claim_ref *claim, const struct allocation *allocation,
		   msec_t deadline, struct prepared *ret, struct error *err)
{
	struct fixture *f = context;

	(void)allocation;
	f->allowed = deadline - clock_now();
	f->started++;
	while (f->held_up)
		clock_sleep(5);
	f->ended++;
	*APPEND(ret->devices, ret->count) =
		(struct prepared_device){ .device = xstrdup(claim->uid), .cdi_id = xstrdup("a/b=c") };
	return text_equal(claim->uid, "1") ? error_set(err, -EIO, "no such device") : 0;
}

static int unprepare(void *context, const struct claim_ref *claim, msec_t deadline, struct error *err)
{
	(void)context, (void)deadline;
	return error_set(err, -EBUSY, "unprepare of %s ran", claim->uid);
}

static int setup(void **state)
{
	struct fixture *f = xcalloc(1, sizeof(*f));
	struct error err;

	assert_int_equal(tree_setup(&f->root), 0);
	f->service = xasprintf("%s/plugins/nic.dra/dra.sock", (char *)f->root);
	f->registration = xasprintf("%s/plugins_registry/nic.dra-reg.sock", (char *)f->root);
	f->options = (struct kubelet_options){ .driver = "nic.dra",
					       .node = "node-1",
					       .kubelet_dir = f->root,
					       .context = f,
					       .prepare = prepare,
					       .unprepare = unprepare };
	assert_ok(kubelet_plugin_start(&f->options, &f->plugin, &err), err);
	*state = f;
	return 0;
}

static int teardown(void **state)
{
	AUTO_FREE struct fixture *f = *state;

	f->held_up = false;
	kubelet_plugin_stop(f->plugin);
	free(f->service);
	free(f->registration);
	return tree_teardown(&f->root);
}

static int call(const char *socket, const char *method, const ProtobufCMessage *request,
		const ProtobufCMessageDescriptor *reply_type, msec_t timeout, ProtobufCMessage **ret)
{
	AUTO(drop_rpc_client) struct rpc_client *client = NULL;
	struct error err;
	int rc = rpc_client_open(socket, &client, &err);

	return rc < 0 ? rc
		      : rpc_client_call(client, method, request, reply_type, clock_now() + timeout, ret,
					&err);
}

static bool answers_get_info(const char *socket)
{
	const Registration__Empty request = REGISTRATION__EMPTY__INIT;
	AUTO(drop_message) ProtobufCMessage *reply = NULL;

	return call(socket, "/pluginregistration.Registration/GetInfo", &request.base,
		    &registration__info__descriptor, PATIENCE_MS, &reply) == 0;
}

/* Claims with the UIDs 0 to distinct - 1, each named twice. */
static ProtobufCMessage *claims(struct arena *arena, int distinct)
{
	Dra__Request *request = message_new(arena, &dra__request__descriptor);

	MESSAGE_RESERVE(arena, request->claims, 2 * distinct);
	for (int i = 0; i < 2 * distinct; i++) {
		AUTO_FREE char *uid = xasprintf("%d", i % distinct);
		Dra__Claim *claim = message_new(arena, &dra__claim__descriptor);

		claim->uid = arena_text(arena, uid);
		request->claims[request->n_claims++] = claim;
	}
	return &request->base;
}

struct preparing {
	struct fixture *f;
	int distinct;
	msec_t timeout;
	pthread_t thread;
	int rc;
	ProtobufCMessage *reply;
};

static void *call_prepare(void *argument)
{
	struct preparing *p = argument;
	AUTO(drop_arena) struct arena *arena = arena_new();

	p->rc = call(p->f->service, V1 "NodePrepareResources", claims(arena, p->distinct),
		     &dra__prepare_reply__descriptor, p->timeout, &p->reply);
	return NULL;
}

static void start_held_up(struct preparing *p, int expected_at_once)
{
	struct error err;

	p->f->held_up = true;
	assert_ok(thread_start("caller", call_prepare, p, &p->thread, &err), err);
	assert_eventually(p->f->started >= expected_at_once);
}

static void stuck_prepares_hold_up_nothing_else(void **state)
{
	struct fixture *f = *state;
	struct preparing p = { f, .distinct = 40, .timeout = 10 * PATIENCE_MS };
	AUTO(drop_arena) struct arena *arena = arena_new();
	AUTO(drop_message) ProtobufCMessage *undone = NULL;

	start_held_up(&p, PREPARE_THREADS);
	assert_true(answers_get_info(f->registration));
	assert_int_equal(call(f->service, V1 "NodeUnprepareResources", claims(arena, 1),
			      &dra__unprepare_reply__descriptor, PATIENCE_MS, &undone),
			 0);
	assert_string_equal(undone ? ((Dra__UnprepareReply *)undone)->claims[0]->value->error : "",
			    "unprepare of 0 ran");
	assert_int_equal(f->started, PREPARE_THREADS);
	assert_in_range(f->allowed, 1, 40000);

	f->held_up = false;
	pthread_join(p.thread, NULL);
	assert_int_equal(p.rc, 0);

	const Dra__PrepareReply *reply = (Dra__PrepareReply *)p.reply;

	assert_int_equal(f->ended, 40);
	assert_int_equal(reply->n_claims, 40);
	for (size_t i = 0; i < reply->n_claims; i++) {
		const Dra__Prepared *value = reply->claims[i]->value;

		if (text_equal(reply->claims[i]->key, "1")) {
			assert_string_equal(value->error, "no such device");
			assert_int_equal(value->n_devices, 0);
		} else {
			assert_string_equal(value->devices[0]->name, reply->claims[i]->key);
		}
	}
	message_free(p.reply);
}

static void work_outlives_its_call_but_none_starts_after_it(void **state)
{
	struct fixture *f = *state;
	struct preparing p = { f, .distinct = PREPARE_THREADS + 4, .timeout = 4500 };

	start_held_up(&p, PREPARE_THREADS);
	pthread_join(p.thread, NULL);
	assert_int_equal(p.rc, -ETIMEDOUT);
	assert_in_range(f->allowed, 1, 4100);

	f->held_up = false;
	kubelet_plugin_stop(TAKE(f->plugin));
	assert_int_equal(f->ended, PREPARE_THREADS);
}

static void *stop(void *plugin)
{
	kubelet_plugin_stop(plugin);
	return NULL;
}

static void stopping_unregisters_first_and_then_answers(void **state)
{
	struct fixture *f = *state;
	struct preparing p = { f, .distinct = 1, .timeout = 10 * PATIENCE_MS };
	struct kubelet_plugin *successor = NULL;
	pthread_t stopper;
	struct error err;

	start_held_up(&p, 1);
	assert_ok(thread_start("stopper", stop, TAKE(f->plugin), &stopper, &err), err);
	assert_eventually(!file_exists(f->registration));
	assert_int_equal(kubelet_plugin_start(&f->options, &successor, &err), -EBUSY);

	f->held_up = false;
	pthread_join(p.thread, NULL);
	pthread_join(stopper, NULL);
	assert_int_equal(p.rc, 0);
	assert_int_equal(((Dra__PrepareReply *)p.reply)->claims[0]->value->n_devices, 1);
	assert_false(file_exists(f->service));
	message_free(p.reply);
}

static void a_deleted_lock_file_admits_no_second_daemon(void **state)
{
	struct fixture *f = *state;
	AUTO_FREE char *lock = xasprintf("%s/plugins/nic.dra/sockets.lock", (char *)f->root);
	struct kubelet_plugin *second = NULL;
	struct error err;

	assert_int_equal(unlink(lock), 0);
	assert_int_equal(kubelet_plugin_start(&f->options, &second, &err), -EBUSY);
	assert_contains(err.text, "another daemon");
	assert_true(answers_get_info(f->registration));
}

static char *dead_socket(const struct fixture *f, const char *name)
{
	char *path = xasprintf("%s/%s", (char *)f->root, name);
	struct error err;
	AUTO_FD int fd = unix_socket_listen(path, &err);

	assert_ok(fd, err);
	return path;
}

static void only_this_drivers_dead_sockets_are_cleared(void **state)
{
	struct fixture *f = *state;
	AUTO_FREE char *service = dead_socket(f, "plugins/nic.dra/dra-old.sock");
	AUTO_FREE char *registration = dead_socket(f, "plugins_registry/nic.dra-old-reg.sock");
	AUTO_FREE char *foreign = dead_socket(f, "plugins_registry/nic.dra-other-reg.sock");
	struct kubelet_options options = f->options;
	struct kubelet_plugin *second = NULL;
	struct error err;

	options.pod_uid = "new";
	assert_ok(kubelet_plugin_start(&options, &second, &err), err);
	kubelet_plugin_stop(second);
	assert_false(file_exists(service));
	assert_false(file_exists(registration));
	assert_true(file_exists(foreign));
	assert_true(answers_get_info(f->registration));
}

static void pod_resources_tells_absent_from_broken(void **state)
{
	struct fixture *f = *state;
	json_t *devices = NULL;
	struct error err;

	assert_int_equal(pod_resources_plugin_devices(f->root, clock_now() + PATIENCE_MS, &devices, &err),
			 -ENOENT);

	/* A server without the service. */
	tree_link(f->root, "pod-resources/kubelet.sock", f->service);
	assert_int_equal(pod_resources_plugin_devices(f->root, clock_now() + PATIENCE_MS, &devices, &err),
			 -EIO);
	assert_contains(err.text, "GetAllocatableResources: this plugin has no such method");

	/* One that never answers. */
	AUTO_FREE char *path = xasprintf("%s/pod-resources/kubelet.sock", (char *)f->root);

	assert_int_equal(unlink(path), 0);

	AUTO_FD int silent = unix_socket_listen(path, &err);

	assert_ok(silent, err);
	assert_int_equal(pod_resources_plugin_devices(f->root, clock_now() + 100, &devices, &err),
			 -ETIMEDOUT);
	assert_null(devices);
}

#define plugin_test(test) cmocka_unit_test_setup_teardown(test, setup, teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		plugin_test(stuck_prepares_hold_up_nothing_else),
		plugin_test(work_outlives_its_call_but_none_starts_after_it),
		plugin_test(stopping_unregisters_first_and_then_answers),
		plugin_test(a_deleted_lock_file_admits_no_second_daemon),
		plugin_test(only_this_drivers_dead_sockets_are_cleared),
		plugin_test(pod_resources_tells_absent_from_broken),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
