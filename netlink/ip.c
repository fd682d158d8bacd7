#include "netlink/ip.h"

#include <linux/lwtunnel.h>
#include <linux/nexthop.h>
#include <linux/rtnetlink.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>

#include "base/json.h"
#include "base/text.h"
#include "netlink/fields.h"
#include "netlink/ip_rule.h"
#include "netlink/link_signs.h"

#define MEMBER(type, name) 0, offsetof(struct type, name)
#define IPV6_ROUTE_METRIC 1024
#define FOREVER UINT32_MAX
#define TICKS_PER_SECOND 100 /* USER_HZ */

static const struct netlink_field address_fields[] = {
	/* On a point-to-point link, address is the peer's and local is ours. */
	{ "address", FIELD_CIDR, IFA_ADDRESS, .offset = offsetof(struct ifaddrmsg, ifa_prefixlen) },
	{ "local", FIELD_IP, .attribute = IFA_LOCAL },
	{ "broadcast", FIELD_IP, .attribute = IFA_BROADCAST },
	{ "label", FIELD_TEXT, .attribute = IFA_LABEL },
	{ "scope", FIELD_U8, MEMBER(ifaddrmsg, ifa_scope), RT_SCOPE_UNIVERSE },
	{ "flags", FIELD_U32, .attribute = IFA_FLAGS },
	{ "metric", FIELD_U32, .attribute = IFA_RT_PRIORITY },
	{ "protocol", FIELD_U8, .attribute = IFA_PROTO },
};

static const struct netlink_field route_fields[] = {
	{ "destination", FIELD_CIDR, RTA_DST, .offset = offsetof(struct rtmsg, rtm_dst_len) },
	{ "from", FIELD_CIDR, RTA_SRC, .offset = offsetof(struct rtmsg, rtm_src_len) },
	{ "source", FIELD_IP, .attribute = RTA_PREFSRC },
	{ "table", FIELD_U32, RTA_TABLE, .usual = RT_TABLE_MAIN },
	{ "metric", FIELD_U32, .attribute = RTA_PRIORITY },
	{ "preference", FIELD_U8, .attribute = RTA_PREF },
	{ "options", FIELD_BYTES, .attribute = RTA_METRICS },
	{ "onlink", FIELD_FLAG, MEMBER(rtmsg, rtm_flags), RTNH_F_ONLINK },
	{ "tos", FIELD_U8, MEMBER(rtmsg, rtm_tos), 0 },
	{ "scope", FIELD_U8, MEMBER(rtmsg, rtm_scope), RT_SCOPE_UNIVERSE },
	{ "protocol", FIELD_U8, MEMBER(rtmsg, rtm_protocol), RTPROT_BOOT },
	{ "type", FIELD_U8, MEMBER(rtmsg, rtm_type), RTN_UNICAST },
};

/* A route has these itself, or in each of its hops. */
static const struct netlink_field hop_fields[] = {
	{ "gateway", FIELD_IP, .attribute = RTA_GATEWAY },
	{ "via", FIELD_BYTES, .attribute = RTA_VIA },
	{ "realms", FIELD_U32, .attribute = RTA_FLOW },
	{ "encapType", FIELD_U16, .attribute = RTA_ENCAP_TYPE },
	{ "encap", FIELD_BYTES, .attribute = RTA_ENCAP | NLA_F_NESTED },
};
static const struct netlink_layout hop_layout = LAYOUT(struct rtnexthop, hop_fields);

static const struct netlink_field nexthop_fields[] = {
	{ "id", FIELD_U32, .attribute = NHA_ID },
	{ "family", FIELD_U8, MEMBER(nhmsg, nh_family), AF_UNSPEC },
	{ "protocol", FIELD_U8, MEMBER(nhmsg, nh_protocol), RTPROT_UNSPEC },
	{ "onlink", FIELD_FLAG, MEMBER(nhmsg, nh_flags), RTNH_F_ONLINK },
	{ "gateway", FIELD_IP, .attribute = NHA_GATEWAY },
	{ "encapType", FIELD_U16, .attribute = NHA_ENCAP_TYPE },
	{ "encap", FIELD_BYTES, .attribute = NHA_ENCAP | NLA_F_NESTED },
	{ "group", FIELD_BYTES, .attribute = NHA_GROUP },
	{ "groupType", FIELD_U16, .attribute = NHA_GROUP_TYPE },
};

