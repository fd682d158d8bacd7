#include "netlink/local_addresses.h"

#include <linux/rtnetlink.h>
#include <netlink/attr.h>
#include <netlink/msg.h>

#include "netlink/fields.h"

static int collect(struct nlmsghdr *reply, const void *context, json_t *list)
{
	const struct ifaddrmsg *header = nlmsg_data(reply);
	const struct ip *ip = context;

	if (!nlmsg_valid_hdr(reply, sizeof(*header)))
		return -EBADMSG;

	/* Where there are both, IFA_ADDRESS is the peer's. */
	const struct nlattr *own = nlmsg_find_attr(reply, sizeof(*header), IFA_LOCAL)
					   ?: nlmsg_find_attr(reply, sizeof(*header), IFA_ADDRESS);
	if (header->ifa_family == ip->family && own && nla_memcmp(own, ip->bytes, ip_size(ip)) == 0)
		json_array_append_new(list, json_true());
	return 0;
}

int local_address_exists(const struct ip *ip, struct error *err)
{
	const struct ifaddrmsg header = { .ifa_family = ip->family };
	AUTO(drop_netlink) struct netlink *route = NULL;
	json_auto_t *found = NULL;
	int rc = netlink_open(NETLINK_ROUTE, &route, err);

	if (rc < 0)
		return rc;

	struct nl_msg *request = netlink_message(RTM_GETADDR, NLM_F_DUMP, &header, sizeof(header));
	rc = netlink_collect(route, request, collect, ip, &found, err);
	return rc < 0 ? error_wrap(err, rc, "list the host's addresses") : json_array_size(found) > 0;
}
