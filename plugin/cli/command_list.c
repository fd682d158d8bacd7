/* `nicdra list` and `nicdra topology`: the inventory as the daemon would have it. */
#include <stdlib.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/cli/commands.h"
#include "plugin/cli/output.h"
#include "plugin/cli/survey.h"
#include "plugin/cli/topology_tree.h"

static int scan(const struct options *options, struct device_list **ret)
{
	AUTO(drop_node_config) struct node_config *config = NULL;
	struct error err;

	if (node_config_load(options->config, &config, &err) < 0)
		return command_fail(EXIT_USAGE, &err);

	json_auto_t *labels = survey_labels_or_warn(options, config);

	if (survey_devices(options, config, labels, 0, ret, &err) < 0)
		return command_fail(EXIT_FAILURE, &err);
	return EXIT_SUCCESS;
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
	if (device->cordoned && !device->held)
		return xstrdup("cordoned");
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
			json_array_append_new(items, table ? device_row(device) : output_device(device));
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
	json_auto_t *tree = NULL;
	struct error err;
	int status = scan(options, &list);

	if (!list)
		return status;
	if (topology_make(options->sysfs_root, list, &tree, &err) < 0)
		return command_fail(EXIT_FAILURE, &err);
	if (text_equal(options->output, "table")) {
		topology_print(stdout, tree);
		return EXIT_SUCCESS;
	}

	json_auto_t *document = topology_document(tree);

	return output_document(options->output, document);
}
