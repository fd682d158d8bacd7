/* Starting another program, and waiting for it. */
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/process.h"
#include "tests/unit/unit.h"

static void assert_holds(int fd, const char *expected)
{
	char text[16] = "";

	assert_true(pread(fd, text, sizeof(text) - 1, 0) >= 0);
	assert_string_equal(text, expected);
}

static void the_streams_and_the_status_come_back(void **state)
{
	AUTO_FD int output = memfd_create("output", MFD_CLOEXEC);
	AUTO_FD int errors = memfd_create("errors", MFD_CLOEXEC);
	const char *argv[] = { "sh", "-c", "cat; echo out; echo bad >&2; exit 3", NULL };
	pid_t pid = process_start(argv, output, errors);

	(void)state;
	assert_true(pid > 0);
	assert_int_equal(process_wait(pid, NEVER), W_EXITCODE(3, 0));
	assert_holds(output, "out\n");
	assert_holds(errors, "bad\n");
	assert_int_equal(process_wait(pid, NEVER), -ECHILD);
}

static void a_missing_program_does_not_start(void **state)
{
	(void)state;
	assert_int_equal(
		process_start((const char *[]){ "/no/such/program", NULL }, PROCESS_DISCARD, PROCESS_DISCARD),
		-ENOENT);
}

static void a_program_past_its_deadline_is_killed(void **state)
{
	pid_t pid = process_start((const char *[]){ "sleep", "600", NULL }, PROCESS_DISCARD, PROCESS_DISCARD);

	(void)state;
	assert_true(pid > 0);
	assert_int_equal(process_wait(pid, clock_now()), W_EXITCODE(0, SIGKILL));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_streams_and_the_status_come_back),
		cmocka_unit_test(a_missing_program_does_not_start),
		cmocka_unit_test(a_program_past_its_deadline_is_killed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
