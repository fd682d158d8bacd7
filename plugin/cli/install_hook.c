#include "plugin/cli/install_hook.h"

#include <fcntl.h>
#include <libgen.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/lock.h"

#define HOOK_SIZE_MAX (64 << 20)
#define LOCK_WAIT 30000

static bool is_installed(const char *path, const char *program, size_t size)
{
	AUTO_FREE char *present = NULL;
	size_t present_size;
	struct error err;

	return file_read(path, HOOK_SIZE_MAX, &present, &present_size, &err) == 0 && present_size == size &&
	       memcmp(present, program, size) == 0 && access(path, X_OK) == 0;
}

static int copy(const char *path, struct error *err)
{
	AUTO_FREE char *self = realpath("/proc/self/exe", NULL);

	if (!self)
		return error_sys(err, -errno, "find this program's own file");

	AUTO_FREE char *source = xasprintf("%s/nicdra-hook", dirname(self));
	AUTO_FREE char *folder = xstrdup(path);
	AUTO_FREE char *program = NULL;
	size_t size;
	int rc = file_read(source, HOOK_SIZE_MAX, &program, &size, err);

	if (rc < 0)
		return error_wrap(err, rc, "nicdra-hook must lie beside nicdra");
	if (is_installed(path, program, size))
		return 0;
	/* Volatile will do: after a power cut this runs again before any claim is prepared. */
	return dir_make(dirname(folder), 0755, FILE_VOLATILE, err)
		       ?: file_replace(path, program, size, 0755, FILE_VOLATILE, err);
}

static int try_out(const char *path, struct error *err)
{
	char *arguments[] = { "nicdra-hook", "--version", NULL };
	posix_spawn_file_actions_t actions;
	int status;
	pid_t pid;

	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
	int rc = -posix_spawn(&pid, path, &actions, NULL, arguments, environ);
	posix_spawn_file_actions_destroy(&actions);

	if (rc < 0)
		return error_sys(err, rc, "run %s (if it is on a noexec mount, choose another --hook-dir)",
				 path);
	if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
		return error_sys(err, -errno, "wait for %s", path);
	if (status != 0)
		return error_set(err, -ENOEXEC, "%s --version failed (wait status %d)", path, status);
	return 0;
}

int install_hook(const char *path, const char *lock_file, struct error *err)
{
	AUTO_FD int lock = lock_take(lock_file, "the hook's file", clock_now() + LOCK_WAIT, err);

	return lock < 0 ? lock : copy(path, err) ?: try_out(path, err);
}
