#include "plugin/cli/survey.h"

#include "base/text.h"
#include "plugin/apiserver/node_labels.h"
#include "plugin/claims/pod_health.h"
#include "plugin/claims/record_watch.h"
#include "plugin/kubelet/pod_resources.h"

#define KUBELET_WAIT 1000
#define API_WAIT 5000

json_t *survey_labels(const struct options *options, struct error *why)
{
	AUTO(drop_api) struct api *api = NULL;
	json_t *labels = NULL;
	int rc = options->node_name ? api_open(options->kubeconfig, &api, why)
				    : error_set(why, -EINVAL, "give --node-name%s",
						options->kubeconfig ? "" : " and --kubeconfig");

	rc = rc ?: api_node_labels(api, options->node_name, clock_now() + API_WAIT, &labels, why);
	return rc < 0 ? NULL : labels;
}

json_t *survey_labels_or_warn(const struct options *options, const struct node_config *config)
{
	struct error why;
	json_t *labels = survey_labels(options, &why);

	if (!labels && node_config_needs_labels(config))
		fprintf(stderr,
			"nicdra: the node's labels are unknown here, so rules with a nodeSelector are left "
			"out: "
			"%s\n",
			text_sanitize(why.text));
	return labels;
}

static ssize_t get_holds(void *holds, const struct hold **ret)
{
	return record_watch_holds(holds, ret);
}

/* The records and the kubelet are for root only. They add to the picture where they can be had. */
int survey_devices(const struct options *options, struct node_config *config, json_t *labels, msec_t watch,
		   struct device_list **ret, struct error *err)
{
	AUTO(drop_record_watch) struct record_watch *holds = NULL;
	AUTO(drop_inventory) struct inventory *inventory = NULL;
	json_auto_t *no_labels = json_object();
	json_auto_t *foreign = NULL;
	int rc = record_watch_open(options->state_dir, options->cdi_dir, options->driver_name, false, &holds,
				   err);

	if (rc < 0)
		return rc;
	/* Without a kubelet to ask, no device is a device plugin's. */
	pod_resources_plugin_devices(options->kubelet_dir, clock_now() + KUBELET_WAIT, &foreign, err);

	json_auto_t *pod_faults = pod_health_read_faults(options->state_dir);
	const struct inventory_options settings = { options->sysfs_root,
						    .context = holds,
						    .holds = get_holds,
						    .foreign = foreign,
						    .state_dir = options->state_dir,
						    .pod_faults = pod_faults,
						    .lacks_labels = !labels };

	rc = inventory_open(&settings, config, labels ?: no_labels, &inventory, err);
	if (rc < 0)
		return rc;
	for (msec_t end = clock_now() + watch; watch && inventory_next_run(inventory) <= end;) {
		clock_sleep(clock_until(inventory_next_run(inventory)));
		inventory_run(inventory);
	}
	*ret = inventory_list(inventory, NULL);
	return 0;
}
