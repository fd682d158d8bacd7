#include "base/background_task.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/text.h"
#include "base/thread.h"

#define RETRY_FIRST 500
#define RETRY_LIMIT 30000

struct background_task {
	background_task_fn *run;
	void *context;
	msec_t period;
	pthread_t thread;

	pthread_mutex_t mutex;
	pthread_cond_t wake;
	msec_t due;
	bool stopping;
};

/* Returns false when it is time to stop. */
static bool await_turn(struct background_task *task)
{
	WITH_MUTEX(&task->mutex);
	while (!task->stopping && clock_until(task->due) > 0)
		thread_wait_until(&task->wake, &task->mutex, task->due);
	task->due = clock_now() + task->period;
	return !task->stopping;
}

static void *task_main(void *argument)
{
	struct background_task *task = argument;
	struct error err, last = { "" };
	msec_t backoff = 0;

	while (await_turn(task)) {
		int rc = task->run(task->context, &err);

		if (rc >= 0 || rc == -ECANCELED) {
			backoff = 0;
			last.text[0] = '\0';
			continue;
		}
		if (!text_equal(err.text, last.text))
			log_warn("%s; will try again", err.text);
		last = err;
		background_task_request(task, clock_backoff(&backoff, RETRY_FIRST, RETRY_LIMIT));
	}
	return NULL;
}

int background_task_start(const char *name, background_task_fn *run, void *context, msec_t period,
			  struct background_task **ret, struct error *err)
{
	AUTO_FREE struct background_task *task = xcalloc(1, sizeof(*task));

	*task = (struct background_task){
		.run = run,
		.context = context,
		.period = period,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.wake = PTHREAD_COND_INITIALIZER,
		.due = clock_now() + period,
	};
	int rc = thread_start(name, task_main, task, &task->thread, err);
	if (rc < 0)
		return rc;
	*ret = TAKE(task);
	return 0;
}

void background_task_request(struct background_task *task, msec_t delay)
{
	if (!task)
		return;

	msec_t due = clock_now() + delay;

	WITH_MUTEX(&task->mutex);
	if (due < task->due) {
		task->due = due;
		pthread_cond_signal(&task->wake);
	}
}

void background_task_stop(struct background_task *task)
{
	if (!task)
		return;
	pthread_mutex_lock(&task->mutex);
	task->stopping = true;
	pthread_cond_signal(&task->wake);
	pthread_mutex_unlock(&task->mutex);
	pthread_join(task->thread, NULL);
	free(task);
}