static const struct netlink_field resilient_fields[] = {
	{ "buckets", FIELD_U16, .attribute = NHA_RES_GROUP_BUCKETS },
	{ "idleTimer", FIELD_U32, NHA_RES_GROUP_IDLE_TIMER, .usual = UINT32_MAX },
	{ "unbalancedTimer", FIELD_U32, .attribute = NHA_RES_GROUP_UNBALANCED_TIMER },
};
static const struct netlink_layout resilient_layout = LAYOUT(struct nhmsg, resilient_fields);

static const struct netlink_field neighbor_fields[] = {
	{ "destination", FIELD_IP, .attribute = NDA_DST },
	{ "hardwareAddr", FIELD_BYTES, .attribute = NDA_LLADDR },
	{ "state", FIELD_U16, MEMBER(ndmsg, ndm_state), NUD_PERMANENT },
	{ "flags", FIELD_U8, MEMBER(ndmsg, ndm_flags), 0 },
	{ "protocol", FIELD_U8, .attribute = NDA_PROTOCOL },
};

bool ip_at(const json_t *entry, const char *key, struct ip *ret)
{
	const char *text = json_text_at(entry, key);

	return text && ip_parse(text, ret) == 0;
}

bool ip_own_address(const json_t *address, struct ip *ret)
{
	return ip_at(address, "local", ret) || ip_at(address, "address", ret);
}

bool ip_rule_is_from(const json_t *rule, const struct ip *address)
{
	struct ip source;

	return ip_at(rule, "source", &source) && source.prefix > 0 && ip_contains(&source, address);
}

json_int_t ip_route_table(const json_t *route)
{
	return json_int_at(route, "table", RT_TABLE_MAIN);
}

bool ip_route_is_default(const json_t *route)
{
	struct ip destination;

	return ip_at(route, "destination", &destination) && destination.prefix == 0;
}

bool ip_route_is_advertised(const json_t *route)
{
	return json_int_at(route, "protocol", 0) == RTPROT_RA;
}

json_int_t ip_route_metric(const json_t *route)
{
	struct ip destination;
	bool ipv6 = ip_at(route, "destination", &destination) && destination.family == AF_INET6;

	return json_int_at(route, "metric", 0) ?: ipv6 ? IPV6_ROUTE_METRIC : 0;
}

void ip_route_pack_options(json_t *route)
{
	static const char *const keys[] = { [RTAX_MTU] = "mtu", [RTAX_ADVMSS] = "advmss" };
	AUTO_FREE char *text = NULL;

	for (size_t type = 0; type < ARRAY_SIZE(keys); type++) {
		if (!keys[type] || !json_at(route, keys[type]))
			continue;

		const struct {
			struct nlattr header;
			uint32_t value;
		} option = { { sizeof(option), type }, json_int_at(route, keys[type], 0) };

		text_append(&text, ":", "%s", hwaddr_text((const uint8_t *)&option, sizeof(option)).text);
		json_object_del(route, keys[type]);
	}
	json_set_text(route, "options", text);
}

json_t *ip_route_lasting_copy(const json_t *route)
{
	json_t *copy = json_deep_copy(route), *hops = json_at(copy, "hops");

	for (size_t i = json_array_size(hops); i-- > 0;)
		if (json_at(json_array_get(hops, i), "index"))
			json_array_remove(hops, i);
	if (json_array_size(hops) == 1)
		json_object_update(copy, json_array_get(hops, 0));
	if (json_array_size(hops) <= 1)
		json_object_del(copy, "hops");
	json_object_del(copy, "weight");
	json_object_del(copy, "expiresSeconds");
	if (ip_route_is_advertised(copy))
		json_object_del(copy, "protocol");
	return copy;
}

