#include "nic/binding.h"

#include <string.h>

#include "base/text.h"
#include "sysfs/attr.h"
#include "sysfs/driver.h"

#define VFIO "vfio-pci"

/* vfio-pci, or a vendor's variant of it. */
static bool is_vfio(const char *driver)
{
	return driver && strstr(driver, "vfio");
}

bool binding_gives_vfio(const struct job *job)
{
	const char *driver =
		json_text_at(job->device->found, "driver") ?: json_text_at(job->device->attributes, "driver");

	return job->vfio || (job->way == WAY_CNI && is_vfio(driver));
}

static bool claim_has_for_vfio(const struct record *record, const char *id)
{
	for (size_t i = 0; i < record->device_count; i++) {
		const struct job job = job_of(record, &record->devices[i]);

		if (text_equal(job.device->id, id) && binding_gives_vfio(&job))
			return true;
	}
	return false;
}

static int check_vfio(const struct job *job, const struct sysfs_device *device, struct error *err)
{
	const char *root = job->record->host.sysfs_root;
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
		if (!claim_has_for_vfio(job->record, *peer))
			return error_set(err, -EBUSY,
					 "its IOMMU group %d also holds %s, which is not this claim's; "
					 "attach: vfio needs the whole group in one claim",
					 device->iommu_group, path_last(*peer));
	if (!is_vfio(device->driver) && !sysfs_driver_loaded(root, VFIO))
		return error_set(err, -ENODEV, "attach: vfio needs the driver " VFIO "; run modprobe " VFIO);
	return 0;
}

int binding_survey(const struct job *job, const struct sysfs_device *device, struct error *err)
{
	AUTO_FREE char *override =
		device->pci_address ? sysfs_driver_override(job->record->host.sysfs_root, device->id) : NULL;

	json_set_text(job->device->found, "driver", device->driver);
	json_set_text(job->device->found, "driverOverride", override);
	if (binding_gives_vfio(job))
		return check_vfio(job, device, err);
	if (job->way == WAY_NODES && sysfs_device_in_userspace(device))
		return error_set(
			err, -EINVAL,
			"it is bound to %s, so attach: none would give the pod nothing; use attach: vfio",
			device->driver);
	return 0;
}

/* With fresh, the driver starts over even if it has the function now: it reads the GUID only then. */
static int bind_found_driver(const struct job *job, bool fresh, struct error *err)
{
	const char *root = job->record->host.sysfs_root, *id = job->device->id;
	const char *driver = json_text_at(job->device->found, "driver");
	int rc = fresh && !is_vfio(driver) ? sysfs_driver_unbind(root, id, err) : 0;

	if (rc < 0)
		return rc;
	return sysfs_driver_bind(root, id, driver, json_text_at(job->device->found, "driverOverride"), err);
}

static bool sets_guid(const struct job *job)
{
	return json_at(job->vf, "guid") && text_starts_with(job->device->id, "bus/pci/");
}

int binding_apply(const struct job *job, struct error *err)
{
	if (job->vfio && !is_vfio(json_text_at(job->device->found, "driver")))
		return sysfs_driver_bind(job->record->host.sysfs_root, job->device->id, VFIO, VFIO, err);
	return sets_guid(job) ? bind_found_driver(job, true, err) : 0;
}

int binding_restore(const struct job *job, struct error *err)
{
	AUTO(drop_sysfs_device) struct sysfs_device *device = NULL;

	if (!job->vfio && !sets_guid(job))
		return 0;

	int rc = job_read_device(job, &device, err);
	if (rc < 0)
		return rc == -ENOENT ? 0 : rc;
	return bind_found_driver(job, sets_guid(job), err);
}
