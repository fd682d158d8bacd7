#include "plugin/claims/lease_keeper.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/log.h"
#include "base/string_set.h"
#include "base/text.h"
#include "base/thread.h"
#include "cdi/spec.h"
#include "nic/lease_upkeep.h"

#define REST 50 /* between two visits to a device, whatever its pod or its network sends */
#define RETRY_FIRST 250
#define RETRY_LIMIT 4000

struct kept_device {
	char *uid, *key;
	struct lease_upkeep *upkeep;
	msec_t due; /* besides what the upkeep asks for */
	msec_t rests_until, backoff;
	uint64_t told; /* a digest of the last error that was logged */
};

struct lease_keeper {
	const char *state_dir;
	struct lease_listener listener;

	pthread_mutex_t mutex;
	int wake; /* an eventfd, or -1 while there is no thread */
	pthread_t thread;
	bool stopping;
	struct string_set noticed; /* "<uid>/<key>" */

	struct kept_device *devices; /* the thread's own */
	size_t count;
};

static void tell_loss(const struct lease_keeper *keeper, const struct record *record,
		      const struct record_device *device, const struct lease_news *news)
{
	AUTO_FREE char *message = xasprintf("claim %s/%s, device %s: %s", record->namespace, record->name,
					    device->offer, news->loss);
	char *slash = news->pod_name ? strchr(news->pod_name, '/') : NULL;
	struct event_pod pod = { record->namespace, slash ? slash + 1 : NULL, news->pod_uid };

	if (!pod.uid && record->pod_count == 1)
		pod = (struct event_pod){ record->namespace, record->pods->name, record->pods->uid };
	log_warn("%s", news->loss);
	keeper->listener.lost(keeper->listener.context, pod, message);
}

/* Unprepare removes the spec first, and one that it has removed must not come back. */
static int describe_again(const struct record *record, struct error *err)
{
	int rc = cdi_exists(record->host.cdi_dir, record->host.driver, record->uid, err);

	if (rc > 0)
		rc = cdi_refresh(record, err);
	return MIN(rc, 0);
}

static int keep(const struct lease_keeper *keeper, struct kept_device *kept, const struct record *record,
		const struct record_device *device, struct error *err)
{
	AUTO_FREE char *claim = xasprintf("%s/%s", record->namespace, record->name);
	AUTO(lease_news_clear) struct lease_news news = { 0 };
	struct error later;

	LOG_SCOPE(.claim = claim, .device = device->offer);
	int rc = lease_upkeep_step(kept->upkeep, record, device, &news, err);

	if (news.loss)
		tell_loss(keeper, record, device, &news);
	if (!news.changed)
		return rc;

	int described = describe_again(record, rc < 0 ? &later : err);
	keeper->listener.changed(keeper->listener.context, record->uid);
	rc = rc ?: described;
	return rc ?: lease_upkeep_settle(kept->upkeep, record, device, err);
}

/* -ESRCH: it needs no more visits. -EBUSY: its claim is locked, which must hold up no other lease. */
static int visit(const struct lease_keeper *keeper, struct kept_device *kept, struct error *err)
{
	AUTO(drop_record) struct record *record = NULL;
	AUTO_FD int lock = state_lock(keeper->state_dir, LOCK_CLAIM, kept->uid, 0, err);

	if (lock < 0)
		return lock == -ETIMEDOUT ? -EBUSY : lock;

	int rc = record_load(keeper->state_dir, kept->uid, &record, err);
	for (size_t i = 0; rc == 0 && i < record->device_count; i++)
		if (text_equal(record->devices[i].key, kept->key) &&
		    lease_upkeep_is_for(record, &record->devices[i]))
			return keep(keeper, kept, record, &record->devices[i], err);
	return rc == 0 || rc == -ENOENT ? -ESRCH : rc;
}

/* Returns whether to keep it. */
static bool visit_and_plan(const struct lease_keeper *keeper, struct kept_device *kept)
{
	struct error err = { "" };
	int rc = visit(keeper, kept, &err);
	bool failed = rc < 0 && rc != -EBUSY && rc != -ESRCH;

	if (failed && text_hash(err.text) != kept->told)
		log_warn("keep the lease of %s in claim %s: %s; will try again", kept->key, kept->uid,
			 err.text);
	if (rc != -EBUSY)
		kept->told = failed ? text_hash(err.text) : 0;
	if (rc == 0)
		kept->backoff = 0;
	kept->due = rc < 0 ? 0 : NEVER;
	kept->rests_until =
		clock_now() + (failed ? clock_backoff(&kept->backoff, RETRY_FIRST, RETRY_LIMIT) : REST);
	return rc != -ESRCH;
}

static void drop_device(struct lease_keeper *keeper, size_t position)
{
	struct kept_device *kept = &keeper->devices[position];

	lease_upkeep_free(kept->upkeep);
	free(kept->uid);
	free(kept->key);
	*kept = keeper->devices[--keeper->count];
}

static struct kept_device *find_or_add(struct lease_keeper *keeper, const char *name)
{
	const char *key = strchr(name, '/') + 1;
	AUTO_FREE char *uid = xstrndup(name, key - 1 - name);

