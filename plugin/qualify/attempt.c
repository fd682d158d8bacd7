#include "plugin/qualify/attempt.h"

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/thread.h"
#include "netlink/link.h"
#include "nic/attach.h"
#include "nic/nic.h"
#include "nic/patience.h"
#include "plugin/claims/release.h"
#include "plugin/qualify/qualify.h"

#define STEP_LIMIT 90000

static sigset_t ending_signals(void)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	sigaddset(&signals, SIGHUP);
	return signals;
}

void qualify_block_signals(void)
{
	sigset_t signals = ending_signals();

	signal(SIGCHLD, SIG_DFL); /* An ignored one would never come. */
	sigaddset(&signals, SIGCHLD);
	sigaddset(&signals, SIGPIPE);
	sigprocmask(SIG_BLOCK, &signals, NULL);
}

int attempt_pending_signal(void)
{
	sigset_t signals = ending_signals();
	int number = sigtimedwait(&signals, NULL, &(struct timespec){ 0 });

	return number > 0 ? number : 0;
}

/* Adds the time since *since to a phase, and begins the next. */
static void lap(double *phase, double *since)
{
	double now = clock_seconds();

	*phase += (now - *since) * 1000;
	*since = now;
}

/* A thread stands in for the container: the attach pass only looks at its namespaces. */
struct stand_in {
	sem_t ready;
	pid_t id; /* or a negative errno */
};

static void *stand_in_main(void *argument)
{
	struct stand_in *stand_in = argument;

	stand_in->id = unshare(CLONE_NEWNET) < 0 ? -errno : gettid();
	sem_post(&stand_in->ready);
	pause(); /* No signal has a handler, so this lasts as long as the process. */
	return NULL;
}

static int make_pod(pid_t *ret_id, struct netns **ret, struct error *err)
{
	static struct stand_in stand_in;
	pthread_t thread;
	struct link loopback;

	sem_init(&stand_in.ready, 0, 0);

	int rc = thread_start("container", stand_in_main, &stand_in, &thread, err);
	if (rc < 0)
		return rc;
	sem_wait(&stand_in.ready);
	if (stand_in.id < 0)
		return error_sys(err, stand_in.id, "make a network namespace");
	*ret_id = stand_in.id;

	AUTO_FREE char *path = xasprintf("/proc/%d/ns/net", stand_in.id);
	rc = netns_open(path, ret, err);
	rc = rc ?: link_get_named((*ret)->route, "lo", &loopback, err);
	return rc ?: link_set_up((*ret)->route, loopback.index, true, err);
}

static int attach(const struct record *record, pid_t container_id, struct error *err)
{
	const struct nic_container container = { .pid = container_id };
	AUTO(drop_attach_pass) struct attach_pass *pass = NULL;
	bool must_wait = false;
	int rc = attach_pass_open(&container, &pass, err);

	if (rc < 0)
		return rc;
	attach_pass_add(pass, record, record->devices);
	rc = attach_pass_run(pass, &must_wait, err);
	if (rc == 0 && must_wait)
		attach_pass_wait(pass);
	return rc ?: attach_pass_finish(pass, err);
}

static enum step_verdict work(const struct qualify_step *step, const struct step_plan *plan,
			      struct record *record, struct step_outcome *outcome)
{
	AUTO(claim_description_clear) struct claim_description description = { 0 };
	AUTO(drop_netns) struct netns *pod = NULL;
	AUTO_FREE char *folder = record_run_path(record, record->devices, RUN_FOLDER);
	struct error *words = &outcome->words;
	double since = clock_seconds();
	pid_t container_id = 0;
	int rc = dir_make(folder, 0700, FILE_VOLATILE, words);

	if (rc == 0 && (plan->starts_container || record->devices->settings.attach == ATTACH_POD))
		rc = make_pod(&container_id, &pod, words);
	if (rc < 0)
		return STEP_FAILED;
	rc = nic_apply(record, words);
	lap(&outcome->prepare, &since);
	if (rc == 0 && pod) {
		rc = attach(record, container_id, words);
		lap(&outcome->attach, &since);
	}
	if (rc < 0)
		return step->optional && step_is_refusal(rc) ? STEP_REFUSED : STEP_FAILED;
	if (nic_describe_claim(record, &description, words) < 0)
		return STEP_FAILED;

