#include "netlink/statistics.h"

#include <linux/rtnetlink.h>
#include <netlink/attr.h>
#include <netlink/msg.h>

static int on_reply(struct nlmsghdr *reply, void *statistics)
{
	if (!nlmsg_valid_hdr(reply, sizeof(struct if_stats_msg)))
		return -EBADMSG;

	/* The struct grows with the kernel; nla_memcpy() copies the part that both know. */
	const struct nlattr *found = nlmsg_find_attr(reply, sizeof(struct if_stats_msg), IFLA_STATS_LINK_64);
	return nla_memcpy(statistics, found, sizeof(struct rtnl_link_stats64)) > 0 ? 0 : -ENODATA;
}

int link_statistics(struct netlink *route, int index, struct rtnl_link_stats64 *ret, struct error *err)
{
	const struct if_stats_msg header = { .ifindex = index,
					     .filter_mask = IFLA_STATS_FILTER_BIT(IFLA_STATS_LINK_64) };

	*ret = (struct rtnl_link_stats64){ 0 };
	return netlink_request(route, netlink_message(RTM_GETSTATS, 0, &header, sizeof(header)), on_reply,
			       ret, err);
}
