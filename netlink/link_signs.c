#include "netlink/link_signs.h"

#include <linux/nexthop.h>
#include <linux/rtnetlink.h>
#include <netinet/in.h>

#include "netlink/fields.h"

#define IPV6_PREFIX_METRIC 256 /* of the routes that the kernel adds for a link and its prefixes */

static struct nlattr *route_attribute(struct nlmsghdr *message, int type)
{
	return nlmsg_find_attr(message, sizeof(struct rtmsg), type);
}

static uint32_t hash_more(uint32_t hash, const void *data, size_t size)
{
	for (size_t i = 0; i < size; i++)
		hash = (hash ^ ((const uint8_t *)data)[i]) * 16777619;
	return hash;
}

uint32_t link_sign_key(struct nlmsghdr *message)
{
	const struct rtmsg *route = nlmsg_data(message);
	int type = message->nlmsg_type;

	if ((type == RTM_NEWNEXTHOP || type == RTM_DELNEXTHOP) &&
	    nlmsg_valid_hdr(message, sizeof(struct nhmsg)))
		return attribute_number(nlmsg_find_attr(message, sizeof(struct nhmsg), NHA_ID), 0);
	if ((type != RTM_NEWROUTE && type != RTM_DELROUTE) || !nlmsg_valid_hdr(message, sizeof(*route)))
		return 0;

	const struct nlattr *destination = route_attribute(message, RTA_DST);
	uint32_t table = attribute_number(route_attribute(message, RTA_TABLE), route->rtm_table);
	const uint8_t place[] = { route->rtm_family, route->rtm_dst_len, table,
				  table >> 8,        table >> 16,        table >> 24 };
	uint32_t hash = hash_more(2166136261, place, sizeof(place));

	return (destination ? hash_more(hash, nla_data(destination), nla_len(destination)) : hash) ?: 1;
}

/* SLAAC's addresses expire, and have a prefix of 64 bits. Only that shape tells them from leases if a daemon
 * made them, or a kernel before 5.18. */
bool address_is_slaac(struct nlmsghdr *message)
{
	const struct ifaddrmsg *address = nlmsg_data(message);

	return address->ifa_family == AF_INET6 && !(address->ifa_flags & IFA_F_PERMANENT) &&
	       address->ifa_prefixlen == 64;
}

static void parse_address(struct nlmsghdr *message, link_sign_fn *found, void *context)
{
	const struct ifaddrmsg *address = nlmsg_data(message);

	if (!nlmsg_valid_hdr(message, sizeof(*address)) || address->ifa_scope >= RT_SCOPE_LINK)
		return;
	if (!address_is_slaac(message) && (address->ifa_family == AF_INET || address->ifa_family == AF_INET6))
		found(&(struct link_sign){ .index = (int)address->ifa_index, .kind = SIGN_GLOBAL_ADDRESS },
		      context);
}

static bool is_ipv4_link_local(const struct nlattr *address)
{
	return ntohl(attribute_number(address, 0)) >> 16 == (169 << 8 | 254);
}

/* Whether a route other than a default one comes by itself: with the link, with an address, which is judged
 * as such, or with a router's advertisement. The kernel's mark is not enough, since anyone can use it. */
static bool comes_by_itself(struct nlmsghdr *message)
{
	const struct rtmsg *route = nlmsg_data(message);
	const struct nlattr *destination = route_attribute(message, RTA_DST);
	const struct nlattr *source = route_attribute(message, RTA_PREFSRC);
	const struct nlattr *cache = route_attribute(message, RTA_CACHEINFO);
	bool marked = route->rtm_protocol == RTPROT_KERNEL;
	struct rta_cacheinfo times = { 0 };
	struct in6_addr prefix = { 0 };

	if (route->rtm_protocol == RTPROT_RA || (marked && route->rtm_type != RTN_UNICAST))
		return true;
	if (route_attribute(message, RTA_GATEWAY) || route_attribute(message, RTA_VIA) ||
	    route_attribute(message, RTA_MULTIPATH))
		return false;
	/* The route of an IPv4 address looks like one that borrows its source from another link. Either shows
	 * use, unless it is link-local. The route of an IPv6 address has no source. */
	if (route->rtm_family != AF_INET6 || source)
		return marked && is_ipv4_link_local(source) && is_ipv4_link_local(destination);

	nla_memcpy(&prefix, destination, sizeof(prefix));
	nla_memcpy(&times, cache, sizeof(times));
	/* Before Linux 5.11, ff00::/8 does not have the mark. */
	if (!marked)
		return route->rtm_table == RT_TABLE_LOCAL && route->rtm_dst_len == 8 &&
		       IN6_IS_ADDR_MULTICAST(&prefix);
	return IN6_IS_ADDR_LINKLOCAL(&prefix) || times.rta_expires ||
	       attribute_number(route_attribute(message, RTA_PRIORITY), 0) == IPV6_PREFIX_METRIC;
}

