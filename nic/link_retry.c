#include "nic/link_retry.h"

#include <net/if_arp.h>

#include "base/text.h"

#define RESET_POLL 20

int link_in_reset(struct netlink *route, int index, int rc, struct error *err)
{
	struct error ignored;
	struct link link;

	if (rc == -ENODEV && link_get(route, index, &link, &ignored) != -ENODEV)
		return error_wrap(err, -EAGAIN, "its driver has detached the link");
	return rc == -EBUSY ? -EAGAIN : rc;
}

bool link_retry(int rc, struct patience *patience, struct error *err)
{
	if (rc != -EAGAIN || !patience)
		return false;
	if (patience_pause(patience, RESET_POLL))
		return true;
	error_prefix(err, "its driver was still busy, as in a reset, after %d s", DRIVER_PATIENCE / 1000);
	return false;
}

int link_bring_up(struct netlink *route, int index, struct patience *patience, struct error *err)
{
	int rc;

	do
		rc = link_in_reset(route, index, link_set_up(route, index, true, err), err);
	while (link_retry(rc, patience, err));
	return rc;
}

/* The reset that follows the PF's new MAC for a VF may have brought that to the link by now. */
static int set_unless_there(struct netlink *route, int index, const char *mac, struct error *err)
{
	struct link link;
	int rc = link_get(route, index, &link, err);

	return rc < 0 || text_equal(link.mac, mac) ? rc : link_set_address(route, index, mac, err);
}

static int try_mac(struct netlink *route, int index, const char *mac, struct error *err)
{
	int rc = set_unless_there(route, index, mac, err);

	if (rc == 0 || rc == -EAGAIN || rc == -ENODEV)
		return rc;

	/* Some drivers take a MAC only while down. igbvf refuses any once its PF has set one, and takes that
	 * at a reset, which going down causes. */
	rc = link_set_up(route, index, true, err);
	rc = rc ?: link_set_up(route, index, false, err);
	return rc ?: set_unless_there(route, index, mac, err);
}

int link_give_mac(struct netlink *route, int index, const char *mac, struct patience *patience,
		  struct error *err)
{
	struct link link;
	int rc = link_get(route, index, &link, err);

	/* Only Ethernet has a MAC to set; an IPoIB address follows from the GUID. */
	if (rc < 0 || !mac || link.type != ARPHRD_ETHER || text_equal(link.mac, mac))
		return rc;
	do
		rc = link_in_reset(route, index, try_mac(route, index, mac, err), err);
	while (link_retry(rc, patience, err));
	if (rc == 0 && link.up)
		rc = link_bring_up(route, index, patience, err);
	return rc < 0 ? error_wrap(err, rc, "give %s the MAC %s", link.name, mac) : 0;
}
