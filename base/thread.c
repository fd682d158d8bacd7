#include "base/thread.h"

int thread_start(const char *name, void *(*run)(void *), void *argument, pthread_t *ret, struct error *err)
{
	int rc = -pthread_create(ret, NULL, run, argument);

	if (rc < 0)
		return error_sys(err, rc, "start the %s thread", name);
	pthread_setname_np(*ret, name);
	return 0;
}

void thread_wait_until(pthread_cond_t *cond, pthread_mutex_t *mutex, msec_t deadline)
{
	struct timespec until = { deadline / 1000, deadline % 1000 * 1000000 };

	pthread_cond_clockwait(cond, mutex, CLOCK_MONOTONIC, &until);
}
