#include "plugin/claims/report.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/background_task.h"
#include "base/json.h"
#include "base/log.h"
#include "base/string_set.h"
#include "base/text.h"
#include "base/thread.h"
#include "cdi/numa.h"
#include "nic/attach.h"
#include "nic/lease_upkeep.h"
#include "plugin/apiserver/status.h"
#include "plugin/claims/group_claims.h"
#include "plugin/claims/health_events.h"
#include "plugin/claims/lease_keeper.h"
#include "plugin/claims/pod_health.h"
#include "plugin/claims/pod_watch.h"
#include "plugin/claims/pool_routes.h"
#include "state/hook_news.h"

#define ATTACH_FAILED "AttachFailed"
#define ADDRESS_LOST "AddressLost"
#define LOCK_POLL 20 /* Waiting for one claim's lock would hold up the news of all others. */
/* Before a look at a pod whose links have changed. It bounds the work that a container can cause, and lets
 * the inventory name a cause on the host first. */
#define LINK_WAIT 150
/* "Prepared" waits this long. The hook's news mostly replaces it by then, which saves the API server a write,
 * and the prepares of a burst do not compete with their own statuses. */
#define HOOK_WAIT 1000
/* Before the hook's success is told. The runtime has yet to start the container, and should have the CPUs. */
#define START_WAIT 100
#define ANSWER_WAIT 5  /* lets the answer to an unprepare go first */
#define RDMA_POLL 1000 /* No event need tell that a missing RDMA device is back. */

struct reports {
	const struct claims_options *options;
	const char *state_dir;
	struct status_writer *writer;
	struct pod_watch *watch;
	struct pod_health *health;
	struct lease_keeper *leases;
	struct background_task *task;
	_Atomic msec_t all_due_at; /* when to look at every claim */

	pthread_mutex_t mutex;
	struct device_list *devices; /* the last that were noticed, or NULL */
	struct string_set told;      /* by UID; a value is the digest of what the writer was last given */
	struct string_set due;       /* the UIDs to look at in the next run */

	json_t *pod_faults; /* the task's own: those that it has passed on last */
};

void report_to_log(const struct record *record, const char *event)
{
	AUTO_FREE char *claim = xasprintf("%s/%s", record->namespace, record->name);
	const char *pod = record->pod_count ? record->pods[0].name : NULL;

	for (size_t i = 0; i < record->device_count; i++) {
		LOG_SCOPE(.claim = claim, .pod = pod, .device = record->devices[i].offer);
		if (record->pod_group)
			log_info("%s (PodGroup %s)", event, record->pod_group);
		else
			log_info("%s", event);
	}
}

/* The writer adds the time. */
static json_t *condition(const char *type, bool status, const char *reason, const char *message)
{
	return json_pack("{ss ss ss so}", "type", type, "status", status ? "True" : "False", "reason", reason,
			 "message", json_text(message ?: ""));
}

/* Moves what the API has fields for out of the description. NULL if there is no link or address. */
static json_t *take_network_data(struct nic_description *description)
{
	if (!description->ifname && !json_array_size(description->addresses))
		return NULL;

	json_t *data = nic_description_network_data(description);

	free(TAKE(description->ifname));
	free(TAKE(description->mac));
	json_decref(TAKE(description->addresses));
	return data;
}

/* NULL if there is none. */
static char *warning_of(const struct record *record, const struct record_device *device)
{
	AUTO_FREE char *unmet = attach_warning(record, device);
	char *warning = numa_warning(record, device);

	if (unmet)
		text_append(&warning, "; ", "%s", unmet);
	return warning;
}

/* failure is the cause of the last attach if that failed, and otherwise NULL. lost is the verdict's. */
static json_t *ready_of(const struct record *record, const struct record_device *device,
			enum nic_readiness readiness, const char *failure,
			const struct lease_trouble *trouble, const char *lost)
{
	if (!record_is_of_this_boot(record))
		return condition("Ready", false, "NodeRebooted",
				 "waiting to be prepared again after the node's reboot");
	if (failure)
		return condition("Ready", false, ATTACH_FAILED, failure);
	if (readiness == NIC_PREPARED)
		return condition("Ready", false, "Prepared", "waiting for a container that names the claim");
	if (lost)
		return condition("Ready", false, "LinkLost", lost);
	if (readiness == NIC_LACKS_RDMA)
		return condition("Ready", false, "RdmaDeviceMissing", "its RDMA device is missing");
	if (trouble->loss)
		return condition("Ready", false, ADDRESS_LOST, trouble->loss);

	AUTO_FREE char *warning = warning_of(record, device);

	if (trouble->warning)
		text_append(&warning, "; ", "%s", trouble->warning);
	return condition("Ready", true, "Attached", warning);
}

