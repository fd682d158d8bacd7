#include "nic/pod_liveness.h"

#include <ctype.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "nic/nic.h"

#define PROC_FILE_MAX (16 << 20)
#define START_TIME_FIELD 22 /* of /proc/PID/stat */

long long ticks_since_boot(void)
{
	long long per_second = sysconf(_SC_CLK_TCK);
	struct timespec now;

	clock_gettime(CLOCK_BOOTTIME, &now);
	return now.tv_sec * per_second + now.tv_nsec * per_second / 1000000000 + 1;
}

/* Returns 1 or 0, or a negative errno. */
typedef int process_test_fn(const char *folder, const void *context);

static bool any_process(process_test_fn *test, const void *context)
{
	AUTO(drop_names) char **names = NULL;
	struct error ignored;

	if (dir_list("/proc", &names, &ignored) < 0 || !names[0])
		return true;
	for (char **name = names; *name; name++) {
		AUTO_FREE char *folder = xasprintf("/proc/%s", *name);
		int rc = isdigit((unsigned char)**name) ? test(folder, context) : 0;

		/* A process that has ended gives one of these. */
		if (rc != 0 && rc != -ENOENT && rc != -ESRCH && rc != -EINVAL)
			return true;
	}
	return false;
}

static int read_process_file(const char *folder, const char *name, char **ret)
{
	AUTO_FREE char *path = xasprintf("%s/%s", folder, name);
	struct error ignored;

	return file_read(path, PROC_FILE_MAX, ret, NULL, &ignored);
}

static int started_by(const char *folder, long long ticks)
{
	AUTO_FREE char *text = NULL;
	int rc = read_process_file(folder, "stat", &text);
	/* The second field is the process's name, in brackets, and may have anything in it. */
	char *rest = text ? strrchr(text, ')') : NULL, *field = NULL;
	long long start = 0;

	for (int number = 2; number <= START_TIME_FIELD; number++)
		field = strsep(&rest, " ");
	return rc ?: !field || text_to_int(field, 10, 0, LLONG_MAX, &start) < 0 || start <= ticks;
}

/* A dead namespace's inode is used again, but only by processes that are younger than the attachment. */
static int is_in_pod(const char *folder, const void *context)
{
	const struct attached_pod *pod = context;
	AUTO_FREE char *path = xasprintf("%s/ns/%s", folder, pod->host_network ? "ipc" : "net");
	struct stat status;

	if (stat(path, &status) < 0)
		return -errno;
	if ((long long)status.st_ino != pod->namespace)
		return 0;
	return pod->since ? started_by(folder, pod->since) : 1;
}

static int has_mount(const char *folder, const void *words)
{
	AUTO_FREE char *mounts = NULL;
	int rc = read_process_file(folder, "mountinfo", &mounts);

	/* What follows the source tells a container's bind mount from the host's pin beside it. */
	for (char *at = mounts; at && (at = strstr(at, words)); at++) {
		const char *next = at + strlen(words) + strcspn(at + strlen(words), " \n");

		if (text_starts_with(next, " /run/nicdra/") || text_starts_with(next, " /var/run/nicdra/"))
			return 1;
	}
	return rc;
}

bool nic_claim_is_mounted(const char *uid)
{
	AUTO_FREE char *words = xasprintf("/%s/", uid);

	return any_process(has_mount, words);
}

bool pod_lives(const struct claimed_nic *nic, const struct attached_pod *pod)
{
	/* With hostIPC as well, the pod has no namespace of its own, and only its containers can be seen. */
	bool has_namespace = !pod->host_network || (ino_t)pod->namespace != namespace_of(1, "ipc");

	/* A daemon without hostPID cannot see the pod's processes. */
	if ((ino_t)nic->state.pid_namespace != namespace_of(0, "pid"))
		return true;
	if (has_namespace && any_process(is_in_pod, pod))
		return true;
	/* Under CRI-O no process of a pod need be as old as the attachment. */
	return (!has_namespace || pod->since) && nic_claim_is_mounted(nic->record->uid);
}

bool nic_pod_lives(const struct claimed_nic *nic)
{
	for (size_t i = 0; i < nic->state.other_count; i++)
		if (pod_lives(nic, &nic->state.others[i]))
			return true;
	return pod_lives(nic, &nic->state.pod);
}
