#include "sysfs/driver.h"

#include <stdlib.h>

#include "base/path.h"
#include "base/text.h"
#include "sysfs/reader.h"

#define PCI_CLASS_BRIDGE 0x0604

int sysfs_driver_is_loaded(const char *root, const char *driver, bool *ret, struct error *err)
{
	struct sysfs_reader reader = { .err = err };
	AUTO_DIR folder = reader_start(&reader, "%s/bus/pci/drivers/%s", root, driver);

	if (reader.rc == 0)
		*ret = folder.fd >= 0;
	return reader.rc;
}

int sysfs_driver_read_override(const char *root, const char *id, char **ret, struct error *err)
{
	struct sysfs_reader reader = { .err = err };
	AUTO_DIR function = reader_start(&reader, "%s/%s", root, id);
	AUTO_FREE char *override = reader_text(function, "driver_override");

	if (reader.rc == 0)
		*ret = text_equal(override, "(null)") ? NULL : TAKE(override);
	return reader.rc;
}

static int set_override(const char *root, const char *id, const char *override, struct error *err)
{
	AUTO_FREE char *now = NULL;
	AUTO_FREE char *path = xasprintf("%s/%s/driver_override", root, id);
	int rc = sysfs_driver_read_override(root, id, &now, err);

	return rc < 0 || text_equal(now, override) ? rc : file_write_setting(path, override ?: "\n", err);
}

int sysfs_driver_read(const char *root, const char *id, char **ret, struct error *err)
{
	struct sysfs_reader reader = { .err = err };
	AUTO_DIR function = reader_start(&reader, "%s/%s", root, id);

	*ret = reader_link_name(function, "driver");
	return reader.rc;
}

int sysfs_driver_unbind(const char *root, const char *id, struct error *err)
{
	AUTO_FREE char *driver = NULL;
	AUTO_FREE char *path = xasprintf("%s/%s/driver/unbind", root, id);
	int rc = sysfs_driver_read(root, id, &driver, err);

	return rc < 0 || !driver ? rc : file_write_setting(path, path_last(id), err);
}

int sysfs_driver_restart(const char *root, const char *id, struct error *err)
{
	AUTO_FREE char *path = xasprintf("%s/bus/pci/drivers_probe", root);
	int rc = sysfs_driver_unbind(root, id, err);

	return rc ?: file_write_setting(path, path_last(id), err);
}

/* The override comes first, so that no other driver can take the function in between. */
static int switch_driver(const char *root, const char *id, const char *driver, struct error *err)
{
	int rc = set_override(root, id, driver, err);

	rc = rc ?: sysfs_driver_unbind(root, id, err);
	if (rc < 0 || !driver)
		return rc;

	AUTO_FREE char *path = xasprintf("%s/bus/pci/drivers/%s/bind", root, driver);
	AUTO_FREE char *now = NULL;
	int written = file_write_setting(path, path_last(id), err);

	rc = sysfs_driver_read(root, id, &now, err);
	if (rc < 0 || text_equal(now, driver))
		return rc;
	return written ?: error_set(err, -EIO, "the driver did not take it; see the kernel's log");
}

int sysfs_driver_bind(const char *root, const char *id, const char *driver, const char *override,
		      struct error *err)
{
	AUTO_FREE char *now = NULL;
	int rc = sysfs_driver_read(root, id, &now, err);

	if (rc == 0 && !text_equal(now, driver))
		rc = switch_driver(root, id, driver, err);
	rc = rc ?: set_override(root, id, override, err);
	return rc < 0 ? error_wrap(err, rc, "bind %s to %s", path_last(id), driver ?: "no driver") : 0;
}

int sysfs_iommu_peers(const char *root, const char *id, char ***ret, struct error *err)
{
	AUTO_FREE char *folder = xasprintf("%s/%s/iommu_group/devices", root, id);
	AUTO(drop_names) char **members = NULL;
	AUTO(drop_names) char **peers = NULL;
	struct sysfs_reader reader = { .err = err };
	size_t count = 0;
	int rc = dir_list(folder, &members, err);

	if (rc < 0)
		return rc;
	for (char **member = members; *member; member++) {
		AUTO_DIR function = reader_start(&reader, "%s/bus/pci/devices/%s", root, *member);

		if (!text_equal(*member, path_last(id)) &&
		    reader_number(function, "class", 16) / 256 != PCI_CLASS_BRIDGE)
			*APPEND(peers, count) = xasprintf("bus/pci/devices/%s", *member);
	}
	*APPEND(peers, count) = NULL;
	if (reader.rc == 0)
		*ret = TAKE(peers);
	return reader.rc;
}
