/* The part of nic_apply() that the hook needs. */
#pragma once

#include "nic/claimed_nic.h"

/* Repeats what prepare did, where a reset or a new set of VFs has undone it since. With in_pod, a workload
 * has the device, so its driver and its addresses are left alone. */
int nic_apply_again(struct claimed_nic *nic, bool in_pod, struct error *err);
