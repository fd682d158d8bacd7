#include "nic/binding.h"

#include <string.h>

#include "base/path.h"
#include "base/text.h"
#include "sysfs/driver.h"

#define VFIO "vfio-pci"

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
static int bind_original_driver(const struct claimed_nic *nic, bool fresh, struct error *err)
{
	const char *root = nic->record->host.sysfs_root, *id = nic->device->id;
	const char *driver = nic->original->driver;
	int rc = fresh && !is_vfio(driver) ? sysfs_driver_unbind(root, id, err) : 0;

	if (rc < 0)
		return rc;
	return sysfs_driver_bind(root, id, driver, nic->original->driver_override, err);
}

static bool sets_guid(const struct claimed_nic *nic)
{
	return nic->settings->vf.guid && text_starts_with(nic->device->id, "bus/pci/");
}

int binding_apply(const struct claimed_nic *nic, struct error *err)
{
	if (nic->mode->binds_vfio && !is_vfio(nic->original->driver))
		return sysfs_driver_bind(nic->record->host.sysfs_root, nic->device->id, VFIO, VFIO, err);
	return sets_guid(nic) ? bind_original_driver(nic, true, err) : 0;
}

int binding_restore(const struct claimed_nic *nic, struct error *err)
{
	AUTO(drop_sysfs_device) struct sysfs_device *device = NULL;
	int rc = nic_read_device(nic, &device, err);

	if (rc < 0)
		return rc == -ENOENT ? 0 : rc;
	return device->pci_address ? bind_original_driver(nic, sets_guid(nic), err) : 0;
}
