/* nic_inspect(): everything that can be refused is refused here, before anything is changed. */
#include "base/text.h"
#include "netlink/link_mobility.h"
#include "nic/binding.h"
#include "nic/find_link.h"
#include "nic/link_snapshot.h"
#include "nic/pod_child.h"
#include "nic/pod_lease.h"
#include "nic/pod_tuning.h"
#include "nic/rdma_fixed.h"
#include "nic/rdma_move.h"
#include "nic/traffic_class.h"
#include "nic/upper_inspect.h"
#include "nic/vf.h"
#include "nic/vf_guid.h"

/* What no shared NIC may be asked for has been refused with the config. This is what depends on the host. */
static int inspect_shared(const struct claimed_nic *nic, const struct nic_rdma *rdma, struct error *err)
{
	AUTO(rdma_mover_close) struct rdma_mover mover = RDMA_MOVER_CLOSED;
	struct link parent;

	if (nic->mode->link == LINK_NOT_GIVEN && nic->settings->attach == ATTACH_POD)
		return error_set(err, -EINVAL,
				 "its group shares only the device nodes (share.mode: none), so it has no "
				 "link for attach: pod or interface");

	int rc = rdma_mover_open(&mover, rdma, err);
	if (rc == 0 && mover.exclusive)
		return error_set(
			err, -EBUSY,
			"an RDMA device cannot be shared while the node's RDMA namespace mode is exclusive; "
			"use VFs, or `rdma system set netns shared`");
	if (rc < 0 || nic->mode->link != LINK_CHILD)
		return rc;
	rc = nic_find_parent(nic, &parent, err);
	rc = rc ?: pod_child_check(nic, &parent, err);
	return rc ?: pod_tuning_check(nic, &parent, err);
}

/* Many VF drivers accept a larger MTU than their PF's, and then lose the large packets. An IPoIB
 * link's follows its broadcast group instead. */
static int check_mtu(const struct claimed_nic *nic, const struct sysfs_device *device, struct error *err)
{
	int mtu = nic->settings->interface.mtu;
	AUTO(drop_sysfs_device) struct sysfs_device *pf = NULL;

	if (mtu < 0 || device->type != SYSFS_VF || !device->pf_id ||
	    nic->device->facts.link_type == SYSFS_LINK_INFINIBAND)
		return 0;

	int rc = sysfs_device_read_links(nic->record->host.sysfs_root, device->pf_id, &pf, err);
	if (rc < 0)
		return rc == -ENOENT ? 0 : rc;
	if (pf->netdev_count && pf->netdevs[0].mtu > 0 && mtu > pf->netdevs[0].mtu)
		return error_set(err, -ERANGE,
				 "interface.mtu %d is above the %d of its PF %s; raise that with pf.mtu in "
				 "the node config",
				 mtu, pf->netdevs[0].mtu, pf->netdevs[0].name);
	return 0;
}

/* rc and err say why there is none. */
static int without_link(const struct claimed_nic *nic, const struct sysfs_device *device, int rc,
			struct error *err)
{
	/* A VF that was just made has its driver a moment before its link. */
	bool coming = rc == -ENODEV && device->driver && !sysfs_device_in_userspace(device);

	if (nic_mode_brings_link(nic->mode))
		return error_wrap(err, coming ? -EINPROGRESS : rc, "attach: pod needs a link");
	if (nic->mode->link == LINK_FROM_CNI && (device->netdev_count || *nic->device->facts.ifname))
		return error_wrap(err, rc, "attach: cni needs a link");
	return 0;
}

static int check_mobility(const struct claimed_nic *nic, const struct sysfs_device *device,
			  const struct link *link, struct error *err)
{
	bool moves = nic->mode->link == LINK_MOVED || nic->mode->link == LINK_FROM_CNI, can = true;
	int rc = moves && device->type != SYSFS_VF ? link_can_move(nic->host, link->index, &can, err) : 0;

	if (rc < 0 || can)
		return rc;
	return error_set(err, -EINVAL,
			 "the kernel does not let %s leave the host's network namespace, as with a bridge, a "
			 "bond or the uplink of a NIC in switchdev mode; share it, or use attach: none",
			 link->name);
}

static int inspect_link(const struct claimed_nic *nic, const struct sysfs_device *device,
			struct nic_original *original, struct error *err)
{
	const struct link_snapshot snapshot = { .route = nic->host->route, .saved = original->snapshot };
	const char *name = nic_link_name(nic, device);
	struct link link;
	int rc = name ? link_get_named(snapshot.route, name, &link, err) : -ENODEV;

