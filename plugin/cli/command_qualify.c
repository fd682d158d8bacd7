/* `nicdra qualify`: its arguments, its table and its exit status. */
#include <stdlib.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/cli/commands.h"
#include "plugin/cli/output.h"
#include "plugin/cli/survey.h"
#include "plugin/daemon/device_plugins.h"
#include "plugin/kubelet/pod_resources.h"
#include "plugin/qualify/qualify.h"

#define KUBELET_WAIT 5000

enum { EXIT_IN_USE = 3, EXIT_NOT_AS_FOUND = 4, EXIT_SIGNAL = 128 };

static void print_facts(const json_t *report)
{
	static const struct {
		const char *label, *keys[5];
	} lines[] = {
		{ "Device", { "name", "type", "ifName", "linkType" } },
		{ "Model", { "vendor", "device" } },
		{ "Driver", { "driver" } },
		{ "PF", { "pfName", "pfDriver", "eswitchMode" } },
		{ "RDMA", { "rdmaDevice", "rdmaProtocol", "rdmaMode" } },
		{ "Firmware", { "firmware" } },
		{ "Kernel", { "kernel" } },
		{ "nicdra", { "nicdra" } },
	};

	for (size_t i = 0; i < ARRAY_SIZE(lines); i++) {
		AUTO_FREE char *text = NULL;

		for (const char *const *key = lines[i].keys; *key; key++)
			if (json_at(report, *key))
				text_append(&text, ", ", "%s", json_text_at(report, *key));
		if (text)
			printf("%-10s%s\n", lines[i].label, text_sanitize(text));
	}
}

static json_t *step_row(const json_t *step)
{
	const json_t *phases = json_at(step, "milliseconds"), *time;
	const char *phase;
	json_int_t total = 0;

	json_object_foreach((json_t *)phases, phase, time)
		total += json_integer_value(time);

	AUTO_FREE char *duration = phases ? xasprintf("%lld", total) : NULL;
	const char *cells[] = { json_text_at(step, "name"), json_text_at(step, "result"), duration,
				json_text_at(step, "detail") };

	return output_row(cells, ARRAY_SIZE(cells));
}

static void print_table(const json_t *report)
{
	static const char *const heading[] = { "STEP", "RESULT", "MS", "DETAIL" };
	json_auto_t *rows = json_pack("[o]", output_row(heading, ARRAY_SIZE(heading)));
	const json_t *each;
	size_t i;

	json_array_foreach(json_at(report, "steps"), i, each)
		json_array_append_new(rows, step_row(each));
	print_facts(report);
	putchar('\n');
	output_table(rows);
	puts(json_true_at(report, "asFound") ? "\nThe device is as it was found."
					     : "\nThe device is NOT as it was found:");
	json_array_foreach(json_at(report, "differences"), i, each)
		printf("  %s\n", json_string_value(each));
}

/* What the kubelet lists, and what a daemon remembers of a plugin that is restarting. */
static json_t *plugin_devices(const struct options *options)
{
	AUTO(device_plugins_clear) struct device_plugins known = { 0 };
	json_auto_t *listed = NULL;
	struct error ignored;

	device_plugins_init(&known, options->state_dir);
	pod_resources_plugin_devices(options->kubelet_dir, clock_now() + KUBELET_WAIT, &listed, &ignored);
	json_object_update(known.devices, listed);
	return json_incref(known.devices);
}

static int status_of_error(int rc)
{
	if (rc == -ENXIO)
		return EXIT_USAGE;
	return rc == -EBUSY ? EXIT_IN_USE : rc == -ENOTRECOVERABLE ? EXIT_NOT_AS_FOUND : EXIT_FAILURE;
}

int command_qualify(const struct options *options)
{
	AUTO(drop_node_config) struct node_config *config = NULL;
	struct qualify_result result;
	struct error err;

	if (options->argument_count != 1)
		return command_fail(
			error_set(&err, EXIT_USAGE, "qualify takes one device; see `nicdra list --all`"),
			&err);
	if (node_config_load(options->config, &config, &err) < 0)
		return command_fail(EXIT_USAGE, &err);
	qualify_block_signals();

	json_auto_t *foreign = plugin_devices(options);
	json_auto_t *labels =
		node_config_needs_labels(config) ? survey_labels_or_warn(options, config) : NULL;
	const struct qualify_options settings = {
		options->arguments[0],
		options->driver_name,
		options->state_dir,
		options->sysfs_root,
		options->dev_root,
		options->cdi_dir,
		config,
		foreign,
		labels,
	};
	int rc = qualify(&settings, &result, &err), status = EXIT_SUCCESS;

	if (rc < 0)
		return command_fail(status_of_error(rc), &err);

	json_auto_t *report = result.report;
	if (text_equal(options->output, "table"))
		print_table(report);
	else
		status = output_document(options->output, report);
	if (!result.as_found)
		return EXIT_NOT_AS_FOUND;
	return result.signal ? EXIT_SIGNAL + result.signal : result.failed ? EXIT_FAILURE : status;
}
