/* The phase of an import that says which devices exist. docs/import-devices.md has the rules. */
#pragma once

#include "plugin/import/devices/groups.h"

#define SRIOV_OPERATOR_PLUGIN "sriov-device-plugin" /* the name of its DaemonSet */

enum plugin_kind { PLUGIN_SRIOV, PLUGIN_SHARED };
enum plugin_runner { RUN_BY_HAND, RUN_BY_SRIOV_OPERATOR, RUN_BY_NVIDIA_OPERATOR };

/* The config of a device plugin, and how that was run. */
struct plugin_config {
	struct source *source; /* whose value is the config */
	enum plugin_kind kind;
	enum plugin_runner runner;
	const char *prefix; /* of pools that have none; interned, or the options' */
	json_t *nodes;      /* a nodeSelector, or NULL */
};

/* One entry of a config's list. */
struct resource_pool {
	struct source *source;
	const json_t *from;
	json_t *nodes;
	const char *resource;
};

struct device_import {
	struct import *import;
	struct plugin_config *configs;
	size_t config_count;
	struct string_set listed; /* the resource names, with no prefix, in the SR-IOV operator's ConfigMap */
	struct string_set settled; /* those for which a policy stands */
};

/* plugin_finder.c. The first fills in configs and listed. The second takes over config.nodes. */
void devices_find_configs(struct device_import *devices);
void devices_add_config(struct device_import *devices, struct plugin_config config);

/* nvidia_policies.c: adds the configs within NicClusterPolicy and NicNodePolicy. */
void devices_read_nvidia_policies(struct device_import *devices);

/* prefixes.c. The first gives the --resource-prefix of a DaemonSet's plugin, interned, or NULL. The second
 * settles the operator's prefix and each config's. */
const char *devices_prefix_argument(const json_t *daemon_set);
void devices_choose_prefixes(struct device_import *devices);

/* These add the groups. */
void devices_read_node_policies(struct device_import *devices);
void devices_read_pools(const struct device_import *devices, const struct plugin_config *config);
void devices_read_resource_policies(struct import *import);

/* For the readers of pools: plugin_configs.c has the first, and shared_pools.c the second. */
void devices_leave_pool(const struct resource_pool *pool, const char *reason);
void devices_add_shared_pool(const struct resource_pool *pool);

/* operator_settings.c: the SR-IOV operator's kinds that select no devices. */
void devices_read_operator_settings(struct import *import);
/* The labels of the nodes that the operator serves, borrowed; NULL if the input does not say. */
const json_t *devices_operator_nodes(const struct import *import);
/* Notes that key needs the operator for work that nicdra does not do: a loss if the operator is to go. */
void devices_leave_to_operator(struct source *source, const char *key, const char *work);