static bool read_host_address(struct nlmsghdr *reply, int index, json_t *entry)
{
	const struct ifaddrmsg *header = nlmsg_data(reply);
	const struct nlattr *times = nlmsg_find_attr(reply, sizeof(*header), IFA_CACHEINFO);
	uint32_t origin = attribute_number(nlmsg_find_attr(reply, sizeof(*header), IFA_PROTO), 0);
	json_int_t flags =
		json_int_at(entry, "flags", 0) & (IFA_F_NODAD | IFA_F_NOPREFIXROUTE | IFA_F_MANAGETEMPADDR |
						  IFA_F_HOMEADDRESS | IFA_F_MCAUTOJOIN);
	bool permanent = header->ifa_flags & IFA_F_PERMANENT;
	const char *label = json_text_at(entry, "label");
	struct ifa_cacheinfo left = { .ifa_prefered = FOREVER, .ifa_valid = FOREVER };
	struct ip address, local;

	if ((int)header->ifa_index != index || !ip_at(entry, "address", &address) ||
	    origin == IFAPROT_KERNEL_LL ||
	    (address.family == AF_INET6 && header->ifa_flags & IFA_F_TEMPORARY))
		return false;
	if (address_is_slaac(reply))
		json_object_set_new(entry, "slaac", json_true());
	if (header->ifa_flags & IFA_F_DADFAILED)
		json_object_set_new(entry, "duplicate", json_true());

	if (ip_at(entry, "local", &local) && ip_compare(&local, &address) == 0)
		json_object_del(entry, "local");
	if (label && !strchr(label, ':'))
		json_object_del(entry, "label");
	json_object_del(entry, "flags");
	if (flags)
		json_object_set_new(entry, "flags", json_integer(flags));
	nla_memcpy(&left, times, sizeof(left));
	if (!permanent) {
		/* A router may say "forever", with which the address would return as a permanent one. */
		left.ifa_valid = MIN(left.ifa_valid ?: 1, FOREVER - 1);
		left.ifa_prefered = MIN(left.ifa_prefered, left.ifa_valid);
		json_object_set_new(entry, "validSeconds", json_integer(left.ifa_valid));
	}
	/* Of a permanent IPv4 address, only the flag tells. */
	if (header->ifa_flags & IFA_F_DEPRECATED)
		left.ifa_prefered = 0;
	if (left.ifa_prefered != FOREVER)
		json_object_set_new(entry, "preferredSeconds", json_integer(left.ifa_prefered));
	return true;
}

static bool read_address(struct nlmsghdr *reply, int index, json_t *entry)
{
	return read_host_address(reply, index, entry) && !json_at(entry, "slaac");
}

static int write_address(struct nl_msg *request, int index, const json_t *entry)
{
	const struct ifa_cacheinfo times = { .ifa_valid = json_int_at(entry, "validSeconds", FOREVER),
					     .ifa_prefered =
						     json_int_at(entry, "preferredSeconds", FOREVER) };
	struct ifaddrmsg *header = nlmsg_data(nlmsg_hdr(request));
	struct ip address;

	header->ifa_index = index;
	if (!json_at(entry, "local") && ip_at(entry, "address", &address))
		nla_put(request, IFA_LOCAL, ip_size(&address), address.bytes);
	return nla_put(request, IFA_CACHEINFO, sizeof(times), &times);
}

/* The kernel takes these back as it reports them. Of a BPF program, for one, it gives only the name. */
static void check_encap(const json_t *hop, json_t *entry)
{
	json_int_t type = json_int_at(hop, "encapType", LWTUNNEL_ENCAP_NONE);
	bool known = type == LWTUNNEL_ENCAP_MPLS || type == LWTUNNEL_ENCAP_IP || type == LWTUNNEL_ENCAP_IP6 ||
		     type == LWTUNNEL_ENCAP_ILA || type == LWTUNNEL_ENCAP_SEG6 || type == LWTUNNEL_ENCAP_RPL;

	if (type != LWTUNNEL_ENCAP_NONE && !(known && json_at(hop, "encap")))
		json_object_set_new(entry, "unsupported",
				    json_sprintf("an encapsulation of type %lld", type));
}

