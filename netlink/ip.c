#include "netlink/ip.h"

#include <linux/fib_rules.h>
#include <linux/rtnetlink.h>
#include <string.h>
#include <sys/socket.h>

#include "base/json.h"
#include "base/text.h"
#include "netlink/fields.h"

#define MEMBER(type, name) 0, offsetof(struct type, name)
#define FOREVER UINT32_MAX

static const struct netlink_field address_fields[] = {
	/* On a point-to-point link, address is the peer's and local is ours. */
	{ "address", FIELD_CIDR, IFA_ADDRESS, .offset = offsetof(struct ifaddrmsg, ifa_prefixlen) },
	{ "local", FIELD_IP, .attribute = IFA_LOCAL },
	{ "broadcast", FIELD_IP, .attribute = IFA_BROADCAST },
	{ "label", FIELD_TEXT, .attribute = IFA_LABEL },
	{ "scope", FIELD_U8, MEMBER(ifaddrmsg, ifa_scope), RT_SCOPE_UNIVERSE },
	{ "flags", FIELD_U32, .attribute = IFA_FLAGS },
	{ "metric", FIELD_U32, .attribute = IFA_RT_PRIORITY },
};

static const struct netlink_field route_fields[] = {
	{ "destination", FIELD_CIDR, RTA_DST, .offset = offsetof(struct rtmsg, rtm_dst_len) },
	{ "from", FIELD_CIDR, RTA_SRC, .offset = offsetof(struct rtmsg, rtm_src_len) },
	{ "gateway", FIELD_IP, .attribute = RTA_GATEWAY },
	{ "via", FIELD_BYTES, .attribute = RTA_VIA },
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

static const struct netlink_field rule_fields[] = {
	{ "family", FIELD_U8, MEMBER(fib_rule_hdr, family), AF_INET },
	{ "priority", FIELD_U32, .attribute = FRA_PRIORITY },
	{ "source", FIELD_CIDR, FRA_SRC, .offset = offsetof(struct fib_rule_hdr, src_len) },
	{ "destination", FIELD_CIDR, FRA_DST, .offset = offsetof(struct fib_rule_hdr, dst_len) },
	{ "table", FIELD_U32, .attribute = FRA_TABLE },
	{ "iif", FIELD_TEXT, .attribute = FRA_IIFNAME },
	{ "oif", FIELD_TEXT, .attribute = FRA_OIFNAME },
	{ "mark", FIELD_U32, .attribute = FRA_FWMARK },
	{ "markMask", FIELD_U32, .attribute = FRA_FWMASK },
	{ "goto", FIELD_U32, .attribute = FRA_GOTO },
	{ "suppressPrefixLength", FIELD_U32, FRA_SUPPRESS_PREFIXLEN, .usual = UINT32_MAX },
	{ "suppressGroup", FIELD_U32, FRA_SUPPRESS_IFGROUP, .usual = UINT32_MAX },
	{ "ipProtocol", FIELD_U8, .attribute = FRA_IP_PROTO },
	{ "sourcePorts", FIELD_BYTES, .attribute = FRA_SPORT_RANGE },
	{ "destinationPorts", FIELD_BYTES, .attribute = FRA_DPORT_RANGE },
	{ "uids", FIELD_BYTES, .attribute = FRA_UID_RANGE },
	{ "protocol", FIELD_U8, .attribute = FRA_PROTOCOL },
	{ "tos", FIELD_U8, MEMBER(fib_rule_hdr, tos), 0 },
	{ "action", FIELD_U8, MEMBER(fib_rule_hdr, action), FR_ACT_TO_TBL },
	{ "not", FIELD_FLAG, MEMBER(fib_rule_hdr, flags), FIB_RULE_INVERT },
};

static const struct netlink_field neighbor_fields[] = {
	{ "destination", FIELD_IP, .attribute = NDA_DST },
	{ "hardwareAddr", FIELD_BYTES, .attribute = NDA_LLADDR },
	{ "state", FIELD_U16, MEMBER(ndmsg, ndm_state), NUD_PERMANENT },
	{ "flags", FIELD_U8, MEMBER(ndmsg, ndm_flags), 0 },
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

static bool read_address(struct nlmsghdr *reply, int index, json_t *entry)
{
	const struct ifaddrmsg *header = nlmsg_data(reply);
	const struct nlattr *times = nlmsg_find_attr(reply, sizeof(*header), IFA_CACHEINFO);
	uint32_t origin = attribute_number(nlmsg_find_attr(reply, sizeof(*header), IFA_PROTO), 0);
	json_int_t flags = json_int_at(entry, "flags", 0) &
			   (IFA_F_NODAD | IFA_F_NOPREFIXROUTE | IFA_F_MANAGETEMPADDR | IFA_F_HOMEADDRESS);
	bool permanent = header->ifa_flags & IFA_F_PERMANENT;
	const char *label = json_text_at(entry, "label");
	struct ip address, local;

	if ((int)header->ifa_index != index || !ip_at(entry, "address", &address) ||
	    origin == IFAPROT_KERNEL_LL || origin == IFAPROT_KERNEL_RA)
		return false;
	/* Before Linux 5.18 only its shape tells a SLAAC address from a DHCPv6 lease. */
	if (address.family == AF_INET6 && !permanent && address.prefix < 128)
		return false;

	if (ip_at(entry, "local", &local) && ip_compare(&local, &address) == 0)
		json_object_del(entry, "local");
	if (label && !strchr(label, ':'))
		json_object_del(entry, "label");
	json_object_del(entry, "flags");
	if (flags)
		json_object_set_new(entry, "flags", json_integer(flags));
	if (!permanent && times && nla_len(times) >= (int)sizeof(struct ifa_cacheinfo)) {
		const struct ifa_cacheinfo *left = nla_data(times);

		json_object_set_new(entry, "validSeconds", json_integer(left->ifa_valid ?: 1));
		json_object_set_new(entry, "preferredSeconds", json_integer(left->ifa_prefered));
	}
	return true;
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

/* A hop through another link has that link's index. Returns whether any hop is through this one. */
static bool read_hops(const struct nlattr *multipath, int index, json_t *entry)
{
	struct rtnexthop *hop = nla_data(multipath);
	int left = nla_len(multipath);
	bool ours = false;

	for (; left >= (int)sizeof(*hop) && RTNH_OK(hop, left);
	     left -= RTNH_ALIGN(hop->rtnh_len), hop = RTNH_NEXT(hop)) {
		const struct nlattr *gateway =
			nla_find((struct nlattr *)RTNH_DATA(hop), hop->rtnh_len - sizeof(*hop), RTA_GATEWAY);
		json_t *item = json_pack("{s:i, s:o*}", "weight", hop->rtnh_hops + 1, "gateway",
					 attribute_value(gateway, FIELD_IP));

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

static bool read_route(struct nlmsghdr *reply, int index, json_t *entry)
{
	const struct rtmsg *header = nlmsg_data(reply);
	const struct nlattr *multipath = nlmsg_find_attr(reply, sizeof(*header), RTA_MULTIPATH);
	const char *destination = json_text_at(entry, "destination");

	if (header->rtm_flags & RTM_F_CLONED || header->rtm_protocol == RTPROT_RA)
		return false;
	/* Other routes marked as the kernel's are kept: network managers add theirs with that mark. */
	if (header->rtm_protocol == RTPROT_KERNEL &&
	    (header->rtm_type != RTN_UNICAST || text_equal(destination, "fe80::/64")))
		return false;
	if (!destination)
		json_set_text(entry, "destination", header->rtm_family == AF_INET ? "0.0.0.0/0" : "::/0");
	if (multipath)
		return read_hops(multipath, index, entry);
	return (int)attribute_number(nlmsg_find_attr(reply, sizeof(*header), RTA_OIF), 0) == index;
}

static int write_route(struct nl_msg *request, int index, const json_t *entry)
{
	const json_t *hops = json_at(entry, "hops"), *item;
	size_t i;

	if (!hops)
		return nla_put_u32(request, RTA_OIF, index);

	struct nlattr *multipath = nla_nest_start(request, RTA_MULTIPATH);
	json_array_foreach(hops, i, item) {
		struct rtnexthop *hop = nlmsg_reserve(request, sizeof(*hop), NLMSG_ALIGNTO);
		struct ip gateway;

		if (!hop || (ip_at(item, "gateway", &gateway) &&
			     nla_put(request, RTA_GATEWAY, ip_size(&gateway), gateway.bytes) < 0))
			return -1;
		*hop = (struct rtnexthop){ .rtnh_len = (char *)nlmsg_tail(nlmsg_hdr(request)) - (char *)hop,
					   .rtnh_flags = json_true_at(item, "onlink") ? RTNH_F_ONLINK : 0,
					   .rtnh_hops = json_int_at(item, "weight", 1) - 1,
					   .rtnh_ifindex = json_int_at(item, "index", index) };
	}
	return nla_nest_end(request, multipath);
}

static bool read_neighbor(struct nlmsghdr *reply, int index, json_t *entry)
{
	const struct ndmsg *header = nlmsg_data(reply);

	return header->ndm_ifindex == index && header->ndm_state & NUD_PERMANENT &&
	       json_at(entry, "destination");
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
} kinds[IP_KIND_COUNT] = {
	[IP_ADDRESSES] = { "addresses", "address", RTM_NEWADDR, RTM_DELADDR, RTM_GETADDR, NLM_F_EXCL, 0,
			   LAYOUT(struct ifaddrmsg, address_fields), read_address, write_address },
	[IP_ROUTES] = { "routes", "route", RTM_NEWROUTE, RTM_DELROUTE, RTM_GETROUTE, NLM_F_APPEND, RTA_OIF,
			LAYOUT(struct rtmsg, route_fields), read_route, write_route },
	[IP_RULES] = { "rules", "rule", RTM_NEWRULE, RTM_DELRULE, RTM_GETRULE, NLM_F_EXCL, 0,
		       LAYOUT(struct fib_rule_hdr, rule_fields), NULL, NULL },
	[IP_NEIGHBORS] = { "neighbors", "neighbour", RTM_NEWNEIGH, RTM_DELNEIGH, RTM_GETNEIGH, NLM_F_REPLACE,
			   NDA_IFINDEX, LAYOUT(struct ndmsg, neighbor_fields), read_neighbor,
			   write_neighbor },
};

const char *ip_kind_key(enum ip_kind kind)
{
	return kinds[kind].key;
}

struct query {
	const struct kind *kind;
	int index;
};

/* All four headers start with the address family. */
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
	if (*family_of(reply) != AF_INET && *family_of(reply) != AF_INET6)
		return 0;
	if (!query->kind->read || query->kind->read(reply, query->index, entry))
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
	const struct query query = { &kinds[kind], index };
	struct nl_msg *request = empty_message(query.kind, query.kind->list, NLM_F_DUMP);

	if (kind == IP_ADDRESSES)
		((struct ifaddrmsg *)nlmsg_data(nlmsg_hdr(request)))->ifa_index = index;
	if (query.kind->filter)
		nla_put_u32(request, query.kind->filter, index);

	int rc = netlink_collect(route, request, collect, &query, ret, err);
	return rc < 0 ? error_wrap(err, rc, "list %s", query.kind->key) : 0;
}

static int send_entry(struct netlink *route, const struct kind *kind, struct nl_msg *request, int index,
		      const json_t *entry, struct error *err)
{
	int rc = fields_write(&kind->layout, entry, request, err);
	struct ip ip;

	if (ip_at(entry, "address", &ip) || ip_at(entry, "destination", &ip) || ip_at(entry, "source", &ip))
		*family_of(nlmsg_hdr(request)) = ip.family;
	if (rc == 0 && kind->write && kind->write(request, index, entry) < 0)
		rc = error_set(err, -EMSGSIZE, "it is too large");
	if (rc == 0)
		rc = netlink_request(route, TAKE(request), NULL, NULL, err);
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

	int rc = send_entry(route, how, empty_message(how, how->add, flags), index, entry, err);

	return rc < 0 && rc != -EEXIST ? blame(err, rc, "add", how, entry) : 0;
}

int ip_entry_remove(struct netlink *route, enum ip_kind kind, int index, const json_t *entry,
		    struct error *err)
{
	const struct kind *how = &kinds[kind];
	int rc = send_entry(route, how, empty_message(how, how->remove, 0), index, entry, err);

	if (rc == 0 || rc == -ENOENT || rc == -ESRCH || rc == -EADDRNOTAVAIL)
		return 0;
	return blame(err, rc, "remove", how, entry);
}
