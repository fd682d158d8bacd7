#include "netlink/bonding.h"

#include <linux/rtnetlink.h>

#include "base/text.h"
#include "netlink/fields.h"
#include "netlink/link.h"

#define ANNOUNCEMENTS 3 /* after a failover. A neighbour that misses them all keeps the dead port's MAC. */

enum { FAIL_OVER_MAC_NONE, FAIL_OVER_MAC_ACTIVE };

/* In the order of BOND_MODE_*, whose header clashes with <net/if.h>. */
static const char *const mode_names[] = { "balance-rr", "active-backup", "balance-xor", "broadcast",
					  "802.3ad",    "balance-tlb",   "balance-alb" };

struct bond_options {
	unsigned mode, fail_over_mac, miimon;
};

static struct bond_options options_of(const struct bonding *bonding)
{
	return (struct bond_options){ text_position(bonding->mode, mode_names, ARRAY_SIZE(mode_names)),
				      bonding->follows_active_port ? FAIL_OVER_MAC_ACTIVE
								   : FAIL_OVER_MAC_NONE,
				      bonding->miimon };
}

static int send_options(struct netlink *route, struct nl_msg *request, struct bond_options options,
			bool is_new, struct error *err)
{
	struct nlattr *info = nla_nest_start(request, IFLA_LINKINFO);

	nla_put_string(request, IFLA_INFO_KIND, "bond");

	struct nlattr *data = nla_nest_start(request, IFLA_INFO_DATA);
	if (is_new) {
		nla_put_u8(request, IFLA_BOND_MODE, options.mode);
		nla_put_u8(request, IFLA_BOND_FAIL_OVER_MAC, options.fail_over_mac);
		nla_put_u8(request, IFLA_BOND_NUM_PEER_NOTIF, ANNOUNCEMENTS);
	}
	nla_put_u32(request, IFLA_BOND_MIIMON, options.miimon);
	nla_nest_end(request, data);
	nla_nest_end(request, info);
	return netlink_request(route, request, NULL, NULL, err);
}

int bonding_create(struct netlink *route, const char *name, int mtu, const struct bonding *wanted,
		   struct error *err)
{
	struct nl_msg *request = link_message(RTM_NEWLINK, NLM_F_CREATE | NLM_F_EXCL, 0);

	nla_put_string(request, IFLA_IFNAME, name);
	nla_put_u32(request, IFLA_MTU, mtu);
	return send_options(route, request, options_of(wanted), true, err);
}

static int keep_options(struct nlmsghdr *reply, void *context)
{
	const struct nlattr *data =
		attribute_in(nlmsg_find_attr(reply, sizeof(struct ifinfomsg), IFLA_LINKINFO), IFLA_INFO_DATA);

	*(struct bond_options *)context =
		(struct bond_options){ attribute_number(attribute_in(data, IFLA_BOND_MODE), 0),
				       attribute_number(attribute_in(data, IFLA_BOND_FAIL_OVER_MAC), 0),
				       attribute_number(attribute_in(data, IFLA_BOND_MIIMON), 0) };
	return data ? 0 : -EBADMSG;
}

int bonding_mend(struct netlink *route, int index, const struct bonding *wanted, struct error *err)
{
	struct bond_options options = options_of(wanted), now = options;
	int rc = netlink_read(route, link_get_message(0, index), keep_options, NULL, &now, err);

	if (rc < 0 || now.mode != options.mode || now.fail_over_mac != options.fail_over_mac)
		return rc ?: 1;
	if (now.miimon == options.miimon)
		return 0;
	return send_options(route, link_message(RTM_NEWLINK, 0, index), options, false, err);
}
