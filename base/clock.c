#include "base/clock.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/param.h>
#include <time.h>

msec_t clock_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (msec_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

double clock_seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

void clock_sleep(msec_t duration)
{
	struct timespec left = { duration / 1000, duration % 1000 * 1000000 };

	while (nanosleep(&left, &left) < 0 && errno == EINTR)
		;
}

int clock_until(msec_t deadline)
{
	msec_t left = deadline - clock_now();

	return (int)MIN(MAX(left, 0), INT_MAX);
}

msec_t clock_backoff(msec_t *state, msec_t first, msec_t limit)
{
	*state = MIN(*state ? *state * 2 : first, limit);
	return *state - arc4random_uniform(*state / 2 + 1);
}