/* Marks the entry if one of the attributes is not in its table, and is not handled apart. */
static void check_route_attributes(struct nlattr *first, int size, const struct netlink_layout *layout,
				   json_t *entry)
{
	struct nlattr *attribute;
	int left;

	nla_for_each_attr(attribute, first, size, left) {
		int type = nla_type(attribute);

		if (type != RTA_OIF && type != RTA_MULTIPATH && type != RTA_NH_ID && type != RTA_CACHEINFO &&
		    type != RTA_EXPIRES && type != RTA_PAD && !fields_have(layout, type) &&
		    !fields_have(&hop_layout, type))
			json_object_set_new(entry, "unsupported",
					    json_sprintf("the netlink attribute %d", type));
	}
}

/* A hop through another link has that link's index. Returns whether any hop is through this one. */
static bool read_hops(const struct nlattr *multipath, int index, json_t *entry)
{
	bool ours = false;

	for (struct rtnexthop *hop = NULL; (hop = multipath_next(multipath, hop));) {
		struct nlattr *attributes = (struct nlattr *)RTNH_DATA(hop);
		int size = hop->rtnh_len - (int)sizeof(*hop);
		json_t *item = json_pack("{s:i}", "weight", hop->rtnh_hops + 1);

		fields_read_attributes(&hop_layout, attributes, size, item);
		check_route_attributes(attributes, size, &hop_layout, entry);
		check_encap(item, entry);
		if (hop->rtnh_flags & RTNH_F_ONLINK)
			json_object_set_new(item, "onlink", json_true());
		if (hop->rtnh_ifindex == index)
			ours = true;
		else
			json_object_set_new(item, "index", json_integer(hop->rtnh_ifindex));
		json_array_append_new(json_ensure_array(entry, "hops"), item);
	}
	return ours;
}

static struct nlattr *route_attribute(struct nlmsghdr *reply, int type)
{
	return nlmsg_find_attr(reply, sizeof(struct rtmsg), type);
}

/* Returns whether it is worth keeping, and in *ours whether it leaves through the link. */
static bool read_any_route(struct nlmsghdr *reply, int index, json_t *entry, bool *ours)
{
	static const struct netlink_layout layout = LAYOUT(struct rtmsg, route_fields);
	const struct rtmsg *header = nlmsg_data(reply);
	struct nlattr *attributes = nlmsg_attrdata(reply, sizeof(*header));
	int size = nlmsg_attrlen(reply, sizeof(*header));
	int link = (int)attribute_number(route_attribute(reply, RTA_OIF), 0);
	uint32_t nexthop = attribute_number(route_attribute(reply, RTA_NH_ID), 0);
	const char *destination = json_text_at(entry, "destination");
	struct rta_cacheinfo times = { 0 };

	if (header->rtm_flags & RTM_F_CLONED)
		return false;
	/* Other routes marked as the kernel's are kept: network managers add theirs with that mark. */
	if (header->rtm_protocol == RTPROT_KERNEL &&
	    (header->rtm_type != RTN_UNICAST || text_equal(destination, "fe80::/64")))
		return false;
	nla_memcpy(&times, route_attribute(reply, RTA_CACHEINFO), sizeof(times));
	if (times.rta_expires < 0)
		return false;
	if (times.rta_expires)
		json_object_set_new(entry, "expiresSeconds",
				    json_integer(times.rta_expires / TICKS_PER_SECOND ?: 1));
	if (!destination)
		json_set_text(entry, "destination", header->rtm_family == AF_INET ? "0.0.0.0/0" : "::/0");
	if (nexthop)
		json_object_set_new(entry, "nexthop", json_integer(nexthop));
	if (link && link != index)
		json_object_set_new(entry, "index", json_integer(link));
	fields_read_attributes(&hop_layout, attributes, size, entry);
	check_route_attributes(attributes, size, &layout, entry);
	check_encap(entry, entry);
	*ours = read_hops(route_attribute(reply, RTA_MULTIPATH), index, entry) || link == index;
	return true;
}

static bool read_route(struct nlmsghdr *reply, int index, json_t *entry)
{
	bool ours;

	return read_any_route(reply, index, entry, &ours) && ours && !ip_route_is_advertised(entry);
}

