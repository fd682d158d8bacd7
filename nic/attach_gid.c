/* The index that a link's address has in its RoCE port's GID table. */
#include <sys/socket.h>

#include "nic/attach_item.h"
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
static int read_inside(const struct attach_pass *pass, const struct gid_search *search, int *ret,
		       struct error *err)
{
	AUTO(netns_leave) int outside = netns_enter(pass->pod, err);

	return outside < 0 ? outside : sysfs_gid_index(search, ret, err);
}

int attach_find_gid(const struct attach_pass *pass, struct attach_item *item, struct error *err)
{
	const struct attach_state *state = &item->nic.state;
	const struct found_rdma *first = item->rdma.devices;
	struct link link = item->link;
	struct ip address;

	if (item->bond) /* A bond's GIDs move from port to port. */
		return 0;
	if (item->gid_index >= 0 || !first || !first->sysfs_root || !first->entry.roce ||
	    !choose_address(state->seen.addresses, &address))
		return 0;
	if (item->gid_due && clock_until(item->gid_due) > 0)
		return 1;

	/* With hostNetwork, the addresses are those of the link on the host. */
	int rc = link.index ? 0 : nic_find_link(&item->nic, &link, err);
	if (rc < 0)
		return rc == -ENODEV || rc == -ENOENT ? 0 : rc;

	const struct gid_search search = { .root = first->sysfs_root,
					   .rdma = first->entry.name,
					   .port = first->entry.port ?: 1,
					   .address = &address,
					   .ifname = link.name,
					   .last = state->seen.gid_index };
	rc = read_inside(pass, &search, &item->gid_index, err);
	/* The kernel fills the table a moment after an address is added to a link that is up. */
	bool expected = (state->waiting || state->seen.gid_index >= 0) && item->link.up && pass->mover.host;
	return rc ?: item->gid_index < 0 && expected;
}
