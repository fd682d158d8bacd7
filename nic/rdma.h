/* A claimed device's RDMA devices, across network namespaces.
 *
 * In shared mode every namespace sees them, and in exclusive mode they move. A software device (Soft-RoCE,
 * soft iWARP) dies when its link changes namespace, so it is deleted before that and made again after. */
#pragma once

#include "nic/job.h"

/* In the form that found and the note have them. The caller owns the array. */
json_t *nic_rdma_list(const struct sysfs_device *device);

/* The same for the claim's device as it is now, also if the host no longer shows them. */
json_t *nic_rdma_current(const struct job *job);

struct nic_rdma {
	json_t *devices;
	struct netlink *host; /* NULL if there are no devices, or the kernel has no RDMA netlink */
	bool exclusive;
	int lock;
};

/* AUTO(nic_rdma_close) struct nic_rdma rdma = NIC_RDMA_CLOSED; */
#define NIC_RDMA_CLOSED ((struct nic_rdma){ .lock = -1 })
int nic_rdma_open(const struct job *job, struct nic_rdma *rdma, struct error *err);
void nic_rdma_close(struct nic_rdma *rdma);

/* The kernel gives a device that moves or is made the lowest free uverbs number. So the first of these to
 * change something takes a lock for the whole node, which lasts until nic_rdma_unlock() or close. */

/* Before the link goes into the pod, and after. */
int nic_rdma_leave_host(const struct job *job, struct nic_rdma *rdma, const struct netns *pod,
			struct error *err);
int nic_rdma_enter_pod(const struct job *job, struct nic_rdma *rdma, const struct netns *pod,
		       const char *ifname, struct error *err);

/* Before the link leaves the pod, after it has, and once it is restored. */
int nic_rdma_end_software(const struct job *job, struct nic_rdma *rdma, const struct netns *pod,
			  struct error *err);
int nic_rdma_leave_pod(const struct job *job, struct nic_rdma *rdma, const struct netns *pod,
		       struct error *err);
int nic_rdma_enter_host(const struct job *job, struct nic_rdma *rdma, struct error *err);

void nic_rdma_unlock(struct nic_rdma *rdma);

/* The root of a sysfs that shows the RDMA device: the host's, or else that of the pinned pod. The caller
 * frees it, and closes *ret_mount, which may be negative, afterwards. */
char *nic_rdma_sysfs(const struct job *job, const char *name, int *ret_mount);
