#include "sysfs/nodes.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "base/text.h"
#include "sysfs/ports.h"

void device_nodes_clear(struct device_nodes *nodes)
{
	for (size_t i = 0; i < nodes->count; i++) {
		free(nodes->items[i].path);
		free(nodes->items[i].host_path);
	}
	free(nodes->items);
	*nodes = (struct device_nodes){ 0 };
}

/* From a class's "dev" file, such as "231:192". */
static int read_numbers(const char *root, const char *class, const char *name, struct device_node *node,
			struct error *err)
{
	struct sysfs_reader reader = { .err = err };
	AUTO_DIR folder = reader_start(&reader, "%s/class/%s/%s", root, class, name);
	AUTO_FREE char *text = reader_text(folder, "dev");
	char *minor = text;
	const char *major = strsep(&minor, ":");

	if (reader.rc == 0 && (!minor || text_to_int(major, 10, 0, INT_MAX, &node->major) < 0 ||
			       text_to_int(minor, 10, 0, INT_MAX, &node->minor) < 0))
		return error_set(err, -ENOENT, "%s is not a device node", node->host_path);
	return reader.rc;
}

static int add_node(const struct node_search *search, const char *folder, const char *name, const char *class,
		    struct error *err)
{
	AUTO_FREE char *path = xasprintf("/dev/%s%s", folder, name);
	AUTO_FREE char *host_path = xasprintf("%s/%s%s", search->dev_root, folder, name);
	struct device_nodes *list = search->list;
	struct stat status;

	for (size_t i = 0; i < list->count; i++)
		if (text_equal(list->items[i].path, path))
			return 0;
	if (stat(host_path, &status) < 0)
		return error_sys(err, -errno, "find the device node %s", host_path);

	struct device_node node = { path, host_path, major(status.st_rdev), minor(status.st_rdev) };
	int rc = S_ISCHR(status.st_mode) ? 0 : read_numbers(search->sysfs_root, class, name, &node, err);
	if (rc == 0)
		*APPEND(list->items, list->count) =
			(struct device_node){ TAKE(path), TAKE(host_path), node.major, node.minor };
	return rc;
}

static int compare_names(const void *a, const void *b)
{
	return strverscmp(*(char *const *)a, *(char *const *)b);
}

/* The number in a node's name says nothing about its device; only ibdev does. Returns how many it found. */
static int add_matching_in(const struct node_search *search, struct sysfs_dir folder, const char *class,
			   const char *prefix, const char *rdma, struct error *err)
{
	AUTO(drop_names) char **names = reader_list(folder, ".", prefix);
	bool required = text_equal(prefix, "uverbs");
	size_t total = 0;
	int count = 0;

	while (names[total])
		total++;
	qsort(names, total, sizeof(*names), compare_names);
	for (char **name = names; *name; name++) {
		AUTO_FREE char *path = xasprintf("%s/ibdev", *name);
		AUTO_FREE char *owner = reader_text(folder, path);

		if (folder.reader->rc < 0 || !text_equal(owner, rdma))
			continue;

		int rc = add_node(search, "infiniband/", *name, class, err);
		if (rc < 0 && (required || rc != -ENOENT))
			return rc;
		count++;
	}
	return folder.reader->rc ?: count;
}

/* A function lists its own nodes. Only a software device's must be sought among all the host's. */
static int add_matching(const struct node_search *search, const char *class, const char *prefix,
			const char *rdma, struct error *err)
{
	struct sysfs_reader reader = { .err = err };
	AUTO_DIR own =
		reader_start(&reader, "%s/class/infiniband/%s/device/%s", search->sysfs_root, rdma, class);

	if (own.fd >= 0 || reader.rc < 0)
		return add_matching_in(search, own, class, prefix, rdma, err);

	AUTO_DIR all = reader_start(&reader, "%s/class/%s", search->sysfs_root, class);
	return add_matching_in(search, all, class, prefix, rdma, err);
}

