/* Which driver has the function: vfio-pci for the claim, and its own again afterwards. */
#pragma once

#include "nic/work.h"

/* Whether the pod gets the function's vfio group: with attach vfio, or with attach cni if it is on vfio
 * already, which is how DPDK is used with a CNI plugin. */
bool binding_gives_vfio(const struct claimed_nic *nic);

/* Notes the driver in original, and in those cases checks that the function can be given away whole. */
int binding_inspect(const struct claimed_nic *nic, const struct sysfs_device *device,
		    struct nic_original *original, struct error *err);

/* Each also starts the driver again if it has yet to see a GUID. The second is the hook's. */
nic_step binding_apply, binding_apply_again, binding_restore;

/* After one of those has started a driver: waits for its link, its RDMA device and that device's last name.
 */
nic_step binding_await;
