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
#include "plugin/claims/lease_keeper.h"
#include "plugin/claims/pool_routes.h"
#include "state/hook_news.h"

#define ATTACH_FAILED "AttachFailed"
#define ADDRESS_LOST "AddressLost"
#define LOCK_WAIT 5000
/* "Prepared" waits this long. The hook's news mostly replaces it by then, which saves the API server a write,
 * and the prepares of a burst do not compete with their own statuses. */
#define HOOK_WAIT 1000
#define ANSWER_WAIT 5  /* lets the answer to an unprepare go first */
#define RDMA_POLL 1000 /* No event need tell that a missing RDMA device is back. */

struct reports {
	const char *state_dir;
	struct status_writer *writer;
	struct lease_keeper *leases;
	struct background_task *task;
	struct device_list *devices; /* the last that were noticed */
	_Atomic msec_t all_due_at;   /* when to look at every claim */

	pthread_mutex_t mutex;
	struct string_set told; /* by UID; a value is the digest of what the writer was last given */
	struct string_set due;  /* the UIDs to look at in the next run */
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

/* An entry with only its condition, to which the writer adds the time. */
static json_t *new_entry(const struct record *record, const struct record_device *device, bool ready,
			 const char *reason, const char *message)
{
	return json_pack("{ss ss ss ss* s[{ss ss ss so}]}", "driver", record->host.driver, "pool",
			 record->host.node, "device", device->offer, "shareID", device->share_id,
			 "conditions", "type", "Ready", "status", ready ? "True" : "False", "reason", reason,
			 "message", json_text(message));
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

/* failure is the cause of the last attach if that failed, and otherwise NULL. */
static json_t *entry_of(const struct record *record, const struct record_device *device,
			struct nic_description *description, const char *failure,
			const struct lease_trouble *trouble)
{
	static const char *const reasons[] = { [NIC_PREPARED] = "Prepared",
					       [NIC_ATTACHED] = "Attached",
					       [NIC_LACKS_RDMA] = "RdmaDeviceMissing" };

	if (!record_is_of_this_boot(record))
		return new_entry(record, device, false, "NodeRebooted",
				 "waiting to be prepared again after the node's reboot");

	enum nic_readiness readiness = description->readiness;
	AUTO_FREE char *warning = warning_of(record, device);

	if (trouble->warning)
		text_append(&warning, "; ", "%s", trouble->warning);

	bool is_lost = !failure && trouble->loss && readiness == NIC_ATTACHED;
	const char *const messages[] = { [NIC_PREPARED] = "waiting for a container that names the claim",
					 [NIC_ATTACHED] = warning ?: "",
					 [NIC_LACKS_RDMA] = "its RDMA device is missing" };
	json_t *entry = failure   ? new_entry(record, device, false, ATTACH_FAILED, failure)
			: is_lost ? new_entry(record, device, false, ADDRESS_LOST, trouble->loss)
				  : new_entry(record, device, readiness == NIC_ATTACHED, reasons[readiness],
					      messages[readiness]);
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

static void forget(struct reports *reports, const char *uid)
{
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

	if (note_told(reports, record->uid, entries) || cause != AFTER_ANYTHING)
		status_writer_submit(reports->writer, &claim, entries, cause != AFTER_PREPARE,
				     cause == AFTER_PREPARE ? clock_now() + HOOK_WAIT : 0);
	else
		json_decref(entries);
}

static int describe_and_report(struct reports *reports, const struct record *record, enum report_cause cause,
			       struct error *err)
{
	json_auto_t *entries = json_array();

	for (size_t i = 0; i < record->device_count; i++) {
		const struct record_device *device = &record->devices[i];
		AUTO(nic_description_clear) struct nic_description description = { 0 };
		AUTO_FREE char *failure = NULL;
		AUTO(lease_trouble_clear) struct lease_trouble trouble = { 0 };
		int rc = hook_news_get_failure(record, device, &failure, err);

		rc = rc ?: lease_trouble_read(record, device, &trouble, err);
		if (rc == 0 && record_is_of_this_boot(record))
			rc = nic_describe_surely(record, device, &description, err);
		if (rc < 0 && !failure) /* What failed the hook may fail this too, and must still be told. */
			return rc;
		json_array_append_new(entries, entry_of(record, device, &description, failure, &trouble));
		if (description.readiness == NIC_LACKS_RDMA) {
			look_again(reports, record->uid);
			background_task_request(reports->task, RDMA_POLL);
		}
	}
	report(reports, record, TAKE(entries), cause);
	return 0;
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
		status_writer_warn(reports->writer,
				   (struct event_pod){ record->namespace, pod->name, pod->uid },
				   "RouteWithoutGateway", message);
}

void report_claim(struct claims *claims, const struct record *record, struct claim_description *description)
{
	json_t *entries = json_array();

	for (size_t i = 0; i < record->device_count; i++) {
		const struct record_device *device = &record->devices[i];
		AUTO(lease_trouble_clear) struct lease_trouble trouble = { 0 };
		struct error ignored;

		if (lease_trouble_read(record, device, &trouble, &ignored) < 0)
			look_again(claims->reports, record->uid);
		json_array_append_new(entries,
				      entry_of(record, device, &description->devices[i], NULL, &trouble));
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
		status_writer_warn(reports->writer, pod, ATTACH_FAILED, failure.cause);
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
	AUTO_FD int lock = state_lock(reports->state_dir, LOCK_CLAIM, uid, clock_now() + LOCK_WAIT, err);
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
		rc = describe_and_report(reports, record, marked ? AFTER_HOOK : AFTER_ANYTHING, err);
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
	failure = all ? group_claims_clear_released(reports->state_dir, reports->writer, &cause) : 0;
	if (failure < 0) {
		reports->all_due_at = 0;
		rc = error_set(err, failure, "clear the status of a PodGroup's claim: %s", cause.text);
	}
	return rc;
}

void reports_notice_markers(struct reports *reports)
{
	background_task_request(reports->task, 0);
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
				      text_equal(one->unhealthy, other->unhealthy)))
			return false;
	}
	return a->count == b->count;
}

void reports_notice_devices(struct reports *reports, struct device_list *devices)
{
	if (!devices || devices == reports->devices)
		return;
	if (!reports->devices || !same_hardware(reports->devices, devices))
		look_at_all(reports);
	device_list_unref(reports->devices);
	reports->devices = device_list_ref(devices);
}

static void report_lease(void *context, const char *uid)
{
	struct reports *reports = context;

	look_again(reports, uid);
	background_task_request(reports->task, 0);
}

static void report_loss(void *context, struct event_pod pod, const char *message)
{
	status_writer_warn(((struct reports *)context)->writer, pod, ADDRESS_LOST, message);
}

int reports_start(const struct claims_options *options, struct reports **ret, struct error *err)
{
	struct reports *reports = xcalloc(1, sizeof(*reports));

	reports->state_dir = options->state_dir;
	reports->leases = lease_keeper_new(options->state_dir,
					   (struct lease_listener){ reports, report_lease, report_loss });
	pthread_mutex_init(&reports->mutex, NULL);

	int rc = status_writer_start(options->api, options->host.driver, options->host.node, &reports->writer,
				     err);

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
	device_list_unref(reports->devices);
	string_set_clear(&reports->told);
	string_set_clear(&reports->due);
	free(reports);
}
