/* What a process needs to open a device: its nodes, and for RoCE a GID index. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/address.h"
#include "base/error.h"

/* Nodes are appended to list, once each, as {"path", "hostPath", "major", "minor"}. */
struct node_search {
	const char *sysfs_root, *dev_root;
	json_t *list;
};

/* The RDMA device's own uverbs node, which must be there; rdma_cm, and umad and issm if asked for, as far
 * as they are. */
int sysfs_rdma_nodes(const struct node_search *search, const char *rdma, bool umad, bool issm,
		     struct error *err);
int sysfs_vfio_nodes(const struct node_search *search, int iommu_group, struct error *err);
int sysfs_vhost_nodes(const struct node_search *search, struct error *err);

bool sysfs_has_rdma(const char *root, const char *rdma);

/* The index of the address's RoCE v2 entry in the port's GID table, or -1. */
int sysfs_gid_index(const char *root, const char *rdma, int port, const struct ip *address);
