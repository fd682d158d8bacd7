#include "base/process.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#define EXIT_POLL_INTERVAL 5

static int redirect(posix_spawn_file_actions_t *actions, int stream, int to)
{
	if (to == PROCESS_DISCARD)
		return -posix_spawn_file_actions_addopen(actions, stream, "/dev/null", O_RDWR, 0);
	return to == stream ? 0 : -posix_spawn_file_actions_adddup2(actions, to, stream);
}

pid_t process_start(const char *const *argv, int output, int errors)
{
	return process_start_with(argv, environ, PROCESS_DISCARD, output, errors);
}

pid_t process_start_with(const char *const *argv, char *const *environment, int input, int output, int errors)
{
	posix_spawn_file_actions_t actions;
	pid_t pid = 0;
	int rc = -posix_spawn_file_actions_init(&actions);

	if (rc < 0)
		return rc;
	rc = redirect(&actions, STDIN_FILENO, input);
	rc = rc ?: redirect(&actions, STDOUT_FILENO, output);
	rc = rc ?: redirect(&actions, STDERR_FILENO, errors);
	rc = rc ?: -posix_spawnp(&pid, argv[0], &actions, NULL, (char *const *)argv, environment);
	posix_spawn_file_actions_destroy(&actions);
	return rc ?: pid;
}

int process_wait(pid_t pid, msec_t deadline)
{
	int status = 0;
	pid_t ended;

	while ((ended = TEMP_FAILURE_RETRY(waitpid(pid, &status, deadline == NEVER ? 0 : WNOHANG))) == 0) {
		if (clock_now() > deadline) {
			kill(pid, SIGKILL);
			deadline = NEVER;
		} else {
			clock_sleep(EXIT_POLL_INTERVAL);
		}
	}
	return ended < 0 ? -errno : status;
}
