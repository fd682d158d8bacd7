#include "plugin/claims/report.h"

#include <unistd.h>

#include "base/json.h"
#include "base/log.h"
#include "cdi/numa.h"
#include "nic/describe.h"
#include "nic/nic.h"
#include "plugin/apiserver/status.h"

#define LOCK_WAIT 5000
#define STATUS_IPS_MAX 16
/* "Prepared" waits this long. The hook's news mostly replaces it by then, which saves the API server a write,
 * and the prepares of a burst do not compete with their own statuses. */
#define HOOK_WAIT 1000
#define ANSWER_WAIT 5 /* lets the answer to an unprepare go first */

void report_to_log(const struct record *record, const char *event)
{
	AUTO_FREE char *claim = xasprintf("%s/%s", record->namespace, record->name);
	const char *pod = record->pod_count ? record->pods[0].name : NULL;

	for (size_t i = 0; i < record->device_count; i++) {
		LOG_SCOPE(.claim = claim, .pod = pod, .device = record->devices[i].offer);
		log_info("%s", event);
	}
}

/* The writer adds the time. */
static json_t *ready_condition(bool attached, const char *warning)
{
	const char *message = attached ? warning ?: "" : "waiting for a container that names the claim";

	return json_pack("{ss ss ss so}", "type", "Ready", "status", attached ? "True" : "False", "reason",
			 attached ? "Attached" : "Prepared", "message", json_text(message));
}

/* Moves what the API has fields for out of the description. NULL if the pod has no interface. */
static json_t *take_network_data(struct nic_description *description)
{
	if (!description->ifname)
		return NULL;

	AUTO_FREE char *ifname = TAKE(description->ifname);
	AUTO_FREE char *mac = TAKE(description->mac);
	json_t *ips = TAKE(description->addresses);

	while (json_array_size(ips) > STATUS_IPS_MAX)
		json_array_remove(ips, STATUS_IPS_MAX);
	return json_pack("{so so* ss*}", "interfaceName", json_text(ifname), "ips", ips, "hardwareAddress",
			 mac);
}

static json_t *device_status(const struct record *record, const struct record_device *device)
{
	AUTO(nic_description_clear) struct nic_description description = nic_describe(record, device);
	json_t *network = take_network_data(&description);
	json_t *data = nic_description_to_json(&description);
	AUTO_FREE char *warning = numa_warning(record, device);

	json_set_text(data, "attach", attach_name(device->settings.attach));
	return json_pack("{ss ss ss ss* s[o] so so*}", "driver", record->host.driver, "pool",
			 record->host.node, "device", device->offer, "shareID", device->share_id,
			 "conditions", ready_condition(nic_is_attached(record, device), warning), "data",
			 data, "networkData", network);
}

void report_claim(struct claims *claims, const struct record *record, bool only_if_different)
{
	const struct claim_ref claim = record_claim(record);
	json_t *devices = json_array();

	for (size_t i = 0; i < record->device_count; i++)
		json_array_append_new(devices, device_status(record, &record->devices[i]));
	status_writer_submit(claims->status, &claim, devices, only_if_different,
			     only_if_different ? 0 : clock_now() + HOOK_WAIT);
}

void report_released(struct claims *claims, const struct record *record)
{
	const struct claim_ref claim = record_claim(record);

	status_writer_submit(claims->status, &claim, json_array(), true, clock_now() + ANSWER_WAIT);
}

static void log_warnings(const struct record *record)
{
	AUTO_FREE char *claim = xasprintf("%s/%s", record->namespace, record->name);

	for (size_t i = 0; i < record->device_count; i++) {
		AUTO_FREE char *warning = numa_warning(record, &record->devices[i]);

		LOG_SCOPE(.claim = claim, .device = record->devices[i].offer);
		if (warning)
			log_warn("%s", warning);
	}
}

static int report_one(struct claims *claims, const char *uid, struct error *err)
{
	const char *state_dir = claims->options.state_dir;
	AUTO_FREE char *marker = state_path(state_dir, STATE_STATUS_MARKERS, uid);
	AUTO(drop_record) struct record *record = NULL;
	AUTO_FD int lock = state_lock(state_dir, LOCK_CLAIM, uid, clock_now() + LOCK_WAIT, err);
	struct error unreadable; /* which record_watch.c reports */

	if (lock < 0)
		return error_wrap(err, lock, "update a claim's status");
	unlink(marker);
	if (record_load(state_dir, uid, &record, &unreadable) == 0 && record_is_of_this_boot(record)) {
		log_warnings(record);
		report_claim(claims, record, true);
	}
	return 0;
}

int report_news(void *context, struct error *err)
{
	struct claims *claims = context;
	AUTO_FREE char *markers = state_path(claims->options.state_dir, STATE_STATUS_MARKERS, NULL);
	AUTO(drop_names) char **uids = NULL;
	int rc = claims->reported_all ? dir_list(markers, &uids, err)
				      : record_list(claims->options.state_dir, &uids, err);

	for (char **uid = uids; uid && *uid; uid++) {
		int failure = report_one(claims, *uid, err);

		rc = failure ?: rc;
	}
	claims->reported_all |= rc == 0;
	return rc;
}
