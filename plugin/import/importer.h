/* What the phases of an import share. Each adds what it can, and a note for the rest. */
#pragma once

#include "base/json.h"
#include "base/string_set.h"
#include "plugin/config/node_config.h"
#include "plugin/import/import.h"

/* The API groups of the tools that nicdra replaces. */
#define MULTUS_GROUP "k8s.cni.cncf.io"
#define SRIOV_OPERATOR_GROUP "sriovnetwork.openshift.io"
#define SRIOV_DRA_GROUP "sriovnetwork.k8snetworkplumbingwg.io" /* also that driver's class */
#define NVIDIA_OPERATOR_GROUP "mellanox.com"
#define NV_IPAM_GROUP "nv-ipam.nvidia.com"
#define WHEREABOUTS_GROUP "whereabouts.cni.cncf.io"

#define RESOURCE_ANNOTATION "k8s.v1.cni.cncf.io/resourceName"

struct import {
	const struct import_options *options;
	struct source **sources; /* the input's objects, in its order */
	size_t source_count;
	struct string_set notes; /* see notes.h */

	json_t *groups, *attributes, *pools; /* the node config's lists */
	struct string_set group_names;
	struct string_set resources, resource_aliases; /* see groups.h */
	const char *operator_prefix;                   /* likewise */
	struct string_set classes;                     /* see classes.h */
	struct string_set networks;                    /* see network.h */
	struct string_set host_links;                  /* see host_links.h */
	json_t *masters;                               /* likewise: their group, or NULL */
	struct import_ipam *ipam;                      /* see pool_drafts.h */
	json_t *workloads;           /* documents for kubectl: claim templates and what uses them */
	struct string_set templates; /* of those, by namespace and name */
};

/* Fills in the sources. Fails only if a file cannot be read, or is not YAML. */
int import_read_inputs(struct import *import, char *const *paths, struct error *err);

/* The phases, in their order. The subfolders have them. */
void import_devices(struct import *import);
void import_pools(struct import *import);
void import_networks(struct import *import);
void import_workloads(struct import *import);
void import_lone_layers(struct import *import);
void import_place_masters(struct import *import);
void import_leases(struct import *import);
void import_write_pools(struct import *import);

/* Each frees what its folder keeps in the import. */
void import_clear_resources(struct import *import);
void import_clear_networks(struct import *import);
void import_clear_pools(struct import *import);

/* Whether the daemon would load a node config that has only this entry in its list of that name. */
int import_check_entry(const char *list, const json_t *entry, struct error *err);

/* The text that the output has for it, which the caller frees. The chart's form of it is no longer. */
char *import_as_yaml(const json_t *value);

/* A DNS label made from any text, which the caller frees. It leaves room for a suffix. */
char *import_label(const char *text);
