#include "cdi/numa.h"

#include <sched.h>
#include <string.h>

#include "base/file.h"
#include "base/text.h"

#define CPUS_MAX 8192 /* the kernel's own limit */

/* Takes a list such as "0-15,32-47" out of the set. */
static int clear_cpus(char *list, cpu_set_t *cpus, size_t size)
{
	for (char *rest, *range = strtok_r(list, ",\n", &rest); range; range = strtok_r(NULL, ",\n", &rest)) {
		const char *from = strsep(&range, "-");
		long long first, last;

		if (text_to_int(from, 10, 0, CPUS_MAX - 1, &first) < 0 ||
		    text_to_int(range ?: from, 10, 0, CPUS_MAX - 1, &last) < 0)
			return -EINVAL;
		for (long long cpu = first; cpu <= last; cpu++)
			CPU_CLR_S(cpu, size, cpus);
	}
	return 0;
}

static int compare(const struct record *record, const struct record_device *device, pid_t pid,
		   struct error *err)
{
	int node = device->facts.numa_node;
	AUTO_FREE char *second = xasprintf("%s/devices/system/node/node1", record->host.sysfs_root);

	if (node < 0 && !file_exists(second) && errno == ENOENT)
		return 0; /* With one node, everything is local. */
	if (node < 0)
		return error_set(err, -ENODATA, "the firmware does not say which NUMA node the NIC is on");

	AUTO_FREE char *path =
		xasprintf("%s/devices/system/node/node%d/cpulist", record->host.sysfs_root, node);
	AUTO_FREE char *list = NULL;
	cpu_set_t cpus[CPUS_MAX / CPU_SETSIZE];
	int rc = file_read(path, 65536, &list, NULL, err);

	if (rc < 0)
		return rc;
	if (sched_getaffinity(pid, sizeof(cpus), cpus) < 0)
		return error_sys(err, -errno, "read the container's CPUs");

	int total = CPU_COUNT_S(sizeof(cpus), cpus);
	if (clear_cpus(list, cpus, sizeof(cpus)) < 0)
		return error_set(err, -EINVAL, "%s is not a list of CPUs", path);

	int remote = CPU_COUNT_S(sizeof(cpus), cpus);
	if (remote > 0)
		return error_set(
			err, -EXDEV,
			"%d of the container's %d CPUs are not on the NIC's NUMA node %d: pin it with "
			"the CPU Manager's static policy, and select the NIC by numaNode",
			remote, total, node);
	return 0;
}

int numa_check(const struct record *record, const struct record_device *device, pid_t pid, struct error *err)
{
	const struct nic_settings *settings = &device->settings;
	struct error mismatch;

	if (settings->numa == NUMA_IGNORE || compare(record, device, pid, &mismatch) == 0)
		return 0;
	if (settings->numa == NUMA_REQUIRE)
		return error_set(err, -EXDEV, "numa: require: %s", mismatch.text);

	AUTO_FREE char *path = record_run_path(record, device, RUN_NUMA_WARNING);
	return file_replace(path, mismatch.text, strlen(mismatch.text), 0600, FILE_VOLATILE, err);
}

char *numa_warning(const struct record *record, const struct record_device *device)
{
	AUTO_FREE char *path = record_run_path(record, device, RUN_NUMA_WARNING);
	struct error err;
	char *text = NULL;

	if (device->settings.numa != NUMA_IGNORE)
		file_read(path, sizeof(err.text), &text, NULL, &err);
	return text;
}
