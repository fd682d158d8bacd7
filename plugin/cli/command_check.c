/* `nicdra check`: what would keep pods from their NICs, found before a rollout. It changes nothing. */
#include "plugin/cli/check.h"

#include <stdlib.h>

#include "base/json.h"
#include "base/text.h"
#include "netlink/rdma_device.h"
#include "plugin/cli/commands.h"
#include "plugin/cli/output.h"
#include "plugin/inventory/inventory.h"

static const char *const verdict_names[] = {
	[VERDICT_OK] = "ok",
	[VERDICT_UNKNOWN] = "unknown",
	[VERDICT_WARNING] = "warning",
	[VERDICT_PROBLEM] = "problem",
};

void check_report(json_t *findings, enum verdict verdict, const char *subject, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	AUTO_FREE char *text = xvasprintf(format, args);
	va_end(args);
	json_array_append_new(findings, json_pack("{ss ss ss}", "verdict", verdict_names[verdict], "subject",
						  subject, "text", text_sanitize(text)));
}

static void check_devices(json_t *findings, const struct options *options, struct node_config *config)
{
	const struct inventory_options settings = { .sysfs_root = options->sysfs_root };
	AUTO(drop_inventory) struct inventory *inventory = NULL;
	AUTO(drop_netlink) struct netlink *rdma = NULL;
	json_auto_t *no_labels = json_object();
	bool exclusive = false;
	struct error err;

	if (inventory_open(&settings, config, no_labels, &inventory, &err) < 0) {
		check_report(findings, VERDICT_PROBLEM, "devices", "%s; check --sysfs-root", err.text);
		return;
	}

	AUTO(drop_device_list) struct device_list *devices = inventory_list(inventory, NULL);
	int rc = netlink_open(NETLINK_RDMA, &rdma, &err) ?: rdma_is_exclusive(rdma, &exclusive, &err);

	check_rdma_mode(findings, devices, exclusive, rc < 0 ? err.text : NULL);
	check_groups(findings, config, devices);
}

static int print_findings(const json_t *findings, const char *format)
{
	bool table = text_equal(format, "table");
	int status = table ? EXIT_SUCCESS : output_document(format, findings);
	json_t *finding;
	size_t index;

	json_array_foreach(findings, index, finding) {
		const char *verdict = json_text_at(finding, "verdict");

		if (table)
			printf("%-8s %s: %s\n", verdict, json_text_at(finding, "subject"),
			       json_text_at(finding, "text"));
		if (text_equal(verdict, verdict_names[VERDICT_PROBLEM]))
			status = EXIT_FAILURE;
	}
	return status;
}

int command_check(const struct options *options)
{
	AUTO(drop_node_config) struct node_config *config = NULL;
	json_auto_t *findings = json_array();
	struct error err;

	if (node_config_load(options->config, &config, &err) < 0)
		return command_fail(EXIT_USAGE, &err);
	if (options->config)
		check_report(findings, VERDICT_OK, "config", "%s is valid", options->config);
	else
		check_report(findings, VERDICT_OK, "config",
			     "none given with --config, so the defaults apply");

	check_runtime(findings, options->cdi_dir);
	check_sockets(findings, options);
	check_hook_folder(findings, options->hook_dir);
	check_iommu(findings, options->sysfs_root, config);
	check_devices(findings, options, config);
	return print_findings(findings, options->output);
}
