#include "plugin/apiserver/status.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uthash.h>

#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "base/thread.h"
#include "plugin/apiserver/claim.h"
#include "plugin/apiserver/moment.h"
#include "plugin/apiserver/reencoded_parameters.h"
#include "plugin/apiserver/versions.h"

#define WRITE_TIMEOUT_MS 15000
/* After this much quiet a burst of claims is over, and its connections and pages are given back. */
#define TRIM_DELAY 250
/* A refusal may last a moment, as from an API server that is starting, or until an administrator acts. */
#define REFUSED_FIRST 200
#define REFUSED_LIMIT 60000
#define EVENT_SIZE_MAX (1 << 20)

/* Of a claim's status, or else of an Event, whose name stands for the UID. */
struct status_write {
	char *namespace, *name, *uid;
	char *devices; /* as text, since parsed ones would leave the heap in pieces after a burst */
	json_t *event;
	char *note; /* a file to remove once this is done, or NULL */
	bool only_if_different;
	msec_t due;
	msec_t backoff; /* 0 until it has been refused */
	UT_hash_handle hh;
};

struct status_writer {
	struct api *api;
	const char *driver, *node;
	char *unsent;
	pthread_t thread;

	pthread_mutex_t mutex;
	pthread_cond_t changed;
	struct status_write *queue; /* by UID, the oldest first */
	bool stopping;

	/* The thread's own. */
	bool unsupported;
	unsigned unsupported_in;      /* the epoch in which that was learnt */
	int reported, reported_event; /* the code of the last fault that was logged */
};

static void status_write_free(struct status_write *job)
{
	free(job->namespace);
	free(job->name);
	free(job->uid);
	free(job->devices);
	json_decref(job->event);
	free(job->note);
	free(job);
}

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
	if (!json_at(condition, "lastTransitionTime"))
		json_object_set_new(condition, "lastTransitionTime", api_time_now());
}

static void keep_entry_times(json_t *entry, const json_t *earlier)
{
	json_t *condition, *old;
	size_t i, k;

	json_array_foreach(json_at(entry, "conditions"), i, condition) {
		json_array_foreach(json_at(earlier, "conditions"), k, old) {
			if (json_same_text(condition, old, "type") &&
			    json_same_text(condition, old, "status"))
				json_set_text(condition, "lastTransitionTime",
					      json_text_at(old, "lastTransitionTime"));
		}
	}
}

/* A condition's time is that of the last change of its status, whatever else has changed since. */
static void keep_times(json_t *devices, const json_t *earlier)
{
	json_t *entry, *old;
	size_t i, k;

	json_array_foreach(devices, i, entry) {
		json_array_foreach(earlier, k, old) {
			if (json_same_text(entry, old, "device") && json_same_text(entry, old, "shareID") &&
			    json_same_text(entry, old, "pool") && json_same_text(entry, old, "driver"))
				keep_entry_times(entry, old);
		}
	}
}

static json_t *devices_of(const struct status_write *job)
{
	return job->devices ? json_loads(job->devices, 0, NULL) : NULL;
}