static json_t *entry_of(const struct record *record, const struct record_device *device,
			struct nic_description *description, const char *failure,
			const struct lease_trouble *trouble, const struct device_verdict *verdict)
{
	const char *unhealthy = verdict->unhealthy;
	json_t *entry =
		json_pack("{ss ss ss ss* s[oo]}", "driver", record->host.driver, "pool", record->host.node,
			  "device", device->offer, "shareID", device->share_id, "conditions",
			  ready_of(record, device, description->readiness, failure, trouble, verdict->lost),
			  condition("Healthy", !unhealthy, unhealthy ? "Unhealthy" : "Healthy", unhealthy));

	if (!record_is_of_this_boot(record))
		return entry;

	json_t *network = take_network_data(description);
	json_t *data = nic_description_to_json(description);

	json_set_text(data, "attach", attach_name(device->settings.attach));
	json_object_update_new(entry, json_pack("{so so*}", "data", data, "networkData", network));
	return entry;
}

static void look_again(struct reports *reports, const char *uid)
{
	WITH_MUTEX(&reports->mutex);
	string_set_add(&reports->due, uid);
}

/* Returns whether they differ from those that were noted last. */
static bool note_told(struct reports *reports, const char *uid, const json_t *entries)
{
	AUTO_FREE char *text = json_dumps(entries, JSON_COMPACT);
	void *digest = (void *)(uintptr_t)(text_hash(text ?: "") | 1); // NOLINT(performance-no-int-to-ptr)

	WITH_MUTEX(&reports->mutex);
	struct string_member *told = string_set_add(&reports->told, uid);
	bool differs = told->value != digest;

	told->value = digest;
	return differs;
}

static bool was_told(struct reports *reports, const char *uid)
{
	WITH_MUTEX(&reports->mutex);
	return string_set_has(&reports->told, uid);
}

static struct device_list *noticed_devices(struct reports *reports)
{
	WITH_MUTEX(&reports->mutex);
	return reports->devices ? device_list_ref(reports->devices) : NULL;
}

static void forget(struct reports *reports, const char *uid)
{
	pod_health_forget(reports->health, uid);

	WITH_MUTEX(&reports->mutex);
	string_set_remove(&reports->told, uid);
}

/* After the first two, what was told last does not count, since another daemon may have written. */
enum report_cause { AFTER_PREPARE, AFTER_HOOK, AFTER_ANYTHING };

/* Takes over the entries. */
static void report(struct reports *reports, const struct record *record, json_t *entries,
		   enum report_cause cause)
{
	const struct claim_ref claim = record_claim(record);
	bool is_first = cause == AFTER_PREPARE && !was_told(reports, record->uid);

	if (note_told(reports, record->uid, entries) || cause != AFTER_ANYTHING)
		status_writer_submit(reports->writer, &claim, entries, !is_first,
				     cause == AFTER_PREPARE ? clock_now() + HOOK_WAIT : 0);
	else
		json_decref(entries);
}

static int describe_and_report(struct reports *reports, const struct record *record,
			       const struct device_list *devices, enum report_cause cause, struct error *err)
{
	json_auto_t *entries = json_array(), *reasons = json_object();

	for (size_t i = 0; i < record->device_count; i++) {
		const struct record_device *device = &record->devices[i];
		AUTO(nic_description_clear) struct nic_description description = { 0 };
		AUTO_FREE char *failure = NULL;
		AUTO(lease_trouble_clear) struct lease_trouble trouble = { 0 };
		AUTO(device_verdict_clear)
		struct device_verdict verdict = pod_health_verdict(reports->health, record, i, devices);
		int rc = hook_news_get_failure(record, device, &failure, err);

		rc = rc ?: lease_trouble_read(record, device, &trouble, err);
		if (rc == 0 && record_is_of_this_boot(record))
			rc = nic_describe_surely(record, device, &description, err);
		if (rc < 0 && !failure) /* What failed the hook may fail this too, and must still be told. */
			return rc;
		json_array_append_new(entries,
				      entry_of(record, device, &description, failure, &trouble, &verdict));
		json_set_text(reasons, device->offer, verdict.unhealthy);
		if (description.readiness == NIC_LACKS_RDMA) {
			look_again(reports, record->uid);
			background_task_request(reports->task, RDMA_POLL);
		}
	}
	report(reports, record, TAKE(entries), cause);
	return record_is_of_this_boot(record) ? health_events_for_claim(reports->writer, record, reasons, err)
					      : 0;
}

