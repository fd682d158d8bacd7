/* Which driver has the function: vfio-pci for the claim, and its own again afterwards. */
#pragma once

#include "nic/claimed_nic.h"

/* Whether the pod gets the function's vfio group: with attach vfio, or with attach cni if it is on vfio
 * already, which is how DPDK is used with a CNI plugin. */
bool binding_gives_vfio(const struct claimed_nic *nic);

/* Notes the driver in original, and in those cases checks that the function can be given away whole. */
int binding_inspect(const struct claimed_nic *nic, const struct sysfs_device *device,
		    struct nic_original *original, struct error *err);
int binding_apply(const struct claimed_nic *nic, struct error *err);
int binding_restore(const struct claimed_nic *nic, struct error *err);
