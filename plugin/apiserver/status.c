#include "plugin/apiserver/status.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "base/thread.h"
#include "plugin/apiserver/claim.h"
#include "plugin/apiserver/status_update.h"
#include "plugin/apiserver/versions.h"

#define WRITE_TIMEOUT_MS 15000
/* After this much quiet a burst of claims is over, and its connections and pages are given back. */
#define TRIM_DELAY 250
#define REFUSALS_MAX 4 /* An API server that is starting refuses everyone for a moment. */

struct status_writer {
	struct api *api;
	const char *driver;
	pthread_t thread;

	pthread_mutex_t mutex;
	pthread_cond_t changed;
	/* Claim UID: {"namespace", "name", "uid", "devices", "compare", "due"}. jansson keeps the order. */
	json_t *queue;
	bool stopping;

	/* The thread's own. */
	bool unsupported;
	unsigned unsupported_in; /* the epoch in which that was learnt */
	int reported;            /* the code of the last fault that was logged */
};

static void for_each_condition(json_t *entry, void (*change)(json_t *condition))
{
	json_t *conditions = json_at(entry, "conditions"), *condition;
	size_t i;

	json_array_foreach(conditions, i, condition)
		change(condition);
}

static void remove_time(json_t *condition)
{
	json_object_del(condition, "lastTransitionTime");
}