int sysfs_rdma_nodes(const struct node_search *search, const char *rdma, bool umad, bool issm,
		     struct error *err)
{
	int rc = add_matching(search, "infiniband_verbs", "uverbs", rdma, err);

	if (rc == 0)
		return error_set(err, -ENOENT, "RDMA device %s has no uverbs node; is ib_uverbs loaded?",
				 rdma);
	if (rc > 0 && umad)
		rc = add_matching(search, "infiniband_mad", "umad", rdma, err);
	if (rc >= 0 && issm)
		rc = add_matching(search, "infiniband_mad", "issm", rdma, err);
	if (rc < 0)
		return error_wrap(err, rc, "RDMA device %s", rdma);
	rc = add_node(search, "infiniband/", "rdma_cm", "misc", err);
	return rc == -ENOENT ? 0 : rc;
}

bool sysfs_rdma_lacks_uverbs(const char *root, const char *rdma)
{
	struct error ignored;
	struct sysfs_reader reader = { .err = &ignored };
	AUTO_DIR top = reader_start(&reader, "%s", root);

	return rdma_lacks_uverbs(top, rdma) && reader.rc == 0;
}

/* Every namespace sees the function's folder for RDMA devices, which goes with the last, and all uverbs. */
bool sysfs_rdma_is_elsewhere(const char *root, const char *id, const char *rdma)
{
	struct error ignored;
	struct sysfs_reader reader = { .err = &ignored };
	AUTO_DIR folder = reader_start(&reader, "%s/%s/infiniband", root, id);
	AUTO_DIR verbs = reader_start(&reader, "%s/class/infiniband_verbs", root);
	AUTO(drop_names) char **names = reader_list(verbs, ".", "uverbs");
	bool found = folder.fd >= 0;

	for (char **name = names; *name && !found; name++) {
		AUTO_FREE char *path = xasprintf("%s/ibdev", *name);
		AUTO_FREE char *owner = reader_text(verbs, path);

		found = text_equal(owner, rdma);
	}
	return found || reader.rc < 0;
}

/* Returns how many it added. Without iommufd the function has the folder too, but no number in it. */
static int add_iommufd_nodes(const struct node_search *search, const char *id, struct error *err)
{
	struct sysfs_reader reader = { .err = err };
	AUTO_DIR folder = reader_start(&reader, "%s/%s/vfio-dev", search->sysfs_root, id);
	AUTO(drop_names) char **names = reader_list(folder, ".", "vfio");
	AUTO_FREE char *number = *names ? xasprintf("%s/dev", *names) : NULL;

	if (!number || !reader_exists(folder, number))
		return reader.rc;

	/* One is of no use without the other, and a /dev that is a copy may lack either. */
	AUTO_FREE char *iommu = xasprintf("%s/iommu", search->dev_root);
	if (!file_exists(iommu) && errno == ENOENT)
		return 0;

	int rc = add_node(search, "vfio/devices/", *names, "vfio-dev", err);
	if (rc == -ENOENT)
		return 0;
	rc = rc ?: add_node(search, "", "iommu", "misc", err);
	return rc ?: 2;
}

int sysfs_vfio_nodes(const struct node_search *search, int iommu_group, const char *id, struct error *err)
{
	AUTO_FREE char *group = xasprintf("%d", iommu_group);
	AUTO_FREE char *unsafe = xasprintf("%s/vfio/noiommu-%d", search->dev_root, iommu_group);
	int added = id ? add_iommufd_nodes(search, id, err) : 0;

	if (added < 0)
		return added;
	if (file_exists(unsafe))
		return error_set(
			err, -EPERM,
			"vfio has it in no-IOMMU mode, in which a pod could read and write all of the "
			"node's memory; turn the IOMMU on");

	int rc = add_node(search, "vfio/", group, "vfio", err);
	rc = rc ?: add_node(search, "vfio/", "vfio", "misc", err);
	/* A kernel that has iommufd may be built without groups. */
	return rc == -ENOENT && added ? 0 : rc;
}

