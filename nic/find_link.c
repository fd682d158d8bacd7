#include "nic/find_link.h"

#include "base/text.h"
#include "netlink/link_use.h"

int nic_link_port(const struct claimed_nic *nic, const struct sysfs_device *device)
{
	int offered = nic->device->facts.port;

	if (nic->original->port >= 0 || device->netdev_count < 2)
		return nic->original->port;
	return offered > 0 && sysfs_device_link_at(device, offered) ? offered : device->netdevs[0].port;
}

/* The siblings of the claim's link stay when it leaves. */
const char *nic_link_name(const struct claimed_nic *nic, const struct sysfs_device *device)
{
	const struct nic_original *original = nic->original;
	const char *chosen = NULL;
	int port = nic_link_port(nic, device);

	for (size_t i = 0; i < device->netdev_count; i++) {
		const struct sysfs_netdev *netdev = &device->netdevs[i];

		if ((port < 0 || netdev->port == port) &&
		    (!chosen || text_equal(netdev->name, original->link.name)))
			chosen = netdev->name;
	}
	return chosen;
}

/* An index, a name and a MAC can each pass to another link. The device behind a link cannot. */
static bool is_of_another_device(const struct claimed_nic *nic, const struct link *link)
{
	const char *own = nic->original->parent_device;

	return own && !text_equal(own, link->parent_device);
}

static int find_listed(const struct claimed_nic *nic, const char *sysfs_root, struct netlink *route,
		       struct link *ret, struct error *err)
{
	/* The link may be renamed between the two looks. */
	for (int tries = 3;; tries--) {
		AUTO(drop_sysfs_device) struct sysfs_device *device = NULL;
		int rc = sysfs_device_read_links(sysfs_root, nic->device->id, &device, err);

		if (rc < 0)
			return rc;

		const char *name = nic_link_name(nic, device);
		if (!name)
			return error_set(err, -ENODEV, "it has no link on the host (its driver: %s)",
					 device->driver ?: "none");
		rc = link_get_named(route, name, ret, err);
		if (rc != -ENODEV)
			return rc;
		if (tries == 1)
			return error_set(err, -ENOENT,
					 "sysfs lists its link %s, but the kernel has none such", name);
	}
}

/* A link keeps its index where that is free, and comes back by itself under the pod's name for it. */
static bool looks_returned(const struct claimed_nic *nic, const struct link *link)
{
	return text_equal(link->mac, nic->original->link.mac) ||
	       text_equal(link->name, nic->settings->interface.name);
}

int nic_find_link(const struct claimed_nic *nic, struct link *ret, struct error *err)
{
	const struct nic_original *original = nic->original;
	struct netlink *route = nic->host->route;
	int rc = link_get_named(route, nic->tag, ret, err);

	if (rc == -ENODEV) {
		rc = link_get(route, original->link.index, ret, err);
		if (rc == 0 && !looks_returned(nic, ret))
			rc = -ENODEV;
	}
	if (rc == 0 ? !is_of_another_device(nic, ret) : rc != -ENODEV)
		return rc;

	rc = find_listed(nic, nic->record->host.sysfs_root, route, ret, err);
	/* A link with no device behind it is known by name alone, and another may have taken that. */
	if (rc == 0 && original->link.name && text_starts_with(nic->device->id, "class/") &&
	    !text_equal(ret->mac, original->link.mac) && ret->index != original->link.index)
		return error_set(err, -ENOENT, "its link has gone, and %s is now another", ret->name);
	return rc;
}

int nic_await_link(const struct claimed_nic *nic, struct link *ret, struct error *err)
{
	int rc;

	while ((rc = nic_find_link(nic, ret, err)) == -ENODEV && patience_pause(nic->patience, POLL_INTERVAL))
		;
	return rc;
}

int nic_link_is_used(const struct claimed_nic *nic, struct error *err)
{
	struct link_use use = { 0 };
	struct link link;
	int rc = nic_find_link(nic, &link, err);

	rc = rc ?: link_use_get(nic->host->route, link.name, &use, err);
	return rc == -ENODEV || rc == -ENOENT ? 0 : rc ?: use.used;
}

int nic_find_parent(const struct claimed_nic *nic, struct link *ret, struct error *err)
{
	const char *name = nic->device->share_parent;

	if (!name)
		return nic_find_link(nic, ret, err);

	int rc = link_get_named(nic->host->route, name, ret, err);
	return rc < 0 ? error_wrap(err, rc, "find %s, which its group names as share.parent", name) : 0;
}

/* The host must not get a tunnel, or another claim's NIC, that the workload has put in this one's place. */
static bool is_impostor(const struct claimed_nic *nic, const struct link *link)
{
	if (nic->state.kind && !text_equal(nic->state.kind, link->kind))
		return true;
	return nic->mode->link != LINK_CHILD && is_of_another_device(nic, link);
}

int nic_find_attached(const struct claimed_nic *nic, const struct netns *pod, struct link *ret,
		      struct error *err)
{
	int rc = nic->state.index ? link_get(pod->route, nic->state.index, ret, err)
				  : link_get_named(pod->route, nic->tag, ret, err);

	if (rc == 0 && is_impostor(nic, ret))
		return error_set(err, -ENODEV, "another link has taken its index in the pod");
	return rc;
}

bool nic_gives_address(const struct claimed_nic *nic, const char *address)
{
	const char *guid = nic->settings->vf.guid;

	/* An IPoIB address ends in its port's GUID. */
	return guid ? text_ends_with(address, guid) : text_equal(address, nic_prepared_mac(nic));
}

/* For a link that has no device behind it, or a kernel that cannot mount the pod's sysfs. */
static int search_by_address(const struct claimed_nic *nic, const struct netns *pod, struct link *ret,
			     struct error *err)
{
	AUTO_FREE struct link *links = NULL;
	size_t count = 0;
	int rc = link_list(pod->route, &links, &count, err);

	for (size_t i = 0; i < count; i++) {
		if (nic_gives_address(nic, links[i].mac) && !is_impostor(nic, &links[i])) {
			*ret = links[i];
			return 0;
		}
	}
	return rc ?: error_set(err, -ENODEV, "its link is not in the pod");
}

int nic_search_pod(const struct claimed_nic *nic, const struct netns *pod, struct link *ret,
		   struct error *err)
{
	AUTO_FREE char *root = NULL;
	AUTO_FD int mount = netns_sysfs(pod, &root, err);
	int rc = mount < 0 ? mount : find_listed(nic, root, pod->route, ret, err);

	if (rc == 0 ? !is_impostor(nic, ret) : rc != -ENODEV && rc != -ENOENT && rc != -ENOSYS)
		return rc;
	return search_by_address(nic, pod, ret, err);
}

int nic_cni_has_link(const struct claimed_nic *nic, struct error *err)
{
	AUTO(drop_sysfs_device) struct sysfs_device *device = NULL;

	if (nic->mode->link != LINK_FROM_CNI || !nic->original->link.name)
		return 0;

	int rc = nic_read_device(nic, &device, err);
	if (rc < 0)
		return rc == -ENOENT ? 0 : rc;
	return device->driver && !sysfs_device_in_userspace(device) && !nic_link_name(nic, device);
}