	if (rc == -ENODEV)
		rc = nic_find_link(nic, &link, err);
	if (rc == -ENODEV || rc == -ENOENT)
		return without_link(nic, device, rc, err);
	if (rc == 0 && nic->mode->link == LINK_CHILD)
		rc = pod_child_check(nic, &link, err);
	rc = rc ?: check_mobility(nic, device, &link, err);
	rc = rc ?: pod_tuning_check(nic, &link, err);
	rc = rc ?: link_snapshot_take(&snapshot, link.index, err);
	if (rc < 0)
		return rc == -EAGAIN ? -EINPROGRESS : rc;
	nic_original_read_link(original);
	original->port = nic_link_port(nic, device);
	/* Only where it is the device's own name on its bus: that of a virtio device, for one, can change. */
	if (*link.parent_device && text_ends_with(device->id, link.parent_device))
		original->parent_device = xstrdup(link.parent_device);
	return 0;
}

/* Admin access sees a software device by its name alone while another pod has the link. */
static void assume_published_rdma(const struct claimed_nic *nic, const struct sysfs_device *device,
				  struct nic_original *original)
{
	const char *name = nic->device->facts.rdma_device;

	if (*name && original->rdma_count == 0 && (!device || device->netdev_count == 0))
		*APPEND(original->rdma, original->rdma_count) =
			(struct rdma_entry){ .name = xstrdup(name), .on_link = true };
}

static int inspect(const struct claimed_nic *nic, struct nic_original *original, struct error *err)
{
	AUTO(drop_sysfs_device) struct sysfs_device *device = NULL;
	AUTO(nic_rdma_clear) struct nic_rdma rdma = NIC_RDMA_EMPTY;
	const struct nic_rdma *given = nic->settings->rdma.no_verbs ? &NIC_RDMA_EMPTY : &rdma;
	int rc = nic_read_device(nic, &device, err);

	/* A link with no device behind it is not in the host's sysfs while a pod has it. */
	if (rc == -ENOENT && nic->device->admin && text_starts_with(nic->device->id, "class/"))
		rc = 0;
	rc = rc ?: nic_rdma_find_in(nic, device, &rdma, err);
	if (rc < 0)
		return rc;
	nic_rdma_copy(&rdma, true, &original->rdma, &original->rdma_count);
	if (nic->device->admin) {
		assume_published_rdma(nic, device, original);
		return 0;
	}
	if (nic->mode->owns && nic->settings->interface.child)
		return error_set(err, -EINVAL,
				 "interface.child needs a shared NIC; give the device's group a share");
	if (nic->mode->owns) {
		rc = nic_check_unused(nic, device, err);
		rc = rc ?: rdma_check_movable(nic, device, given, err);
		rc = rc ?: check_mtu(nic, device, err);
		rc = rc ?: binding_inspect(nic, device, original, err);
		rc = rc ?: inspect_link(nic, device, original, err);
		rc = rc ?: nic_vf_inspect(nic, device, original, err);
		rc = rc ?: vf_guid_inspect(nic, device, original, err);
		rc = rc ?: traffic_class_inspect(nic, &rdma, original, err);
	} else {
		rc = inspect_shared(nic, given, err);
	}
	rc = rc ?: upper_inspect(nic, err);
	rc = rc ?: pod_lease_inspect(nic, err);
	return rc ?: nic_rdma_require(nic, &rdma, err);
}

static bool takes_link_away(const struct record_device *device)
{
	return nic_mode_of(device)->link_leaves_host && device->original.link.name;
}

size_t nic_leaving_links(const struct record *record, int **ret)
{
	size_t count = 0;

	for (size_t i = 0; i < record->device_count; i++)
		if (takes_link_away(&record->devices[i]))
			*APPEND(*ret, count) = record->devices[i].original.link.index;
	return count;
}

/* What several links have in common, such as a multipath route, can be put back only if the claim has them
 * all. */
static int check_losses(const struct record *record, const struct netns *host, struct error *err)
{
	AUTO_FREE int *leaving = NULL;
	size_t count = nic_leaving_links(record, &leaving);

	for (size_t i = 0; i < record->device_count; i++) {
		const struct record_device *device = &record->devices[i];
		const struct link_snapshot snapshot = { .route = host->route,
							.saved = device->original.snapshot,
							.found_unused = !device->take_from_host };
		int rc = takes_link_away(device) ? link_snapshot_check(&snapshot, leaving, count, err) : 0;

		if (rc < 0)
			return error_wrap(err, rc, "device %s", device->offer);
	}
	return 0;
}

int nic_inspect(struct record *record, struct error *err)
{
	AUTO(drop_netns) struct netns *host = NULL;
	int rc = netns_open(NULL, &host, err);

	for (size_t i = 0; rc == 0 && i < record->device_count; i++) {
		struct record_device *device = &record->devices[i];
		AUTO(nic_close) struct claimed_nic nic = nic_of(record, device, host);

		nic_original_clear(&device->original);
		nic_original_read(&device->original, NULL);
		rc = inspect(&nic, &device->original, err);
		if (rc < 0)
			return error_wrap(err, rc, "device %s", device->offer);
	}
	return rc ?: check_losses(record, host, err);
}
