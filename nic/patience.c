#include "nic/patience.h"

#include "base/workers.h"

bool patience_pause(struct patience *patience, msec_t pause)
{
	if (!patience)
		return false;
	if (!patience->deadline)
		patience->deadline = clock_now() + DRIVER_PATIENCE;

	msec_t left = clock_until(patience->deadline);
	if (left > 0)
		workers_sleep(pause < left ? pause : left);
	return left > 0;
}

bool patience_is_left(const struct patience *patience)
{
	return patience && (!patience->deadline || clock_until(patience->deadline) > 0);
}
