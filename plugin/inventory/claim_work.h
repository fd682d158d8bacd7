/* A prepare, a hook or an unprepare may start a device's driver again, which takes its link and RDMA device
 * away and brings them back under other names. What the inventory sees meanwhile is no news. */
#pragma once

#include "plugin/inventory/host.h"

/* Whether something is at work on the claim that has the device to itself. One change is excused only for so
 * long. Ask only about a change, since this reads the state folder. */
bool claim_work_excuses(const struct host *host, struct host_device *nic, msec_t now);

/* Call it once all has been asked about a device. Returns when to ask again, or 0. */
msec_t claim_work_end_round(struct host_device *nic, msec_t now);
