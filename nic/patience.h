/* The time that one prepare, one start of a container or one unprepare may spend waiting for drivers. All the
 * call's devices share it, and it begins to run at the first wait, so a device that is ready costs nothing.
 *
 *   while ((rc = look(nic, err)) == -EAGAIN && patience_pause(nic->patience, POLL_INTERVAL))
 *           ;
 */
#pragma once

#include <stdbool.h>

#include "base/clock.h"

/* iavf alone may pause for 5 seconds before it tries again to make its link. */
#define DRIVER_PATIENCE 10000

/* All zeros to begin with. */
struct patience {
	msec_t deadline;
};

/* Sleeps and returns true, or returns false at once if the time is up. With NULL it always is. */
bool patience_pause(struct patience *patience, msec_t pause);
bool patience_is_left(const struct patience *patience);
