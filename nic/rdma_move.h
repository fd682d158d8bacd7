/* Taking a claimed device's RDMA devices into a pod and back.
 *
 * In exclusive mode they move. A software device dies when its link changes namespace, so in either mode it
 * is deleted before that and made again after. */
#pragma once

#include "nic/rdma.h"

/* AUTO(rdma_mover_close) struct rdma_mover mover = RDMA_MOVER_CLOSED; one serves any number of devices. */
struct rdma_mover {
	bool opened;
	struct netlink *host; /* NULL if the kernel has no RDMA netlink */
	bool exclusive;
	int lock;
};

#define RDMA_MOVER_CLOSED ((struct rdma_mover){ .lock = -1 })

/* Asks the kernel for its mode, once, and only if there is a device in rdma. */
int rdma_mover_open(struct rdma_mover *mover, const struct nic_rdma *rdma, struct error *err);
void rdma_mover_close(struct rdma_mover *mover);

/* The kernel gives a device that moves or is made the lowest free uverbs number. So the first of the calls
 * below to change something takes a lock for the whole node. Release it before anything that may wait. */
void rdma_mover_unlock(struct rdma_mover *mover);

/* Before the link goes into the NIC's pod, and after. */
int rdma_leave_host(struct rdma_mover *mover, const struct claimed_nic *nic, const struct nic_rdma *rdma,
		    struct error *err);
int rdma_enter_pod(struct rdma_mover *mover, const struct claimed_nic *nic, const struct nic_rdma *rdma,
		   const char *ifname, struct error *err);

/* For a NIC that is attached already: brings in those that have registered on the host again, or have died.
 */
int rdma_mend(struct rdma_mover *mover, const struct claimed_nic *nic, const struct nic_rdma *rdma,
	      const char *ifname, struct error *err);

/* Before the link leaves a pod, after it has, and once it is restored. */
int rdma_end_software(struct rdma_mover *mover, const struct claimed_nic *nic, const struct nic_rdma *rdma,
		      const struct netns *pod, struct error *err);
int rdma_leave_pod(struct rdma_mover *mover, const struct claimed_nic *nic, const struct nic_rdma *rdma,
		   const struct netns *pod, struct error *err);
int rdma_enter_host(struct rdma_mover *mover, const struct claimed_nic *nic, const struct nic_rdma *rdma,
		    struct error *err);

/* Once the pod's namespace has been let go. A dying namespace returns its RDMA devices some time after its
 * links, and an IPoIB link is then made anew. So this comes before anything is restored on the host.
 * -EINPROGRESS: one is still in another namespace, so ask again. */
int rdma_check_returned(struct rdma_mover *mover, const struct claimed_nic *nic, struct error *err);
