/* A task that may block, on a thread of its own: run on request, again with back-off while it fails, and
 * otherwise once a period. */
#pragma once

#include "base/clock.h"
#include "base/error.h"

struct background_task;

/* A failure is logged once, until the text changes. */
typedef int background_task_fn(void *context, struct error *err);

/* The first run comes after a period, or on request. name is the thread's. */
int background_task_start(const char *name, background_task_fn *run, void *context, msec_t period,
			  struct background_task **ret, struct error *err);

/* Any thread: asks for a run that begins after this call, within delay. Accepts NULL. */
void background_task_request(struct background_task *task, msec_t delay);

/* Waits for the run under way. Accepts NULL. */
void background_task_stop(struct background_task *task);
