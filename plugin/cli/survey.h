/* The node's devices as the daemon would have them, for the commands that show or check them. */
#pragma once

#include "base/clock.h"
#include "plugin/cli/options.h"
#include "plugin/config/node_config.h"
#include "plugin/model/device.h"

/* The Node's labels in a new object; or NULL, and why they cannot be had. */
json_t *survey_labels(const struct options *options, struct error *why);

/* The same, but where the config needs labels that cannot be had, it says so on stderr. */
json_t *survey_labels_or_warn(const struct options *options, const struct node_config *config);

/* Without labels, the rules that have a nodeSelector are left out. It watches the devices for the given time,
 * which may be 0. */
int survey_devices(const struct options *options, struct node_config *config, json_t *labels, msec_t watch,
		   struct device_list **ret, struct error *err);
