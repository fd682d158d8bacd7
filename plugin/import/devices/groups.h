/* The groups of an import, and the resources that they stand for. */
#pragma once

#include "plugin/import/source.h"

enum resource_driver {
	RESOURCE_EITHER, /* its devices differ, or the source does not say */
	RESOURCE_KERNEL,
	RESOURCE_VFIO,
};

/* An extended resource, such as intel.com/sriov. */
struct import_resource {
	const char *name; /* what classes select on; it may not be the name that was looked up */
	char *class;
	json_t *groups; /* an array of those in the node config, which may be changed in place */
	enum resource_driver driver;
	int mtu;        /* that the operator gave all its VFs, or 0 */
	bool rdma;      /* whether containers get RDMA nodes, from any of its devices */
	bool vhost_net; /* likewise */
	bool shared;    /* of the shared RDMA plugin, and so with no link and no PCIDEVICE_* */
	bool aligned;   /* whether the Topology Manager knew its NUMA nodes */
};

/* NULL if the input does not have it, or name is NULL. */
struct import_resource *import_find_resource(const struct import *import, const char *name);
/* The name that classes select it by; name itself, which may be NULL, if the input does not have it. */
const char *import_resource_name(const struct import *import, const char *name);

/* Keeps its devices from the chart's classes, and keeps claims from changing how they attach. resource may
 * be NULL. */
void import_reserve(struct import_resource *resource);

/* The full name of what the SR-IOV operator's objects call name. The caller frees it. */
char *import_operator_resource(const struct import *import, const char *name);

/* Adds a group with the keys of fields, which it takes over, and a free name that is made from about's last
 * part. Returns the group, borrowed; or NULL, with a note, if the daemon would not take it. */
json_t *import_add_group(struct source *source, const char *about, json_t *fields);

/* The same for a group of a resource, which gets its class with its first group. */
struct import_resource *import_add_to_resource(struct source *source, const char *name, json_t *fields,
					       enum resource_driver driver);

/* Puts the group that was added last before the one at that position, so that it selects first. */
void import_move_last_group(struct import *import, size_t position);

/* Lets import_find_resource() find it by another name too. */
void import_alias_resource(struct import *import, const char *alias, struct import_resource *resource);

/* The defaults for devices as the SR-IOV device plugin gave them out: Multus attaches them, and containers
 * find them in PCIDEVICE_*. */
json_t *import_plugin_defaults(bool rdma, bool vhost_net);

/* Keeps later groups from devices that may be the resource's, and lets nobody have them. The note is made of
 * why and remedy. Takes over fields. */
void import_park(struct source *source, const char *resource, json_t *fields, const char *why,
		 const char *remedy);
