/* A bounded pool of worker threads. They start when there is work, and all but the last end when there is
 * none. */
#pragma once

#include "base/error.h"

struct pool;

/* The name, of at most 15 bytes, is borrowed and given to the threads. */
struct pool *pool_new(const char *name, int max_threads);

/* Jobs start in the order in which they came. Fails if the pool is drained, or can get no thread. */
int pool_submit(struct pool *pool, void (*run)(void *argument), void *argument, struct error *err);

/* Takes no more jobs, and waits for those that it has. */
void pool_drain(struct pool *pool);

/* Drains the pool first. */
void pool_free(struct pool *pool);
