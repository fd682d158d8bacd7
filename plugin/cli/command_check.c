/* `nicdra check`: what would keep pods from their NICs, found before a rollout. It changes nothing. */
#include "plugin/cli/check.h"

#include <stdlib.h>

#include "base/text.h"
#include "netlink/rdma_device.h"
#include "plugin/cli/commands.h"
#include "plugin/cli/output.h"
#include "plugin/cli/survey.h"

#define ERROR_WATCH_MS 2500

static const char *const verdict_names[] = {
	[VERDICT_OK] = "ok",
	[VERDICT_UNKNOWN] = "unknown",
	[VERDICT_WARNING] = "warning",
	[VERDICT_PROBLEM] = "problem",
};

void findings_clear(struct findings *findings)
{
	for (size_t i = 0; i < findings->count; i++) {
		free(findings->items[i].subject);
		free(findings->items[i].text);
	}
	free(findings->items);
	*findings = (struct findings){ 0 };
}

void check_report(struct findings *findings, enum verdict verdict, const char *subject, const char *format,
		  ...)
{
	va_list args;

	va_start(args, format);
	char *text = text_sanitize(xvasprintf(format, args));
	va_end(args);
	*APPEND(findings->items, findings->count) = (struct finding){ verdict, xstrdup(subject), text };
}

/* A rate takes more than one look. */
static msec_t watch_time(const struct node_config *config)
{
	const struct group *group;

	for (size_t i = 0; (group = node_config_group_at(config, i)); i++) {
		if (group->expect.max_errors_per_minute >= 0)
			return ERROR_WATCH_MS;
	}
	return 0;
}

static void check_devices(struct findings *findings, const struct options *options,
			  struct node_config *config)
{
	AUTO(drop_device_list) struct device_list *devices = NULL;
	AUTO(drop_netlink) struct netlink *rdma = NULL;
	struct error err, unlabelled;
	json_auto_t *labels = survey_labels(options, &unlabelled);
	bool exclusive = false;

	if (survey_devices(options, config, labels, watch_time(config), &devices, &err) < 0) {
		check_report(findings, VERDICT_PROBLEM, "devices", "%s; check --sysfs-root", err.text);
		return;
	}

	int rc = netlink_open(NETLINK_RDMA, &rdma, &err);

	rc = rc ?: rdma_is_exclusive(rdma, &exclusive, &err);
	check_rdma_mode(findings, devices, exclusive, rc < 0 ? err.text : NULL);
	check_groups(findings,
		     &(struct node_view){ options->sysfs_root, config, devices, labels, unlabelled.text });
}

static int print_findings(const struct findings *findings, const char *format)
{
	bool table = text_equal(format, "table");
	json_auto_t *document = json_array();

	for (size_t i = 0; i < findings->count; i++) {
		const struct finding *finding = &findings->items[i];
		const char *verdict = verdict_names[finding->verdict];

		if (table)
			printf("%-8s %s: %s\n", verdict, finding->subject, finding->text);
		else
			json_array_append_new(document, json_pack("{ss ss ss}", "verdict", verdict, "subject",
								  finding->subject, "text", finding->text));
	}
	return table ? EXIT_SUCCESS : output_document(format, document);
}

static bool has_problem(const struct findings *findings)
{
	for (size_t i = 0; i < findings->count; i++) {
		if (findings->items[i].verdict == VERDICT_PROBLEM)
			return true;
	}
	return false;
}

int command_check(const struct options *options)
{
	AUTO(drop_node_config) struct node_config *config = NULL;
	AUTO(findings_clear) struct findings findings = { 0 };
	struct error err;

	if (node_config_load(options->config, &config, &err) < 0)
		return command_fail(EXIT_USAGE, &err);
	if (options->config)
		check_report(&findings, VERDICT_OK, "config", "%s is valid", options->config);
	else
		check_report(&findings, VERDICT_OK, "config",
			     "none given with --config, so the defaults apply");

	check_runtime(&findings, options->cdi_dir);
	check_sockets(&findings, options);
	check_hook_folder(&findings, options->hook_dir);
	check_iommu(&findings, options->sysfs_root, config);
	check_devices(&findings, options, config);

	int status = print_findings(&findings, options->output);
	return has_problem(&findings) ? EXIT_FAILURE : status;
}
