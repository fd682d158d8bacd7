/* `nicdra list` and `nicdra topology`: the inventory as the daemon would have it. */
#include <stdlib.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/claims/record_watch.h"
#include "plugin/cli/commands.h"
#include "plugin/cli/output.h"
#include "plugin/cli/topology_tree.h"
#include "plugin/kubelet/pod_resources.h"

#define KUBELET_WAIT 1000

static ssize_t get_holds(void *holds, const struct hold **ret)
{
	return record_watch_holds(holds, ret);
}

/* The records and the kubelet are for root only. They add to the picture where they can be had. */
static int scan(const struct options *options, struct device_list **ret)
{
	AUTO(drop_node_config) struct node_config *config = NULL;
	AUTO(drop_record_watch) struct record_watch *holds = NULL;
	AUTO(drop_inventory) struct inventory *inventory = NULL;
	json_auto_t *labels = json_object();
	json_auto_t *foreign = NULL;
	struct error err;

	if (node_config_load(options->config, &config, &err) < 0)
		return command_fail(EXIT_USAGE, &err);
	if (node_config_needs_labels(config))
		fputs("nicdra: the node's labels are unknown here, so rules with a nodeSelector are left "
		      "out\n",
		      stderr);
	if (record_watch_open(options->state_dir, options->cdi_dir, options->driver_name, false, &holds,
			      &err) < 0)
		return command_fail(EXIT_FAILURE, &err);

	/* Without a kubelet to ask, no device is a device plugin's. */
	pod_resources_plugin_devices(options->kubelet_dir, clock_now() + KUBELET_WAIT, &foreign, &err);

	const struct inventory_options settings = { options->sysfs_root, .context = holds, .holds = get_holds,
						    .foreign = foreign };
	if (inventory_open(&settings, config, labels, &inventory, &err) < 0)
		return command_fail(EXIT_FAILURE, &err);
	*ret = inventory_list(inventory, NULL);
	return EXIT_SUCCESS;
}

static json_t *device_entry(const struct device *device)
{
	json_t *entry = json_pack("{ss sb}", "name", device->name, "published", !device->withheld);

	json_set_text(entry, "reason", device->withheld);
	json_set_text(entry, "unhealthy", device->unhealthy);
	json_object_set_new(entry, "attributes", device_attributes_json(device));
	return entry;
}

static char *number(const struct device *device, const char *name)
{
	const struct attribute *attribute = device_known(device, name);

	return attribute && attribute->type == ATTRIBUTE_INT ? xasprintf("%lld", (long long)attribute->number)
							     : NULL;
}

static char *state(const struct device *device)
{
	if (device->withheld)
		return xasprintf("not published: %s", device->withheld);
	if (device->unhealthy)
		return xasprintf("unhealthy: %s", device->unhealthy);
	if (!device->held && device_known(device, "needsGuid"))
		return xstrdup("published, but only for a claim that brings a GUID");
	return xstrdup(device->held ? "claimed" : "published");
}

static json_t *device_row(const struct device *device)
{
	AUTO_FREE char *speed = number(device, "speedMbps");
	AUTO_FREE char *numa = number(device, "numaNode");
	AUTO_FREE char *status = state(device);
	const char *cells[] = {
		device->name,
		device_known_string(device, "type"),
		device_known_string(device, "ifName"),
		device_known_string(device, "pfName"),
		device_known_string(device, "rdmaDevice"),
		device_known_string(device, "driver"),
		speed,
		numa,
		device->group,
		status,
	};

	return output_row(cells, ARRAY_SIZE(cells));
}

int command_list(const struct options *options)
{
	static const char *const heading[] = { "NAME",   "TYPE", "IFNAME", "PF",    "RDMA",
					       "DRIVER", "MBPS", "NUMA",   "GROUP", "STATE" };
	AUTO(drop_device_list) struct device_list *list = NULL;
	bool table = text_equal(options->output, "table");
	json_auto_t *items = json_array();
	int status = scan(options, &list);

	if (!list)
		return status;
	for (size_t i = 0; i < list->count; i++) {
		const struct device *device = list->devices[i];

		if (options->all || !device->withheld)
			json_array_append_new(items, table ? device_row(device) : device_entry(device));
	}
	if (!table)
		return output_document(options->output, items);

	if (json_array_size(items) == 0 && list->count > 0)
		fputs("nicdra: no device would be published; `nicdra list --all` says why\n", stderr);
	json_array_insert_new(items, 0, output_row(heading, ARRAY_SIZE(heading)));
	output_table(items);
	return EXIT_SUCCESS;
}

int command_topology(const struct options *options)
{
	AUTO(drop_device_list) struct device_list *list = NULL;
	struct error err;
	int status = scan(options, &list);

	if (list && topology_print(stdout, options->sysfs_root, list, &err) < 0)
		return command_fail(EXIT_FAILURE, &err);
	return status;
}