static void keep_job_times(struct status_write *job, const struct status_write *earlier)
{
	json_auto_t *old = devices_of(earlier);
	json_auto_t *devices = old ? devices_of(job) : NULL;

	if (!devices)
		return;
	keep_times(devices, old);
	free(job->devices);
	job->devices = json_dumps(devices, JSON_COMPACT);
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

/* The driver's entries, without what does not count in a comparison. */
static json_t *comparable(const json_t *devices, const char *driver)
{
	json_t *entries = json_array(), *device;
	size_t i;

	json_array_foreach(devices, i, device) {
		if (!text_equal(json_text_at(device, "driver"), driver))
			continue;

		json_t *copy = json_deep_copy(device);

		for_each_condition(copy, remove_time);
		for_each_condition(copy, remove_empty);
		remove_empty(copy);
		json_array_append_new(entries, copy);
	}
	return entries;
}

static bool includes(const json_t *entries, const json_t *others)
{
	for (size_t i = 0; i < json_array_size(others); i++) {
		size_t j = 0;

		while (j < json_array_size(entries) &&
		       !json_equal(json_array_get(entries, j), json_array_get(others, i)))
			j++;
		if (j == json_array_size(entries))
			return false;
	}
	return true;
}

bool status_devices_equal(const json_t *a, const json_t *b, const char *driver)
{
	json_auto_t *first = comparable(a, driver);
	json_auto_t *second = comparable(b, driver);

	return includes(first, second) && includes(second, first);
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
	json_auto_t *invalid = NULL;
	unsigned epoch = api_discovery(writer->api)->epoch;

	request.method = "PATCH";
	request.path = path;
	request.object = claim->name;
	request.body = body;
	request.ret_invalid = &invalid;

	int rc = api_resource_call(writer->api, &request, &reply, err);
	const json_t *kept = json_at(reply, "status.devices");

	/* An apply cannot remove what an update has written, as the way round that fault does. */
	if (api_status_blames(invalid, "status.allocation") ||
	    (json_array_size(kept) && !status_devices_equal(kept, devices, writer->driver)))
		rc = reencoded_parameters_update_status(writer->api, writer->driver, claim, devices,
							request.deadline, err);
	/* The server reports the want of this right as a fault in the field. */
	if (rc == -EINVAL && strstr(err->text, "resourceclaims/driver"))
		rc = -EPERM;
	if (rc == -EINVAL && has_moved_on(writer->api, claim, request.deadline))
		return -ENOENT;
	if (rc == -EPERM)
		return error_wrap(
			err, rc,
			"it takes the rules for resourceclaims/status and resourceclaims/driver, and from "
			"Kubernetes 1.36 a token bound to the pod, or else the verbs arbitrary-node:patch "
			"and arbitrary-node:update");
	if (rc == 0 && json_array_size(devices) && json_at(reply, "status.allocation") &&
	    !json_array_size(kept)) {
		if (!writer->unsupported)
			log_info("claims get no device status: the gate DRAResourceClaimDeviceStatus is off");
		writer->unsupported = true;
		writer->unsupported_in = epoch;
	}
	return rc;
}

/* Whether the entries are about the claim's present allocation, which may be on another node by now. */
static bool is_allocated(const json_t *claim, const json_t *entries)
{
	const json_t *results = json_at(claim, "status.allocation.devices.results"), *result;
	const json_t *entry = json_array_get(entries, 0);
	size_t i;

	json_array_foreach(results, i, result) {
		if (json_equal(json_at(result, "pool"), json_at(entry, "pool")) &&
		    json_equal(json_at(result, "device"), json_at(entry, "device")))
			return true;
	}
	return false;
}

static int write_status(struct status_writer *writer, const struct status_write *job, struct error *err)
{
	struct claim_ref claim = { job->namespace, job->name, job->uid, NULL };
	struct api_request request = { .once = true, .deadline = clock_now() + WRITE_TIMEOUT_MS };
	json_auto_t *devices = devices_of(job);
	json_auto_t *current = NULL;
	const struct resource_version *version;

	if (job->event)
		return event_write(writer->api, &request, job->event, job->only_if_different, err);

	int rc = api_resource_version(writer->api, &request, &version, err);
	if (rc < 0)
		return rc;
	if (!version->extensions ||
	    (writer->unsupported && writer->unsupported_in == api_discovery(writer->api)->epoch))
		return 0;
	if (job->only_if_different) {
		rc = api_claim_get(writer->api, &claim, request.deadline, &current, err);
		if (rc < 0 || !text_equal(json_text_at(current, "metadata.uid"), claim.uid) ||
		    status_devices_equal(json_at(current, "status.devices"), devices, writer->driver))
			return rc;
		/* The entries may be its next node's. Deallocation clears those of the last. */
		if (json_array_size(devices) ? !is_allocated(current, devices)
					     : !api_claim_is_on_node(current, writer->driver, writer->node))
			return 0;
		keep_times(devices, json_at(current, "status.devices"));
	}
	return apply(writer, &claim, devices, request, err);
}

/* These only say that the claim has been deleted or replaced meanwhile, or that the daemon is stopping. */
static bool is_harmless(int rc)
{
	return rc == -ENOENT || rc == -EEXIST || rc == -ECANCELED;
}

static void report(struct status_writer *writer, const struct status_write *job, int rc,
		   const struct error *err)
{
	int *reported = job->event ? &writer->reported_event : &writer->reported;
	const char *what = !job->event      ? "the status of claim"
			   : job->namespace ? "an Event on pod"
					    : "an Event on node";
	bool harmless = is_harmless(rc);

	if (rc < 0)
		log_write(harmless || rc == *reported ? LOG_LEVEL_DEBUG : LOG_LEVEL_WARN,
			  "cannot write %s %s%s%s: %s", what, job->namespace ?: "", job->namespace ? "/" : "",
			  job->name, err->text);
	if (!harmless)
		*reported = rc;
}

/* The first status that is due, else the first Event, else NULL and the time at which a job will be due. */
static struct status_write *first_due(struct status_write *queue, msec_t *ret_wake)
{
	struct status_write *event = NULL;

	*ret_wake = NEVER;
	for (struct status_write *job = queue; job; job = job->hh.next) {
		if (job->event)
			event = event ?: job;
		else if (clock_until(job->due) == 0)
			return job;
		*ret_wake = MIN(*ret_wake, job->due);
	}
	return event;
}

/* Returns NULL when it is time to stop. */
static struct status_write *next_job(struct status_writer *writer, msec_t not_before)
{
	WITH_MUTEX(&writer->mutex);
	struct status_write *job = NULL;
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

	HASH_DEL(writer->queue, job);
	return job;
}

/* Takes over the job, which goes to the back unless a newer one has come. */
static void requeue(struct status_writer *writer, struct status_write *job)
{
	WITH_MUTEX(&writer->mutex);
	struct status_write *newer;

	HASH_FIND_STR(writer->queue, job->uid, newer);
	if (!newer) {
		HASH_ADD_KEYPTR(hh, writer->queue, job->uid, strlen(job->uid), job);
		return;
	}
	keep_job_times(newer, job);
	if (newer->event)
		event_count_in(newer->event, job->event);
	status_write_free(job);
}

static void *run(void *argument)
{
	struct status_writer *writer = argument;
	msec_t backoff = 0, not_before = 0;
	struct status_write *job;

	while ((job = next_job(writer, not_before))) {
		struct error err;
		int rc = write_status(writer, job, &err);

		report(writer, job, rc, &err);
		if (rc == -EAGAIN) {
			not_before = api_retry_time(writer->api, &backoff);
			requeue(writer, job);
		} else if (rc < 0 && !is_harmless(rc) && !job->event) {
			/* It holds up no other claim's, and the read ends it once its claim has moved on. */
			job->due = clock_now() + clock_backoff(&job->backoff, REFUSED_FIRST, REFUSED_LIMIT);
			job->only_if_different = true;
			requeue(writer, job);
		} else {
			backoff = 0;
			if (job->note && rc != -ECANCELED)
				unlink(job->note);
			status_write_free(job);
		}
	}
	return NULL;
}

/* Takes over what the job holds, and replaces what is queued under its UID. */
static void submit(struct status_writer *writer, const struct claim_ref *about, struct status_write content)
{
	WITH_MUTEX(&writer->mutex);
	struct status_write *job;

	HASH_FIND_STR(writer->queue, about->uid, job);
	if (!job) {
		job = xcalloc(1, sizeof(*job));
		job->namespace = xstrdup(about->namespace);
		job->name = xstrdup(about->name);
		job->uid = xstrdup(about->uid);
		HASH_ADD_KEYPTR(hh, writer->queue, job->uid, strlen(job->uid), job);
	}
	keep_job_times(&content, job);
	if (content.event)
		event_count_in(content.event, job->event);
	free(job->devices);
	json_decref(job->event);
	free(job->note);
	job->devices = content.devices;
	job->event = content.event;
	job->note = content.note;
	job->only_if_different = content.only_if_different;
	job->due = content.due;
	job->backoff = 0;
	pthread_cond_signal(&writer->changed);
}

void status_writer_submit(struct status_writer *writer, const struct claim_ref *claim, json_t *devices,
			  bool only_if_different, msec_t due)
{
	for (size_t i = 0; i < json_array_size(devices); i++)
		for_each_condition(json_array_get(devices, i), ensure_time);
	submit(writer, claim,
	       (struct status_write){ .devices = json_dumps(devices, JSON_COMPACT),
				      .only_if_different = only_if_different,
				      .due = due });
	json_decref(devices);
}

void status_writer_clear(struct status_writer *writer, const struct claim_ref *claim, const char *note,
			 msec_t due)
{
	submit(writer, claim,
	       (struct status_write){ .devices = xstrdup("[]"),
				      .note = xstrdup(note),
				      .only_if_different = true,
				      .due = due });
}

/* Takes over the event and the path of its file. */
static void submit_event(struct status_writer *writer, json_t *event, char *path, bool maybe_written)
{
	const struct claim_ref about = { json_text_at(event, "involvedObject.namespace"),
					 json_text_at(event, "involvedObject.name") ?: "",
					 json_text_at(event, "metadata.name"), NULL };

	submit(writer, &about,
	       (struct status_write){ .event = event, .note = path, .only_if_different = maybe_written });
}

static void submit_unsent(struct status_writer *writer)
{
	AUTO(drop_names) char **names = NULL;
	struct error err;

	if (dir_list(writer->unsent, &names, &err) < 0)
		log_warn("%s", err.text);
	for (char **name = names; name && *name; name++) {
		AUTO_FREE char *path = xasprintf("%s/%s", writer->unsent, *name);
		json_auto_t *event = NULL;

		if (json_read_file(path, EVENT_SIZE_MAX, 0, &event, &err) == 0 &&
		    text_equal(json_text_at(event, "metadata.name"), *name) && text_is_dns_subdomain(*name) &&
		    text_is_dns_label(json_text_at(event, "metadata.namespace") ?: "") &&
		    text_equal(json_text_at(event, "reportingComponent"), writer->driver))
			submit_event(writer, TAKE(event), TAKE(path), true);
		else
			unlink(path);
	}
}

void status_writer_tell(struct status_writer *writer, const struct event *event)
{
	json_t *json = event_to_json((struct event_source){ writer->driver, writer->node }, event);
	struct error ignored; /* Without its file it is still sent, unless the daemon ends first. */

	if (!json)
		return;

	char *path = xasprintf("%s/%s", writer->unsent, json_text_at(json, "metadata.name"));

	if (mkdir(writer->unsent, 0700) == 0 || errno == EEXIST)
		json_write_file(path, json, 0600, FILE_VOLATILE, &ignored);
	submit_event(writer, json, path, false);
}

void status_writer_retry(struct status_writer *writer)
{
	WITH_MUTEX(&writer->mutex);
	for (struct status_write *job = writer->queue; job; job = job->hh.next) {
		if (job->backoff)
			job->due = job->backoff = 0;
	}
	pthread_cond_signal(&writer->changed);
}

static void writer_free(struct status_writer *writer)
{
	struct status_write *job = writer->queue;

	HASH_CLEAR(hh, writer->queue);
	for (struct status_write *next; job; job = next) {
		next = job->hh.next;
		status_write_free(job);
	}
	free(writer->unsent);
	free(writer);
}

int status_writer_start(struct api *api, const char *driver, const char *node, const char *unsent,
			struct status_writer **ret, struct error *err)
{
	struct status_writer *writer = xcalloc(1, sizeof(*writer));

	writer->api = api;
	writer->driver = driver;
	writer->node = node;
	pthread_mutex_init(&writer->mutex, NULL);
	pthread_cond_init(&writer->changed, NULL);
	writer->unsent = xstrdup(unsent);
	submit_unsent(writer);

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
