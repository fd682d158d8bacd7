#include "sysfs/sysfs_device.h"

#include <limits.h>
#include <net/if_arp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/path.h"
#include "base/string_set.h"
#include "base/text.h"
#include "sysfs/pci.h"
#include "sysfs/ports.h"

/* The id without its "#part". */
static char *folder_of(const char *id)
{
	return xstrndup(id, text_starts_with(id, "bus/") ? strcspn(id, "#") : strlen(id));
}

/* Each reader returns false if what is in the folder is no device of ours. */

static bool read_function(struct sysfs_dir root, struct sysfs_dir dir, const struct sysfs_device *last,
			  struct sysfs_device *device)
{
	if (pci_routing_id(path_last(device->id)) < 0 || !pci_is_nic(dir))
		return false;

	AUTO_FREE char *path = reader_link(root, device->id);
	AUTO_FREE char *group = reader_link_name(dir, "iommu_group");
	long long number = -1;

	device->pci_address = xstrdup(path_last(device->id));
	if (!device->brief) {
		device->acpi_index = last ? xstrdup(last->acpi_index) : NULL;
		device->unsure |=
			!reader_detail(dir, "acpi_index", &device->acpi_index) && !device->acpi_index;
	}
	if (group && text_to_int(group, 10, 0, INT_MAX, &number) == 0)
		device->iommu_group = (int)number;
	pci_read_common(dir, path, last, device);
	pci_read_sriov(dir, last, device);
	netdevs_add(dir, NULL, last, device);
	if (!device->netdev_count && !reader_exists(dir, "net")) {
		/* Virtio puts a device of its own between the function and the netdev. */
		AUTO(drop_names) char **children = reader_list(dir, ".", "virtio");

		if (*children) {
			AUTO_DIR child = reader_open(dir, "%s", *children);

			netdevs_add(child, NULL, last, device);
		}
	}
	return true;
}

static bool read_scalable_function(struct sysfs_dir root, struct sysfs_dir dir,
				   const struct sysfs_device *last, struct sysfs_device *device)
{
	AUTO_FREE char *path = reader_link(root, device->id);
	AUTO_DIR function = reader_open(dir, "..");

	device->type = SYSFS_SF;
	device->index = reader_number(dir, "sfnum", 10);
	if ((device->index < 0 && !sysfs_device_hides_link(device)) || !path || !path_cut(path))
		return false;
	if (pci_routing_id(path_last(path)) >= 0) {
		AUTO_FREE char *pf_id = xasprintf(SYSFS_PCI "%s", path_last(path));

		device->pf_id = string_intern(pf_id);
		pci_read_common(function, path, last, device);
	}
	netdevs_add(dir, NULL, last, device);
	return true;
}

static bool read_part(struct sysfs_dir dir, const char *folder, const struct sysfs_device *last,
		      struct sysfs_device *device)
{
	const char *part = device->id + strlen(folder) + 1;
	int vf_count = reader_number(dir, "sriov_numvfs", 10);
	long long index = -1;

	device->numa_node = last ? last->numa_node : -1;
	reader_detail_number(dir, "numa_node", 10, &device->numa_node);
	if (text_starts_with(part, "vf") && text_to_int(part + 2, 10, 0, INT_MAX, &index) == 0) {
		device->type = SYSFS_VF;
		device->index = (int)index;
		device->pf_id = netdevs_first_port_id(dir, folder);
		return index < vf_count;
	}
	device->type = SYSFS_PF;
	device->vf_count = vf_count;
	device->vf_limit = reader_number(dir, "sriov_totalvfs", 10);
	netdevs_add(dir, part, last, device);
	return true;
}

static bool read_kind(struct sysfs_dir root, struct sysfs_dir dir, const char *folder,
		      const struct sysfs_device *last, struct sysfs_device *device)
{
	if (sysfs_device_is_part(device))
		return read_part(dir, folder, last, device);
	if (text_starts_with(folder, SYSFS_PCI))
		return read_function(root, dir, last, device);
	if (text_starts_with(folder, SYSFS_AUXILIARY))
		return read_scalable_function(root, dir, last, device);

	device->type = SYSFS_VIRTUAL;
	if (text_starts_with(folder, SYSFS_RDMA))
		rdma_add(dir, path_last(folder), last, device);
	else if (text_starts_with(folder, SYSFS_NET) && netdev_is_representor(dir) != 1 &&
		 reader_number(dir, "type", 10) != ARPHRD_LOOPBACK)
		netdev_add(dir, path_last(folder), last, device);
	return device->netdev_count || device->rdma_count;
}

static void read_rdma(struct sysfs_dir root, struct sysfs_dir dir, const struct sysfs_device *last,
		      struct sysfs_device *device)
{
	if (device->pci_address || device->type == SYSFS_SF)
		rdmas_add(dir, last, device);
	if (device->netdev_count)
		rdmas_add_software(root, last, device);
	for (size_t i = 0; !device->brief && i < device->rdma_count; i++)
		device->rdma[i].lacks_uverbs = rdma_lacks_uverbs(root, device->rdma[i].name);
}

enum read_depth { READ_LINKS, READ_BRIEF, READ_ALL };

