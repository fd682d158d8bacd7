#include "nic/attach_gid.h"

#include <sys/socket.h>

#include "nic/attach_lease.h"
#include "nic/find_link.h"
#include "sysfs/nodes.h"

/* RoCE peers mostly speak IPv4, so that is preferred. */
static bool choose_address(const json_t *addresses, struct ip *ret)
{
	bool chosen = false;

	for (size_t i = 0; i < json_array_size(addresses); i++) {
		struct ip address;

		if (ip_parse(json_string_value(json_array_get(addresses, i)) ?: "", &address) < 0)
			continue;
		if (!chosen || (address.family == AF_INET && ret->family != AF_INET))
			*ret = address;
		chosen = true;
	}
	return chosen;
}

/* MLNX_OFED shows a GID only to a thread in the namespace of its link. */
static int read_inside(const struct netns *pod, const struct gid_search *search, int *ret, struct error *err)
{
	AUTO(netns_leave) int outside = netns_enter(pod, err);

	return outside < 0 ? outside : sysfs_gid_index(search, ret, err);
}

/* Returns whether the description is to have a GID, and which address that is for. */
static bool wants_gid(const struct claimed_nic *nic, const struct nic_rdma *rdma, struct ip *ret)
{
	const struct found_rdma *first = rdma->devices;

	/* A bond's GIDs move from port to port. */
	return !nic->settings->interface.bond && first && first->sysfs_root && first->entry.roce &&
	       choose_address(nic->state.seen.addresses, ret);
}

int nic_find_gid(const struct claimed_nic *nic, const struct nic_rdma *rdma, const struct link *link,
		 int *ret, struct error *err)
{
	struct ip address;

	if (!wants_gid(nic, rdma, &address))
		return 0;

	const struct gid_search search = { .root = rdma->devices->sysfs_root,
					   .rdma = rdma->devices->entry.name,
					   .port = rdma->devices->entry.port ?: 1,
					   .address = &address,
					   .ifname = link->name,
					   .last = nic->state.seen.gid_index };
	int rc = read_inside(nic->pod, &search, ret, err);
	return rc ?: *ret < 0;
}

int attach_find_gid(const struct attach_pass *pass, struct attach_item *item, struct error *err)
{
	const struct attach_state *state = &item->nic.state;
	struct link link = item->link;
	struct ip address;

	if (item->gid_index >= 0 || !wants_gid(&item->nic, &item->rdma, &address))
		return 0;
	if (item->gid_due && clock_until(item->gid_due) > 0)
		return 1;

	/* With hostNetwork, the addresses are those of the link on the host. */
	int rc = link.index ? 0 : nic_find_link(&item->nic, &link, err);
	if (rc < 0)
		return rc == -ENODEV || rc == -ENOENT ? 0 : rc;
	rc = nic_find_gid(&item->nic, &item->rdma, &link, &item->gid_index, err);
	/* The kernel fills the table a moment after an address is added to a link that is up. */
	bool expected = (state->waiting || state->seen.gid_index >= 0 || attach_lease_is_new(item)) &&
			item->link.up && pass->mover.host;
	return rc > 0 ? expected : rc;
}
