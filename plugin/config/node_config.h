/* The node config. Immutable once loaded, so threads may share it. docs/node-config.md has the meanings. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/address.h"
#include "base/error.h"
#include "plugin/config/address_pool.h"

/* The limits that the importer keeps to as well. An attribute's value is counted in bytes. */
enum { GROUPS_MAX = 1024, SHARE_CLAIMS_MAX = 1024, ATTRIBUTE_VALUE_MAX = 64 };

struct node_config;

/* What selectors look at. The strings are borrowed; unknown is NULL or -1. */
struct selector_subject {
	const char *type; /* "pf", "vf", "sf" or "virtual" */
	const char *pci_address, *vendor, *device, *driver, *acpi_index;
	const char *pf_name, *pf_pci_address, *pf_device;
	int index;             /* of a VF or scalable function on its PF */
	const char *link_type; /* "ethernet" or "infiniband" */
	const char *pkey;
	const char *const *if_names, *const *rdma_devices; /* each ends in NULL */
	/* All that its PF's links answer to, ending in NULL. Where this is NULL, pf_name stands for them. */
	const char *const *pf_names;
};

/* What a group's devices must live up to. */
struct expectations {
	int devices;               /* on this node; 0: any number */
	int min_speed_mbps;        /* 0: any */
	bool full_pcie_width;      /* and speed */
	int max_errors_per_minute; /* -1: any number */
	const char *switch_name;   /* a pattern for fnmatch(), or NULL */
};

/* Whether any is about a figure that has to be read: speed, PCIe link or errors. */
bool expectations_are_measured(const struct expectations *expect);

struct group {
	const char *name;
	bool take_from_host;
	bool reserved;             /* only for classes that name the group */
	bool evicts;               /* taintEffect: NoExecute */
	const char *resource_name; /* or NULL */
	const json_t *defaults;    /* a NicConfig in normal form, or NULL */
	const json_t *allow;       /* for nic_config_resolve() */
	int pf_num_vfs, pf_mtu;    /* -1: leave it alone */
	uint64_t pf_guids[2];      /* the first and the last, or zeros */
	int share_claims;          /* 0: not shared */
	const char *share_mode;    /* "macvlan", "ipvlan", "ipoib" or "none" */
	const char *share_parent;  /* NULL: the device's own netdev */
	bool bundled;              /* a share of one NIC gives the RDMA nodes of all */
	const json_t *namespaces;  /* for group_admits() */
	bool lldp;                 /* also where expect names a switch */
	struct expectations expect;
};

/* A NULL path gives the defaults. Errors read "file:line: cause". */
int node_config_load(const char *path, struct node_config **ret, struct error *err);
/* The same from memory; name is for errors. */
int node_config_parse(const char *name, const char *data, size_t size, struct node_config **ret,
		      struct error *err);
struct node_config *node_config_ref(struct node_config *config);
void node_config_unref(struct node_config *config);
DEFINE_DROP(node_config, struct node_config, node_config_unref)

/* Whether both say the same, however their files spell it. */
bool node_config_equal(const struct node_config *a, const struct node_config *b);

/* publish: all, as against publish: groups. */
bool node_config_publishes_all(const struct node_config *config);
bool node_config_wants_metadata_files(const struct node_config *config);
/* Whether any rule or pool has a nodeSelector, so that nothing can be decided without the node's labels. */
bool node_config_needs_labels(const struct node_config *config);
/* Whether any group has lldp. */
bool node_config_needs_lldp(const struct node_config *config);
/* Whether one of these attributes has that name, as any Kubernetes release spells them. */
bool node_config_sets_attribute(const json_t *attributes, const char *name);
/* Whether any rule goes by the name of a link. */
bool node_config_names_links(const struct node_config *config);

/* Below, labels is the node's, as an object, and results are borrowed from config. */

bool node_config_excludes(const struct node_config *config, const struct selector_subject *subject,
			  const json_t *labels);

/* The first group that selects the subject, or NULL. */
const struct group *node_config_group_for(const struct node_config *config,
					  const struct selector_subject *subject, const json_t *labels);

/* The first group with a pf section that means this PF: one that selects it, or that would select its VFs
 * by pfNames, rootDevices, pfDevices or vendors once it has them. NULL if there is none. */
const struct group *node_config_group_for_pf(const struct node_config *config,
					     const struct selector_subject *pf, const json_t *labels);

/* The values that the attribute rules give the subject, as a new object that the caller owns. */
json_t *node_config_attributes(const struct node_config *config, const struct selector_subject *subject,
			       const json_t *labels);

/* By name; NULL if there is none. */
const struct group *node_config_group(const struct node_config *config, const char *name);
const struct address_pool *node_config_pool(const struct node_config *config, const char *name);
bool node_config_has_pools(const struct node_config *config);

/* The first pool that has the address, and the first that has it as its gateway or a piece's; or NULL. */
const struct address_pool *node_config_pool_with(const struct node_config *config, const struct ip *ip);
const struct address_pool *node_config_pool_with_gateway(const struct node_config *config,
							 const struct ip *ip);

/* Every group and every pool, in order; NULL past the last. */
const struct address_pool *node_config_pool_at(const struct node_config *config, size_t index);
const struct group *node_config_group_at(const struct node_config *config, size_t index);

/* Whether the group is only for nodes with certain labels. */
bool group_needs_labels(const struct node_config *config, const struct group *group);
/* Whether it is for a node with these labels. */
bool group_is_for_node(const struct node_config *config, const struct group *group, const json_t *labels);

/* What a shared group's pods get unless their class says: the type of its default child, or share.mode. */
const char *group_share_mode(const struct group *group);
/* Whether its defaults have rdma.verbs: false. Accepts NULL. */
bool group_gives_no_verbs(const struct group *group);

/* Whether claims from the namespace may have the group's devices. */
bool group_admits(const struct group *group, const char *namespace);
