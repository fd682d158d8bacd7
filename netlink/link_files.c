#include "netlink/link_files.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/json.h"
#include "base/text.h"

#define VALUE_SIZE 4096 /* a mask of 8,192 CPUs takes 2,304 */

struct link_file {
	const char *name, *initial;
};

static const struct link_file own_files[] = {
	{ "gro_flush_timeout", "0" },
	{ "napi_defer_hard_irqs", "0" },
	{ "threaded", "0" },
	{ "proto_down", "0" },
	{ NULL, NULL },
};

/* Every queue has the first file of its list. */
static const struct link_file rx_files[] = { { "rps_cpus", "0" }, { "rps_flow_cnt", "0" }, { NULL, NULL } };
static const struct link_file tx_files[] = {
	{ "tx_maxrate", "0" },
	{ "xps_cpus", "0" },
	{ "xps_rxqs", "0" },
	{ "byte_queue_limits/limit_max", "1879048192" },
	{ "byte_queue_limits/limit_min", "0" },
	{ "byte_queue_limits/hold_time", "1000" },
	{ "byte_queue_limits/stall_thrs", "0" },
	{ NULL, NULL },
};

/* An empty mask reads as "0", however many CPUs there are. */
static int read_value(int folder, const char *path, char value[static VALUE_SIZE])
{
	AUTO_FD int fd = openat(folder, path, O_RDONLY | O_CLOEXEC);
	ssize_t size = fd < 0 ? -1 : TEMP_FAILURE_RETRY(read(fd, value, VALUE_SIZE - 1));

	if (size < 0)
		return -errno;
	value[size] = '\0';
	value[strcspn(value, "\n")] = '\0';
	if (*value && !value[strspn(value, "0,")])
		value[1] = '\0';
	return 0;
}

int link_folder_in_sys(const struct link *link)
{
	AUTO_FREE char *path = xasprintf("/sys/class/net/%s", link->name);
	AUTO_FREE char *index = xasprintf("%d", link->index);
	AUTO_FD int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	char value[VALUE_SIZE];
	struct statfs mount;

	if (folder < 0 || fstatfs(folder, &mount) < 0 || mount.f_type != SYSFS_MAGIC ||
	    read_value(folder, "ifindex", value) < 0 || !text_equal(value, index) ||
	    read_value(folder, "address", value) < 0 || !text_equal(value, link->mac))
		return -ENOENT;
	return TAKE_FD(folder);
}

/* The mount is attached nowhere, and lasts as long as the descriptor. */
static int open_in_own_mount(const struct link *link, struct error *err)
{
	AUTO_FREE char *path = xasprintf("class/net/%s", link->name);
	AUTO_FD int context = fsopen("sysfs", FSOPEN_CLOEXEC);

	if (context < 0 || fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
		return error_sys(err, -errno, "set up a sysfs that shows %s", link->name);

	AUTO_FD int root = fsmount(context, FSMOUNT_CLOEXEC, 0);
	int folder = root < 0 ? -1 : openat(root, path, O_PATH | O_DIRECTORY | O_CLOEXEC);

	return folder < 0 ? error_sys(err, -errno, "mount a sysfs that shows %s", link->name) : folder;
}

/* Adds to values each file that differs from its value in wanted, or else from its initial one: with its
 * present value if wanted is NULL, and otherwise with the one that it should have. Returns 1 if the first
 * file is missing. */
static int compare_files(int folder, const char *prefix, const struct link_file *files, const json_t *wanted,
			 json_t *values, struct error *err)
{
	for (const struct link_file *file = files; file->name; file++) {
		char path[96], value[VALUE_SIZE];

		snprintf(path, sizeof(path), "%s%s", prefix, file->name);

		const char *expected = json_string_value(json_object_get(wanted, path)) ?: file->initial;
		int rc = read_value(folder, path, value);

		/* The files that a kernel lacks are the newer ones, which come last. */
		if (rc == -ENOENT && (file == files || strchr(file->name, '/')))
			return file == files;
		if (rc < 0 && rc != -ENOENT && rc != -EINVAL && rc != -EOPNOTSUPP)
			return error_sys(err, rc, "read the link's %s", path);
		if (rc == 0 && !text_equal(value, expected))
			json_set_text(values, path, wanted ? expected : value);
	}
	return 0;
}

static int compare_queues(int folder, const char *direction, const struct link_file *files,
			  const json_t *wanted, json_t *values, struct error *err)
{
	int rc = 0;

	for (int queue = 0; rc == 0; queue++) {
		char prefix[32];

		snprintf(prefix, sizeof(prefix), "queues/%s-%d/", direction, queue);
		rc = compare_files(folder, prefix, files, wanted, values, err);
	}
	return rc < 0 ? rc : 0;
}

static int compare_all(int folder, const json_t *wanted, json_t *values, struct error *err)
{
	int rc = compare_files(folder, "", own_files, wanted, values, err);

	if (rc > 0)
		return error_set(err, -ENODEV, "the link has left sysfs");
	rc = rc ?: compare_queues(folder, "rx", rx_files, wanted, values, err);
	return rc ?: compare_queues(folder, "tx", tx_files, wanted, values, err);
}

static int open_folder(const struct link *link, struct error *err)
{
	int folder = link_folder_in_sys(link);

	return folder < 0 ? open_in_own_mount(link, err) : folder;
}

int link_files_save(const struct link *link, json_t **ret, struct error *err)
{
	json_auto_t *values = json_object();
	AUTO_FD int folder = open_folder(link, err);
	int rc = folder < 0 ? folder : compare_all(folder, NULL, values, err);

	if (rc == 0)
		*ret = TAKE(values);
	return rc;
}

int link_files_restore(const struct link *link, const json_t *saved, struct error *err)
{
	json_auto_t *changes = json_object();
	AUTO_FD int folder = open_folder(link, err);
	int rc = folder < 0 ? folder : compare_all(folder, saved, changes, err);
	struct statvfs mount;
	const char *path;
	const json_t *value;

	if (rc < 0 || json_object_size(changes) == 0)
		return rc;
	if (fstatvfs(folder, &mount) < 0 || mount.f_flag & ST_RDONLY) {
		drop_fd(&folder);
		folder = open_in_own_mount(link, err);
		if (folder < 0)
			return folder;
	}
	json_object_foreach(changes, path, value) {
		AUTO_FD int fd = openat(folder, path, O_WRONLY | O_CLOEXEC);

		if (fd < 0 ||
		    TEMP_FAILURE_RETRY(write(fd, json_string_value(value), json_string_length(value))) < 0)
			rc = error_sys(err, -errno, "set the link's %s to %s", path,
				       json_string_value(value));
	}
	return rc;
}
