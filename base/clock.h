/* Deadlines and back-off, in milliseconds on the monotonic clock. */
#pragma once

#include <stdint.h>

typedef int64_t msec_t;

/* A deadline that does not come. */
#define NEVER INT64_MAX

msec_t clock_now(void);
double clock_seconds(void); /* the same clock, finely, for measuring */
void clock_sleep(msec_t duration);

/* What is left until the deadline, as poll() wants it: never negative, never past INT_MAX. */
int clock_until(msec_t deadline);

/* A wait that doubles from first to limit. Zero the state to start over. The result is jittered down
 * by up to half, so that nodes that failed together do not retry together. */
msec_t clock_backoff(msec_t *state, msec_t first, msec_t limit);
