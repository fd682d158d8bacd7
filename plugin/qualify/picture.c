#include "plugin/qualify/picture.h"

#include <net/if_arp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/json.h"
#include "base/text.h"
#include "netlink/link.h"
#include "netlink/vf_settings.h"
#include "nic/link_snapshot.h"
#include "sysfs/driver.h"
#include "sysfs/guids.h"
#include "sysfs/nodes.h"
#include "sysfs/sysfs_device.h"

#define CLASS_FILE_SIZE_MAX 65536
#define QUEUE_PAIR_TEXT "00:00:00:00:"

static int add_vf(const char *root, const struct sysfs_device *device, struct netlink *route, json_t *picture,
		  struct error *err)
{
	AUTO(drop_sysfs_device) struct sysfs_device *pf = NULL;
	json_auto_t *values = NULL;
	struct link link;

	if (device->type != SYSFS_VF || !device->pf_id || device->index < 0)
		return 0;

	int rc = sysfs_device_read_brief(root, device->pf_id, &pf, err);
	if (rc < 0 || !pf->netdev_count)
		return rc == -ENOENT ? 0 : rc;
	rc = link_get_named(route, pf->netdevs[0].name, &link, err);
	rc = rc ?: vf_read(route, link.index, device->index, &values, err);
	if (rc < 0)
		return rc == -ENODATA || rc == -EOPNOTSUPP ? 0
							   : error_wrap(err, rc, "read the VF from its PF");
	/* On InfiniBand that is the PF's own address. A GUID of all ones has been cleared. */
	if (link.type == ARPHRD_INFINIBAND)
		json_object_del(values, "mac");
	for (const char *const *key = (const char *const[]){ "guid", "nodeGuid", NULL }; *key; key++)
		if (text_equal(json_text_at(values, *key), GUID_CLEARED))
			json_set_text(values, *key, GUID_ZERO);
	json_object_set(picture, "vf", values);
	return 0;
}

static int add_link(const char *name, struct netlink *route, json_t *saved, struct error *err)
{
	const struct link_snapshot snapshot = { .route = route, .saved = saved };
	struct link link;
	int rc = link_get_named(route, name, &link, err);

	rc = rc ?: link_snapshot_take(&snapshot, link.index, err);
	if (rc < 0)
		return error_wrap(err, rc, "read %s", name);

	json_t *fields = json_at(saved, "link");

	json_object_del(fields, "index");
	json_object_del(saved, "slaacAddresses");
	json_object_del(saved, "advertisedAddresses");
	json_object_del(saved, "advertisedRoutes");
	/* The queue pair's number and the broadcast group are not the host's to choose. */
	if (link.type == ARPHRD_INFINIBAND && strlen(link.mac) > strlen(QUEUE_PAIR_TEXT)) {
		json_set_text(fields, "mac", link.mac + strlen(QUEUE_PAIR_TEXT));
		json_object_del(fields, "broadcast");
	}
	return 0;
}

/* The number is the first in the file. */
static int add_class(const char *path, const char *key, json_t *entry, struct error *err)
{
	AUTO_FREE char *text = NULL;
	int rc = file_read(path, CLASS_FILE_SIZE_MAX, &text, NULL, err);

	if (rc < 0)
		return rc == -ENOENT ? 0 : rc;

	const char *number = strpbrk(text, "-0123456789");
	json_object_set_new(entry, key, json_integer(number ? strtol(number, NULL, 10) : -1));
	return 0;
}

int picture_add_classes(const char *sysfs_root, const char *own_root, const char *rdma, int port,
			json_t *entry, struct error *err)
{
	AUTO_FREE char *folder = xasprintf("%s/kernel/config/rdma_cm/%s", sysfs_root, rdma);
	AUTO_FREE char *of_cm = xasprintf("%s/ports/%d/default_roce_tos", folder, port);
	AUTO_FREE char *of_driver =
		xasprintf("%s/" SYSFS_RDMA "%s/tc/%d/traffic_class", own_root, rdma, port);
	bool made = mkdir(folder, 0755) == 0; /* configfs shows a device only then. */
	int rc = add_class(of_cm, "rdmaCmClass", entry, err);

	if (made)
		rmdir(folder);
	return rc ?: add_class(of_driver, "driverClass", entry, err);
}

