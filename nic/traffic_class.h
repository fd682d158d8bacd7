/* The traffic class of a claim's RDMA devices: rdma_cm's default in configfs, and the class that the mlx5
 * driver of MLNX_OFED forces on every queue pair.
 *
 * The kernel forgets the first when it moves a device, and both when it remakes one. So a class that the host
 * had set is carried into the pod and back, also if the claim asks for none. Where neither has one, nothing
 * is written. */
#pragma once

#include "nic/rdma.h"

/* Notes the classes in original, as an array of {"rdmaCm", "driver"} with a key for each that is set. */
int traffic_class_inspect(const struct claimed_nic *nic, const struct nic_rdma *rdma,
			  struct nic_original *original, struct error *err);

/* Sets the driver's class, which a move keeps. It cannot be written afterwards: once a container has mounted
 * sysfs read-only, every sysfs of its network namespace is. */
int traffic_class_before_move(const struct claimed_nic *nic, const struct nic_rdma *rdma, struct error *err);

/* At each start of a container, once the devices are where they will stay. */
int traffic_class_apply(const struct claimed_nic *nic, const struct nic_rdma *rdma, struct error *err);

int traffic_class_restore(const struct claimed_nic *nic, struct error *err);
