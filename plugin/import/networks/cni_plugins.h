/* The CNI plugins that nicdra takes the place of. */
#pragma once

#include "plugin/import/networks/network.h"

/* These two read a config, single or a list. The first reads its main plugin, and the second that plugin's
 * addresses and the plugins that are chained to it. Each returns false, after a note, to leave it out. */
bool cni_read_main(struct network *network, struct source *config);
bool cni_read_rest(struct network *network, struct source *config);

/* Reads the keys of plugin->value that are the plugin's own into network->config. Those that all have, such
 * as type, ipam and capabilities, are read for it. Returns false, after source_refuse(), to leave the network
 * out. A main plugin's reader must leave the network a resource or a group, or make it a layer. */
typedef bool network_reader(struct network *network, struct source *plugin);

network_reader cni_read_sriov, cni_read_ib_sriov, cni_read_host_device;    /* cni_devices.c */
network_reader cni_read_tuning, cni_read_sbr, cni_read_vrf, cni_read_rdma; /* cni_chained.c */
network_reader cni_read_macvlan, cni_read_ipvlan, cni_read_ipoib, cni_read_vlan,
	cni_read_bond; /* cni_links.c */

/* The key of a NicConfig's interface that a key of the tuning plugin becomes, or NULL. */
const char *cni_tuning_setting(const char *key);

/* nicdra's name for one of the given sysctls, which the caller frees. link is the name of the network's link
 * in the pod, or NULL if no pod says. */
char *cni_sysctl_name(struct source *source, const json_t *given, const char *key, const char *link);

/* The last step of reading a network: fits what its chained plugins have asked for to its kind of link. */
bool cni_finish_link(struct network *network);

/* Gives the network a group that has just the device with that value of a selector's key. */
bool cni_use_device(struct network *network, struct source *plugin, const char *selector, const char *value);

/* Whether it is false, 0 or "", which most keys take for missing. */
bool cni_is_zero(const json_t *value);

/* The plugin's args.cni and its runtimeConfig, whose keys have yet to be taken; or NULL. */
json_t *cni_args(struct source *plugin);
json_t *cni_runtime_config(struct source *plugin);
