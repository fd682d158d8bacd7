/* The links of the host that networks name: the masters of children, and the ports of bonds.
 *
 * A device joins one group only, and that may be a shared RDMA pool's; and one link may have several names.
 * So these networks' classes do not select by the group, but by an attribute that a rule gives the links. */
#pragma once

#include "plugin/import/networks/network.h"

struct host_links {
	char attribute[sizeof("link99")];
	const char *value;     /* of the attribute */
	struct source *source; /* the first that named them */
};

/* Each has the network's classes select those links, or returns false after source_refuse(). The host goes on
 * using a master, and a port leaves it. */
bool network_use_master(struct network *network, struct source *plugin, const char *name);
bool network_use_ports(struct network *network, struct source *plugin);