int sysfs_vhost_nodes(const struct node_search *search, struct error *err)
{
	int rc = add_node(search, "", "vhost-net", "misc", err);

	rc = rc ?: add_node(search, "net/", "tun", "misc", err);
	return rc < 0 ? error_wrap(err, rc, "vhostNet needs the modules vhost_net and tun") : 0;
}

int sysfs_rdma_node_guid(const char *root, const char *rdma, char **ret, struct error *err)
{
	struct sysfs_reader reader = { .err = err };
	AUTO_DIR folder = reader_start(&reader, "%s/class/infiniband/%s", root, rdma);
	AUTO_FREE char *guid = reader_text(folder, "node_guid");

	if (reader.rc == 0)
		*ret = folder.fd < 0 ? NULL : xstrdup(guid ?: "");
	return reader.rc;
}

int sysfs_rdma_with_guid(const char *root, const char *guid, char **ret, struct error *err)
{
	struct sysfs_reader reader = { .err = err };
	AUTO_DIR folder = reader_start(&reader, "%s/class/infiniband", root);
	AUTO(drop_names) char **names = reader_list(folder, ".", "");

	*ret = NULL;
	for (char **name = names; *name && !*ret; name++) {
		AUTO_FREE char *path = xasprintf("%s/node_guid", *name);
		AUTO_FREE char *own = reader_text(folder, path);

		if (own && text_equal(own, guid))
			*ret = xstrdup(*name);
	}
	return reader.rc;
}

/* Returns 1 if the entry is the one sought, 0 if not, and -1 past the table's end. */
static int match_gid(struct sysfs_dir port, int index, const struct ip *wanted, const char *ifname)
{
	AUTO_FREE char *gid_path = xasprintf("gids/%d", index);
	AUTO_FREE char *text = reader_text(port, gid_path);
	struct ip gid;

	if (!text)
		return reader_exists(port, gid_path) ? 0 : -1;
	if (ip_parse(text, &gid) < 0 || ip_compare(&gid, wanted) != 0)
		return 0;

	AUTO_FREE char *type_path = xasprintf("gid_attrs/types/%d", index);
	AUTO_FREE char *type = reader_text(port, type_path);
	if (!text_equal(type, "RoCE v2"))
		return 0;

	AUTO_FREE char *link_path = xasprintf("gid_attrs/ndevs/%d", index);
	AUTO_FREE char *link = reader_text(port, link_path);
	return link ? text_equal(link, ifname) : !reader_exists(port, link_path);
}

int sysfs_gid_index(const struct gid_search *search, int *ret, struct error *err)
{
	struct sysfs_reader reader = { .err = err };
	AUTO_DIR port = reader_start(&reader, "%s/class/infiniband/%s/ports/%d", search->root, search->rdma,
				     search->port);
	struct ip wanted = { .family = AF_INET6, .bytes = { [10] = 0xff, [11] = 0xff } };
	size_t size = ip_size(search->address);
	int index = search->last, match;

	memcpy(wanted.bytes + sizeof(wanted.bytes) - size, search->address->bytes, size);
	match = index >= 0 && match_gid(port, index, &wanted, search->ifname) > 0;
	for (int next = 0; match == 0 && reader.rc == 0; next++) {
		index = next;
		match = match_gid(port, index, &wanted, search->ifname);
	}
	if (reader.rc == 0)
		*ret = match > 0 ? index : -1;
	return reader.rc;
}

bool sysfs_port_is_active(const char *root, const char *rdma, int port)
{
	struct error ignored;
	struct sysfs_reader reader = { .err = &ignored };
	AUTO_DIR folder = reader_start(&reader, "%s/class/infiniband/%s/ports/%d", root, rdma, port);

	return folder.fd >= 0 && rdma_port_active(folder, 0) != 0;
}