/* With nexthop_compat_mode off, only the dump's filter tells that a nexthop object's route is the link's. */
static bool read_host_route(struct nlmsghdr *reply, int index, json_t *entry)
{
	bool ours;

	if (!read_any_route(reply, index, entry, &ours))
		return false;
	if (((const struct rtmsg *)nlmsg_data(reply))->rtm_family == AF_MPLS) {
		json_set_text(entry, "destination", "an MPLS label");
		json_set_text(entry, "unsupported", "a family other than IPv4 and IPv6");
	}
	if (!ours && json_at(entry, "nexthop"))
		json_object_set_new(entry, "index", json_integer(0));
	return ours || json_at(entry, "nexthop");
}

static bool read_sourced_route(struct nlmsghdr *reply, int index, json_t *entry)
{
	bool ours;

	if (!read_any_route(reply, index, entry, &ours) || ours || ip_route_is_advertised(entry))
		return false;
	if (!json_at(entry, "index"))
		json_object_set_new(entry, "index", json_integer(0));
	return true;
}

static int write_expiry(struct nl_msg *request, const json_t *entry)
{
	json_int_t seconds = json_int_at(entry, "expiresSeconds", 0);

	return seconds ? nla_put_u32(request, RTA_EXPIRES, seconds) : 0;
}

static int write_route(struct nl_msg *request, int index, const json_t *entry)
{
	const json_t *hops = json_at(entry, "hops"), *item;
	struct error ignored;
	size_t i;

	if (write_expiry(request, entry) < 0 || fields_write(&hop_layout, entry, request, &ignored) < 0)
		return -1;
	if (!hops)
		return nla_put_u32(request, RTA_OIF, index);

	struct nlattr *multipath = nla_nest_start(request, RTA_MULTIPATH);
	json_array_foreach(hops, i, item) {
		struct rtnexthop *hop = nlmsg_reserve(request, sizeof(*hop), NLMSG_ALIGNTO);

		if (!hop || fields_write(&hop_layout, item, request, &ignored) < 0)
			return -1;
		*hop = (struct rtnexthop){ .rtnh_len = (char *)nlmsg_tail(nlmsg_hdr(request)) - (char *)hop,
					   .rtnh_flags = json_true_at(item, "onlink") ? RTNH_F_ONLINK : 0,
					   .rtnh_hops = json_int_at(item, "weight", 1) - 1,
					   .rtnh_ifindex = json_int_at(item, "index", index) };
	}
	return multipath ? nla_nest_end(request, multipath) : -1;
}

static int write_host_route(struct nl_msg *request, int index, const json_t *entry)
{
	json_int_t nexthop = json_int_at(entry, "nexthop", 0);

	if (!nexthop)
		return write_route(request, json_int_at(entry, "index", index), entry);
	return write_expiry(request, entry) < 0 ? -1 : nla_put_u32(request, RTA_NH_ID, nexthop);
}

static bool read_nexthop(struct nlmsghdr *reply, int index, json_t *entry)
{
	const struct nlattr *resilient = nlmsg_find_attr(reply, sizeof(struct nhmsg), NHA_RES_GROUP);
	const struct nlattr *group = nlmsg_find_attr(reply, sizeof(struct nhmsg), NHA_GROUP);
	int link = (int)attribute_number(nlmsg_find_attr(reply, sizeof(struct nhmsg), NHA_OIF), 0);

	for (size_t i = 0; group && i < nla_len(group) / sizeof(struct nexthop_grp); i++)
		json_array_append_new(json_ensure_array(entry, "members"),
				      json_integer(((const struct nexthop_grp *)nla_data(group))[i].id));
	if (group && !json_at(entry, "group"))
		json_set_text(entry, "unsupported", "too many members");
	if (resilient)
		fields_read_attributes(&resilient_layout, nla_data(resilient), nla_len(resilient),
				       json_ensure_object(entry, "resilient"));
	if (link && link != index)
		json_object_set_new(entry, "index", json_integer(link));
	check_encap(entry, entry);
	return link || group;
}

