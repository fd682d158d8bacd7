/* Running another program. Like the system calls beneath them, these leave the wording of an error to the
 * caller. */
#pragma once

#include <sys/types.h>

#include "base/clock.h"

#define PROCESS_DISCARD (-1)

/* Starts argv[0], from the PATH unless it has a '/', with nothing to read. output and errors are descriptors,
 * or PROCESS_DISCARD. Returns the ID to give to process_wait(), or a negative errno. */
pid_t process_start(const char *const *argv, int output, int errors);
/* The same with an environment of its own, and something to read. */
pid_t process_start_with(const char *const *argv, char *const *environment, int input, int output,
			 int errors);

/* Kills the process if it runs past the deadline, which may be NEVER. Returns its wait status, which is 0
 * for success, or a negative errno. */
int process_wait(pid_t pid, msec_t deadline);
