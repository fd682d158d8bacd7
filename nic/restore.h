/* The parts of nic_restore() that prepare and the hook need too. */
#pragma once

#include "nic/claimed_nic.h"

/* Undoes all that the hook did, to the state after nic_apply(), and removes the attach state. */
int nic_detach(struct claimed_nic *nic, struct error *err);

/* Gives a VF's link its original MAC, if it will take it. */
void nic_offer_original_mac(const struct claimed_nic *nic);