static int write_nexthop(struct nl_msg *request, int index, const json_t *entry)
{
	const json_t *resilient = json_at(entry, "resilient");
	struct error ignored;

	if (!json_at(entry, "group"))
		return nla_put_u32(request, NHA_OIF, index);
	if (!resilient)
		return 0;

	struct nlattr *nest = nla_nest_start(request, NHA_RES_GROUP | NLA_F_NESTED);
	return !nest || fields_write(&resilient_layout, resilient, request, &ignored) < 0
		       ? -1
		       : nla_nest_end(request, nest);
}

static bool read_neighbor(struct nlmsghdr *reply, int index, json_t *entry)
{
	const struct ndmsg *header = nlmsg_data(reply);

	return header->ndm_ifindex == index && json_at(entry, "destination") &&
	       (header->ndm_state & NUD_PERMANENT || header->ndm_flags & (NTF_PROXY | NTF_EXT_LEARNED));
}

static int write_neighbor(struct nl_msg *request, int index, const json_t *entry)
{
	struct ndmsg *header = nlmsg_data(nlmsg_hdr(request));

	(void)entry;
	header->ndm_ifindex = index;
	return 0;
}

static const struct kind {
	const char *key, *noun;
	int add, remove, list; /* message types */
	int add_flags;
	int filter; /* the attribute that limits a dump to one link */
	struct netlink_layout layout;
	/* What the table cannot say. read returns whether to keep the entry. */
	bool (*read)(struct nlmsghdr *reply, int index, json_t *entry);
	int (*write)(struct nl_msg *request, int index, const json_t *entry);
} kinds[] = {
	[IP_ADDRESSES] = { "addresses", "address", RTM_NEWADDR, RTM_DELADDR, RTM_GETADDR, NLM_F_EXCL, 0,
			   LAYOUT(struct ifaddrmsg, address_fields), read_address, write_address },
	[IP_ROUTES] = { "routes", "route", RTM_NEWROUTE, RTM_DELROUTE, RTM_GETROUTE, NLM_F_APPEND, RTA_OIF,
			LAYOUT(struct rtmsg, route_fields), read_route, write_route },
	[IP_RULES] = { .key = "rules", .noun = "rule" }, /* see netlink/ip_rule.h */
	[IP_NEIGHBORS] = { "neighbors", "neighbour", RTM_NEWNEIGH, RTM_DELNEIGH, RTM_GETNEIGH, NLM_F_REPLACE,
			   NDA_IFINDEX, LAYOUT(struct ndmsg, neighbor_fields), read_neighbor,
			   write_neighbor },
	[IP_PROXY_NEIGHBORS] = { "proxyNeighbors", "proxy neighbour", RTM_NEWNEIGH, RTM_DELNEIGH,
				 RTM_GETNEIGH, NLM_F_REPLACE, NDA_IFINDEX,
				 LAYOUT(struct ndmsg, neighbor_fields), read_neighbor, write_neighbor },
	[IP_NEXTHOPS] = { "nexthops", "nexthop", RTM_NEWNEXTHOP, RTM_DELNEXTHOP, RTM_GETNEXTHOP, NLM_F_EXCL,
			  NHA_OIF, LAYOUT(struct nhmsg, nexthop_fields), read_nexthop, write_nexthop },
	[IP_HOST_ADDRESSES] = { "addresses", "address", RTM_NEWADDR, RTM_DELADDR, RTM_GETADDR, NLM_F_EXCL, 0,
				LAYOUT(struct ifaddrmsg, address_fields), read_host_address, write_address },
	[IP_HOST_ROUTES] = { "routes", "route", RTM_NEWROUTE, RTM_DELROUTE, RTM_GETROUTE, NLM_F_APPEND,
			     RTA_OIF, LAYOUT(struct rtmsg, route_fields), read_host_route, write_host_route },
};

const char *ip_kind_key(enum ip_kind kind)
{
	return kinds[kind].key;
}

struct query {
	const struct kind *kind;
	int index;
	const json_t *wanted; /* the addresses or destinations by which routes of any link are picked */
};