static int read_device(const char *root, const char *id, enum read_depth depth,
		       const struct sysfs_device *last, struct sysfs_device **ret, struct error *err)
{
	struct error cause;
	struct sysfs_reader reader = { .err = &cause };
	AUTO_FREE char *folder = folder_of(id);
	AUTO_DIR top = reader_start(&reader, "%s", root);
	AUTO_DIR dir = reader_open(top, "%s", folder);
	AUTO_FREE char *driver = reader_link_name(dir, "driver");
	AUTO(drop_sysfs_device) struct sysfs_device *device = xcalloc(1, sizeof(*device));

	device->brief = depth != READ_ALL;
	device->id = xstrdup(id);
	device->name = sysfs_device_name(id);
	device->driver = string_intern(driver);
	device->iommu_group = device->numa_node = device->index = device->vf_count = device->vf_limit = -1;

	bool found = dir.fd >= 0 && read_kind(top, dir, folder, last, device);

	if (found && depth != READ_LINKS)
		read_rdma(top, dir, last, device);
	if (reader.rc < 0)
		return error_set(err, reader.rc, "%s", cause.text);
	if (!found)
		return error_set(err, -ENOENT, "device %s has gone from %s", device->name, root);
	device->gap = reader.gap ? xstrdup(cause.text) : NULL;
	*ret = TAKE(device);
	return 0;
}

int sysfs_device_read(const char *root, const char *id, struct sysfs_device **ret, struct error *err)
{
	return read_device(root, id, READ_ALL, NULL, ret, err);
}

int sysfs_device_read_again(const char *root, const struct sysfs_device *last, struct sysfs_device **ret,
			    struct error *err)
{
	return read_device(root, last->id, READ_ALL, last, ret, err);
}

int sysfs_device_read_brief(const char *root, const char *id, struct sysfs_device **ret, struct error *err)
{
	return read_device(root, id, READ_BRIEF, NULL, ret, err);
}

int sysfs_device_read_links(const char *root, const char *id, struct sysfs_device **ret, struct error *err)
{
	return read_device(root, id, READ_LINKS, NULL, ret, err);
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

	void *owned[] = { device->id,       device->name,       device->pci_address,
			  device->pci_path, device->acpi_index, device->netdevs,
			  device->rdma,     device->gap,        device->representors };

	for (size_t i = 0; i < ARRAY_SIZE(owned); i++)
		free(owned[i]);
	free(device);
}

const struct sysfs_netdev *sysfs_device_link_at(const struct sysfs_device *device, int port)
{
	for (size_t i = 0; i < device->netdev_count; i++) {
		if (MAX(device->netdevs[i].port, 0) == port)
			return &device->netdevs[i];
	}
	return NULL;
}

const struct sysfs_netdev *sysfs_device_link(const struct sysfs_device *device)
{
	return sysfs_device_link_at(device, device->chosen_port) ?: device->netdevs;
}

const struct sysfs_rdma_port *sysfs_device_port(const struct sysfs_device *device)
{
	const struct sysfs_rdma *rdma = device->rdma_count ? &device->rdma[device->chosen_rdma] : NULL;

	if (!rdma || !rdma->port_count)
		return NULL;
	return &rdma->ports[(size_t)device->chosen_port < rdma->port_count ? device->chosen_port : 0];
}

const struct sysfs_rdma *sysfs_device_usable_rdma(const struct sysfs_device *device)
{
	for (size_t i = 0; i < device->rdma_count; i++) {
		if (device->rdma[i].lacks_uverbs)
			return NULL;
	}
	return device->rdma_count ? &device->rdma[device->chosen_rdma] : NULL;
}

/* A move needs the driver's disassociate_ucontext, and the kernel does not say who has that. These are the
 * functions' drivers for all that lack it up to Linux 7.3: be2net stands for ocrdma, qede for qedr. Soft-RoCE
 * is left out, since only older kernels cannot move it. */
const char *sysfs_device_rdma_fixed_by(const struct sysfs_device *device)
{
	static const char *const drivers[] = { "be2net", "cxgb4", "efa",         "hfi1",      "ib_mthca",
					       "ib_qib", "qede",  "usnic_verbs", "vmw_pvrdma" };

	for (size_t r = 0; r < device->rdma_count; r++) {
		const struct sysfs_rdma *rdma = &device->rdma[r];

		if (rdma->parent && text_equal(rdma->protocol, "iwarp"))
			return "siw";
		for (size_t i = 0; !rdma->parent && i < ARRAY_SIZE(drivers); i++) {
			if (text_equal(device->driver, drivers[i]))
				return drivers[i];
		}
	}
	return NULL;
}

bool sysfs_device_hides_link(const struct sysfs_device *device)
{
	return text_starts_with(device->id, SYSFS_AUXILIARY "ice.sf.");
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

bool sysfs_device_poll(const char *root, struct sysfs_device *device)
{
	struct error ignored; /* The next poll is the next try. */
	struct sysfs_reader reader = { .err = &ignored };
	bool changed = false;

	for (size_t i = 0; i < device->rdma_count; i++) {
		struct sysfs_rdma *rdma = &device->rdma[i];
		/* Below its function, where no other device can come to have its name. */
		const char *above = rdma->parent || device->type == SYSFS_VIRTUAL ? "class" : device->id;

		if (rdma->lacks_uverbs) {
			AUTO_DIR top = reader_start(&reader, "%s", root);

			changed |= !rdma_lacks_uverbs(top, rdma->name);
		}
		for (size_t p = 0; p < rdma->port_count && !rdma->has_vports; p++) {
			struct sysfs_rdma_port *port = &rdma->ports[p];
			AUTO_DIR dir = reader_start(&reader, "%s/%s/infiniband/%s/ports/%d", root, above,
						    rdma->name, port->number);

			changed |= dir.fd < 0 ? reader.rc == 0 : rdma_port_read_state(dir, port);
		}
	}
	if (!sysfs_device_is_part(device) || device->vf_count < 0)
		return changed;

	AUTO_FREE char *folder = folder_of(device->id);
	AUTO_DIR dir = reader_start(&reader, "%s/%s", root, folder);

	return changed || reader_number(dir, "sriov_numvfs", 10) != device->vf_count;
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

	return rc ?: file_write_setting(path, text, err);
}
