#include "sysfs/sysfs_device.h"

#include <fcntl.h>
#include <limits.h>
#include <net/if_arp.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "sysfs/attr.h"
#include "sysfs/pci.h"
#include "sysfs/ports.h"

/* The id without its "#part". */
static char *folder_of(const char *id)
{
	return xstrndup(id, text_starts_with(id, "bus/") ? strcspn(id, "#") : strlen(id));
}

/* Each reader returns false if what is in the folder is no device of ours. */

static bool read_function(int root, int dir, struct sysfs_device *device)
{
	if (pci_routing_id(path_last(device->id)) < 0 || !pci_is_nic(dir))
		return false;

	AUTO_FREE char *path = attr_link(root, device->id);
	AUTO_FREE char *group = attr_link_name(dir, "iommu_group");
	long long number = -1;

	device->pci_address = xstrdup(path_last(device->id));
	device->acpi_index = device->brief ? NULL : attr_text(dir, "acpi_index");
	if (group && text_to_int(group, 10, 0, INT_MAX, &number) == 0)
		device->iommu_group = (int)number;
	pci_read_common(dir, path, device);
	pci_read_sriov(dir, device);
	netdevs_add(dir, NULL, device);
	if (!device->netdev_count && !attr_exists(dir, "net")) {
		/* Virtio puts a device of its own between the function and the netdev. */
		AUTO(drop_names) char **children = attr_list(dir, ".", "virtio");
		AUTO_FD int child = *children ? attr_open(dir, "%s", *children) : -1;

		netdevs_add(child, NULL, device);
	}
	rdmas_add(dir, device);
	return true;
}

static bool read_scalable_function(int root, int dir, struct sysfs_device *device)
{
	AUTO_FREE char *path = attr_link(root, device->id);
	AUTO_FD int function = attr_open(dir, "..");

	device->type = SYSFS_SF;
	device->index = attr_number(dir, "sfnum", 10);
	if (device->index < 0 || !path || !path_cut(path))
		return false;
	if (pci_routing_id(path_last(path)) >= 0) {
		device->pf_id = xasprintf(SYSFS_PCI "%s", path_last(path));
		pci_read_common(function, path, device);
	}
	netdevs_add(dir, NULL, device);
	rdmas_add(dir, device);
	return true;
}

/* VFs without functions are set up through a port of their device. The first stands for the PF. */
static char *first_port_id(int dir, const char *folder)
{
	AUTO(drop_names) char **names = attr_list(dir, "net", "");
	AUTO_FREE char *first = NULL;

	for (char **name = names; *name; name++) {
		AUTO_FD int netdev = attr_open(dir, "net/%s", *name);
		AUTO_FREE char *port = netdev_port_name(netdev);

		if (!netdev_is_representor(netdev) && (!first || strverscmp(port, first) < 0)) {
			free(first);
			first = TAKE(port);
		}
	}
	return first ? xasprintf("%s#%s", folder, first) : NULL;
}

static bool read_part(int dir, const char *folder, struct sysfs_device *device)
{
	const char *part = device->id + strlen(folder) + 1;
	int vf_count = attr_number(dir, "sriov_numvfs", 10);
	long long index = -1;

	device->numa_node = attr_number(dir, "numa_node", 10);
	if (text_starts_with(part, "vf") && text_to_int(part + 2, 10, 0, INT_MAX, &index) == 0) {
		device->type = SYSFS_VF;
		device->index = (int)index;
		device->pf_id = first_port_id(dir, folder);
		return index < vf_count;
	}
	device->type = SYSFS_PF;
	device->vf_count = vf_count;
	device->vf_limit = attr_number(dir, "sriov_totalvfs", 10);
	netdevs_add(dir, part, device);
	return true;
}

static bool read_kind(int root, int dir, const char *folder, struct sysfs_device *device)
{
	if (sysfs_device_is_part(device))
		return read_part(dir, folder, device);
	if (text_starts_with(folder, SYSFS_PCI))
		return read_function(root, dir, device);
	if (text_starts_with(folder, SYSFS_AUXILIARY))
		return read_scalable_function(root, dir, device);

	device->type = SYSFS_VIRTUAL;
	if (text_starts_with(folder, SYSFS_RDMA))
		rdma_add(dir, path_last(folder), device);
	else if (text_starts_with(folder, SYSFS_NET) && !netdev_is_representor(dir) &&
		 attr_number(dir, "type", 10) != ARPHRD_LOOPBACK)
		netdev_add(dir, path_last(folder), device);
	return device->netdev_count || device->rdma_count;
}