/* Every header starts with the address family. */
static uint8_t *family_of(struct nlmsghdr *message)
{
	return nlmsg_data(message);
}

static int collect(struct nlmsghdr *reply, const void *context, json_t *list)
{
	const struct query *query = context;
	json_auto_t *entry = json_object();

	if (fields_read(&query->kind->layout, reply, entry) < 0)
		return -EBADMSG;
	if (*family_of(reply) != AF_INET && *family_of(reply) != AF_INET6 &&
	    query->kind != &kinds[IP_NEXTHOPS] &&
	    !(*family_of(reply) == AF_MPLS && query->kind == &kinds[IP_HOST_ROUTES]))
		return 0;
	if (query->kind->read(reply, query->index, entry))
		json_array_append(list, entry);
	return 0;
}

/* This sees every route of the host, so it builds nothing for those that it passes over. */
static int collect_sourced(struct nlmsghdr *reply, const void *context, json_t *list)
{
	const struct query *query = context;
	const json_t *address;
	struct ip own;
	size_t i;

	if (!nlmsg_valid_hdr(reply, sizeof(struct rtmsg)))
		return -EBADMSG;

	const struct nlattr *source = route_attribute(reply, RTA_PREFSRC);

	json_array_foreach(source ? query->wanted : NULL, i, address) {
		if (!ip_own_address(address, &own) || nla_memcmp(source, own.bytes, ip_size(&own)) != 0)
			continue;

		json_auto_t *entry = json_object();

		fields_read(&query->kind->layout, reply, entry);
		if (read_sourced_route(reply, query->index, entry))
			json_array_append(list, entry);
		break;
	}
	return 0;
}

/* Likewise. */
static int collect_by_destination(struct nlmsghdr *reply, const void *context, json_t *list)
{
	const struct query *query = context;
	const struct rtmsg *header = nlmsg_data(reply);

	if (!nlmsg_valid_hdr(reply, sizeof(*header)))
		return -EBADMSG;

	struct ip destination = { .family = header->rtm_family, .prefix = header->rtm_dst_len };

	nla_memcpy(destination.bytes, route_attribute(reply, RTA_DST), sizeof(destination.bytes));
	if ((destination.family != AF_INET && destination.family != AF_INET6) ||
	    !json_object_get(query->wanted, ip_cidr(&destination).text))
		return 0;

	json_auto_t *entry = json_object();

	fields_read(&query->kind->layout, reply, entry);
	if (read_sourced_route(reply, query->index, entry))
		json_array_append(list, entry);
	return 0;
}

static int collect_of_table(struct nlmsghdr *reply, const void *table, json_t *list)
{
	json_auto_t *entry = json_object();

	if (fields_read(&kinds[IP_HOST_ROUTES].layout, reply, entry) < 0)
		return -EBADMSG;
	if (ip_route_table(entry) == *(const json_int_t *)table && read_sourced_route(reply, -1, entry))
		json_array_append(list, entry);
	return 0;
}

static struct nl_msg *empty_message(const struct kind *kind, int type, int flags)
{
	static const uint8_t zeros[16];

	return netlink_message(type, flags, zeros, kind->layout.header_size);
}

int ip_list(struct netlink *route, enum ip_kind kind, int index, json_t **ret, struct error *err)
{
	if (kind == IP_RULES)
		return ip_rule_list(route, ret, err);

	const struct query query = { &kinds[kind], index, NULL };
	struct nl_msg *request = empty_message(query.kind, query.kind->list, NLM_F_DUMP);

	if (query.kind->list == RTM_GETADDR)
		((struct ifaddrmsg *)nlmsg_data(nlmsg_hdr(request)))->ifa_index = index;
	if (kind == IP_PROXY_NEIGHBORS)
		((struct ndmsg *)nlmsg_data(nlmsg_hdr(request)))->ndm_flags = NTF_PROXY;
	if (query.kind->filter && index)
		nla_put_u32(request, query.kind->filter, index);

	int rc = netlink_collect(route, request, collect, &query, ret, err);
	return rc < 0 ? error_wrap(err, rc, "list %s", query.kind->key) : 0;
}

