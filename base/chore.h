/* A task that may block, on a thread of its own: run on request, again with back-off while it fails, and
 * otherwise once a period. */
#pragma once

#include "base/clock.h"
#include "base/error.h"

struct chore;

/* A failure is logged once, until the text changes. */
typedef int chore_fn(void *context, struct error *err);

/* The first run comes after a period, or on request. name is the thread's. */
int chore_start(const char *name, chore_fn *run, void *context, msec_t period, struct chore **ret,
		struct error *err);

/* Any thread: asks for a run that begins after this call, within delay. Accepts NULL. */
void chore_request(struct chore *chore, msec_t delay);

/* Waits for the run under way. Accepts NULL. */
void chore_stop(struct chore *chore);
