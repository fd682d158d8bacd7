/* Bonds and VLANs that would come up, and then lose their packets in the NIC. */
#pragma once

#include "nic/claimed_nic.h"

/* The NIC's original must have its VF's settings by now. */
int upper_inspect(const struct claimed_nic *nic, struct error *err);