	for (size_t i = 0; i < keeper->count; i++)
		if (text_equal(keeper->devices[i].uid, uid) && text_equal(keeper->devices[i].key, key))
			return &keeper->devices[i];
	keeper->devices = xreallocarray(keeper->devices, keeper->count + 1, sizeof(*keeper->devices));
	keeper->devices[keeper->count] =
		(struct kept_device){ TAKE(uid), xstrdup(key), .upkeep = lease_upkeep_new() };
	return &keeper->devices[keeper->count++];
}

/* Returns false when it is time to stop. */
static bool take_notices(struct lease_keeper *keeper)
{
	eventfd_t ignored;

	WITH_MUTEX(&keeper->mutex);
	eventfd_read(keeper->wake, &ignored);
	STRING_SET_FOREACH(name, &keeper->noticed)
		find_or_add(keeper, name->text)->due = 0;
	string_set_clear(&keeper->noticed);
	return !keeper->stopping;
}

static msec_t due_of(const struct kept_device *kept, int ret_fds[static LEASE_UPKEEP_FDS])
{
	msec_t asked = lease_upkeep_next(kept->upkeep, ret_fds);

	return MAX(MIN(kept->due, asked), kept->rests_until);
}

/* Sleeps until a device is due, or has something to read, which makes it due. */
static void await_work(struct lease_keeper *keeper)
{
	AUTO_FREE struct pollfd *polled = xcalloc(keeper->count * LEASE_UPKEEP_FDS + 1, sizeof(*polled));
	AUTO_FREE size_t *owners = xcalloc(keeper->count * LEASE_UPKEEP_FDS + 1, sizeof(*owners));
	msec_t until = NEVER;
	size_t count = 0;

	for (size_t i = 0; i < keeper->count; i++) {
		int fds[LEASE_UPKEEP_FDS];
		msec_t due = due_of(&keeper->devices[i], fds);

		until = MIN(until, due);
		for (size_t k = 0; k < LEASE_UPKEEP_FDS; k++) {
			if (fds[k] < 0 || keeper->devices[i].due == 0)
				continue;
			owners[count] = i;
			polled[count++] = (struct pollfd){ fds[k], .events = POLLIN };
		}
	}
	polled[count] = (struct pollfd){ keeper->wake, .events = POLLIN };
	if (poll(polled, count + 1, until == NEVER ? -1 : clock_until(until)) < 0)
		clock_sleep(REST);
	for (size_t i = 0; i < count; i++)
		if (polled[i].revents)
			keeper->devices[owners[i]].due = 0;
}

static void *keeper_main(void *argument)
{
	struct lease_keeper *keeper = argument;
	int fds[LEASE_UPKEEP_FDS];

	while (take_notices(keeper)) {
		for (size_t i = keeper->count; i-- > 0;)
			if (clock_until(due_of(&keeper->devices[i], fds)) == 0 &&
			    !visit_and_plan(keeper, &keeper->devices[i]))
				drop_device(keeper, i);
		await_work(keeper);
	}
	return NULL;
}

static int wake_thread(struct lease_keeper *keeper, struct error *err)
{
	if (keeper->wake >= 0) {
		eventfd_write(keeper->wake, 1);
		return 0;
	}
	keeper->wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

	int rc = keeper->wake < 0 ? error_sys(err, -errno, "make an eventfd")
				  : thread_start("leases", keeper_main, keeper, &keeper->thread, err);
	if (rc < 0)
		drop_fd(&keeper->wake);
	return rc < 0 ? error_wrap(err, rc, "start to keep leases") : 0;
}

int lease_keeper_notice(struct lease_keeper *keeper, const struct record *record, struct error *err)
{
	int rc = 0;

	for (size_t i = 0; rc == 0 && i < record->device_count; i++) {
		if (!lease_upkeep_is_for(record, &record->devices[i]))
			continue;

		AUTO_FREE char *name = xasprintf("%s/%s", record->uid, record->devices[i].key);
		WITH_MUTEX(&keeper->mutex);
		string_set_add(&keeper->noticed, name);
		rc = keeper->stopping ? 0 : wake_thread(keeper, err);
	}
	return rc;
}

struct lease_keeper *lease_keeper_new(const char *state_dir, struct lease_listener listener)
{
	struct lease_keeper *keeper = xcalloc(1, sizeof(*keeper));

	*keeper = (struct lease_keeper){ state_dir, listener, PTHREAD_MUTEX_INITIALIZER, .wake = -1 };
	return keeper;
}

void lease_keeper_stop(struct lease_keeper *keeper)
{
	pthread_mutex_lock(&keeper->mutex);
	keeper->stopping = true;
	pthread_mutex_unlock(&keeper->mutex);
	if (keeper->wake >= 0) {
		eventfd_write(keeper->wake, 1);
		pthread_join(keeper->thread, NULL);
	}
}

void lease_keeper_free(struct lease_keeper *keeper)
{
	while (keeper->count)
		drop_device(keeper, 0);
	drop_fd(&keeper->wake);
	string_set_clear(&keeper->noticed);
	free(keeper->devices);
	free(keeper);
}
