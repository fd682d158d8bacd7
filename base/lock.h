/* Named locks that exclude threads and processes alike, and end with their holder.
 *
 * Each name is one byte of a single lock file, so there is no file per name to clean up. */
#pragma once

#include "base/clock.h"
#include "base/error.h"

#define LOCK_POLL_MAX 4 /* the longest pause between two tries, in milliseconds */

/* Returns a descriptor that holds the lock until it is closed; or -ETIMEDOUT, or another negative errno.
 * A deadline that has passed tries once. The file is created if need be. */
int lock_take(const char *file, const char *name, msec_t deadline, struct error *err);

/* The same, but it excludes only lock_take(), not other callers of this. */
int lock_take_shared(const char *file, const char *name, msec_t deadline, struct error *err);
