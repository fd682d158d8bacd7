/* Which devices belong to device plugins. The kubelet lists none of a plugin's free devices while that plugin
 * restarts, or after a boot until it is back, so each is remembered for a while, also on disk. */
#pragma once

#include <jansson.h>
#include <stdatomic.h>

#include "base/clock.h"

/* As long as the kubelet itself waits for a plugin to come back. */
#define DEVICE_PLUGIN_GRACE ((msec_t)5 * 60 * 1000)

struct device_plugins {
	char *file;
	json_t *devices;    /* {"<device ID>": "<resource name>"} */
	json_t *missing;    /* {"<device ID>": the time at which an answer first lacked it} */
	atomic_bool forget; /* Any thread may set this, to have the next answer count alone. */
};

/* Starts from what an earlier daemon knew. */
void device_plugins_init(struct device_plugins *known, const char *state_dir);
void device_plugins_clear(struct device_plugins *known);

/* Takes in an answer of pod_resources_plugin_devices(). */
void device_plugins_update(struct device_plugins *known, json_t *listed, msec_t now);
