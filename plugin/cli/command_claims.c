/* `nicdra claims`: what the records say. */
#include <stdlib.h>

#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "cdi/spec.h"
#include "nic/describe.h"
#include "nic/nic.h"
#include "plugin/cli/commands.h"
#include "plugin/cli/output.h"
#include "plugin/kubelet/pod_resources.h"

#define KUBELET_WAIT 5000

static const char *device_state(const struct record *record, const struct record_device *device)
{
	if (!record_is_of_this_boot(record))
		return "earlier-boot";
	return nic_is_attached(record, device) ? "attached" : "prepared";
}

/* A claim that is reserved for a PodGroup names no pod, but the kubelet knows which have its devices. */
static json_t *pods_of(const struct record *record, const json_t *users)
{
	json_t *pods = json_array(), *pod;
	size_t j;

	for (size_t i = 0; i < record->pod_count; i++)
		json_array_append_new(pods, json_text(record->pods[i].name));
	for (size_t i = 0; record->pod_group && i < record->device_count; i++) {
		AUTO_FREE char *id = cdi_device_id(record, &record->devices[i]);

		json_array_foreach(json_at(json_object_get(users, id), "pods"), j, pod)
			if (!json_array_has_text(pods, json_string_value(pod)))
				json_array_append(pods, pod);
	}
	return pods;
}

static json_t *ask_kubelet(const struct options *options)
{
	json_t *users = NULL;
	struct error err;

	if (pod_resources_claim_users(options->kubelet_dir, clock_now() + KUBELET_WAIT, &users, &err) < 0)
		log_warn("the pods of PodGroups are left out: %s", err.text);
	return users ?: json_object();
}

static json_t *claim_entry(const struct record *record, const json_t *users)
{
	json_t *devices = json_array();

	for (size_t i = 0; i < record->device_count; i++) {
		const struct record_device *device = &record->devices[i];
		json_t *entry =
			json_pack("{ss ss* ss sb}", "name", device->offer, "request", device->request,
				  "state", device_state(record, device), "adminAccess", device->admin);

		AUTO(nic_description_clear) struct nic_description description = nic_describe(record, device);
		json_object_update_new(entry, nic_description_to_json(&description));
		json_object_set(entry, "config", device->settings.json);
		json_array_append_new(devices, entry);
	}
	return json_pack("{ss ss ss so ss* so}", "uid", record->uid, "namespace", record->namespace, "name",
			 record->name, "pods", pods_of(record, users), "podGroup", record->pod_group,
			 "devices", devices);
}

static char *joined(const json_t *texts)
{
	char *text = NULL;

	for (size_t i = 0; i < json_array_size(texts); i++)
		text_append(&text, ",", "%s", json_string_value(json_array_get(texts, i)) ?: "?");
	return text;
}

static void print_table(const json_t *entries)
{
	static const char *const heading[] = { "NAMESPACE", "CLAIM",     "POD",   "DEVICE", "ATTACH",
					       "IFNAME",    "ADDRESSES", "STATE", "UID" };
	json_auto_t *rows = json_pack("[o]", output_row(heading, ARRAY_SIZE(heading)));
	const json_t *claim, *device;
	size_t i, j;

	json_array_foreach(entries, i, claim) {
		json_array_foreach(json_at(claim, "devices"), j, device) {
			AUTO_FREE char *pods = joined(json_at(claim, "pods"));
			AUTO_FREE char *addresses = joined(json_at(device, "addresses"));
			const char *cells[] = {
				json_text_at(claim, "namespace"),
				json_text_at(claim, "name"),
				pods,
				json_text_at(device, "name"),
				json_text_at(device, "config.attach"),
				json_text_at(device, "ifName"),
				addresses,
				json_text_at(device, "state"),
				json_text_at(claim, "uid"),
			};

			json_array_append_new(rows, output_row(cells, ARRAY_SIZE(cells)));
		}
	}
	output_table(rows);
}

int command_claims(const struct options *options)
{
	AUTO(drop_names) char **uids = NULL;
	json_auto_t *entries = json_array();
	json_auto_t *users = NULL;
	int status = EXIT_SUCCESS;
	struct error err;

	if (record_list(options->state_dir, &uids, &err) < 0)
		return command_fail(EXIT_FAILURE, &err);
	for (char **uid = uids; *uid; uid++) {
		AUTO(drop_record) struct record *record = NULL;
		int rc = record_load(options->state_dir, *uid, &record, &err);

		if (rc == 0) {
			users = users ?: record->pod_group ? ask_kubelet(options) : NULL;
			json_array_append_new(entries, claim_entry(record, users));
		} else if (rc != -ENOENT) {
			json_array_append_new(entries, json_pack("{ss ss}", "uid", *uid, "error", err.text));
			status = command_fail(EXIT_FAILURE, &err);
		}
	}
	if (!text_equal(options->output, "table"))
		return output_document(options->output, entries) ?: status;
	print_table(entries);
	return status;
}
