#include "plugin/claims/early_moves.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "base/file_watch.h"
#include "base/log.h"
#include "base/string_set.h"
#include "base/text.h"
#include "base/thread.h"
#include "cdi/spec.h"
#include "nic/attach.h"
#include "plugin/claims/sandbox_news.h"

#define LOCK_WAIT 10 /* Whoever holds a claim for longer is the hook, or is releasing it. */

struct early_moves {
	const char *state_dir;

	pthread_mutex_t mutex;
	struct string_set expected; /* by the claim's UID; a value is its pod's */
	int watch, stop;            /* -1 until the thread runs */
	pthread_t thread;
};

static int move_links(const struct record *record, const struct sandbox *sandbox, struct error *err)
{
	AUTO_FREE char *netns = xasprintf("/proc/self/fd/%d", sandbox->netns);
	AUTO_FREE char *pod = xasprintf("%s/%s", record->namespace, record->pods->name);
	/* Waiting for a driver is left to the hook. */
	const struct nic_container container = {
		.netns = netns, .pod_uid = sandbox->pod_uid, .pod_name = pod, .patience = { clock_now() }
	};
	AUTO(drop_attach_pass) struct attach_pass *pass = NULL;
	int rc = attach_pass_open(&container, &pass, err);

	for (size_t i = 0; rc == 0 && i < record->device_count; i++)
		if (attach_may_move_early(&record->devices[i]))
			attach_pass_add(pass, record, &record->devices[i]);
	return rc ?: attach_pass_move_early(pass, err);
}

static const char *only_pod(const struct record *record)
{
	return record->pod_count == 1 ? record->pods->uid : NULL;
}

static int move_claim(const char *state_dir, const char *uid, const struct sandbox *sandbox,
		      struct error *err)
{
	AUTO(drop_record) struct record *record = NULL;
	AUTO_FD int lock = state_lock(state_dir, LOCK_CLAIM, uid, clock_now() + LOCK_WAIT, err);
	int rc = lock < 0 ? lock : record_load(state_dir, uid, &record, err);

	if (rc < 0 || !text_equal(only_pod(record), sandbox->pod_uid))
		return rc;
	rc = cdi_exists(record->host.cdi_dir, record->host.driver, uid, err);
	return rc > 0 ? move_links(record, sandbox, err) : rc;
}

static void remove_expected(struct early_moves *moves, const char *uid)
{
	free(string_set_value(&moves->expected, uid));
	string_set_remove(&moves->expected, uid);
}

/* Returns the UID of one of the pod's claims, which the caller frees; or NULL. */
static char *take_claim(struct early_moves *moves, const char *pod_uid)
{
	WITH_MUTEX(&moves->mutex);
	STRING_SET_FOREACH(claim, &moves->expected) {
		if (text_equal(claim->value, pod_uid)) {
			char *uid = xstrdup(claim->text);

			remove_expected(moves, uid);
			return uid;
		}
	}
	return NULL;
}

static bool expects_any(struct early_moves *moves)
{
	WITH_MUTEX(&moves->mutex);
	return string_set_count(&moves->expected) > 0;
}

static void on_result(void *context, int watch, const char *name)
{
	struct early_moves *moves = context;
	AUTO(sandbox_clear) struct sandbox sandbox = { .netns = -1 };
	struct error err;

	(void)watch;
	if (!expects_any(moves) || !sandbox_news_read(name, &sandbox))
		return;
	for (char *uid; (uid = take_claim(moves, sandbox.pod_uid)); free(uid)) {
		LOG_SCOPE(.claim = uid);

		if (move_claim(moves->state_dir, uid, &sandbox, &err) < 0)
			log_debug("its links are left to the hook: %s", err.text);
	}
}

static void *follow_sandboxes(void *argument)
{
	struct early_moves *moves = argument;
	struct pollfd waits[] = { { moves->stop, POLLIN, 0 }, { moves->watch, POLLIN, 0 } };

	while (!waits[0].revents)
		if (poll(waits, ARRAY_SIZE(waits), -1) > 0 && !waits[0].revents)
			file_watch_drain(moves->watch, on_result, moves);
	return NULL;
}

static int start_thread(struct early_moves *moves, struct error *err)
{
	moves->stop = eventfd(0, EFD_CLOEXEC);
	moves->watch = moves->stop < 0 ? error_sys(err, -errno, "create an eventfd") : file_watch_open(err);

	int rc = moves->watch < 0 ? moves->watch
				  : thread_start("early-moves", follow_sandboxes, moves, &moves->thread, err);
	if (rc < 0) {
		drop_fd(&moves->stop);
		drop_fd(&moves->watch);
	}
	return rc;
}

static bool has_link_to_move(const struct record *record)
{
	for (size_t i = 0; i < record->device_count; i++)
		if (attach_may_move_early(&record->devices[i]))
			return true;
	return false;
}

void early_moves_expect(struct early_moves *moves, const struct record *record)
{
	struct error err;

	if (!moves || !only_pod(record) || !has_link_to_move(record))
		return;

	WITH_MUTEX(&moves->mutex);
	int rc = moves->watch < 0 ? start_thread(moves, &err) : 0;

	/* Each time, since the folder comes with the node's first sandbox, and a watch ends with it. */
	rc = rc ?: sandbox_news_watch(moves->watch, &err);
	remove_expected(moves, record->uid);
	if (rc < 0)
		log_debug("its links are left to the hook: %s", err.text);
	else
		string_set_add(&moves->expected, record->uid)->value = xstrdup(only_pod(record));
}

void early_moves_forget(struct early_moves *moves, const char *uid)
{
	if (!moves)
		return;

	WITH_MUTEX(&moves->mutex);
	remove_expected(moves, uid);
}

struct early_moves *early_moves_new(const char *state_dir)
{
	struct early_moves *moves = xcalloc(1, sizeof(*moves));

	*moves = (struct early_moves){ state_dir, PTHREAD_MUTEX_INITIALIZER, .watch = -1, .stop = -1 };
	return moves;
}

void early_moves_free(struct early_moves *moves)
{
	if (!moves)
		return;
	if (moves->stop >= 0) {
		eventfd_write(moves->stop, 1);
		pthread_join(moves->thread, NULL);
	}
	drop_fd(&moves->stop);
	drop_fd(&moves->watch);
	string_set_free_values(&moves->expected);
	free(moves);
}
