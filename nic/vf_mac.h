/* Steps that give a VF's link a MAC. See nic/work.h. */
#pragma once

#include "nic/work.h"

/* Before vf.mac goes to the PF: finds out whether the MAC that the PF reports is one that the VF chose, and
 * if so notes that in the record, which is work->context. Without that it does nothing. */
nic_step vf_mac_learn_origin;

/* Gives the link its original MAC, if it is on the host and will take it. */
nic_step vf_mac_offer_original;

/* Gives the link work->mac, which its PF may have been given already. */
nic_step vf_mac_set;
