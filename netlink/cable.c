#include "netlink/cable.h"

#include <linux/rtnetlink.h>
#include <netlink/attr.h>
#include <netlink/msg.h>

#include "netlink/link.h"

static struct nlattr *link_attribute(struct nlmsghdr *reply, int type)
{
	return nlmsg_valid_hdr(reply, sizeof(struct ifinfomsg))
		       ? nlmsg_find_attr(reply, sizeof(struct ifinfomsg), type)
		       : NULL;
}

static int on_changes(struct nlmsghdr *reply, void *count)
{
	const struct nlattr *found = link_attribute(reply, IFLA_CARRIER_CHANGES);

	return nla_memcpy(count, found, sizeof(uint32_t)) == sizeof(uint32_t) ? 0 : -ENODATA;
}

int cable_changes(struct netlink *route, int index, uint32_t *ret, struct error *err)
{
	return netlink_read(route, link_get_message(0, index), on_changes, NULL, ret, err);
}

static int on_vfs(struct nlmsghdr *reply, void *macs)
{
	struct nlattr *list = link_attribute(reply, IFLA_VFINFO_LIST), *vf;
	int left;

	if (!list)
		return 0;
	nla_for_each_nested(vf, list, left) {
		struct ifla_vf_mac given = { 0 };
		const uint8_t *mac = given.mac;

		if (nla_memcpy(&given, nla_find(nla_data(vf), nla_len(vf), IFLA_VF_MAC), sizeof(given)) > 0) {
			AUTO_FREE char *text = xasprintf("%02x:%02x:%02x:%02x:%02x:%02x", mac[0], mac[1],
							 mac[2], mac[3], mac[4], mac[5]);

			string_set_add(macs, text);
		}
	}
	return 0;
}

int cable_near_macs(struct netlink *route, int index, struct string_set *macs, struct error *err)
{
	AUTO_FREE struct link *links = NULL;
	size_t count = 0;
	int rc = link_list(route, &links, &count, err);

	if (rc < 0)
		return rc;
	for (size_t i = 0; i < count; i++) {
		if (*links[i].mac)
			string_set_add(macs, links[i].mac);
	}

	struct nl_msg *request = link_message(RTM_GETLINK, 0, index);
	nla_put_u32(request, IFLA_EXT_MASK, RTEXT_FILTER_VF | RTEXT_FILTER_SKIP_STATS);
	return netlink_read(route, request, on_vfs, NULL, macs, err);
}
