#include "nic/rdma_fixed.h"

#include "nic/rdma_move.h"

int rdma_check_movable(const struct claimed_nic *nic, const struct sysfs_device *device,
		       const struct nic_rdma *rdma, struct error *err)
{
	AUTO(rdma_mover_close) struct rdma_mover mover = RDMA_MOVER_CLOSED;
	const char *driver = sysfs_device_rdma_fixed_by(device);

	if (!driver || !nic->mode->moves_rdma || !nic_mode_brings_link(nic->mode))
		return 0;

	int rc = rdma_mover_open(&mover, rdma, err);
	if (rc < 0 || !mover.exclusive)
		return rc;
	return error_set(err, -EOPNOTSUPP,
			 "the driver %s cannot move its RDMA device into a pod, as exclusive namespace mode "
			 "needs; run `rdma system set netns shared`, or use attach: none with hostNetwork",
			 driver);
}
