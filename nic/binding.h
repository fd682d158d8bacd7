/* Which driver has the function: vfio-pci for the claim, and its own again afterwards. */
#pragma once

#include "nic/job.h"

/* Whether the pod gets the function's vfio group: with attach vfio, or with attach cni if it is on vfio
 * already, which is how DPDK is used with a CNI plugin. */
bool binding_gives_vfio(const struct job *job);

/* Notes the driver in found, and in those cases checks that the function can be given away whole. */
int binding_survey(const struct job *job, const struct sysfs_device *device, struct error *err);
int binding_apply(const struct job *job, struct error *err);
int binding_restore(const struct job *job, struct error *err);
