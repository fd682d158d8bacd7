#include "netlink/autoconf.h"

#include <linux/rtnetlink.h>
#include <netinet/in.h>
#include <netlink/attr.h>
#include <netlink/msg.h>
#include <string.h>

#include "base/address.h"
#include "base/json.h"
#include "netlink/fields.h"
#include "netlink/link.h"

#define EVENTS_PER_DRAIN 1024

static int collect_address(struct nlmsghdr *reply, const void *index, json_t *list)
{
	const struct ifaddrmsg *header = nlmsg_data(reply);

	if (!nlmsg_valid_hdr(reply, sizeof(*header)))
		return -EBADMSG;

	uint32_t flags = attribute_number(nlmsg_find_attr(reply, sizeof(*header), IFA_FLAGS), 0);
	struct ip address = { AF_INET6, .prefix = header->ifa_prefixlen };

	/* SLAAC's have the flag of a template for temporary addresses, whether the kernel makes any or not.
	 */
	bool is_slaac = (flags & (IFA_F_MANAGETEMPADDR | IFA_F_PERMANENT)) == IFA_F_MANAGETEMPADDR;
	bool is_coming = header->ifa_scope == RT_SCOPE_LINK && flags & IFA_F_TENTATIVE;

	if (header->ifa_family != AF_INET6 || (int)header->ifa_index != *(const int *)index ||
	    flags & IFA_F_DADFAILED || !(is_slaac || is_coming))
		return 0;
	nla_memcpy(address.bytes, nlmsg_find_attr(reply, sizeof(*header), IFA_ADDRESS),
		   sizeof(address.bytes));
	json_array_append_new(
		list, json_pack("{ss sI}", "address", ip_cidr(&address).text, "flags", (json_int_t)flags));
	return 0;
}

int autoconf_addresses(struct netlink *route, int index, json_t **ret, bool *ret_tentative, struct error *err)
{
	const struct ifaddrmsg header = { .ifa_family = AF_INET6, .ifa_index = index };
	json_auto_t *found = NULL, *deprecated = json_array();
	const json_t *entry;
	size_t i;
	int rc = netlink_collect(route, netlink_message(RTM_GETADDR, NLM_F_DUMP, &header, sizeof(header)),
				 collect_address, &index, &found, err);

	if (rc < 0)
		return error_wrap(err, rc, "list addresses");
	*ret = json_array();
	*ret_tentative = false;
	json_array_foreach(found, i, entry) {
		json_int_t flags = json_int_at(entry, "flags", 0);

		if (flags & IFA_F_TENTATIVE)
			*ret_tentative = true;
		else
			json_array_append(flags & IFA_F_DEPRECATED ? deprecated : *ret,
					  json_at(entry, "address"));
	}
	json_array_extend(*ret, deprecated);
	return 0;
}

static int collect_router(struct nlmsghdr *reply, const void *index, json_t *list)
{
	const struct ndmsg *header = nlmsg_data(reply);
	struct ip address = { .family = AF_INET6 };

	if (!nlmsg_valid_hdr(reply, sizeof(*header)))
		return -EBADMSG;
	nla_memcpy(address.bytes, nlmsg_find_attr(reply, sizeof(*header), NDA_DST), sizeof(address.bytes));
	if (header->ndm_family == AF_INET6 && header->ndm_ifindex == *(const int *)index &&
	    header->ndm_flags & NTF_ROUTER && !(header->ndm_state & (NUD_FAILED | NUD_INCOMPLETE)) &&
	    ip_is_ipv6_link_local(&address))
		json_array_append_new(list, json_string(ip_text(&address).text));
	return 0;
}

int autoconf_routers(struct netlink *route, int index, json_t **ret, struct error *err)
{
	const struct ndmsg header = { .ndm_family = AF_INET6 };
	struct nl_msg *request = netlink_message(RTM_GETNEIGH, NLM_F_DUMP, &header, sizeof(header));

	nla_put_u32(request, NDA_IFINDEX, index);

	int rc = netlink_collect(route, request, collect_router, &index, ret, err);
	return rc < 0 ? error_wrap(err, rc, "list routers") : 0;
}

static int collect_if_equal(struct nlmsghdr *reply, const void *token, json_t *list)
{
	const struct nlattr *families =
		nlmsg_valid_hdr(reply, sizeof(struct ifinfomsg))
			? nlmsg_find_attr(reply, sizeof(struct ifinfomsg), IFLA_AF_SPEC)
			: NULL;
	const struct nlattr *present = attribute_in(attribute_in(families, AF_INET6), IFLA_INET6_TOKEN);

	if (present && nla_memcmp(present, token, sizeof(struct in6_addr)) == 0)
		json_array_append_new(list, json_true());
	return 0;
}

int autoconf_set_token(struct netlink *route, int index, const uint8_t token[static 8], struct error *err)
{
	struct in6_addr wanted = { 0 };
	json_auto_t *equal = NULL;

	memcpy(wanted.s6_addr + 8, token, 8);

	/* Setting it ends the addresses that were made from it, even if it stays the same. */
	int rc = netlink_collect(route, link_get_message(0, index), collect_if_equal, &wanted, &equal, err);
	if (rc < 0 || json_array_size(equal))
		return rc;

	struct nl_msg *request = link_message(RTM_SETLINK, 0, index);
	struct nlattr *families = nla_nest_start(request, IFLA_AF_SPEC);
	struct nlattr *ipv6 = nla_nest_start(request, AF_INET6);

	nla_put(request, IFLA_INET6_TOKEN, sizeof(wanted), &wanted);
	nla_nest_end(request, ipv6);
	nla_nest_end(request, families);
	return netlink_request(route, request, NULL, NULL, err);
}

int autoconf_watch(struct error *err)
{
	const struct sockaddr_nl groups = { AF_NETLINK,
					    .nl_groups = RTMGRP_IPV6_IFADDR | RTMGRP_IPV6_PREFIX };
	AUTO_FD int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE);

	if (fd < 0 || bind(fd, (const struct sockaddr *)&groups, sizeof(groups)) < 0)
		return error_sys(err, -errno, "watch the pod's IPv6 addresses");
	return TAKE_FD(fd);
}

void autoconf_drain(int fd)
{
	for (int i = 0; i < EVENTS_PER_DRAIN && (recv(fd, NULL, 0, 0) >= 0 || errno == ENOBUFS); i++)
		;
}
