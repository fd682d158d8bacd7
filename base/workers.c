#include "base/workers.h"

#include <stdbool.h>
#include <stdlib.h>
#include <utlist.h>

#include "base/thread.h"

#define SLEEP_ALLOWANCE 50 /* Shorter waits, as for a busy lock, are not worth another thread. */
#define SLEEPERS_MAX 256

struct work_item {
	void (*run)(void *argument);
	void *argument;
	struct work_item *prev, *next;
};

struct workers {
	const char *name;
	int max_threads;

	pthread_mutex_t mutex;
	pthread_cond_t thread_ended, item_came;
	struct work_item *queue;
	int threads, sleepers; /* The first counts the second too. */
	bool draining;
	bool waiting; /* One thread has no item, and has not been told of one. */

	/* Each thread that ends joins the one that ended before it, and workers_drain() joins the last. */
	pthread_t last_ended;
	bool has_ended;
};

/* What the calling thread knows of the item that it runs. */
static _Thread_local struct {
	struct workers *workers; /* NULL on any other thread */
	msec_t slept;
	bool sleeper;
	struct work_item sequel;
} current;

struct workers *workers_new(const char *name, int max_threads)
{
	struct workers *workers = xcalloc(1, sizeof(*workers));

	*workers = (struct workers){ .name = name,
				     .max_threads = max_threads,
				     .mutex = PTHREAD_MUTEX_INITIALIZER,
				     .thread_ended = PTHREAD_COND_INITIALIZER,
				     .item_came = PTHREAD_COND_INITIALIZER };
	return workers;
}

static void join_last_ended(struct workers *workers)
{
	if (workers->has_ended)
		pthread_join(workers->last_ended, NULL);
	workers->has_ended = false;
}

/* Returns false if the calling thread should end. */
static bool await_item(struct workers *workers)
{
	while (!workers->queue && workers->threads == 1 && !workers->draining) {
		workers->waiting = true;
		pthread_cond_wait(&workers->item_came, &workers->mutex);
	}
	return workers->queue != NULL;
}

static void *work(void *argument)
{
	struct workers *workers = argument;
	WITH_MUTEX(&workers->mutex);

	while (await_item(workers)) {
		struct work_item *item = workers->queue;

		DL_DELETE(workers->queue, item);
		pthread_mutex_unlock(&workers->mutex);
		current = (__typeof__(current)){ .workers = workers };
		item->run(item->argument);
		workers_run_sequel();
		free(item);
		pthread_mutex_lock(&workers->mutex);
		workers->sleepers -= current.sleeper;
		if (workers->threads - workers->sleepers > workers->max_threads)
			break;
	}
	join_last_ended(workers);
	workers->last_ended = pthread_self();
	workers->has_ended = true;
	workers->threads--;
	pthread_cond_broadcast(&workers->thread_ended);
	return NULL;
}

static int add_thread(struct workers *workers, struct error *err)
{
	pthread_t thread;
	int rc = thread_start(workers->name, work, workers, &thread, err);

	workers->threads += rc == 0;
	return rc;
}

void workers_sleep(msec_t duration)
{
	struct workers *workers = current.workers;
	struct error ignored;

	current.slept += duration;
	if (workers && !current.sleeper && current.slept > SLEEP_ALLOWANCE) {
		WITH_MUTEX(&workers->mutex);

		current.sleeper = workers->sleepers < SLEEPERS_MAX;
		workers->sleepers += current.sleeper;
		if (current.sleeper && workers->queue)
			add_thread(workers, &ignored);
	}
	clock_sleep(duration);
}

void workers_afterwards(void (*run)(void *argument), void *argument)
{
	if (current.workers && !current.sequel.run)
		current.sequel = (struct work_item){ .run = run, .argument = argument };
	else
		run(argument);
}

void workers_run_sequel(void)
{
	struct work_item sequel = current.sequel;

	current.sequel.run = NULL;
	if (sequel.run)
		sequel.run(sequel.argument);
}

int workers_submit(struct workers *workers, void (*run)(void *argument), void *argument, struct error *err)
{
	WITH_MUTEX(&workers->mutex);

	if (workers->draining)
		return error_set(err, -ESHUTDOWN, "the plugin is stopping");
	if (workers->waiting) {
		workers->waiting = false;
		pthread_cond_signal(&workers->item_came);
	} else if (workers->threads - workers->sleepers < workers->max_threads) {
		int rc = add_thread(workers, err);

		if (rc < 0 && workers->threads == 0)
			return rc;
	}

	struct work_item *item = xcalloc(1, sizeof(*item));

	*item = (struct work_item){ .run = run, .argument = argument };
	DL_APPEND(workers->queue, item);
	return 0;
}

void workers_drain(struct workers *workers)
{
	WITH_MUTEX(&workers->mutex);

	workers->draining = true;
	pthread_cond_signal(&workers->item_came);
	while (workers->threads > 0)
		pthread_cond_wait(&workers->thread_ended, &workers->mutex);
	join_last_ended(workers);
}

void workers_free(struct workers *workers)
{
	workers_drain(workers);
	free(workers);
}
