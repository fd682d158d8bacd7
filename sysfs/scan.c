#include "sysfs/scan.h"

#include <string.h>
#include <unistd.h>

#include "base/path.h"
#include "base/text.h"
#include "sysfs/pci.h"
#include "sysfs/ports.h"

/* A class's link leads to "<device>/<class>/<name>". Returns the first part; NULL if there is no device. */
static char *device_path(struct sysfs_dir root, const char *class_path)
{
	AUTO_FREE char *path = reader_link(root, class_path);

	if (!path || !path_cut(path) || !path_cut(path) || text_ends_with(path, "devices/virtual"))
		return NULL;
	return TAKE(path);
}

/* The id of the PCI function or scalable function at the path, or NULL if it is neither. */
static char *function_id(struct sysfs_dir device, const char *path)
{
	AUTO_FREE char *above = xstrdup(path);

	if (text_starts_with(path_last(path), "virtio") && path_cut(above) &&
	    pci_routing_id(path_last(above)) >= 0)
		path = above;
	if (pci_routing_id(path_last(path)) >= 0)
		return xasprintf(SYSFS_PCI "%s", path_last(path));
	return reader_exists(device, "sfnum") ? xasprintf(SYSFS_AUXILIARY "%s", path_last(path)) : NULL;
}

static char *port_id(struct sysfs_dir netdev, struct sysfs_dir device, const char *path)
{
	AUTO_FREE char *bus = reader_link(device, "subsystem");

	if (!bus || !strstr(bus, "/bus/"))
		return NULL;

	AUTO_FREE char *folder = xasprintf("bus/%s/devices/%s", path_last(bus), path_last(path));

	if (netdev_is_representor(netdev) == 1)
		return xstrdup(netdevs_first_port_id(device, folder));

	AUTO_FREE char *port = netdev_port_name(netdev);

	return xasprintf("%s#%s", folder, port);
}

/* Without regard to software RDMA devices. */
static char *direct_owner(struct sysfs_dir root, struct sysfs_dir dir, const char *class_path)
{
	AUTO_FREE char *path = device_path(root, class_path);

	if (!path)
		return xstrdup(class_path);

	AUTO_DIR device = reader_open(dir, "../..");
	char *id = function_id(device, path);

	if (id || !text_starts_with(class_path, SYSFS_NET))
		return id ?: xstrdup(class_path);
	id = port_id(dir, device, path);
	return id || netdev_is_representor(dir) == 1 ? id : xstrdup(class_path);
}

static char *owner(struct sysfs_dir root, const char *class_path)
{
	AUTO_DIR dir = reader_open(root, "%s", class_path);
	AUTO_FREE char *id = dir.fd < 0 ? NULL : direct_owner(root, dir, class_path);
	AUTO_FREE char *parent = id && text_starts_with(id, SYSFS_RDMA) ? rdma_parent(dir) : NULL;

	if (!parent || !text_is_ifname(parent))
		return TAKE(id);

	/* If the netdev is not to be seen, it is in another namespace, and its RDMA device is not the host's.
	 */
	AUTO_FREE char *netdev_path = xasprintf(SYSFS_NET "%s", parent);
	AUTO_DIR netdev = reader_open(root, "%s", netdev_path);

	return netdev.fd < 0 ? NULL : direct_owner(root, netdev, netdev_path);
}

int sysfs_find_owner(const char *root, const char *class_path, char **ret, struct error *err)
{
	struct sysfs_reader reader = { .err = err };
	AUTO_DIR top = reader_start(&reader, "%s", root);
	AUTO_FREE char *id = owner(top, class_path);

	if (reader.rc == 0)
		*ret = TAKE(id);
	return reader.rc;
}

int sysfs_scan_vfs(const char *root, const struct sysfs_device *pf, sysfs_found_fn *found, void *context,
		   struct error *err)
{
	enum { MOST_VFS = 65535 };
	struct sysfs_reader reader = { .err = err };

	if (pf->vf_count <= 0)
		return 0;

	AUTO_DIR dir = reader_start(&reader, "%s/%s", root, pf->id);

	for (int i = 0; i < pf->vf_count && i < MOST_VFS; i++) {
		AUTO_FREE char *link = xasprintf("virtfn%d", i);
		AUTO_FREE char *address = reader_link_name(dir, link);
		AUTO_FREE char *id = NULL;

		if (sysfs_device_is_part(pf))
			id = xasprintf("%.*s#vf%d", (int)strcspn(pf->id, "#"), pf->id, i);
		else if (address)
			id = xasprintf(SYSFS_PCI "%s", address);
		if (id)
			found(id, context);
	}
	return reader.rc;
}

static int scan_folder(const char *root, const char *folder, sysfs_found_fn *found, void *context,
		       struct error *err)
{
	AUTO_FREE char *path = xasprintf("%s/%s", root, folder);
	AUTO(drop_names) char **names = NULL;
	int rc = dir_list(path, &names, err);

	for (char **name = names; rc == 0 && *name; name++) {
		AUTO_FREE char *item = xasprintf("%s%s", folder, *name);

		found(item, context);
	}
	return rc;
}

int sysfs_scan(const char *root, sysfs_found_fn *found_id, sysfs_found_fn *found_class_path, void *context,
	       struct error *err)
{
	int rc = access(root, X_OK) < 0 ? error_sys(err, -errno, "open the sysfs root %s", root) : 0;

	rc = rc ?: scan_folder(root, SYSFS_PCI, found_id, context, err);
	rc = rc ?: scan_folder(root, SYSFS_AUXILIARY, found_id, context, err);
	rc = rc ?: scan_folder(root, SYSFS_NET, found_class_path, context, err);
	return rc ?: scan_folder(root, SYSFS_RDMA, found_class_path, context, err);
}