	const struct step_scene scene = { record, record->devices, description.devices, pod };
	enum step_verdict verdict = step->check(step, &scene, words);

	lap(&outcome->check, &since);
	return verdict;
}

/* Returns once the child has gone, and with it all that it had open. */
static void await_child(pid_t child, struct step_outcome *outcome)
{
	sigset_t signals = ending_signals();
	msec_t deadline = clock_now() + STEP_LIMIT;
	int status = 0, ending = 0;

	sigaddset(&signals, SIGCHLD);
	while (waitpid(child, &status, WNOHANG) == 0) {
		int number = sigtimedwait(&signals, NULL, &(struct timespec){ .tv_sec = 1 });

		ending = number > 0 && number != SIGCHLD ? number : 0;
		if (ending || clock_until(deadline) == 0) {
			kill(child, SIGKILL);
			waitpid(child, &status, 0);
			break;
		}
	}
	outcome->signal = ending;
	if (status == 0)
		return;
	if (ending)
		outcome->verdict = error_set(&outcome->words, STEP_NOT_TRIED, "the run was interrupted");
	else if (clock_until(deadline) == 0)
		outcome->verdict =
			error_set(&outcome->words, STEP_FAILED, "it did not end in %d s", STEP_LIMIT / 1000);
	else
		outcome->verdict = error_set(&outcome->words, STEP_FAILED, "its process ended early: %s",
					     WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "it exited");
}

/* The child shares the locks, so nobody tidies up after a killed run before the child has died too. */
static int work_in_child(const struct qualify_step *step, const struct step_plan *plan, struct record *record,
			 struct step_outcome *outcome, struct error *err)
{
	struct step_outcome *shared =
		mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pid_t parent = getpid();

	if (shared == MAP_FAILED)
		return error_sys(err, -errno, "map memory");
	*shared = *outcome;

	pid_t child = fork();
	int rc = child < 0 ? error_sys(err, -errno, "start a process") : 0;

	if (child == 0) {
		/* A library's chatter must not end up in the report. */
		if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent ||
		    dup2(STDERR_FILENO, STDOUT_FILENO) < 0)
			_exit(EXIT_FAILURE);
		shared->verdict = work(step, plan, record, shared);
		_exit(EXIT_SUCCESS);
	}
	if (rc == 0) {
		await_child(child, shared);
		*outcome = *shared;
	}
	munmap(shared, sizeof(*shared));
	return rc;
}

static int inspect(struct record *record, struct error *err)
{
	struct patience patience = { 0 };
	int rc;

	while ((rc = nic_inspect(record, err)) == -EINPROGRESS && patience_pause(&patience, 20))
		;
	return rc;
}

/* The child may have added to the record. */
static int restore(const struct record *record, struct error *err)
{
	AUTO(drop_record) struct record *saved = NULL;
	int rc = record_load(record->state_dir, record->uid, &saved, err);

	return rc < 0 && rc != -ENOENT ? rc : release_devices(saved ?: record, err);
}

int attempt_run(const struct qualify_step *step, const struct step_plan *plan, struct record *record,
		struct step_outcome *ret, struct error *err)
{
	double since = clock_seconds();
	int rc = inspect(record, &ret->words);

	/* Prepare would refuse such a claim, before it asked the driver. */
	if (rc < 0) {
		bool declined = step_is_refusal(rc) || rc == -EBUSY || rc == -ENODEV || rc == -ENODATA ||
				rc == -EADDRNOTAVAIL;

		ret->verdict = declined ? STEP_NOT_TRIED : STEP_FAILED;
		return 0;
	}
	rc = record_save(record, FILE_DURABLE, &ret->words);
	lap(&ret->prepare, &since);
	rc = rc ?: work_in_child(step, plan, record, ret, &ret->words);
	if (rc < 0)
		ret->verdict = STEP_FAILED;
	since = clock_seconds();
	rc = restore(record, err);
	lap(&ret->restore, &since);
	return rc;
}
