#include "plugin/daemon/hook_install.h"

#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/process.h"
#include "state/locks.h"

#define HOOK_SIZE_MAX (64 << 20)
#define LOCK_WAIT 30000

/* A block at a time, since a running daemon does this too and its memory is counted. */
static bool is_installed(const char *path, const char *source)
{
	AUTO_FD int present = open(path, O_RDONLY | O_CLOEXEC);
	AUTO_FD int wanted = open(source, O_RDONLY | O_CLOEXEC);
	char one[8192], other[sizeof(one)];
	ssize_t size;

	if (present < 0 || wanted < 0)
		return false;
	do {
		size = read(wanted, one, sizeof(one));
		if (size < 0 || read(present, other, sizeof(other)) != size || memcmp(one, other, size) != 0)
			return false;
	} while (size > 0);
	return access(path, X_OK) == 0;
}

/* Returns 1 if it wrote the file, and 0 if there was no need. */
static int copy(const char *path, const char *state_dir, struct error *err)
{
	char self[PATH_MAX] = "";

	/* Unlike realpath(), this still gives the folder once the program's file has been replaced. */
	if (readlink("/proc/self/exe", self, sizeof(self) - 1) < 0)
		return error_sys(err, -errno, "find this program's own file");

	AUTO_FREE char *source = xasprintf("%s/nicdra-hook", dirname(self));
	if (is_installed(path, source))
		return 0;

	AUTO_FREE char *folder = xstrdup(path);
	AUTO_FREE char *program = NULL;
	size_t size;
	int rc = file_read(source, HOOK_SIZE_MAX, &program, &size, err);

	if (rc < 0)
		return error_wrap(err, rc, "nicdra-hook must lie beside nicdra");

	AUTO_FD int lock = state_lock(state_dir, LOCK_HOOK_FILE, NULL, clock_now() + LOCK_WAIT, err);
	if (lock < 0)
		return lock;
	/* Volatile will do: after a power cut this runs again before any claim is prepared. */
	rc = dir_make(dirname(folder), 0755, FILE_VOLATILE, err);
	rc = rc ?: file_replace(path, program, size, 0755, FILE_VOLATILE, err);
	return rc ?: 1;
}

static int try_out(const char *path, struct error *err)
{
	pid_t pid =
		process_start((const char *[]){ path, "--version", NULL }, PROCESS_DISCARD, STDERR_FILENO);

	if (pid < 0)
		return error_sys(err, pid, "run %s (if it is on a noexec mount, choose another --hook-dir)",
				 path);

	int status = process_wait(pid, NEVER);
	if (status < 0)
		return error_sys(err, status, "wait for %s", path);
	if (status != 0)
		return error_set(err, -ENOEXEC, "%s --version failed (wait status %d)", path, status);
	return 0;
}

int install_hook(const char *path, const char *state_dir, struct error *err)
{
	int rc = copy(path, state_dir, err);

	return rc < 0 ? rc : try_out(path, err);
}

int restore_hook(const char *path, const char *state_dir, struct error *err)
{
	int rc = copy(path, state_dir, err);

	if (rc > 0)
		log_info("installed %s again, since it was not this daemon's", path);
	return rc < 0 ? error_wrap(err, rc, "install the hook again") : 0;
}
