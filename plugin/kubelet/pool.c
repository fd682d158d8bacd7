#include "plugin/kubelet/pool.h"

#include <stdbool.h>
#include <stdlib.h>
#include <utlist.h>

#include "base/thread.h"

struct job {
	void (*run)(void *argument);
	void *argument;
	struct job *prev, *next;
};

struct pool {
	const char *name;
	int max_threads;

	pthread_mutex_t mutex;
	pthread_cond_t thread_ended, job_came;
	struct job *queue;
	int threads;
	bool draining;
	bool waiting; /* One thread has no job, and has not been told of one. */

	/* Each thread that ends joins the one that ended before it, and pool_drain() joins the last. */
	pthread_t last_ended;
	bool has_ended;
};

struct pool *pool_new(const char *name, int max_threads)
{
	struct pool *pool = xcalloc(1, sizeof(*pool));

	*pool = (struct pool){ .name = name,
			       .max_threads = max_threads,
			       .mutex = PTHREAD_MUTEX_INITIALIZER,
			       .thread_ended = PTHREAD_COND_INITIALIZER,
			       .job_came = PTHREAD_COND_INITIALIZER };
	return pool;
}

static void join_last_ended(struct pool *pool)
{
	if (pool->has_ended)
		pthread_join(pool->last_ended, NULL);
	pool->has_ended = false;
}

/* Returns false if the calling thread should end. */
static bool await_job(struct pool *pool)
{
	while (!pool->queue && pool->threads == 1 && !pool->draining) {
		pool->waiting = true;
		pthread_cond_wait(&pool->job_came, &pool->mutex);
	}
	return pool->queue != NULL;
}

static void *work(void *argument)
{
	struct pool *pool = argument;
	WITH_MUTEX(&pool->mutex);

	while (await_job(pool)) {
		struct job *job = pool->queue;

		DL_DELETE(pool->queue, job);
		pthread_mutex_unlock(&pool->mutex);
		job->run(job->argument);
		free(job);
		pthread_mutex_lock(&pool->mutex);
	}
	join_last_ended(pool);
	pool->last_ended = pthread_self();
	pool->has_ended = true;
	pool->threads--;
	pthread_cond_broadcast(&pool->thread_ended);
	return NULL;
}

int pool_submit(struct pool *pool, void (*run)(void *argument), void *argument, struct error *err)
{
	WITH_MUTEX(&pool->mutex);

	if (pool->draining)
		return error_set(err, -ESHUTDOWN, "the plugin is stopping");
	if (pool->waiting) {
		pool->waiting = false;
		pthread_cond_signal(&pool->job_came);
	} else if (pool->threads < pool->max_threads) {
		pthread_t thread;
		int rc = thread_start(pool->name, work, pool, &thread, err);

		if (rc == 0)
			pool->threads++;
		else if (pool->threads == 0)
			return rc;
	}

	struct job *job = xcalloc(1, sizeof(*job));

	*job = (struct job){ .run = run, .argument = argument };
	DL_APPEND(pool->queue, job);
	return 0;
}

void pool_drain(struct pool *pool)
{
	WITH_MUTEX(&pool->mutex);

	pool->draining = true;
	pthread_cond_signal(&pool->job_came);
	while (pool->threads > 0)
		pthread_cond_wait(&pool->thread_ended, &pool->mutex);
	join_last_ended(pool);
}

void pool_free(struct pool *pool)
{
	pool_drain(pool);
	free(pool);
}
