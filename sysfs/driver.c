#include "sysfs/driver.h"

#include <fcntl.h>
#include <stdlib.h>

#include "base/text.h"
#include "sysfs/attr.h"

#define PCI_CLASS_BRIDGE 0x0604

bool sysfs_driver_loaded(const char *root, const char *driver)
{
	AUTO_FD int folder = attr_open(AT_FDCWD, "%s/bus/pci/drivers/%s", root, driver);

	return folder >= 0;
}

char *sysfs_driver_override(const char *root, const char *id)
{
	AUTO_FD int function = attr_open(AT_FDCWD, "%s/%s", root, id);
	AUTO_FREE char *override = attr_text(function, "driver_override");

	return text_equal(override, "(null)") ? NULL : TAKE(override);
}

static int set_override(const char *root, const char *id, const char *override, struct error *err)
{
	AUTO_FREE char *now = sysfs_driver_override(root, id);
	AUTO_FREE char *path = xasprintf("%s/%s/driver_override", root, id);

	return text_equal(now, override) ? 0 : file_write_setting(path, override ?: "\n", err);
}

static char *bound_driver(const char *root, const char *id)
{
	AUTO_FD int function = attr_open(AT_FDCWD, "%s/%s", root, id);

	return attr_link_name(function, "driver");
}

int sysfs_driver_unbind(const char *root, const char *id, struct error *err)
{
	AUTO_FREE char *driver = bound_driver(root, id);
	AUTO_FREE char *path = xasprintf("%s/%s/driver/unbind", root, id);

	return driver ? file_write_setting(path, path_last(id), err) : 0;
}

/* The override comes first, so that no other driver can take the function in between. */
static int switch_driver(const char *root, const char *id, const char *driver, struct error *err)
{
	int rc = set_override(root, id, driver, err);

	if (rc == 0)
		rc = sysfs_driver_unbind(root, id, err);
	if (rc < 0 || !driver)
		return rc;

	AUTO_FREE char *path = xasprintf("%s/bus/pci/drivers/%s/bind", root, driver);
	rc = file_write_setting(path, path_last(id), err);

	AUTO_FREE char *now = bound_driver(root, id);
	if (text_equal(now, driver))
		return 0;
	return rc < 0 ? rc : error_set(err, -EIO, "the driver did not take it; see the kernel's log");
}

int sysfs_driver_bind(const char *root, const char *id, const char *driver, const char *override,
		      struct error *err)
{
	AUTO_FREE char *now = bound_driver(root, id);
	int rc = text_equal(now, driver) ? 0 : switch_driver(root, id, driver, err);

	if (rc == 0)
		rc = set_override(root, id, override, err);
	return rc < 0 ? error_wrap(err, rc, "bind %s to %s", path_last(id), driver ?: "no driver") : 0;
}

int sysfs_iommu_peers(const char *root, const char *id, char ***ret, struct error *err)
{
	AUTO_FREE char *folder = xasprintf("%s/%s/iommu_group/devices", root, id);
	AUTO(drop_names) char **members = NULL;
	char **peers = NULL;
	size_t count = 0;
	int rc = dir_list(folder, &members, err);

	if (rc < 0)
		return rc;
	for (char **member = members; *member; member++) {
		AUTO_FD int function = attr_open(AT_FDCWD, "%s/bus/pci/devices/%s", root, *member);

		if (!text_equal(*member, path_last(id)) &&
		    attr_number(function, "class", 16) / 256 != PCI_CLASS_BRIDGE)
			*APPEND(peers, count) = xasprintf("bus/pci/devices/%s", *member);
	}
	*APPEND(peers, count) = NULL;
	*ret = peers;
	return 0;
}
