/* `nicdra claims`: what the records say. */
#include <stdlib.h>

#include "base/json.h"
#include "base/text.h"
#include "nic/describe.h"
#include "nic/nic.h"
#include "plugin/cli/commands.h"
#include "plugin/cli/output.h"

static const char *device_state(const struct record *record, const struct record_device *device)
{
	if (!record_is_of_this_boot(record))
		return "earlier-boot";
	return nic_is_attached(record, device) ? "attached" : "prepared";
}

static json_t *claim_entry(const struct record *record)
{
	json_t *devices = json_array(), *pods = json_array();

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
	for (size_t i = 0; i < record->pod_count; i++)
		json_array_append_new(pods, json_text(record->pods[i].name));
	return json_pack("{ss ss ss so so}", "uid", record->uid, "namespace", record->namespace, "name",
			 record->name, "pods", pods, "devices", devices);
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
	int status = EXIT_SUCCESS;
	struct error err;

	if (record_list(options->state_dir, &uids, &err) < 0)
		return command_fail(EXIT_FAILURE, &err);
	for (char **uid = uids; *uid; uid++) {
		AUTO(drop_record) struct record *record = NULL;
		int rc = record_load(options->state_dir, *uid, &record, &err);

		if (rc == 0) {
			json_array_append_new(entries, claim_entry(record));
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
