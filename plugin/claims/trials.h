/* Putting a device back that `nicdra qualify` has left. A run holds its record's LOCK_TRIAL and LOCK_CLAIM
 * from start to end, so a trial whose locks are free has been cut short. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

/* Takes LOCK_TRIAL, without waiting. -EBUSY: a run has it. */
int trial_lock(const char *state_dir, const char *uid, struct error *err);

/* With the claim's lock. Succeeds if there is no record. */
int trial_release(const char *state_dir, const char *uid, struct error *err);

/* Releases every trial that was cut short, and sets *running if it has left one to another process. */
int trials_recover(const char *state_dir, bool *running, struct error *err);
