/* Links that go into a pod ahead of its hook: which may, and what becomes of them. */
#include "base/file.h"
#include "netlink/sysctl.h"
#include "nic/attach_item.h"
#include "nic/find_link.h"
#include "nic/restore.h"

/* The host keeps a link that it may be using until a container needs it. The hook may have to start a driver
 * again for a GUID, which would make the link anew. */
bool attach_may_move_early(const struct record_device *device)
{
	return nic_mode_of(device)->link == LINK_MOVED && !device->take_from_host &&
	       !device->settings.vf.guid && !device->original.lacked_guid;
}

/* A pin that is made in the daemon's container does not show on the node, and ends with that container. The
 * namespace could then die with the link in it. The kernel deletes a virtual link, and gives any other to the
 * machine's first namespace, which alone has the default neighbour settings. */
static bool is_sure_to_return(const struct link *link)
{
	return namespace_of(0, "mnt") == namespace_of(1, "mnt") ||
	       (!*link->kind && file_exists("/proc/sys/net/ipv4/neigh/default"));
}

/* Soft-RoCE dies when its link moves, and IPoIB when its RDMA device does. */
static bool is_tied_to_rdma(const struct attach_pass *pass, const struct attach_item *item)
{
	const struct nic_original *original = item->nic.original;

	for (size_t i = 0; i < original->rdma_count; i++)
		if (original->rdma[i].software)
			return true;
	for (size_t i = 0; i < item->rdma.count; i++)
		if (item->rdma.devices[i].entry.software)
			return true;
	return pass->mover.exclusive && original->link.other_type;
}

int attach_can_move_alone(const struct attach_pass *pass, const struct attach_item *item, struct error *err)
{
	struct link link;
	int rc = nic_find_link(&item->nic, &link, err);

	return rc ?: is_sure_to_return(&link) && !is_tied_to_rdma(pass, item);
}

int attach_read_defaults(struct attach_pass *pass, struct error *err)
{
	if (pass->defaults)
		return 0;

	AUTO(netns_leave) int outside = netns_enter(pass->pod, err);

	return outside < 0 ? outside : sysctl_hash_defaults(&pass->defaults, err);
}

int attach_pin_early(const struct claimed_nic *nic, struct error *err)
{
	AUTO(drop_netns) struct netns *sandbox = NULL;
	int rc = nic_open_pin(nic, &sandbox, err);

	if (rc < 0 || sandbox)
		return rc;
	rc = netns_open(nic->state.early, &sandbox, err);
	/* If the runtime has ended it, removing the daemon's pin makes the kernel return the link. */
	if (rc == -ENOENT)
		return 0;
	return rc ?: nic_pin(nic, sandbox, err);
}

static int return_if_early(const struct record *record, const struct record_device *device, struct error *err)
{
	AUTO(drop_netns) struct netns *host = NULL;
	AUTO(nic_close) struct claimed_nic nic = nic_of(record, device, NULL);
	int rc = nic_load_state(&nic, err);

	if (rc < 0 || !nic.state.early)
		return rc;
	rc = netns_open(NULL, &host, err);
	nic.host = host;
	nic.patience = &(struct patience){ 0 };
	rc = rc ?: nic_detach(&nic, err);
	return rc ?: 1;
}

int attach_return_one_early(const struct record *record, struct error *err)
{
	int rc = 0;

	for (size_t i = record->device_count; rc == 0 && i-- > 0;)
		rc = return_if_early(record, &record->devices[i], err);
	return rc;
}