static void parse_route(struct nlmsghdr *message, link_sign_fn *found, void *context)
{
	const struct rtmsg *route = nlmsg_data(message);

	if (!nlmsg_valid_hdr(message, sizeof(*route)) || route->rtm_flags & RTM_F_CLONED ||
	    (route->rtm_family != AF_INET && route->rtm_family != AF_INET6 && route->rtm_family != AF_MPLS))
		return;

	bool is_default = route->rtm_dst_len == 0 && route->rtm_type == RTN_UNICAST;

	if (!is_default && (route_attribute(message, RTA_NH_ID) || comes_by_itself(message)))
		return;

	const struct nlattr *hops = route_attribute(message, RTA_MULTIPATH);
	struct link_sign sign = { .index = (int)attribute_number(route_attribute(message, RTA_OIF), 0),
				  .kind = is_default ? SIGN_DEFAULT_ROUTE : SIGN_ROUTE,
				  .key = link_sign_key(message),
				  .source = attribute_number(route_attribute(message, RTA_PREFSRC), 0),
				  .multipath = hops };

	if (sign.index)
		found(&sign, context);
	for (struct rtnexthop *hop = NULL; (hop = multipath_next(hops, hop));) {
		sign.index = hop->rtnh_ifindex;
		found(&sign, context);
	}
}

/* A group has no link of its own: its members are objects too. */
static void parse_nexthop(struct nlmsghdr *message, link_sign_fn *found, void *context)
{
	struct link_sign sign = { .kind = SIGN_NEXTHOP, .key = link_sign_key(message) };

	if (sign.key)
		sign.index =
			(int)attribute_number(nlmsg_find_attr(message, sizeof(struct nhmsg), NHA_OIF), 0);
	if (sign.index)
		found(&sign, context);
}

void link_signs_parse(struct nlmsghdr *message, link_sign_fn *found, void *context)
{
	if (message->nlmsg_type == RTM_NEWADDR)
		parse_address(message, found, context);
	else if (message->nlmsg_type == RTM_NEWROUTE)
		parse_route(message, found, context);
	else if (message->nlmsg_type == RTM_NEWNEXTHOP)
		parse_nexthop(message, found, context);
}

struct sign_listener {
	link_sign_fn *found;
	void *context;
};

static int on_dumped(struct nlmsghdr *reply, void *context)
{
	const struct sign_listener *listener = context;

	link_signs_parse(reply, listener->found, listener->context);
	return 0;
}

int link_signs_dump(struct netlink *route, int index, unsigned kinds, link_sign_fn *found, void *context,
		    struct error *err)
{
	const struct {
		unsigned kinds;
		int type, filter;
		const void *header;
		size_t header_size;
	} dumps[] = {
		{ SIGN_BIT(SIGN_GLOBAL_ADDRESS), RTM_GETADDR, 0, &(struct ifaddrmsg){ .ifa_index = index },
		  sizeof(struct ifaddrmsg) },
		{ SIGN_BIT(SIGN_DEFAULT_ROUTE) | SIGN_BIT(SIGN_ROUTE), RTM_GETROUTE, RTA_OIF,
		  &(struct rtmsg){ 0 }, sizeof(struct rtmsg) },
		{ SIGN_BIT(SIGN_NEXTHOP), RTM_GETNEXTHOP, NHA_OIF, &(struct nhmsg){ 0 },
		  sizeof(struct nhmsg) },
	};

	for (size_t i = 0; i < ARRAY_SIZE(dumps); i++) {
		if (!(kinds & dumps[i].kinds))
			continue;

		struct nl_msg *request =
			netlink_message(dumps[i].type, NLM_F_DUMP, dumps[i].header, dumps[i].header_size);

		if (index && dumps[i].filter)
			nla_put_u32(request, dumps[i].filter, index);

		/* What an interrupted dump reported was true a moment ago, so it need not be taken back. */
		int rc = netlink_read(route, request, on_dumped, NULL,
				      &(struct sign_listener){ found, context }, err);

		/* Nexthop objects came with Linux 5.3. */
		if (rc < 0 && !(rc == -EOPNOTSUPP && dumps[i].type == RTM_GETNEXTHOP))
			return error_wrap(err, rc, "list the host's addresses and routes");
	}
	return 0;
}
