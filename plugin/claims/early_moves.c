#include "plugin/claims/early_moves.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "base/file_watch.h"
#include "base/lock.h"
#include "base/log.h"
#include "base/string_set.h"
#include "base/text.h"
#include "base/thread.h"
#include "cdi/spec.h"
#include "nic/attach.h"
#include "plugin/claims/sandbox_news.h"

#define MOVE_LOCK_WAIT 10 /* Whoever holds a claim for longer is the hook, or is releasing it. */
#define RETURN_LOCK_WAIT 2000

struct awaited_pod {
	char *uid, *namespace, *name;
};

struct early_moves {
	const char *state_dir;

	pthread_mutex_t mutex;
	struct string_set claims; /* by UID, each with its struct awaited_pod, until a container starts */
	int watch, stop;          /* -1 until the thread runs */
	int results;              /* the watch that tells of sandboxes */
	pthread_t thread;
};

static const char *only_pod(const struct record *record)
{
	return record->pod_count == 1 ? record->pods->uid : NULL;
}

static void log_outcome(const char *what, int rc, const struct error *err)
{
	log_debug("done with the early %s%s%s", what, rc < 0 ? ": " : "", rc < 0 ? err->text : "");
}

static int move_links(const struct record *record, const struct sandbox *sandbox, struct error *err)
{
	AUTO_FREE char *pod = xasprintf("%s/%s", record->namespace, record->pods->name);
	const struct nic_container container = {
		.sandbox = sandbox->path,
		.sandbox_fd = sandbox->netns,
		.pod_uid = sandbox->pod_uid,
		.pod_name = pod,
		.patience = { clock_now() }, /* Waiting for a driver is left to the hook. */
	};
	AUTO(drop_attach_pass) struct attach_pass *pass = NULL;
	int rc = attach_pass_open(&container, &pass, err);

	for (size_t i = 0; rc == 0 && i < record->device_count; i++)
		if (attach_may_move_early(&record->devices[i]))
			attach_pass_add(pass, record, &record->devices[i]);
	return rc ?: attach_pass_move_early(pass, err);
}

static int move_claim(const char *state_dir, const char *uid, const struct sandbox *sandbox,
		      struct error *err)
{
	AUTO(drop_record) struct record *record = NULL;
	AUTO_FD int lock = state_lock(state_dir, LOCK_CLAIM, uid, clock_now() + MOVE_LOCK_WAIT, err);
	int rc = lock < 0 ? lock : record_load(state_dir, uid, &record, err);

	if (rc < 0 || !text_equal(only_pod(record), sandbox->pod_uid))
		return rc;
	rc = cdi_exists(record->host.cdi_dir, record->host.driver, uid, err);
	return rc > 0 ? move_links(record, sandbox, err) : rc;
}

/* Returns 1 if there was one. */
static int return_one_link(const char *state_dir, const char *uid, struct error *err)
{
	AUTO(drop_record) struct record *record = NULL;
	AUTO_FD int lock = state_lock(state_dir, LOCK_CLAIM, uid, clock_now() + RETURN_LOCK_WAIT, err);
	int rc = lock < 0 ? lock : record_load(state_dir, uid, &record, err);

	return rc ?: attach_return_one_early(record, err);
}

/* The next container may want them after all. Its hook gets the lock between any two, and keeps the rest. */
static void return_links(const char *state_dir, const char *uid)
{
	struct error err;
	int rc;

	while ((rc = return_one_link(state_dir, uid, &err)) > 0)
		clock_sleep(2 * LOCK_POLL_MAX);
	log_outcome("return", rc, &err);
}

static void remove_claim(struct early_moves *moves, const char *uid)
{
	struct awaited_pod *pod = string_set_value(&moves->claims, uid);

	if (!pod)
		return;
	free(pod->uid);
	free(pod->namespace);
	free(pod->name);
	free(pod);
	string_set_remove(&moves->claims, uid);
}

/* The claims of the pod that has the sandbox, or without one of the pod whose start the file tells of. */
static struct string_set claims_of(struct early_moves *moves, const struct sandbox *sandbox, const char *file)
{
	struct string_set found = { 0 };

	WITH_MUTEX(&moves->mutex);
	STRING_SET_FOREACH(claim, &moves->claims) {
		const struct awaited_pod *pod = claim->value;

		if (sandbox ? text_equal(pod->uid, sandbox->pod_uid)
			    : sandbox_news_is_start(file, pod->namespace, pod->name))
			string_set_add(&found, claim->text);
	}
	return found;
}

static void on_result(struct early_moves *moves, const char *name)
{
	AUTO(sandbox_clear) struct sandbox sandbox = { .netns = -1 };
	struct error err;

	if (!sandbox_news_read(name, &sandbox))
		return;

	AUTO(string_set_clear) struct string_set uids = claims_of(moves, &sandbox, NULL);

	STRING_SET_FOREACH(uid, &uids) {
		LOG_SCOPE(.claim = uid->text);

		log_outcome("move", move_claim(moves->state_dir, uid->text, &sandbox, &err), &err);
	}
}

static void on_log(struct early_moves *moves, const char *name)
{
	AUTO(string_set_clear) struct string_set uids = claims_of(moves, NULL, name);

	STRING_SET_FOREACH(uid, &uids) {
		LOG_SCOPE(.claim = uid->text);

		early_moves_forget(moves, uid->text);
		return_links(moves->state_dir, uid->text);
	}
}

static void on_file(void *context, int watch, const char *name)
{
	struct early_moves *moves = context;

	pthread_mutex_lock(&moves->mutex);
	bool awaited = moves->claims.members, is_result = watch == moves->results;
	pthread_mutex_unlock(&moves->mutex);
	if (awaited)
		(is_result ? on_result : on_log)(moves, name);
}

static void *follow_pods(void *argument)
{
	struct early_moves *moves = argument;
	struct pollfd waits[] = { { moves->stop, POLLIN, 0 }, { moves->watch, POLLIN, 0 } };

	while (!waits[0].revents)
		if (poll(waits, ARRAY_SIZE(waits), -1) > 0)
			file_watch_drain(moves->watch, on_file, moves);
	return NULL;
}

static int start_thread(struct early_moves *moves, struct error *err)
{
	moves->stop = eventfd(0, EFD_CLOEXEC);
	moves->watch = moves->stop < 0 ? error_sys(err, -errno, "create an eventfd") : file_watch_open(err);

	int rc = moves->watch < 0 ? moves->watch
				  : thread_start("early-moves", follow_pods, moves, &moves->thread, err);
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

	/* Each time, since a folder may come with the node's first sandbox, and a watch ends with it. */
	rc = rc ?: sandbox_news_watch(moves->watch, &err);
	remove_claim(moves, record->uid);
	if (rc < 0) {
		log_debug("its links are left to the hook: %s", err.text);
		return;
	}
	moves->results = rc;

	struct awaited_pod *pod = xcalloc(1, sizeof(*pod));

	*pod = (struct awaited_pod){ xstrdup(record->pods->uid), xstrdup(record->namespace),
				     xstrdup(record->pods->name) };
	string_set_add(&moves->claims, record->uid)->value = pod;
}

void early_moves_forget(struct early_moves *moves, const char *uid)
{
	if (!moves)
		return;

	WITH_MUTEX(&moves->mutex);
	remove_claim(moves, uid);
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
	while (moves->claims.members) {
		AUTO_FREE char *uid = xstrdup(moves->claims.members->text);
		LOG_SCOPE(.claim = uid);

		return_links(moves->state_dir, uid);
		remove_claim(moves, uid);
	}
	free(moves);
}
