/* The parts of nic_restore() that prepare and the hook need too. */
#pragma once

#include "nic/work.h"

/* Undoes all that the hook did, to the state after nic_apply(), and removes the attach state. */
int nic_detach(struct claimed_nic *nic, struct error *err);

/* Makes the link on the host as it was found, but with work->mac. */
nic_step nic_restore_link;
