/* What a process needs to open a device: its nodes, a port that is active, and for RoCE a GID index. */
#pragma once

#include <stdbool.h>

#include "base/address.h"
#include "base/error.h"

struct device_node {
	char *path, *host_path; /* in the container, and on the host */
	long long major, minor;
};

struct device_nodes {
	struct device_node *items;
	size_t count;
};

void device_nodes_clear(struct device_nodes *nodes);

/* Nodes are appended to list, once each. */
struct node_search {
	const char *sysfs_root, *dev_root;
	struct device_nodes *list;
};

/* The RDMA device's own uverbs node, which must be there; rdma_cm, and umad and issm if asked for, as far
 * as they are. */
int sysfs_rdma_nodes(const struct node_search *search, const char *rdma, bool umad, bool issm,
		     struct error *err);
/* The group's nodes, and with the function's id also those of iommufd, as far as the kernel has them. */
int sysfs_vfio_nodes(const struct node_search *search, int iommu_group, const char *id, struct error *err);
int sysfs_vhost_nodes(const struct node_search *search, struct error *err);

/* Gives NULL if there is no RDMA device of that name. The caller frees *ret. */
int sysfs_rdma_node_guid(const char *root, const char *rdma, char **ret, struct error *err);

/* The other way round. */
int sysfs_rdma_with_guid(const char *root, const char *guid, char **ret, struct error *err);

struct gid_search {
	const char *root, *rdma;
	int port;
	const struct ip *address;
	const char *ifname; /* Another link on the port may have the same address. */
	int last;           /* the index that it had, or -1 */
};

/* Gives the index of the address's RoCE v2 entry in the port's GID table, or -1 if it has none. */
int sysfs_gid_index(const struct gid_search *search, int *ret, struct error *err);

/* False for a port that has gone or cannot be read, and true for one that has no state to tell. */
bool sysfs_port_is_active(const char *root, const char *rdma, int port);

/* Whether the RDMA device has no uverbs node. False when in doubt. */
bool sysfs_rdma_lacks_uverbs(const char *root, const char *rdma);

/* For an RDMA device that root does not show: whether it exists in another network namespace. id is its
 * function's. True when in doubt. */
bool sysfs_rdma_is_elsewhere(const char *root, const char *id, const char *rdma);