static void ensure_time(json_t *condition)
{
	time_t now = time(NULL);
	char text[32];
	struct tm parts;

	strftime(text, sizeof(text), "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&now, &parts));
	if (!json_at(condition, "lastTransitionTime"))
		json_set_text(condition, "lastTransitionTime", text);
}

/* The server adds and omits empty values as it likes. */
static void remove_empty(json_t *object)
{
	const char *key;
	json_t *value;
	void *next;

	json_object_foreach_safe(object, next, key, value) {
		remove_empty(value);
		if (!json_is_number(value) && !json_is_boolean(value) && !json_string_length(value) &&
		    !json_array_size(value) && !json_object_size(value))
			json_object_del(object, key);
	}
}

/* The driver's entries by device and share, without what does not count in a comparison. */
static json_t *comparable(const json_t *devices, const char *driver)
{
	json_t *entries = json_object(), *device;
	size_t i;

	json_array_foreach(devices, i, device) {
		const char *name = json_text_at(device, "device"), *share = json_text_at(device, "shareID");
		AUTO_FREE char *key = xasprintf("%s/%s", name ? name : "", share ? share : "");
		json_auto_t *copy = json_deep_copy(device);

		for_each_condition(copy, remove_time);
		for_each_condition(copy, remove_empty);
		remove_empty(copy);
		if (text_equal(json_text_at(device, "driver"), driver))
			json_object_set(entries, key, copy);
	}
	return entries;
}

bool status_devices_equal(const json_t *a, const json_t *b, const char *driver)
{
	json_auto_t *first = comparable(a, driver);
	json_auto_t *second = comparable(b, driver);

	return json_equal(first, second);
}

/* The server calls a status invalid when it comes too late, which is no fault. */
static bool has_moved_on(struct api *api, const struct claim_ref *claim, msec_t deadline)
{
	struct error ignored;

	return api_claim_is_abandoned(api, claim, deadline, &ignored) == 1;
}

static int apply(struct status_writer *writer, const struct claim_ref *claim, json_t *devices,
		 struct api_request request, struct error *err)
{
	AUTO_FREE char *path = xasprintf("namespaces/%s/resourceclaims/%s/status?fieldManager=%s&force=true",
					 claim->namespace, claim->name, writer->driver);
	/* With the UID, the server refuses to touch a later claim of the same name. */
	json_auto_t *body = json_pack("{ss s{ss ss ss} s{sO}}", "kind", "ResourceClaim", "metadata",
				      "namespace", claim->namespace, "name", claim->name, "uid", claim->uid,
				      "status", "devices", devices);
	json_auto_t *reply = NULL;
	unsigned epoch = api_discovery(writer->api)->epoch;

	for (size_t i = 0; i < json_array_size(devices); i++)
		for_each_condition(json_array_get(devices, i), ensure_time);
	request.method = "PATCH";
	request.path = path;
	request.object = claim->name;
	request.body = body;

	int rc = api_resource_call(writer->api, &request, &reply, err);
	if (rc == -EINVAL && strstr(err->text, "status.allocation:"))
		rc = status_update(writer->api, writer->driver, claim, devices, request.deadline, err);
	if (rc == -EINVAL && has_moved_on(writer->api, claim, request.deadline))
		return -ENOENT;
	if (rc == -EPERM)
		return error_wrap(
			err, rc,
			"it takes the rules for resourceclaims/status and resourceclaims/driver, and from "
			"Kubernetes 1.36 a token bound to the pod");
	if (rc == 0 && json_array_size(devices) && json_at(reply, "status.allocation") &&
	    !json_array_size(json_at(reply, "status.devices"))) {
		if (!writer->unsupported)
			log_info("claims get no device status: the gate DRAResourceClaimDeviceStatus is off");
		writer->unsupported = true;
		writer->unsupported_in = epoch;
	}
	return rc;
}

static int write_status(struct status_writer *writer, const json_t *job, struct error *err)
{
	struct claim_ref claim = { json_text_at(job, "namespace"), json_text_at(job, "name"),
				   json_text_at(job, "uid") };
	struct api_request request = { .once = true, .deadline = clock_now() + WRITE_TIMEOUT_MS };
	json_t *devices = json_at(job, "devices");
	json_auto_t *current = NULL;
	const struct resource_version *version;
	int rc = api_resource_version(writer->api, &request, &version, err);

	if (rc < 0)
		return rc;
	if (!version->extensions ||
	    (writer->unsupported && writer->unsupported_in == api_discovery(writer->api)->epoch))
		return 0;
	if (json_true_at(job, "compare")) {
		rc = api_claim_get(writer->api, &claim, request.deadline, &current, err);
		if (rc < 0 || !text_equal(json_text_at(current, "metadata.uid"), claim.uid) ||
		    status_devices_equal(json_at(current, "status.devices"), devices, writer->driver))
			return rc;
		/* While it is reserved, the entries may be those of its next node. Deallocation clears them.
		 */
		if (json_array_size(devices) == 0 &&
		    json_array_size(json_at(current, "status.reservedFor")) > 0)
			return 0;
	}
	return apply(writer, &claim, devices, request, err);
}

static void report(struct status_writer *writer, const json_t *job, int rc, const struct error *err)
{
	/* These only say that the claim has been deleted or replaced meanwhile. */
	bool harmless = rc == -ENOENT || rc == -EEXIST || rc == -ECANCELED;

	if (rc < 0)
		log_write(harmless || rc == writer->reported ? LOG_LEVEL_DEBUG : LOG_LEVEL_WARN,
			  "cannot write the status of claim %s/%s: %s", json_text_at(job, "namespace"),
			  json_text_at(job, "name"), err->text);
	if (!harmless)
		writer->reported = rc;
}

/* The first job that is due, or else NULL and the time at which one will be. */
static json_t *first_due(json_t *queue, msec_t *ret_wake)
{
	const char *uid;
	json_t *job;

	*ret_wake = NEVER;
	json_object_foreach(queue, uid, job) {
		msec_t due = json_int_at(job, "due", 0);

		if (clock_until(due) == 0)
			return job;
		*ret_wake = MIN(*ret_wake, due);
	}
	return NULL;
}

/* Returns NULL when it is time to stop. */
static json_t *next_job(struct status_writer *writer, msec_t not_before)
{
	WITH_MUTEX(&writer->mutex);
	json_t *job = NULL;
	msec_t wake;

	while (!writer->stopping && clock_until(not_before) > 0)
		thread_wait_until(&writer->changed, &writer->mutex, not_before);
	for (msec_t trim_at = clock_now() + TRIM_DELAY;
	     !writer->stopping && !(job = first_due(writer->queue, &wake));) {
		if (clock_until(trim_at) > 0) {
			thread_wait_until(&writer->changed, &writer->mutex, MIN(wake, trim_at));
			continue;
		}
		pthread_mutex_unlock(&writer->mutex); /* A call that comes now must not wait. */
		api_trim(writer->api);
		malloc_trim(0);
		pthread_mutex_lock(&writer->mutex);
		trim_at = NEVER;
	}
	if (writer->stopping)
		return NULL;

	json_incref(job);
	json_object_del(writer->queue, json_text_at(job, "uid"));
	return job;
}

/* Takes over the job, which goes to the back unless a newer one has come. */
static void requeue(struct status_writer *writer, json_t *job)
{
	WITH_MUTEX(&writer->mutex);

	if (json_object_get(writer->queue, json_text_at(job, "uid")))
		json_decref(job);
	else
		json_object_set_new(writer->queue, json_text_at(job, "uid"), job);
}

static void *run(void *argument)
{
	struct status_writer *writer = argument;
	msec_t backoff = 0, not_before = 0;
	json_t *job;

	while ((job = next_job(writer, not_before))) {
		struct error err;
		int rc = write_status(writer, job, &err);

		report(writer, job, rc, &err);
		json_int_t refusals = json_int_at(job, "refusals", 0) + (rc == -EPERM);

		json_object_set_new(job, "refusals", json_integer(refusals));
		if (rc == -EAGAIN || (rc == -EPERM && refusals < REFUSALS_MAX)) {
			not_before = api_retry_time(writer->api, &backoff);
			requeue(writer, job);
		} else {
			backoff = 0;
			json_decref(job);
		}
	}
	return NULL;
}

static void writer_free(struct status_writer *writer)
{
	json_decref(writer->queue);
	free(writer);
}

int status_writer_start(struct api *api, const char *driver, struct status_writer **ret, struct error *err)
{
	struct status_writer *writer = xcalloc(1, sizeof(*writer));

	writer->api = api;
	writer->driver = driver;
	writer->queue = json_object();
	pthread_mutex_init(&writer->mutex, NULL);
	pthread_cond_init(&writer->changed, NULL);

	int rc = thread_start("status", run, writer, &writer->thread, err);
	if (rc < 0)
		writer_free(writer);
	else
		*ret = writer;
	return rc;
}

void status_writer_stop(struct status_writer *writer)
{
	if (!writer)
		return;
	pthread_mutex_lock(&writer->mutex);
	writer->stopping = true;
	pthread_cond_signal(&writer->changed);
	pthread_mutex_unlock(&writer->mutex);
	pthread_join(writer->thread, NULL);
	writer_free(writer);
}

void status_writer_submit(struct status_writer *writer, const struct claim_ref *claim, json_t *devices,
			  bool only_if_different, msec_t due)
{
	/* A copy, because the thread changes it, and the caller may still share parts of it. */
	json_t *job = json_pack("{ss ss ss so sb sI}", "namespace", claim->namespace, "name", claim->name,
				"uid", claim->uid, "devices", json_deep_copy(devices), "compare",
				only_if_different, "due", (json_int_t)due);

	json_decref(devices);

	WITH_MUTEX(&writer->mutex);
	json_object_set_new(writer->queue, claim->uid, job);
	pthread_cond_signal(&writer->changed);
}
