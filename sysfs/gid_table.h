/* How much room a RoCE port's table of GIDs has. Each address of each link on the port takes an entry for
 * each version of RoCE, and an address that finds none cannot be used for RDMA. */
#pragma once

#include "base/error.h"

struct gid_table {
	int size;        /* 0 for a port that is not RoCE, or whose table sysfs does not show */
	int host;        /* the entries that links on the host have */
	int per_address; /* 2 where the port has both versions */
};

/* It reads every entry. The port is counted from 1. */
int sysfs_gid_table(const char *root, const char *rdma, int port, struct gid_table *ret, struct error *err);
