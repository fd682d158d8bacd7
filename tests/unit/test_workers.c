#include <stdatomic.h>
#include <stdbool.h>
#include <unistd.h>

#include "base/workers.h"
#include "tests/unit/unit.h"

#define LIMIT 2
#define JOBS (4 * LIMIT)
#define GIVE_UP_MS 60000 /* only so that a fault ends the test */

struct crowd {
	struct workers *workers;
	atomic_bool wake_sleepers, release_blockers;
	atomic_int sleepers_started, sleepers_ended;
	atomic_int blockers_running, blockers_peak, blockers_ended;
};

/* Waits as a prepare does for a lock or a link. */
static void sleeper(void *argument)
{
	struct crowd *crowd = argument;

	crowd->sleepers_started++;
	while (!crowd->wake_sleepers)
		workers_sleep(10);
	crowd->sleepers_ended++;
}

/* Waits without telling the pool, to which it therefore looks busy. */
static void blocker(void *argument)
{
	struct crowd *crowd = argument;
	int running = ++crowd->blockers_running, peak = crowd->blockers_peak;

	while (running > peak && !atomic_compare_exchange_weak(&crowd->blockers_peak, &peak, running))
		;
	do
		clock_sleep(20);
	while (!crowd->release_blockers);
	crowd->blockers_running--;
	crowd->blockers_ended++;
}

static void submit(struct crowd *crowd, void (*job)(void *argument), int count)
{
	struct error err;

	for (int i = 0; i < count; i++)
		assert_ok(workers_submit(crowd->workers, job, crowd, &err), err);
}

static void await_count(const atomic_int *count, int expected)
{
	msec_t deadline = clock_now() + GIVE_UP_MS;

	while (*count < expected && clock_until(deadline) > 0)
		clock_sleep(1);
	assert_int_equal(*count, expected);
}

static int setup(void **state)
{
	struct crowd *crowd = xcalloc(1, sizeof(*crowd));

	crowd->workers = workers_new("test", LIMIT);
	*state = crowd;
	return 0;
}

static int teardown(void **state)
{
	AUTO_FREE struct crowd *crowd = *state;

	crowd->wake_sleepers = crowd->release_blockers = true;
	workers_free(crowd->workers);
	return 0;
}

static void a_job_queued_behind_sleepers_runs(void **state)
{
	struct crowd *crowd = *state;

	crowd->release_blockers = true;
	submit(crowd, sleeper, JOBS);
	submit(crowd, blocker, 1);
	await_count(&crowd->blockers_ended, 1);
	await_count(&crowd->sleepers_started, JOBS);
	assert_int_equal(crowd->sleepers_ended, 0);
}

static void a_job_that_comes_while_all_sleep_runs(void **state)
{
	struct crowd *crowd = *state;

	crowd->release_blockers = true;
	submit(crowd, sleeper, JOBS);
	await_count(&crowd->sleepers_started, JOBS);
	for (int i = 1; i <= JOBS; i++) {
		submit(crowd, blocker, 1);
		await_count(&crowd->blockers_ended, i);
	}
	assert_int_equal(crowd->sleepers_ended, 0);
}

static void the_limit_holds_for_jobs_that_do_not_sleep(void **state)
{
	struct crowd *crowd = *state;

	submit(crowd, blocker, JOBS);
	await_count(&crowd->blockers_running, LIMIT);
	crowd->release_blockers = true;
	await_count(&crowd->blockers_ended, JOBS);
	assert_int_equal(crowd->blockers_peak, LIMIT);
}

/* Their threads outnumber the limit, and must not turn to the jobs that wait. */
static void the_limit_holds_when_sleepers_end(void **state)
{
	struct crowd *crowd = *state;

	submit(crowd, sleeper, JOBS);
	submit(crowd, blocker, JOBS);
	await_count(&crowd->blockers_running, LIMIT);
	crowd->wake_sleepers = true;
	await_count(&crowd->sleepers_ended, JOBS);
	crowd->release_blockers = true;
	await_count(&crowd->blockers_ended, JOBS);
	assert_int_equal(crowd->blockers_peak, LIMIT);
}

static void waker(void *argument)
{
	struct crowd *crowd = argument;

	crowd->wake_sleepers = true;
}

/* The sleepers end only after the last job has run, which needs new threads during the drain. */
static void drain_waits_for_sleepers_and_for_jobs_behind_them(void **state)
{
	struct crowd *crowd = *state;
	struct error err;

	submit(crowd, sleeper, JOBS);
	submit(crowd, waker, 1);
	alarm(GIVE_UP_MS / 1000);
	workers_drain(crowd->workers);
	alarm(0);
	assert_int_equal(crowd->sleepers_ended, JOBS);
	assert_int_equal(workers_submit(crowd->workers, waker, crowd, &err), -ESHUTDOWN);
}

static void note_end(void *count)
{
	++*(atomic_int *)count;
}

static void job_with_two_sequels(void *argument)
{
	struct crowd *crowd = argument;

	workers_afterwards(note_end, &crowd->sleepers_ended);
	workers_afterwards(note_end, &crowd->blockers_ended);
	crowd->sleepers_started = crowd->sleepers_ended;
}

static void a_sequel_follows_its_job_and_none_is_lost(void **state)
{
	struct crowd *crowd = *state;

	submit(crowd, job_with_two_sequels, 1);
	workers_drain(crowd->workers);
	assert_int_equal(crowd->sleepers_started, 0);
	assert_int_equal(crowd->sleepers_ended, 1);
	assert_int_equal(crowd->blockers_ended, 1);
	workers_afterwards(note_end, &crowd->sleepers_ended);
	assert_int_equal(crowd->sleepers_ended, 2);
}

int main(void)
{
#define crowd_test(test) cmocka_unit_test_setup_teardown(test, setup, teardown)
	const struct CMUnitTest tests[] = {
		crowd_test(a_job_queued_behind_sleepers_runs),
		crowd_test(a_job_that_comes_while_all_sleep_runs),
		crowd_test(the_limit_holds_for_jobs_that_do_not_sleep),
		crowd_test(the_limit_holds_when_sleepers_end),
		crowd_test(drain_waits_for_sleepers_and_for_jobs_behind_them),
		crowd_test(a_sequel_follows_its_job_and_none_is_lost),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
