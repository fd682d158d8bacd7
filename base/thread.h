/* Threads, scoped mutexes and wake-ups. */
#pragma once

#include <pthread.h>

#include "base/clock.h"
#include "base/error.h"

static inline void drop_mutex(pthread_mutex_t **mutex)
{
	pthread_mutex_unlock(*mutex);
}

/* Holds the mutex until the end of the block. */
#define WITH_MUTEX(mutex)                                                                                    \
	AUTO(drop_mutex) __attribute__((unused)) pthread_mutex_t *held_ = (pthread_mutex_lock(mutex), (mutex))

/* Starts a joinable thread with a name of at most 15 bytes. */
int thread_start(const char *name, void *(*run)(void *), void *argument, pthread_t *ret, struct error *err);

/* Waits for a signal on cond or for the deadline, whichever comes first. */
void thread_wait_until(pthread_cond_t *cond, pthread_mutex_t *mutex, msec_t deadline);
