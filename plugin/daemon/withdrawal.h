/* Without device taints, an unhealthy or cordoned device stays in the slices while a claim holds it. The
 * claim is deallocated as soon as its pod has ended, and a waiting pod would be given that device. A pod does
 * not end before unprepare has answered, so the answer waits until the slices have dropped it. */
#pragma once

#include "plugin/daemon/daemon.h"

/* claims_unprepare(), and then that wait. It gives up after a few seconds, since pods must also end while the
 * API server is away. */
int unprepare_and_withdraw(struct daemon *daemon, const struct claim_ref *claim, msec_t deadline,
			   struct error *err);
