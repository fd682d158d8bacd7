#include "sysfs/scan.h"

#include <fcntl.h>
#include <string.h>

#include "base/text.h"
#include "sysfs/attr.h"
#include "sysfs/pci.h"
#include "sysfs/ports.h"

/* A class's link leads to "<device>/<class>/<name>". Returns the first part; NULL if there is no device. */
static char *device_path(int root, const char *place)
{
	AUTO_FREE char *path = attr_link(root, place);

	if (!path || !path_cut(path) || !path_cut(path) || text_ends_with(path, "devices/virtual"))
		return NULL;
	return TAKE(path);
}

/* The id of the PCI function or scalable function at the path, or NULL if it is neither. */
static char *function_id(int device, const char *path)
{
	AUTO_FREE char *above = xstrdup(path);

	if (text_starts_with(path_last(path), "virtio") && path_cut(above) &&
	    pci_routing_id(path_last(above)) >= 0)
		path = above;
	if (pci_routing_id(path_last(path)) >= 0)
		return xasprintf(SYSFS_PCI "%s", path_last(path));
	return attr_exists(device, "sfnum") ? xasprintf(SYSFS_AUXILIARY "%s", path_last(path)) : NULL;
}

static char *port_id(int netdev, int device, const char *path)
{
	AUTO_FREE char *bus = attr_link(device, "subsystem");

	if (!bus || !strstr(bus, "/bus/"))
		return NULL;

	AUTO_FREE char *port = netdev_port_name(netdev);

	return xasprintf("bus/%s/devices/%s#%s", path_last(bus), path_last(path), port);
}

/* Without regard to software RDMA devices. */
static char *direct_owner(int root, int dir, const char *place)
{
	AUTO_FREE char *path = device_path(root, place);
	AUTO_FD int device = path ? attr_open(dir, "../..") : -1;
	char *id = path ? function_id(device, path) : NULL;

	if (id || !path || !text_starts_with(place, SYSFS_NET))
		return id ?: xstrdup(place);
	if (netdev_is_representor(dir))
		return NULL;
	return port_id(dir, device, path) ?: xstrdup(place);
}

static char *owner(int root, const char *place)
{
	AUTO_FD int dir = attr_open(root, "%s", place);
	AUTO_FREE char *id = dir < 0 ? NULL : direct_owner(root, dir, place);
	AUTO_FREE char *parent = id && text_starts_with(id, SYSFS_RDMA) ? rdma_parent(dir) : NULL;

	if (!parent || !text_is_ifname(parent))
		return TAKE(id);

	/* If the netdev is not to be seen, it is in another namespace, and its RDMA device is not the host's.
	 */
	AUTO_FREE char *netdev_place = xasprintf(SYSFS_NET "%s", parent);
	AUTO_FD int netdev = attr_open(root, "%s", netdev_place);

	return netdev < 0 ? NULL : direct_owner(root, netdev, netdev_place);
}

char *sysfs_owner(const char *root, const char *place)
{
	AUTO_FD int top = attr_open(AT_FDCWD, "%s", root);

	return owner(top, place);
}

void sysfs_scan_vfs(const char *root, const struct sysfs_device *pf, sysfs_found_fn *found, void *context)
{
	enum { MOST_VFS = 65535 };
	AUTO_FD int dir = attr_open(AT_FDCWD, "%s/%s", root, pf->id);

	for (int i = 0; i < pf->vf_count && i < MOST_VFS; i++) {
		AUTO_FREE char *link = xasprintf("virtfn%d", i);
		AUTO_FREE char *address = attr_link_name(dir, link);
		AUTO_FREE char *id = NULL;

		if (sysfs_device_is_part(pf))
			id = xasprintf("%.*s#vf%d", (int)strcspn(pf->id, "#"), pf->id, i);
		else if (address)
			id = xasprintf(SYSFS_PCI "%s", address);
		if (id)
			found(id, context);
	}
}

int sysfs_scan(const char *root, sysfs_found_fn *found, void *context, struct error *err)
{
	static const char *const folders[] = { SYSFS_PCI, SYSFS_AUXILIARY, SYSFS_NET, SYSFS_RDMA };
	AUTO_FD int top = attr_open(AT_FDCWD, "%s", root);

	if (top < 0)
		return error_sys(err, top, "open the sysfs root %s", root);
	for (size_t i = 0; i < ARRAY_SIZE(folders); i++) {
		AUTO_FREE char *path = xasprintf("%s/%s", root, folders[i]);
		AUTO(drop_names) char **names = NULL;
		int rc = dir_list(path, &names, err);

		if (rc < 0)
			return rc;
		for (char **name = names; *name; name++) {
			AUTO_FREE char *place = xasprintf("%s%s", folders[i], *name);
			AUTO_FREE char *id =
				text_starts_with(place, "bus/") ? TAKE(place) : owner(top, place);

			if (id)
				found(id, context);
		}
	}
	return 0;
}
