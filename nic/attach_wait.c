/* What comes some time after a link is configured: its carrier, and its address's entry in the GID table. */
#include <sys/socket.h>

#include "nic/attach_item.h"
#include "sysfs/nodes.h"

/* Both count from the start of the wait, for all devices at once. */
#define CARRIER_PATIENCE 2000
#define GID_PATIENCE 3000

bool attach_must_announce(const struct attach_item *item)
{
	return item->nic.state.waiting && nic_mode_brings_link(item->nic.mode) &&
	       item->nic.state.seen.addresses;
}

static bool has_carrier(const struct attach_pass *pass, struct attach_item *item)
{
	struct error ignored;

	/* Of a link that cannot be read, attach_pass_finish() tells. */
	return !attach_must_announce(item) || item->link.running ||
	       link_get(pass->pod->route, item->link.index, &item->link, &ignored) < 0 || item->link.running;
}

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

int attach_find_gid(const struct attach_pass *pass, struct attach_item *item, struct error *err)
{
	const struct attach_state *state = &item->nic.state;
	const struct found_rdma *first = item->rdma.devices;
	struct ip address;

	if (item->gid_index >= 0 || !first || !first->sysfs_root || !first->entry.roce ||
	    !choose_address(state->seen.addresses, &address))
		return 0;

	int rc = sysfs_gid_index(first->sysfs_root, first->entry.name, first->entry.port ?: 1, &address,
				 &item->gid_index, err);
	/* The kernel fills the table a moment after an address is added to a link that is up. */
	bool expected = (state->waiting || state->seen.gid_index >= 0) && item->link.up && pass->mover.host;
	return rc ?: item->gid_index < 0 && expected;
}

static bool has_gid(const struct attach_pass *pass, struct attach_item *item)
{
	struct error ignored;

	return attach_find_gid(pass, item, &ignored) <= 0;
}

bool attach_pass_must_wait(struct attach_pass *pass)
{
	for (size_t i = 0; i < pass->count; i++)
		if (!has_carrier(pass, &pass->items[i]) || !has_gid(pass, &pass->items[i]))
			return true;
	return false;
}

void attach_pass_wait(struct attach_pass *pass)
{
	msec_t start = clock_now();

	pass->waited = true;
	for (size_t i = 0; i < pass->count; i++) {
		while (!has_carrier(pass, &pass->items[i]) && clock_now() < start + CARRIER_PATIENCE)
			clock_sleep(POLL_INTERVAL);
		while (!has_gid(pass, &pass->items[i]) && clock_now() < start + GID_PATIENCE)
			clock_sleep(POLL_INTERVAL);
	}
}
