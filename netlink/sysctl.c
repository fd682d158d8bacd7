#include "netlink/sysctl.h"

#include <fcntl.h>
#include <string.h>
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

		int rc = file_write_setting(path, json_string_value(value), err);
		if (rc < 0)
			return error_wrap(err, rc, "set %s to %s", key, json_string_value(value));
	}
	return 0;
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

static int add_unusual(const struct section *section, const char *ifname, bool defaults, json_t *saved,
		       struct error *err)
{
	AUTO_FREE char *default_path = xasprintf("%s/default", section->folder);
	json_t *names;
	int rc = names_to_read(section, default_path, &names, err);

	if (rc < 0 || json_array_size(names) == 0)
		return rc;

	AUTO_FREE char *own_path = xasprintf("%s/%s", section->folder, ifname);
	AUTO_FD int own_folder = open(own_path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	AUTO_FD int default_folder = open(default_path, O_PATH | O_DIRECTORY | O_CLOEXEC);

	for (size_t i = 0; own_folder >= 0 && i < json_array_size(names); i++) {
		char own_text[VALUE_SIZE], default_text[VALUE_SIZE];
		const char *name = json_string_value(json_array_get(names, i));
		const char *value = read_value(own_folder, name, own_text);
		const char *usual = value ? read_value(default_folder, name, default_text) : NULL;

		if (usual && !text_equal(value, usual)) {
			AUTO_FREE char *key = xasprintf("%s%s", section->prefix, name);

			json_set_text(saved, key, defaults ? usual : value);
		}
	}
	return 0;
}

static int list_unusual(const char *ifname, bool defaults, json_t **ret, struct error *err)
{
	json_auto_t *saved = json_object();

	for (size_t i = 0; i < ARRAY_SIZE(sections); i++) {
		int rc = add_unusual(&sections[i], ifname, defaults, saved, err);

		if (rc < 0)
			return rc;
	}
	*ret = TAKE(saved);
	return 0;
}

int sysctl_save(const char *ifname, json_t **ret, struct error *err)
{
	return list_unusual(ifname, false, ret, err);
}

int sysctl_defaults(const char *ifname, json_t **ret, struct error *err)
{
	return list_unusual(ifname, true, ret, err);
}
