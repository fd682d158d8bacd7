/* A bounded pool of worker threads. They start when there is work, and all but the last end when there is
 * none. */
#pragma once

#include "base/clock.h"
#include "base/error.h"

struct workers;

/* The name, of at most 15 bytes, is borrowed and given to the threads. */
struct workers *workers_new(const char *name, int max_threads);

/* Jobs start in the order in which they came. Fails if the pool is drained, or can get no thread. */
int workers_submit(struct workers *workers, void (*run)(void *argument), void *argument, struct error *err);

/* Sleeps, on any thread. A job that keeps sleeping no longer counts against its pool's limit, so that those
 * that wait for a device or a lock hold up no others. */
void workers_sleep(msec_t duration);

/* For what need not hold up a job's result: runs on the calling thread when its job has returned. It runs at
 * once outside a job, or in one that has used this already. */
void workers_afterwards(void (*run)(void *argument), void *argument);

/* Runs that now, if there is any. For a job that has yet to wait for something. */
void workers_run_sequel(void);

/* Takes no more jobs, and waits for those that it has. */
void workers_drain(struct workers *workers);

/* Drains the pool first. */
void workers_free(struct workers *workers);
