/* Whether the pods that were given a device still run, by what /proc shows. Every answer is true when in
 * doubt. */
#pragma once

#include "nic/claimed_nic.h"

/* For struct attached_pod's since. */
long long ticks_since_boot(void);

/* One of the pods in the NIC's attach state. */
bool pod_lives(const struct claimed_nic *nic, const struct attached_pod *pod);

/* Any of them. */
bool nic_pod_lives(const struct claimed_nic *nic);