int ip_list_sourced_routes(struct netlink *route, int index, const json_t *addresses, json_t **ret,
			   struct error *err)
{
	const struct query query = { &kinds[IP_HOST_ROUTES], index, addresses };
	int rc = netlink_collect(route, empty_message(query.kind, RTM_GETROUTE, NLM_F_DUMP), collect_sourced,
				 &query, ret, err);

	return rc < 0 ? error_wrap(err, rc, "list routes") : 0;
}

int ip_list_routes_to(struct netlink *route, const json_t *destinations, json_t **ret, struct error *err)
{
	const struct query query = { &kinds[IP_HOST_ROUTES], -1, destinations };
	int rc = netlink_collect(route, empty_message(query.kind, RTM_GETROUTE, NLM_F_DUMP),
				 collect_by_destination, &query, ret, err);

	return rc < 0 ? error_wrap(err, rc, "list routes") : 0;
}

int ip_list_table(struct netlink *route, int family, json_int_t table, json_t **ret, struct error *err)
{
	struct nl_msg *request = empty_message(&kinds[IP_HOST_ROUTES], RTM_GETROUTE, NLM_F_DUMP);

	*family_of(nlmsg_hdr(request)) = family;
	nla_put_u32(request, RTA_TABLE, table);

	int rc = netlink_collect(route, request, collect_of_table, &table, ret, err);
	if (rc == -ENOENT)
		*ret = json_array();
	return rc < 0 && rc != -ENOENT ? error_wrap(err, rc, "list the routes of table %lld", table) : 0;
}

static int send_entry(struct netlink *route, const struct kind *kind, struct nl_msg *request, int index,
		      const json_t *entry, struct error *err)
{
	int rc = fields_write(&kind->layout, entry, request, err);
	struct ip ip;

	if (rc == 0 && json_at(entry, "gateway") && !ip_at(entry, "gateway", &ip))
		rc = error_set(err, -EINVAL, "gateway is not valid");

	if (ip_at(entry, "address", &ip) || ip_at(entry, "destination", &ip) || ip_at(entry, "source", &ip))
		*family_of(nlmsg_hdr(request)) = ip.family;
	if (rc == 0 && kind->write(request, index, entry) < 0)
		rc = error_set(err, -EMSGSIZE, "it is too large");
	rc = rc ?: netlink_request(route, TAKE(request), NULL, NULL, err);
	nlmsg_free(request);
	return rc;
}

static int blame(struct error *err, int code, const char *verb, const struct kind *kind, const json_t *entry)
{
	static const char *const keys[] = { "address", "destination", "gateway", "source" };
	AUTO_FREE char *words = xstrdup(kind->noun);

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
		const char *value = json_text_at(entry, keys[i]);

		if (value)
			text_append(&words, " ", "%s%s%s", i < 2 ? "" : keys[i], i < 2 ? "" : " ", value);
	}
	return error_wrap(err, code, "%s %s", verb, words);
}

int ip_entry_add(struct netlink *route, enum ip_kind kind, int index, const json_t *entry, struct error *err)
{
	const struct kind *how = &kinds[kind];
	int flags = json_true_at(entry, "replace") ? NLM_F_REPLACE : how->add_flags;

	flags = NLM_F_CREATE | (json_true_at(entry, "first") ? 0 : flags);

	int rc = kind == IP_RULES
			 ? ip_rule_add(route, entry, err)
			 : send_entry(route, how, empty_message(how, how->add, flags), index, entry, err);

	return rc < 0 && rc != -EEXIST ? blame(err, rc, "add", how, entry) : 0;
}

int ip_entry_remove(struct netlink *route, enum ip_kind kind, int index, const json_t *entry,
		    struct error *err)
{
	const struct kind *how = &kinds[kind];
	int rc = kind == IP_RULES
			 ? ip_rule_remove(route, entry, err)
			 : send_entry(route, how, empty_message(how, how->remove, 0), index, entry, err);

	if (rc == 0 || rc == -ENOENT || rc == -ESRCH || rc == -EADDRNOTAVAIL)
		return 0;
	return blame(err, rc, "remove", how, entry);
}