static int read_device(const char *root, const char *id, bool brief, struct sysfs_device **ret,
		       struct error *err)
{
	AUTO_FD int top = attr_open(AT_FDCWD, "%s", root);
	AUTO_FREE char *folder = folder_of(id);
	AUTO_FD int dir = top < 0 ? top : attr_open(top, "%s", folder);

	if (dir < 0 && dir != -ENOENT && dir != -ENOTDIR && dir != -ENODEV)
		return error_sys(err, dir, "open %s/%s", root, folder);

	AUTO(drop_sysfs_device) struct sysfs_device *device = xcalloc(1, sizeof(*device));

	device->brief = brief;
	device->id = xstrdup(id);
	device->name = sysfs_device_name(id);
	device->driver = attr_link_name(dir, "driver");
	device->iommu_group = device->numa_node = device->index = device->vf_count = device->vf_limit = -1;
	if (dir < 0 || !read_kind(top, dir, folder, device))
		return error_set(err, -ENOENT, "device %s has gone from %s", device->name, root);
	if (device->netdev_count)
		rdmas_add_software(top, device);
	*ret = TAKE(device);
	return 0;
}

int sysfs_device_read(const char *root, const char *id, struct sysfs_device **ret, struct error *err)
{
	return read_device(root, id, false, ret, err);
}

int sysfs_device_read_brief(const char *root, const char *id, struct sysfs_device **ret, struct error *err)
{
	return read_device(root, id, true, ret, err);
}

static void rdma_clear(struct sysfs_rdma *rdma)
{
	for (size_t i = 0; i < rdma->port_count; i++) {
		free(rdma->ports[i].guid);
		free(rdma->ports[i].pkey);
	}
	free(rdma->ports);
	free(rdma->name);
	free(rdma->firmware);
	free(rdma->parent);
}

void sysfs_device_free(struct sysfs_device *device)
{
	if (!device)
		return;
	for (size_t i = 0; i < device->netdev_count; i++) {
		free(device->netdevs[i].master);
		free(device->netdevs[i].upper);
	}
	for (size_t i = 0; i < device->rdma_count; i++)
		rdma_clear(&device->rdma[i]);

	void *owned[] = { device->id,     device->name,       device->driver,    device->pci_address,
			  device->vendor, device->device,     device->pcie_root, device->pci_path,
			  device->pf_id,  device->acpi_index, device->netdevs,   device->rdma };

	for (size_t i = 0; i < ARRAY_SIZE(owned); i++)
		free(owned[i]);
	free(device);
}

bool sysfs_device_in_userspace(const struct sysfs_device *device)
{
	/* vfio-pci and its variants such as mlx5_vfio_pci; uio_pci_generic, igb_uio. */
	return device->driver &&
	       (strstr(device->driver, "vfio") || text_starts_with(device->driver, "uio_") ||
		text_ends_with(device->driver, "_uio"));
}

bool sysfs_device_is_part(const struct sysfs_device *device)
{
	return text_starts_with(device->id, "bus/") && strchr(device->id, '#');
}

bool sysfs_device_outdated(const char *root, const struct sysfs_device *device)
{
	for (size_t i = 0; i < device->rdma_count; i++) {
		const struct sysfs_rdma *rdma = &device->rdma[i];

		for (size_t p = 0; p < rdma->port_count; p++) {
			AUTO_FD int port = attr_open(AT_FDCWD, "%s/" SYSFS_RDMA "%s/ports/%d", root,
						     rdma->name, rdma->ports[p].number);

			if (port >= 0 && rdma_port_active(port) != rdma->ports[p].active)
				return true;
		}
	}
	if (!sysfs_device_is_part(device) || device->vf_count < 0)
		return false;

	AUTO_FREE char *folder = folder_of(device->id);
	AUTO_FD int dir = attr_open(AT_FDCWD, "%s/%s", root, folder);

	return attr_number(dir, "sriov_numvfs", 10) != device->vf_count;
}

int sysfs_device_set_vf_count(const char *root, const struct sysfs_device *pf, int count, struct error *err)
{
	if (pf->vf_count < 0)
		return error_set(err, -EOPNOTSUPP, "it has no SR-IOV; enable that in the NIC's firmware");
	if (pf->vf_limit >= 0 && count > pf->vf_limit)
		return error_set(err, -ERANGE, "it can have at most %d VFs, not %d", pf->vf_limit, count);

	AUTO_FREE char *folder = folder_of(pf->id);
	AUTO_FREE char *path = xasprintf("%s/%s/sriov_numvfs", root, folder);
	AUTO_FREE char *text = xasprintf("%d\n", count);
	/* The kernel goes from one count to another only by way of none. */
	int rc = pf->vf_count > 0 && count > 0 ? file_write_setting(path, "0\n", err) : 0;

	return rc < 0 ? rc : file_write_setting(path, text, err);
}
