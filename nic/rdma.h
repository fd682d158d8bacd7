/* A claimed device's RDMA devices, as they are called now and wherever they are.
 *
 * In shared mode every namespace sees them, and in exclusive mode they belong to one. The kernel gives their
 * names and uverbs numbers out again, so both are looked up from the device at each use. */
#pragma once

#include "nic/claimed_nic.h"

#define RDMA_PORTS_MAX 32

enum rdma_location {
	RDMA_ON_HOST,
	RDMA_IN_POD,
	RDMA_MISSING,    /* a software device that must be made again */
	RDMA_NAME_TAKEN, /* likewise, and another now has its name */
};

struct found_rdma {
	struct rdma_entry entry;
	enum rdma_location location;
	const char *sysfs_root; /* one that shows it; NULL if it is missing */
	size_t port_count;      /* 0 if unknown */
	unsigned barred;        /* the ports that are of no use to the pod, as in struct rdma_choice */
	bool has_vports;        /* Its ports' states are those of representors. */
};

/* AUTO(nic_rdma_clear) struct nic_rdma rdma = NIC_RDMA_EMPTY; */
struct nic_rdma {
	struct found_rdma *devices;
	size_t count;
	char *pod_sysfs;
	int pod_mount;
};

#define NIC_RDMA_EMPTY ((struct nic_rdma){ .pod_mount = -1 })

/* Replaces what rdma held. device is a fresh reading of the host's sysfs, or NULL if the device is not there.
 */
int nic_rdma_find_in(const struct claimed_nic *nic, const struct sysfs_device *device, struct nic_rdma *rdma,
		     struct error *err);
/* The same with a reading of its own. */
int nic_rdma_find(const struct claimed_nic *nic, struct nic_rdma *rdma, struct error *err);
/* Those that the pod is given, which with rdma.verbs: false are none. The host must get all of them back in
 * any case, since moving a link or binding a driver can destroy one. device is as above. */
int nic_rdma_find_given_in(const struct claimed_nic *nic, const struct sysfs_device *device,
			   struct nic_rdma *rdma, struct error *err);
int nic_rdma_find_given(const struct claimed_nic *nic, struct nic_rdma *rdma, struct error *err);
void nic_rdma_clear(struct nic_rdma *rdma);

/* Fails, saying what it waits for, unless the claim has all the RDMA devices that it was scheduled for. */
int nic_rdma_require(const struct claimed_nic *nic, const struct nic_rdma *rdma, struct error *err);

/* What a container is told to use. */
struct rdma_choice {
	const struct found_rdma *found;
	int port;
	unsigned ports; /* bit 0 for port 1, and so on; 0 stands for port alone */
};

/* The first of the devices, which must be one or more, that has active ports, and those ports. With nothing
 * to choose from, or nothing that is active, it is the first device and the port of the claim's link. */
struct rdma_choice nic_rdma_choose(const struct nic_rdma *rdma);

/* Replaces a list of entries with copies of those found. A device that is about to be made again may get
 * another GUID, so that is left out without with_guids. */
void nic_rdma_copy(const struct nic_rdma *rdma, bool with_guids, struct rdma_entry **entries, size_t *count);