static int add_rdma(const char *root, const char *id, const struct sysfs_rdma *rdma, json_t *all,
		    struct error *err)
{
	struct sysfs_guids guids = { 0 };
	AUTO_FREE char *guid = NULL;
	int rc = sysfs_rdma_node_guid(root, rdma->name, &guid, err);
	json_t *entry = json_object();

	if (rc == 0 && !rdma->parent)
		rc = sysfs_guids_read(root, id, &guids, err);
	if (rc == 0 && rdma->port_count && text_equal(rdma->protocol, "roce"))
		rc = picture_add_classes(root, root, rdma->name, rdma->ports[0].number, entry, err);
	json_set_text(entry, "name", rdma->name);
	/* mlx5 has no way back from the GUID of a zero MAC to the zeros of a new VF. Both mean none. */
	json_set_text(entry, "nodeGuid", guid_is_unset(guids.node.text) ? GUID_ZERO : guid);
	if (*guids.port.text)
		json_set_text(entry, "portGuid",
			      guid_is_unset(guids.port.text) ? GUID_ZERO : guids.port.text);
	json_array_append_new(all, entry);
	return rc;
}

int picture_take(const char *sysfs_root, const char *id, json_t **ret, struct error *err)
{
	AUTO(drop_sysfs_device) struct sysfs_device *device = NULL;
	AUTO(drop_netlink) struct netlink *route = NULL;
	AUTO_FREE char *override = NULL;
	json_auto_t *picture = json_object();
	int rc = sysfs_device_read(sysfs_root, id, &device, err);

	if (rc == 0 && device->pci_address)
		rc = sysfs_driver_read_override(sysfs_root, id, &override, err);
	rc = rc ?: netlink_open(NETLINK_ROUTE, &route, err);
	rc = rc ?: add_vf(sysfs_root, device, route, picture, err);
	for (size_t i = 0; rc == 0 && i < device->netdev_count; i++) {
		json_t *saved = json_object();

		if (i == 0)
			json_object_set_new(picture, "interface", saved);
		else
			json_array_append_new(json_ensure_array(picture, "otherLinks"), saved);
		rc = add_link(device->netdevs[i].name, route, saved, err);
	}
	for (size_t i = 0; rc == 0 && i < device->rdma_count; i++)
		rc = add_rdma(sysfs_root, id, &device->rdma[i], json_ensure_array(picture, "rdma"), err);
	if (rc < 0)
		return rc;
	json_set_text(picture, "driver", device->driver);
	json_set_text(picture, "driverOverride", override);
	*ret = TAKE(picture);
	return 0;
}

char *picture_words(const json_t *value)
{
	if (!value || json_is_string(value))
		return xstrdup(json_string_value(value) ?: "absent");
	return json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT) ?: xstrdup("?");
}

static void compare(const char *path, const json_t *before, const json_t *after, json_t *lines)
{
	if (before == after || json_equal(before, after))
		return;
	if (json_is_object(before) && json_is_object(after)) {
		json_auto_t *both = json_copy((json_t *)before);
		const char *key;
		json_t *value;

		json_object_update(both, (json_t *)after);
		json_object_foreach(both, key, value) {
			AUTO_FREE char *inner = xasprintf("%s%s%s", path, *path ? "." : "", key);

			compare(inner, json_object_get(before, key), json_object_get(after, key), lines);
		}
	} else if (json_array_size(before) && json_array_size(before) == json_array_size(after)) {
		for (size_t i = 0; i < json_array_size(before); i++) {
			AUTO_FREE char *inner = xasprintf("%s[%zu]", path, i);

			compare(inner, json_array_get(before, i), json_array_get(after, i), lines);
		}
	} else {
		AUTO_FREE char *was = picture_words(before);
		AUTO_FREE char *is = picture_words(after);
		AUTO_FREE char *line = xasprintf("%s is %.120s, and was %.120s", path, is, was);

		json_array_append_new(lines, json_text(line));
	}
}

json_t *picture_differences(const json_t *before, const json_t *after)
{
	json_t *lines = json_array();

	compare("", before, after, lines);
	return lines;
}
