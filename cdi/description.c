#include "cdi/description.h"

#include <errno.h>
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>

#include "base/json.h"
#include "base/text.h"
#include "cdi/numa.h"
#include "cdi/selinux.h"

#define DEVINFO_KEY_MAX 200 /* leaves room for the rest of a file's name */
#define DESCRIPTION_SIZE_MAX (1 << 20)

/* A container that restarts has nothing new to write, so a full disk does not keep it down. */
static int write_if_different(const char *path, const json_t *content, struct error *err)
{
	json_auto_t *old = NULL;
	struct error ignored;

	if (json_read_file(path, DESCRIPTION_SIZE_MAX, 0, &old, &ignored) == 0 && json_equal(old, content))
		return 0;
	return json_write_file(path, content, 0644, FILE_VOLATILE, err);
}

/* Multus names a device-info file after the key by which it found the device. That is the group's resource
 * name, the claim's name or the class's, depending on its version (docs/multus.md), so each gets a file. */
static json_t *devinfo_paths(const struct record *record, const struct record_device *device)
{
	const char *keys[] = { device->resource_name, record->name, device->class_name };
	const char *address = device->facts.pci_address;
	bool for_multus = device->resource_name || device->settings.attach == ATTACH_CNI;
	json_t *paths = json_array();

	if (!for_multus || !*address || !record_device_is_exclusive(device))
		return paths;
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
		if (!keys[i] || strlen(keys[i]) > DEVINFO_KEY_MAX)
			continue;

		AUTO_FREE char *name = xasprintf("%s-%s-device.json", keys[i], address);
		for (char *slash; (slash = strchr(name, '/'));)
			*slash = '-';
		json_array_append_new(paths, json_sprintf("%s/dp/%s", record->host.devinfo_dir, name));
	}
	return paths;
}

/* Multus and the SR-IOV device plugin make these folders with the mode 000. The daemon lacks DAC_OVERRIDE,
 * but owns them as they do. If this fails, the step that needs the folder says so. */
static void open_to_owner(const char *folder)
{
	AUTO_FREE char *copy = xstrdup(folder);
	const char *parent = dirname(copy);
	struct stat status;

	if (stat(folder, &status) < 0 && errno == EACCES && !text_equal(parent, folder))
		open_to_owner(parent);
	if (stat(folder, &status) == 0 && S_ISDIR(status.st_mode) && (status.st_mode & ACCESSPERMS) == 0)
		(void)chmod(folder, S_IRWXU);
}

static char *devinfo_folder(const struct record *record)
{
	return xasprintf("%s/dp", record->host.devinfo_dir);
}

static int write_devinfo(const struct record *record, const struct record_device *device,
			 const struct nic_description *described, struct error *err)
{
	json_auto_t *paths = devinfo_paths(record, device);

	if (json_array_size(paths) == 0)
		return 0;

	AUTO_FREE char *folder = devinfo_folder(record);
	json_auto_t *info = json_pack("{ss ss s{ss ss* ss*}}", "type", "pci", "version", "1.1.0", "pci",
				      "pci-address", device->facts.pci_address, "pf-pci-address",
				      *device->facts.pf_pci_address ? device->facts.pf_pci_address : NULL,
				      "rdma-device", described->rdma_device);

	open_to_owner(folder);
	int rc = dir_make(folder, 0755, FILE_VOLATILE, err);

	for (size_t i = 0; rc == 0 && i < json_array_size(paths); i++)
		rc = write_if_different(json_string_value(json_array_get(paths, i)), info, err);
	return rc;
}

int description_make_folder(const struct record *record, const struct record_device *device,
			    struct error *err)
{
	AUTO_FREE char *folder = record_run_path(record, device, RUN_FOLDER);
	int rc = dir_make(folder, 0755, FILE_VOLATILE, err);

	if (rc == 0)
		selinux_share(folder);
	return rc;
}

int description_write(const struct record *record, const struct record_device *device,
		      const struct nic_description *described, struct error *err)
{
	AUTO_FREE char *path = record_run_path(record, device, RUN_DESCRIPTION);
	AUTO_FREE char *warning = numa_warning(record, device);
	json_auto_t *description = json_pack("{ss ss ss* si ss}", "name", device->offer, "claim",
					     record->alias, "request", device->request, "index",
					     device->index, "attach", attach_name(device->settings.attach));

	json_object_update_new(description, nic_description_to_json(described));
	json_set_text(description, "warning", warning);
	json_object_set(description, "attributes", json_at(device->published, "attributes"));

	int rc = write_if_different(path, description, err);
	return rc ?: write_devinfo(record, device, described, err);
}

int description_remove(const struct record *record, const struct record_device *device, struct error *err)
{
	json_auto_t *paths = devinfo_paths(record, device);
	AUTO_FREE char *folder = devinfo_folder(record);
	int rc = 0;

	if (json_array_size(paths) > 0)
		open_to_owner(folder);
	for (size_t i = 0; rc == 0 && i < json_array_size(paths); i++)
		rc = file_remove(json_string_value(json_array_get(paths, i)), FILE_VOLATILE, err);
	return rc;
}
