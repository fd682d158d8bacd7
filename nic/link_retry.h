/* Changing a link whose driver may be in a reset.
 *
 * Meanwhile iavf answers EBUSY or EAGAIN, and the kernel answers ENODEV for a link that its driver has
 * detached, as ice and mlx5 do while they recover. Here all three become -EAGAIN. */
#pragma once

#include "netlink/link.h"
#include "nic/patience.h"

/* rc and err are the outcome of a call on the link. Returns -EAGAIN if they tell of a reset, and else rc. */
int link_in_reset(struct netlink *route, int index, int rc, struct error *err);

/* Whether to make a call again. It pauses first, and if the time is up it says so in err:
 *
 *	do
 *		rc = link_in_reset(route, index, step(err), err);
 *	while (link_retry(rc, patience, err));
 *
 * A caller that has several links tries them all before each pause, and gives the steps no patience. */
bool link_retry(int rc, struct patience *patience, struct error *err);

int link_bring_up(struct netlink *route, int index, struct patience *patience, struct error *err);

/* Gives the link a MAC that its PF may have been given already. NULL changes nothing. */
int link_give_mac(struct netlink *route, int index, const char *mac, struct patience *patience,
		  struct error *err);