static int look_into_pod(struct reports *reports, const struct record *record,
			 const struct device_list *devices, enum report_cause cause, struct error *err)
{
	msec_t again = NEVER;
	int followed = pod_watch_follow(reports->watch, record, err);
	int looked = pod_health_update(reports->health, record, devices, cause == AFTER_HOOK, &again, err);

	if (again != NEVER) {
		look_again(reports, record->uid);
		background_task_request(reports->task, clock_until(again));
	}
	return looked ?: followed;
}

/* A pod that cannot be looked into holds up nothing else that there is to tell. Without the inventory's first
 * list, an unhealthy device would be called healthy; every claim is looked at when that comes. */
static int look_and_report(struct reports *reports, const struct record *record, enum report_cause cause,
			   struct error *err)
{
	AUTO(drop_device_list) struct device_list *devices = noticed_devices(reports);
	struct error later;

	if (!devices)
		return 0;

	int rc = record_is_of_this_boot(record) ? look_into_pod(reports, record, devices, cause, err) : 0;
	int reported = describe_and_report(reports, record, devices, cause, rc < 0 ? &later : err);

	return rc ?: reported;
}

static void warn_pod(const struct reports *reports, struct event_pod pod, const char *reason,
		     const char *message)
{
	status_writer_tell(reports->writer, &(struct event){ &pod, .reason = reason, .message = message });
}

static void warn_of_routes(const struct reports *reports, const struct record *record,
			   const struct record_device *device)
{
	AUTO_FREE char *warning = pool_routes_warning(device);

	if (!warning)
		return;

	AUTO_FREE char *message = xasprintf("claim %s, device %s: %s", record->alias, device->offer, warning);
	log_warn("%s", message);
	for (const struct record_pod *pod = record->pods; pod < record->pods + record->pod_count; pod++)
		warn_pod(reports, (struct event_pod){ record->namespace, pod->name, pod->uid },
			 "RouteWithoutGateway", message);
}

void report_claim(struct claims *claims, const struct record *record, struct claim_description *description)
{
	AUTO(drop_device_list) struct device_list *devices = noticed_devices(claims->reports);
	json_t *entries = json_array();

	pod_health_forget(claims->reports->health, record->uid);
	for (size_t i = 0; i < record->device_count; i++) {
		const struct record_device *device = &record->devices[i];
		AUTO(lease_trouble_clear) struct lease_trouble trouble = { 0 };
		AUTO(device_verdict_clear)
		struct device_verdict verdict =
			pod_health_verdict(claims->reports->health, record, i, devices);
		struct error ignored;

		if (lease_trouble_read(record, device, &trouble, &ignored) < 0)
			look_again(claims->reports, record->uid);
		json_array_append_new(entries, entry_of(record, device, &description->devices[i], NULL,
							&trouble, &verdict));
		warn_of_routes(claims->reports, record, device);
	}
	free(group_claims_note(record));
	report(claims->reports, record, entries, AFTER_PREPARE);
}

void report_released(struct claims *claims, const struct record *record)
{
	const struct claim_ref claim = record_claim(record);
	AUTO_FREE char *note = group_claims_note(record);
	struct error ignored;

	forget(claims->reports, record->uid);
	lease_keeper_notice(claims->reports->leases, record, &ignored); /* Its sockets hold the namespace. */
	status_writer_clear(claims->reports->writer, &claim, note, clock_now() + ANSWER_WAIT);
}

/* record may be NULL, since its loss is one cause of failure. */
static int report_failed_start(struct reports *reports, const char *uid, const struct record *record,
			       struct error *err)
{
	AUTO(failed_start_clear) struct failed_start failure = { 0 };
	int rc = hook_news_read(reports->state_dir, uid, &failure, err);

	if (!failure.cause)
		return rc;

	struct event_pod pod = { failure.namespace, failure.pod, failure.pod_uid };

	if (record && !pod.uid && record->pod_count == 1)
		pod = (struct event_pod){ record->namespace, record->pods->name, record->pods->uid };

	AUTO_FREE char *claim = record ? xasprintf("%s/%s", record->namespace, record->name) : xstrdup(uid);
	LOG_SCOPE(.claim = claim, .pod = pod.name);

