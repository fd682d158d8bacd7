#include "netlink/sysctl.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

#include "base/json.h"
#include "base/text.h"
#include "base/thread.h"
#include "netlink/devconf.h"

#define VALUE_SIZE 256

static const struct section {
	const char *prefix, *folder;
	const char *devconf; /* the family in netlink/devconf.h that has most of them */
} sections[] = {
	{ "net.ipv4.conf.IFNAME.", "/proc/sys/net/ipv4/conf", "ipv4" },
	{ "net.ipv6.conf.IFNAME.", "/proc/sys/net/ipv6/conf", "ipv6" },
	{ "net.ipv4.neigh.IFNAME.", "/proc/sys/net/ipv4/neigh", NULL },
	{ "net.ipv6.neigh.IFNAME.", "/proc/sys/net/ipv6/neigh", NULL },
};

static char *path_of(const char *ifname, const char *key)
{
	if (!text_is_ifname(ifname) || text_equal(ifname, "all") || text_equal(ifname, "default"))
		return NULL;
	for (size_t i = 0; i < ARRAY_SIZE(sections); i++) {
		if (!text_starts_with(key, sections[i].prefix))
			continue;

		const char *name = key + strlen(sections[i].prefix);
		if (*name && !name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_")])
			return xasprintf("%s/%s/%s", sections[i].folder, ifname, name);
	}
	return NULL;
}

/* Fills text, or returns NULL if the value cannot be read, as some never can. */
static const char *read_value(int folder, const char *path, char text[static VALUE_SIZE])
{
	AUTO_FD int fd = openat(folder, path, O_RDONLY | O_CLOEXEC);
	ssize_t size = fd < 0 ? -1 : TEMP_FAILURE_RETRY(read(fd, text, VALUE_SIZE));

	if (size < 0 || size == VALUE_SIZE)
		return NULL;
	text[size] = '\0';
	return text_trim(text);
}

/* A container that is not privileged has /proc/sys read-only. The procfs that this then mounts is attached
 * nowhere, and ends with its descriptor. */
int sysctl_write(const char *path, const char *value, struct error *err)
{
	int rc = file_write_setting(path, value, err);

	if (rc != -EROFS)
		return rc;

	AUTO_FD int context = fsopen("proc", FSOPEN_CLOEXEC);
	bool created = context >= 0 && fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) == 0;
	AUTO_FD int root = created ? fsmount(context, FSMOUNT_CLOEXEC, 0) : -1;

	/* Not with the mount's own errno, which could be taken to mean that the sysctl no longer fits. */
	if (root < 0)
		return error_set(err, rc, "/proc/sys is read-only, and no other procfs can be mounted: %m");

	AUTO_FREE char *own = xasprintf("/proc/self/fd/%d%s", root, path + strlen("/proc"));
	return file_write_setting(own, value, err);
}

int sysctl_apply(const char *ifname, const json_t *values, struct error *err)
{
	const char *key;
	const json_t *value;

	json_object_foreach((json_t *)values, key, value) {
		AUTO_FREE char *path = path_of(ifname, key);

		if (!path || !json_is_string(value))
			return error_set(err, -EINVAL, "%s is not a sysctl of the link %s", key, ifname);

		char now[VALUE_SIZE];
		if (text_equal(read_value(AT_FDCWD, path, now), json_string_value(value)))
			continue;

		int rc = sysctl_write(path, json_string_value(value), err);
		if (rc < 0)
			return error_wrap(err, rc, "set %s to %s", key, json_string_value(value));
	}
	return 0;
}

static int hash_folder(const char *path, uint64_t *hash, struct error *err)
{
	AUTO(drop_names) char **names = NULL;
	int rc = dir_list(path, &names, err);

	if (rc < 0 || !names[0])
		return rc;

	AUTO_FD int folder = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	char text[VALUE_SIZE];

	if (folder < 0)
		return error_sys(err, -errno, "open %s", path);
	for (char **name = names; *name; name++)
		*hash = *hash * 31 + text_hash(read_value(folder, *name, text) ?: "");
	return 0;
}

