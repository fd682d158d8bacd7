#include "base/chore.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/log.h"
#include "base/text.h"
#include "base/thread.h"

#define RETRY_FIRST 500
#define RETRY_LIMIT 30000

struct chore {
	chore_fn *run;
	void *context;
	msec_t period;
	pthread_t thread;

	pthread_mutex_t mutex;
	pthread_cond_t wake;
	msec_t due;
	bool stopping;
};

/* Returns false when it is time to stop. */
static bool await_turn(struct chore *chore)
{
	WITH_MUTEX(&chore->mutex);
	while (!chore->stopping && clock_until(chore->due) > 0)
		thread_wait_until(&chore->wake, &chore->mutex, chore->due);
	chore->due = clock_now() + chore->period;
	return !chore->stopping;
}

static void *chore_main(void *argument)
{
	struct chore *chore = argument;
	struct error err, last = { "" };
	msec_t backoff = 0;

	while (await_turn(chore)) {
		int rc = chore->run(chore->context, &err);

		if (rc >= 0 || rc == -ECANCELED) {
			backoff = 0;
			last.text[0] = '\0';
			continue;
		}
		if (!text_equal(err.text, last.text))
			log_warn("%s; will try again", err.text);
		last = err;
		chore_request(chore, clock_backoff(&backoff, RETRY_FIRST, RETRY_LIMIT));
	}
	return NULL;
}

int chore_start(const char *name, chore_fn *run, void *context, msec_t period, struct chore **ret,
		struct error *err)
{
	AUTO_FREE struct chore *chore = xcalloc(1, sizeof(*chore));

	*chore = (struct chore){
		.run = run,
		.context = context,
		.period = period,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.wake = PTHREAD_COND_INITIALIZER,
		.due = clock_now() + period,
	};
	int rc = thread_start(name, chore_main, chore, &chore->thread, err);
	if (rc < 0)
		return rc;
	*ret = TAKE(chore);
	return 0;
}

void chore_request(struct chore *chore, msec_t delay)
{
	if (!chore)
		return;

	msec_t due = clock_now() + delay;

	WITH_MUTEX(&chore->mutex);
	chore->due = MIN(chore->due, due);
	pthread_cond_signal(&chore->wake);
}

void chore_stop(struct chore *chore)
{
	if (!chore)
		return;
	pthread_mutex_lock(&chore->mutex);
	chore->stopping = true;
	pthread_cond_signal(&chore->wake);
	pthread_mutex_unlock(&chore->mutex);
	pthread_join(chore->thread, NULL);
	free(chore);
}
