/* In a user namespace a runtime can make no device node, so it mounts the host's, before it runs the hook.
 * Moving an RDMA device then makes the host's node anew, and the kernel takes all permissions from the old
 * one, which only this container still has. Its numbers are good, so it needs only its permissions back. */
#pragma once

#include <sys/types.h>

#include "cdi/hook/container.h"

struct bound_nodes {
	struct bound_node {
		int fd;
		mode_t mode;
	} * items;
	size_t count;
};

/* Call before the devices move. It holds nothing for a container that has nodes of its own. */
void bound_nodes_hold(const struct container_config *config, struct bound_nodes *ret);
/* Call once the container's nodes are known to have its devices' numbers. */
int bound_nodes_revive(const struct bound_nodes *nodes, struct error *err);
void bound_nodes_clear(struct bound_nodes *nodes);
