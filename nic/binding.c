#include "nic/binding.h"

#include <fnmatch.h>
#include <string.h>

#include "base/log.h"
#include "base/path.h"
#include "base/text.h"
#include "nic/vf_guid.h"
#include "sysfs/driver.h"
#include "sysfs/guids.h"

#define VFIO "vfio-pci"
#define RENAME_WAIT 3000

/* vfio-pci, or a vendor's variant of it. */
static bool is_vfio(const char *driver)
{
	return driver && strstr(driver, "vfio");
}

bool binding_gives_vfio(const struct claimed_nic *nic)
{
	const char *driver = nic->original->driver ?: nic->device->facts.driver;

	return nic->mode->binds_vfio || (nic->mode->link == LINK_FROM_CNI && is_vfio(driver));
}

static bool claim_has_for_vfio(const struct record *record, const char *id)
{
	for (size_t i = 0; i < record->device_count; i++) {
		const struct claimed_nic nic = nic_of(record, &record->devices[i], NULL);

		if (text_equal(nic.device->id, id) && binding_gives_vfio(&nic))
			return true;
	}
	return false;
}

static int check_vfio(const struct claimed_nic *nic, const struct sysfs_device *device, struct error *err)
{
	const char *root = nic->record->host.sysfs_root;
	AUTO(drop_names) char **peers = NULL;

	if (!device->pci_address)
		return error_set(err, -EINVAL, "attach: vfio needs a PCI function, and this device is none");
	if (device->vf_count > 0)
		return error_set(err, -EBUSY, "attach: vfio would take the PF from under its VFs");
	if (device->iommu_group < 0)
		return error_set(err, -ENODEV,
				 "attach: vfio needs an IOMMU; turn it on in the firmware and the kernel");

	int rc = sysfs_iommu_peers(root, device->id, &peers, err);
	if (rc < 0)
		return rc;
	for (char **peer = peers; *peer; peer++)
		if (!claim_has_for_vfio(nic->record, *peer))
			return error_set(err, -EBUSY,
					 "its IOMMU group %d also holds %s, which is not this claim's; "
					 "attach: vfio needs the whole group in one claim",
					 device->iommu_group, path_last(*peer));
	bool loaded = true;
	rc = is_vfio(device->driver) ? 0 : sysfs_driver_is_loaded(root, VFIO, &loaded, err);
	if (rc == 0 && !loaded)
		return error_set(err, -ENODEV, "attach: vfio needs the driver " VFIO "; run modprobe " VFIO);
	return rc;
}

int binding_inspect(const struct claimed_nic *nic, const struct sysfs_device *device,
		    struct nic_original *original, struct error *err)
{
	const char *root = nic->record->host.sysfs_root;
	int rc = device->pci_address
			 ? sysfs_driver_read_override(root, device->id, &original->driver_override, err)
			 : 0;

	if (rc < 0)
		return rc;
	original->driver = xstrdup(device->driver);
	if (binding_gives_vfio(nic))
		return check_vfio(nic, device, err);
	if (nic->mode->link == LINK_NOT_GIVEN && sysfs_device_in_userspace(device))
		return error_set(
			err, -EINVAL,
			"it is bound to %s, so attach: none would give the pod nothing; use attach: vfio",
			device->driver);
	return 0;
}

/* With fresh, the driver starts over even if it has the function now: it reads the GUID only then. */
static int bind_original_driver(struct nic_work *work, bool fresh, struct error *err)
{
	const struct claimed_nic *nic = work->nic;
	const char *root = nic->record->host.sysfs_root, *id = nic->device->id;
	const char *driver = nic->original->driver;
	AUTO_FREE char *now = NULL;
	int rc = fresh && !is_vfio(driver) ? sysfs_driver_unbind(root, id, err) : 0;

	rc = rc ?: sysfs_driver_read(root, id, &now, err);
	if (rc < 0)
		return rc;
	work->rebound = driver && !is_vfio(driver) && !text_equal(now, driver);
	work->link.index = 0;
	return sysfs_driver_bind(root, id, driver, nic->original->driver_override, err);
}

static int apply(struct nic_work *work, bool first, struct error *err)
{
	const struct claimed_nic *nic = work->nic;

	if (nic->mode->binds_vfio && !is_vfio(nic->original->driver))
		return sysfs_driver_bind(nic->record->host.sysfs_root, nic->device->id, VFIO, VFIO, err);
	if (!(nic_changed_by_prepare(nic) & UNDO_DRIVER) || !text_starts_with(nic->device->id, SYSFS_PCI))
		return 0;

	/* Even if none is due, an earlier call may have died between the two halves of a restart. */
	int due = vf_guid_is_due(nic, first && nic->settings->vf.guid, err);
	return due < 0 ? due : bind_original_driver(work, due, err);
}

int binding_apply(struct nic_work *work, struct error *err)
{
	return apply(work, true, err);
}

int binding_apply_again(struct nic_work *work, struct error *err)
{
	return apply(work, false, err);
}

int binding_restore(struct nic_work *work, struct error *err)
{
	AUTO(drop_sysfs_device) struct sysfs_device *device = NULL;
	int rc = nic_read_device(work->nic, &device, err);

	if (rc < 0 || !device->pci_address)
		return rc == -ENOENT ? 0 : rc;
	rc = is_vfio(device->driver) ? 0 : vf_guid_lingers(work->nic, err);
	return rc < 0 ? rc : bind_original_driver(work, rc, err);
}

/* The kernel calls an RDMA device after its driver, as in mlx5_3, and udev may then rename it. Nothing says
 * whether it will, but that the last one had another kind of name. */
static bool awaits_rename(const char *name, const char *before)
{
	size_t stem = strlen(name);

	while (stem > 0 && name[stem - 1] >= '0' && name[stem - 1] <= '9')
		stem--;
	return strncmp(name, before, stem) != 0 &&
	       (fnmatch("*_[0-9]*", name, 0) == 0 || fnmatch("bnxt_re[0-9]*", name, 0) == 0 ||
		fnmatch("irdma[0-9]*", name, 0) == 0);
}

int binding_await(struct nic_work *work, struct error *err)
{
	const struct claimed_nic *nic = work->nic;
	const struct rdma_entry *rdma = nic->original->rdma_count ? nic->original->rdma : NULL;
	struct sysfs_guids now;

	if (!work->rebound)
		return 0;

	int rc = nic->original->link.name ? nic_work_find_link(work, err) : 0;
	if (rc == -EINPROGRESS)
		return error_set(err, rc, "the driver %s has not made its link", nic->original->driver);
	if (rc < 0 || !rdma || rdma->on_link)
		return rc == -ENOENT ? 0 : rc;
	rc = sysfs_guids_read(nic->record->host.sysfs_root, nic->device->id, &now, err);
	if (rc == 0 && !*now.rdma)
		return error_set(err, -EINPROGRESS, "the driver %s has not registered its RDMA device",
				 nic->original->driver);
	if (rc < 0 || !awaits_rename(now.rdma, rdma->name))
		return rc;
	if (nic_work_may_wait(work, RENAME_WAIT))
		return error_set(err, -EINPROGRESS, "udev has not renamed %s", now.rdma);
	log_warn("udev has not renamed the RDMA device %s, which was %s", now.rdma, rdma->name);
	return 0;
}