	log_warn("a container did not start: %s", failure.cause);
	if (!record || text_equal(pod.namespace, record->namespace))
		warn_pod(reports, pod, ATTACH_FAILED, failure.cause);

	AUTO_FREE char *message = pod.namespace && pod.name
					  ? xasprintf("pod %s/%s: %s", pod.namespace, pod.name, failure.cause)
					  : xstrdup(failure.cause);

	status_writer_tell(reports->writer,
			   &(struct event){ .reason = ATTACH_FAILED, .message = text_sanitize(message) });
	hook_news_mark(reports->state_dir, uid, &(struct failed_start){ 0 }); /* so that it counts once */
	return 0;
}

static void log_warnings(const struct record *record)
{
	AUTO_FREE char *claim = xasprintf("%s/%s", record->namespace, record->name);

	for (size_t i = 0; i < record->device_count; i++) {
		AUTO_FREE char *warning = warning_of(record, &record->devices[i]);

		LOG_SCOPE(.claim = claim, .device = record->devices[i].offer);
		if (warning)
			log_warn("%s", warning);
	}
}

/* The marker stays until its news has been taken. */
static int report_one(struct reports *reports, const char *uid, bool marked, struct error *err)
{
	AUTO_FREE char *marker = state_path(reports->state_dir, STATE_STATUS_MARKERS, uid);
	AUTO(drop_record) struct record *record = NULL;
	AUTO_FD int lock = state_lock(reports->state_dir, LOCK_CLAIM, uid, 0, err);

	if (lock == -ETIMEDOUT) {
		look_again(reports, uid);
		background_task_request(reports->task, LOCK_POLL);
		return 0;
	}

	int rc = lock < 0 ? lock : record_load(reports->state_dir, uid, &record, err);

	/* No later read would go better, and record_watch.c reports the last two. */
	if (lock >= 0 && (rc == -ENOENT || rc == -EBADMSG || rc == -EPROTONOSUPPORT)) {
		forget(reports, uid);
		rc = 0;
	}
	if (rc == 0 && record)
		rc = lease_keeper_notice(reports->leases, record, err);
	if (rc == 0 && marked)
		rc = report_failed_start(reports, uid, record, err);
	if (rc == 0 && record)
		rc = look_and_report(reports, record, marked ? AFTER_HOOK : AFTER_ANYTHING, err);
	if (rc == 0 && marked && record)
		log_warnings(record);
	if (rc == 0 && marked)
		unlink(marker);
	return rc;
}

/* Those that were told of are among all, so that one whose record has gone is forgotten. */
static struct string_set take_due(struct reports *reports, bool all)
{
	WITH_MUTEX(&reports->mutex);
	if (all) {
		STRING_SET_FOREACH(told, &reports->told)
			string_set_add(&reports->due, told->text);
	}
	return string_set_take(&reports->due);
}

static void pass_on_pod_faults(struct reports *reports)
{
	json_auto_t *faults = pod_health_faults(reports->health);

	if (json_equal(faults, reports->pod_faults))
		return;
	reports->options->pod_faults_changed(reports->options->context, faults);
	json_decref(reports->pod_faults);
	reports->pod_faults = TAKE(faults);
}

static int report_node(struct reports *reports, struct error *err)
{
	AUTO(drop_device_list) struct device_list *devices = noticed_devices(reports);
	int rc = devices ? health_events_for_node(reports->writer, reports->state_dir, devices, err) : 0;

	if (rc < 0)
		reports->all_due_at = 0;
	return rc;
}

static int report_news(void *context, struct error *err)
{
	struct reports *reports = context;
	AUTO_FREE char *folder = state_path(reports->state_dir, STATE_STATUS_MARKERS, NULL);
	AUTO(drop_names) char **markers = NULL;
	AUTO(drop_names) char **records = NULL;
	bool all = clock_until(reports->all_due_at) == 0;

	if (all)
		reports->all_due_at = clock_now() + SWEEP_PERIOD;
	else
		background_task_request(reports->task, clock_until(reports->all_due_at));

	int rc = dir_list(folder, &markers, err);
	if (rc == 0 && all)
		rc = record_list(reports->state_dir, &records, err);
	if (rc < 0) {
		reports->all_due_at = 0;
		return error_wrap(err, rc, "update the claims' status");
	}

	AUTO(string_set_clear) struct string_set uids = take_due(reports, all);
	struct error cause;
	int failure;

	rc = all ? report_node(reports, err) : 0;
	for (char **uid = markers; *uid; uid++)
		string_set_add(&uids, *uid)->value = *uid;
	for (char **uid = records; uid && *uid; uid++)
		string_set_add(&uids, *uid);
	STRING_SET_FOREACH(uid, &uids) {
		failure = report_one(reports, uid->text, uid->value != NULL, &cause);
		if (failure < 0) {
			look_again(reports, uid->text);
			rc = error_set(err, failure, "update a claim's status: %s", cause.text);
		}
	}
	pass_on_pod_faults(reports);
	failure = all ? group_claims_clear_released(reports->state_dir, reports->writer, &cause) : 0;
	if (failure < 0) {
		reports->all_due_at = 0;
		rc = error_set(err, failure, "clear the status of a PodGroup's claim: %s", cause.text);
	}
	return rc;
}

