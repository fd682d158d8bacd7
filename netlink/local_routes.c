#include "netlink/local_routes.h"

#include <linux/rtnetlink.h>
#include <netlink/attr.h>
#include <netlink/msg.h>

#include "base/address.h"
#include "netlink/fields.h"

static int collect(struct nlmsghdr *reply, const void *context, json_t *list)
{
	const struct rtmsg *header = nlmsg_data(reply);
	const int *index = context;

	if (!nlmsg_valid_hdr(reply, sizeof(*header)))
		return -EBADMSG;

	struct ip address = { .family = header->rtm_family };
	if (header->rtm_type == RTN_LOCAL && (address.family == AF_INET || address.family == AF_INET6) &&
	    (int)attribute_number(nlmsg_find_attr(reply, sizeof(*header), RTA_OIF), 0) == *index) {
		nla_memcpy(address.bytes, nlmsg_find_attr(reply, sizeof(*header), RTA_DST),
			   sizeof(address.bytes));
		json_array_append_new(list, json_string(ip_text(&address).text));
	}
	return 0;
}

int local_routes_list(struct netlink *route, int index, json_t **ret, struct error *err)
{
	const struct rtmsg header = { 0 };
	struct nl_msg *request = netlink_message(RTM_GETROUTE, NLM_F_DUMP, &header, sizeof(header));

	nla_put_u32(request, RTA_OIF, index);

	int rc = netlink_collect(route, request, collect, &index, ret, err);
	return rc < 0 ? error_wrap(err, rc, "list local routes") : 0;
}
