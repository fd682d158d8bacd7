/* The part of nic_apply() that the hook needs. */
#pragma once

#include "nic/work.h"

/* Repeats what prepare did, where a reset or a new set of VFs has undone it since. A device whose attach has
 * begun is a workload's, so its driver and its addresses are left alone. Each work needs only its nic.
 * Returns the one that failed, or NULL. */
const struct nic_work *nic_apply_again(struct nic_work *works, size_t count);