int sysctl_hash_defaults(long long *ret, struct error *err)
{
	uint64_t hash = 0;
	int rc = hash_folder("/proc/sys/net/ipv4/conf/default", &hash, err);

	rc = rc ?: hash_folder("/proc/sys/net/ipv6/conf/default", &hash, err);
	*ret = (long long)(hash % LLONG_MAX) + 1;
	return rc;
}

/* mtu follows the link's, mc_forwarding is read-only, and the two times have twins in ms. */
static bool is_derived(const char *name)
{
	return text_equal(name, "mtu") || text_equal(name, "mc_forwarding") ||
	       text_equal(name, "retrans_time") || text_equal(name, "base_reachable_time");
}

/* The section's names that are neither derived nor in netlink/devconf.h. A kernel's names never change, and
 * listing them costs as much as reading them, so they are kept for the life of the process. */
static int names_to_read(const struct section *section, const char *folder, json_t **ret, struct error *err)
{
	static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
	static json_t *known[ARRAY_SIZE(sections)];
	json_t **kept = &known[section - sections];
	AUTO(drop_names) char **names = NULL;
	WITH_MUTEX(&mutex);
	int rc = *kept ? 0 : dir_list(folder, &names, err);

	for (char **name = names; name && *name; name++) {
		*kept = *kept ?: json_array();
		if (!is_derived(*name) && !devconf_covers(section->devconf, *name))
			json_array_append_new(*kept, json_text(*name));
	}
	*ret = *kept;
	return rc;
}

static int add_section(const struct section *section, const char *ifname, json_t *saved, struct error *err)
{
	AUTO_FREE char *default_path = xasprintf("%s/default", section->folder);
	AUTO_FREE char *path = xasprintf("%s/%s", section->folder, ifname);
	json_t *names;
	int rc = names_to_read(section, default_path, &names, err);

	/* Only the machine's first namespace has neigh/default, and a node under kind is in another. */
	if (rc == 0 && !names)
		rc = names_to_read(section, path, &names, err);
	if (rc < 0 || json_array_size(names) == 0)
		return rc;

	AUTO_FD int folder = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);

	/* A link with a small MTU has no IPv6. */
	if (folder < 0)
		return errno == ENOENT ? 0 : error_sys(err, -errno, "open %s", path);
	for (size_t i = 0; i < json_array_size(names); i++) {
		const char *name = json_string_value(json_array_get(names, i));
		AUTO_FREE char *key = xasprintf("%s%s", section->prefix, name);
		char text[VALUE_SIZE];

		errno = 0;

		const char *value = read_value(folder, name, text);

		/* stable_secret answers EIO until it is set, and only the default folder has some names. */
		if (!value && errno && errno != EIO && errno != ENOENT && errno != EACCES && errno != EPERM)
			return error_sys(err, -errno, "read %s/%s", path, name);
		json_set_text(saved, key, value);
	}
	return 0;
}

int sysctl_save(const char *ifname, json_t **ret, struct error *err)
{
	json_auto_t *saved = json_object();

	for (size_t i = 0; i < ARRAY_SIZE(sections); i++) {
		int rc = add_section(&sections[i], ifname, saved, err);

		if (rc < 0)
			return rc;
	}
	*ret = TAKE(saved);
	return 0;
}

int sysctl_defaults(const char *ifname, json_t **ret, struct error *err)
{
	json_auto_t *own = NULL, *defaults = NULL, *differing = json_object();
	const char *key;
	json_t *value;
	int rc = sysctl_save(ifname, &own, err);

	rc = rc ?: sysctl_save("default", &defaults, err);
	if (rc < 0)
		return rc;
	json_object_foreach(defaults, key, value)
		if (json_object_get(own, key) && !json_equal(json_object_get(own, key), value))
			json_object_set(differing, key, value);
	*ret = TAKE(differing);
	return 0;
}
