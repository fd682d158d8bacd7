#include "netlink/bonding.h"

#include <linux/rtnetlink.h>

#include "base/text.h"
#include "netlink/fields.h"
#include "netlink/link.h"

#define ANNOUNCEMENTS 3 /* after a failover. A neighbour that misses them all keeps the dead port's MAC. */

/* In the order of the kernel's numbers, whose header clashes with <net/if.h>. */
#define NAMES(...) .names = ((const char *const[]){ __VA_ARGS__, NULL })

static const struct bond_option {
	const char *key;
	int attribute;
	bool changes_in_use;
	const char *const *names;
} known[] = {
	{ "mode", IFLA_BOND_MODE,
	  NAMES("balance-rr", "active-backup", "balance-xor", "broadcast", "802.3ad", "balance-tlb",
		"balance-alb") },
	{ "failOverMac", IFLA_BOND_FAIL_OVER_MAC, NAMES("none", "active", "follow") },
	{ "tlbDynamicLb", .attribute = IFLA_BOND_TLB_DYNAMIC_LB },
	{ "miimon", IFLA_BOND_MIIMON, .changes_in_use = true },
	{ "allPortsActive", IFLA_BOND_ALL_SLAVES_ACTIVE, .changes_in_use = true },
	{ "xmitHashPolicy", IFLA_BOND_XMIT_HASH_POLICY, .changes_in_use = true,
	  NAMES("layer2", "layer3+4", "layer2+3", "encap2+3", "encap3+4", "vlan+srcmac") },
};

/* A number for each known option, which is -1 if it is not given. */
struct bond_numbers {
	long long of[ARRAY_SIZE(known)];
};

static struct bond_numbers numbers_of(const json_t *options)
{
	struct bond_numbers numbers;

	for (size_t i = 0; i < ARRAY_SIZE(known); i++) {
		const json_t *value = json_object_get(options, known[i].key);

		numbers.of[i] = json_is_integer(value)   ? json_integer_value(value)
				: json_is_boolean(value) ? json_is_true(value)
							 : -1;
		for (int n = 0; known[i].names && known[i].names[n]; n++)
			if (text_equal(known[i].names[n], json_string_value(value)))
				numbers.of[i] = n;
	}
	return numbers;
}

static int send_options(struct netlink *route, struct nl_msg *request, struct bond_numbers numbers,
			bool is_new, struct error *err)
{
	struct nlattr *info = nla_nest_start(request, IFLA_LINKINFO);

	nla_put_string(request, IFLA_INFO_KIND, "bond");

	struct nlattr *data = nla_nest_start(request, IFLA_INFO_DATA);
	if (is_new)
		nla_put_u8(request, IFLA_BOND_NUM_PEER_NOTIF, ANNOUNCEMENTS);
	for (size_t i = 0; i < ARRAY_SIZE(known); i++) {
		if (numbers.of[i] >= 0 && known[i].attribute == IFLA_BOND_MIIMON)
			nla_put_u32(request, known[i].attribute, numbers.of[i]);
		else if (numbers.of[i] >= 0)
			nla_put_u8(request, known[i].attribute, numbers.of[i]);
	}
	nla_nest_end(request, data);
	nla_nest_end(request, info);
	return netlink_request(route, request, NULL, NULL, err);
}

int bonding_create(struct netlink *route, const char *name, int mtu, const json_t *options, struct error *err)
{
	struct nl_msg *request = link_message(RTM_NEWLINK, NLM_F_CREATE | NLM_F_EXCL, 0);

	nla_put_string(request, IFLA_IFNAME, name);
	nla_put_u32(request, IFLA_MTU, mtu);
	return send_options(route, request, numbers_of(options), true, err);
}

static int keep_options(struct nlmsghdr *reply, void *context)
{
	const struct nlattr *data =
		attribute_in(nlmsg_find_attr(reply, sizeof(struct ifinfomsg), IFLA_LINKINFO), IFLA_INFO_DATA);
	struct bond_numbers *now = context;

	for (size_t i = 0; i < ARRAY_SIZE(known); i++)
		now->of[i] = attribute_number(attribute_in(data, known[i].attribute), 0);
	return data ? 0 : -EBADMSG;
}

int bonding_mend(struct netlink *route, int index, const json_t *options, struct error *err)
{
	struct bond_numbers wanted = numbers_of(options), now = wanted;
	int rc = netlink_read(route, link_get_message(0, index), keep_options, NULL, &now, err);
	bool differs = false;

	for (size_t i = 0; rc == 0 && i < ARRAY_SIZE(known); i++) {
		if (wanted.of[i] == now.of[i])
			wanted.of[i] = -1;
		if (wanted.of[i] >= 0 && !known[i].changes_in_use)
			return 1;
		differs |= wanted.of[i] >= 0;
	}
	if (rc < 0 || !differs)
		return rc;
	return send_options(route, link_message(RTM_NEWLINK, 0, index), wanted, false, err);
}
