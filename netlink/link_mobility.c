#include "netlink/link_mobility.h"

#include <linux/rtnetlink.h>

#include "netlink/fields.h"
#include "netlink/link.h"

#define NETNS_IMMUTABLE 67 /* IFLA_NETNS_IMMUTABLE, of Linux 6.15 */

static int keep_immutable(struct nlmsghdr *reply, void *context)
{
	const struct nlattr *attribute = nlmsg_find_attr(reply, sizeof(struct ifinfomsg), NETNS_IMMUTABLE);

	*(int *)context = attribute ? attribute_number(attribute, 0) != 0 : -1;
	return 0;
}

int link_can_move(const struct netns *netns, int index, bool *ret, struct error *err)
{
	int immutable = -1;
	int rc =
		netlink_read(netns->route, link_get_message(0, index), keep_immutable, NULL, &immutable, err);

	/* Up to 6.12, the kernel refuses such a link before it sees that a move leads to where the link is.
	 */
	if (rc == 0 && immutable < 0) {
		struct nl_msg *request = link_message(RTM_SETLINK, 0, index);

		nla_put_u32(request, IFLA_NET_NS_FD, netns->fd);
		rc = netlink_request(netns->route, request, NULL, NULL, err);
		immutable = rc == -EINVAL;
		rc = immutable ? 0 : rc;
	}
	if (rc == 0)
		*ret = !immutable;
	return rc;
}
