/* What the hook reads: a record, and the container's state. */
#include <linux/netlink.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "cdi/hook/hook.h"
#include "cdi/variables.h"
#include "netlink/ip.h"
#include "netlink/link.h"
#include "nic/describe.h"
#include "nic/ip_config.h"
#include "plugin/model/device.h"
#include "tests/fuzz/fuzz.h"

/* Builds the requests that attach and restore would send. */
static void send_settings(const struct record_device *device)
{
	AUTO(ip_config_clear)
	struct ip_config config = ip_config_make(&device->settings, &device->original, 2);
	const json_t *snapshot = device->original.snapshot;
	AUTO(drop_netlink) struct netlink *route = NULL;
	struct error err;
	json_t *entry;
	size_t i;

	PROMISE(netlink_open(NETLINK_ROUTE, &route, &err) == 0);
	link_change(route, 2, link_difference(json_at(snapshot, "link"), NULL), &err);
	json_decref(ip_config_rules_of_link(json_at(snapshot, "rules"), snapshot));
	for (enum ip_kind kind = 0; kind < IP_KIND_COUNT; kind++) {
		json_array_foreach(config.entries[kind], i, entry)
			ip_entry_add(route, kind, 2, entry, &err);
		json_array_foreach(json_at(snapshot, ip_kind_key(kind)), i, entry)
			ip_entry_remove(route, kind, 2, entry, &err);
	}
}

static void use_record(struct record *record, const json_t *environment)
{
	AUTO(claim_description_clear) struct claim_description description = { 0 };
	struct error ignored;

	free((char *)record->host.sysfs_root);
	record->host.sysfs_root = xstrdup(fuzz_scratch());
	for (size_t i = 0; i < record->device_count; i++) {
		const struct record_device *device = &record->devices[i];
		AUTO_FREE char *folder = record_run_path(record, device, RUN_FOLDER);

		PROMISE(!strstr(folder, ".."));
		device_unref(device_from_json(device->published));
		send_settings(device);
		*APPEND(description.devices, description.count) = nic_describe(record, device);
		variables_check_lists(record, device, environment, &ignored);
	}
	for (size_t i = 0; i < record->device_count; i++) {
		json_auto_t *variables = variables_for(record, &description, i);

		for (size_t j = 0; j < json_array_size(variables); j++)
			PROMISE(fuzz_is_line(json_string_value(json_array_get(variables, j))));
	}
}

/* A record's file, then perhaps a container's variables as an array. No mutation passes the checksum, so a
 * file that fails it is tried without. */
int fuzz_record(struct bytes input, struct error *err)
{
	const struct bytes stored = fuzz_part(&input);
	json_auto_t *environment = json_loadb(input.data, input.size, 0, NULL);
	json_auto_t *file = json_loadb(stored.data, stored.size, 0, NULL);
	AUTO(drop_record) struct record *record = NULL;
	int rc = record_parse(fuzz_scratch(), stored.data, stored.size, &record, err);

	if (rc == -EBADMSG && file)
		rc = record_from_json(fuzz_scratch(), json_at(file, "record"), &record, err);
	if (rc == 0)
		use_record(record, environment);
	return rc;
}

int fuzz_hook_state(struct bytes input, struct error *err)
{
	AUTO(hook_state_clear) struct hook_state state = { 0 };
	int rc = hook_state_parse(input.data, input.size, &state, err);

	PROMISE(rc < 0 || state.pid > 0);
	return rc;
}