/* A failure cannot wait, since the next would replace it. */
void reports_notice_markers(struct reports *reports, const char *name)
{
	bool may_wait = *name && !hook_news_is_failure(reports->state_dir, name);

	background_task_request(reports->task, may_wait ? START_WAIT : 0);
}

static void look_at_all(struct reports *reports)
{
	reports->all_due_at = 0;
	background_task_request(reports->task, 0);
}

void reports_check_all(struct reports *reports)
{
	look_at_all(reports);
	status_writer_retry(reports->writer);
}

/* Each prepare and unprepare brings a new list, and must not cost a look at every claim. */
static bool same_hardware(const struct device_list *a, const struct device_list *b)
{
	for (size_t i = 0; a->count == b->count && i < a->count; i++) {
		const struct device *one = a->devices[i], *other = b->devices[i];

		if (one != other && !(device_facts_equal(&one->facts, &other->facts) &&
				      text_equal(one->unhealthy, other->unhealthy) &&
				      (!one->unhealthy || !one->withheld == !other->withheld)))
			return false;
	}
	return a->count == b->count && device_lists_fall_short_alike(a, b);
}

void reports_notice_devices(struct reports *reports, struct device_list *devices)
{
	if (!devices || devices == reports->devices)
		return;

	AUTO(drop_device_list) struct device_list *old = reports->devices;

	pthread_mutex_lock(&reports->mutex);
	reports->devices = device_list_ref(devices);
	pthread_mutex_unlock(&reports->mutex);
	if (!old || !same_hardware(old, devices))
		look_at_all(reports);
}

int reports_links_fd(const struct reports *reports)
{
	return pod_watch_fd(reports->watch);
}

void reports_notice_links(struct reports *reports)
{
	pod_watch_run(reports->watch);
}

static void report_links(void *context, const char *uid)
{
	struct reports *reports = context;

	look_again(reports, uid);
	background_task_request(reports->task, LINK_WAIT);
}

static void report_lease(void *context, const char *uid)
{
	struct reports *reports = context;

	look_again(reports, uid);
	background_task_request(reports->task, 0);
}

static void report_loss(void *context, struct event_pod pod, const char *message)
{
	warn_pod(context, pod, ADDRESS_LOST, message);
}

int reports_start(const struct claims_options *options, struct reports **ret, struct error *err)
{
	struct reports *reports = xcalloc(1, sizeof(*reports));
	AUTO_FREE char *unsent = state_path(options->state_dir, STATE_UNSENT_EVENTS, NULL);

	reports->options = options;
	reports->state_dir = options->state_dir;
	reports->health = pod_health_new();
	reports->leases = lease_keeper_new(options->state_dir,
					   (struct lease_listener){ reports, report_lease, report_loss });
	pthread_mutex_init(&reports->mutex, NULL);

	int rc = status_writer_start(options->api, options->host.driver, options->host.node, unsent,
				     &reports->writer, err);

	rc = rc ?: pod_watch_open(report_links, reports, &reports->watch, err);
	rc = rc ?: background_task_start("reports", report_news, reports, SWEEP_PERIOD, &reports->task, err);
	if (rc < 0)
		reports_stop(reports);
	else
		*ret = reports;
	return rc;
}

void reports_stop(struct reports *reports)
{
	if (!reports)
		return;
	lease_keeper_stop(reports->leases);
	background_task_stop(reports->task);
	lease_keeper_free(reports->leases);
	status_writer_stop(reports->writer);
	pod_watch_close(reports->watch);
	pod_health_free(reports->health);
	json_decref(reports->pod_faults);
	device_list_unref(reports->devices);
	string_set_clear(&reports->told);
	string_set_clear(&reports->due);
	free(reports);
}
