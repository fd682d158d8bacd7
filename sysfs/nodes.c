#include "sysfs/nodes.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "base/json.h"
#include "base/text.h"
#include "sysfs/attr.h"

/* A class's "dev" file: "231:192". */
static bool read_numbers(const char *root, const char *class, const char *name, long long numbers[2])
{
	AUTO_FD int folder = attr_open(AT_FDCWD, "%s/class/%s/%s", root, class, name);
	AUTO_FREE char *text = attr_text(folder, "dev");
	char *colon = text ? strchr(text, ':') : NULL;

	if (!colon)
		return false;
	*colon = '\0';
	return text_to_int(text, 10, 0, INT_MAX, &numbers[0]) == 0 &&
	       text_to_int(colon + 1, 10, 0, INT_MAX, &numbers[1]) == 0;
}

static int add_node(const struct node_search *search, const char *folder, const char *name, const char *class,
		    struct error *err)
{
	AUTO_FREE char *path = xasprintf("/dev/%s%s", folder, name);
	AUTO_FREE char *host_path = xasprintf("%s/%s%s", search->dev_root, folder, name);
	struct stat status;
	const json_t *node;
	size_t i;

	json_array_foreach(search->list, i, node)
		if (text_equal(json_text_at(node, "path"), path))
			return 0;
	if (stat(host_path, &status) < 0)
		return error_sys(err, -errno, "find the device node %s", host_path);

	long long numbers[2] = { major(status.st_rdev), minor(status.st_rdev) };
	if (!S_ISCHR(status.st_mode) && !read_numbers(search->sysfs_root, class, name, numbers))
		return error_set(err, -ENOENT, "%s is not a device node", host_path);
	return json_array_append_new(search->list, json_pack("{s:o, s:o, s:I, s:I}", "path", json_text(path),
							     "hostPath", json_text(host_path), "major",
							     numbers[0], "minor", numbers[1]));
}

/* The number in a node's name says nothing about its device; only ibdev does. Returns how many it added. */
static int add_matching(const struct node_search *search, const char *class, const char *prefix,
			const char *rdma, bool required, struct error *err)
{
	AUTO_FREE char *folder = xasprintf("%s/class/%s", search->sysfs_root, class);
	AUTO(drop_names) char **names = NULL;
	int count = 0, rc = dir_list(folder, &names, err);

	if (rc < 0)
		return rc;
	for (char **name = names; *name; name++) {
		if (!text_starts_with(*name, prefix))
			continue;

		AUTO_FREE char *path = xasprintf("%s/%s/ibdev", folder, *name);
		AUTO_FREE char *owner = attr_text(AT_FDCWD, path);

		if (!text_equal(owner, rdma))
			continue;
		rc = add_node(search, "infiniband/", *name, class, err);
		if (rc < 0 && (required || rc != -ENOENT))
			return rc;
		count++;
	}
	return count;
}

int sysfs_rdma_nodes(const struct node_search *search, const char *rdma, bool umad, bool issm,
		     struct error *err)
{
	int rc = add_matching(search, "infiniband_verbs", "uverbs", rdma, true, err);

	if (rc == 0)
		return error_set(err, -ENOENT, "RDMA device %s has no uverbs node; is ib_uverbs loaded?",
				 rdma);
	if (rc > 0 && umad)
		rc = add_matching(search, "infiniband_mad", "umad", rdma, false, err);
	if (rc >= 0 && issm)
		rc = add_matching(search, "infiniband_mad", "issm", rdma, false, err);
	if (rc < 0)
		return error_wrap(err, rc, "RDMA device %s", rdma);
	rc = add_node(search, "infiniband/", "rdma_cm", "misc", err);
	return rc == -ENOENT ? 0 : rc;
}

int sysfs_vfio_nodes(const struct node_search *search, int iommu_group, struct error *err)
{
	AUTO_FREE char *group = xasprintf("%d", iommu_group);
	int rc = add_node(search, "vfio/", group, "vfio", err);

	return rc < 0 ? rc : add_node(search, "vfio/", "vfio", "misc", err);
}

int sysfs_vhost_nodes(const struct node_search *search, struct error *err)
{
	int rc = add_node(search, "", "vhost-net", "misc", err)
			 ?: add_node(search, "net/", "tun", "misc", err);

	return rc < 0 ? error_wrap(err, rc, "vhostNet needs the modules vhost_net and tun") : 0;
}

bool sysfs_has_rdma(const char *root, const char *rdma)
{
	AUTO_FD int folder = attr_open(AT_FDCWD, "%s/class/infiniband/%s", root, rdma);

	return folder >= 0;
}

int sysfs_gid_index(const char *root, const char *rdma, int port, const struct ip *address)
{
	AUTO_FD int folder = attr_open(AT_FDCWD, "%s/class/infiniband/%s/ports/%d", root, rdma, port);
	struct ip wanted = { .family = AF_INET6, .bytes = { [10] = 0xff, [11] = 0xff } }, gid;

	memcpy(wanted.bytes + sizeof(wanted.bytes) - ip_size(address), address->bytes, ip_size(address));
	for (int index = 0;; index++) {
		AUTO_FREE char *gid_path = xasprintf("gids/%d", index);
		AUTO_FREE char *text = attr_text(folder, gid_path);

		if (!text && !attr_exists(folder, gid_path))
			return -1;
		if (!text || ip_parse(text, &gid) < 0 || ip_compare(&gid, &wanted) != 0)
			continue;

		AUTO_FREE char *type_path = xasprintf("gid_attrs/types/%d", index);
		AUTO_FREE char *type = attr_text(folder, type_path);

		if (text_equal(type, "RoCE v2"))
			return index;
	}
}
