#include "netlink/link_use.h"

#include <linux/rtnetlink.h>
#include <net/if_arp.h>
#include <netlink/attr.h>
#include <netlink/msg.h>
#include <stdio.h>
#include <string.h>

#include "base/address.h"
#include "base/file.h"
#include "base/text.h"
#include "netlink/socket.h"

#define DUMP_ATTEMPTS 50
#define FLAG_LOWER_UP 0x10000 /* IFF_LOWER_UP, whose header clashes with <net/if.h> */

static int number_in(const struct nlattr *attribute)
{
	return attribute && nla_len(attribute) >= (int)sizeof(uint32_t) ? (int)nla_get_u32(attribute) : 0;
}

static struct nlattr *nested(const struct nlattr *parent, int type)
{
	return parent ? nla_find(nla_data(parent), nla_len(parent), type) : NULL;
}

static int lower_of(struct nlattr **attributes, const struct link_state *link)
{
	/* For these, IFLA_LINK is the other end of a pair. */
	bool paired = !*link->kind || text_equal(link->kind, "veth") || text_equal(link->kind, "netkit");
	int lower = number_in(attributes[IFLA_LINK]);

	if (text_equal(link->kind, "vxlan"))
		lower = number_in(nested(nested(attributes[IFLA_LINKINFO], IFLA_INFO_DATA), IFLA_VXLAN_LINK));
	return paired || attributes[IFLA_LINK_NETNSID] || lower == link->index ? 0 : lower;
}

bool link_state_parse(struct nlmsghdr *message, struct link_state *ret)
{
	struct nlattr *attributes[IFLA_MAX + 1];
	const struct ifinfomsg *info = nlmsg_data(message);

	/* A bridge tells of its ports in the same messages, under its own family. */
	if (nlmsg_parse(message, sizeof(*info), attributes, IFLA_MAX, NULL) < 0 ||
	    info->ifi_family != AF_UNSPEC || !attributes[IFLA_IFNAME] || nla_len(attributes[IFLA_IFNAME]) < 1)
		return false;

	const struct nlattr *kind = nested(attributes[IFLA_LINKINFO], IFLA_INFO_KIND);

	*ret = (struct link_state){
		.index = info->ifi_index,
		.up = info->ifi_flags & IFF_UP,
		.carrier = info->ifi_flags & FLAG_LOWER_UP,
		.mtu = number_in(attributes[IFLA_MTU]),
		.max_mtu = number_in(attributes[IFLA_MAX_MTU]),
		.master = number_in(attributes[IFLA_MASTER]),
	};
	nla_strlcpy(ret->name, attributes[IFLA_IFNAME], sizeof(ret->name));
	if (kind && nla_len(kind) > 0)
		nla_strlcpy(ret->kind, kind, sizeof(ret->kind));
	ret->lower = lower_of(attributes, ret);
	return ret->index > 0 && *ret->name; /* The link table takes the other values for "none". */
}

static void parse_address(struct nlmsghdr *message, link_sign_fn *found, void *context)
{
	const struct ifaddrmsg *address = nlmsg_data(message);

	if (!nlmsg_valid_hdr(message, sizeof(*address)) || address->ifa_scope >= RT_SCOPE_LINK)
		return;

	/* SLAAC's addresses expire, whether the kernel or a daemon made them. So do DHCPv6's, but those are
	 * /128. */
	bool slaac = address->ifa_family == AF_INET6 && !(address->ifa_flags & IFA_F_PERMANENT) &&
		     address->ifa_prefixlen == 64;

	if (!slaac && (address->ifa_family == AF_INET || address->ifa_family == AF_INET6))
		found((int)address->ifa_index, LINK_GLOBAL_ADDRESS, context);
}

static void parse_route(struct nlmsghdr *message, link_sign_fn *found, void *context)
{
	const struct rtmsg *route = nlmsg_data(message);

	if (!nlmsg_valid_hdr(message, sizeof(*route)) || route->rtm_dst_len != 0 ||
	    route->rtm_type != RTN_UNICAST)
		return;

	int index = number_in(nlmsg_find_attr(message, sizeof(*route), RTA_OIF));
	const struct nlattr *hops = nlmsg_find_attr(message, sizeof(*route), RTA_MULTIPATH);

	if (index)
		found(index, LINK_DEFAULT_ROUTE, context);
	if (!hops)
		return;

	const struct rtnexthop *hop = nla_data(hops);

	for (int left = nla_len(hops); left >= (int)sizeof(*hop) && RTNH_OK(hop, left);
	     hop = RTNH_NEXT(hop)) {
		found(hop->rtnh_ifindex, LINK_DEFAULT_ROUTE, context);
		left -= RTNH_ALIGN(hop->rtnh_len);
	}
}

void link_signs_parse(struct nlmsghdr *message, link_sign_fn *found, void *context)
{
	if (message->nlmsg_type == RTM_NEWADDR || message->nlmsg_type == RTM_DELADDR)
		parse_address(message, found, context);
	if (message->nlmsg_type == RTM_NEWROUTE || message->nlmsg_type == RTM_DELROUTE)
		parse_route(message, found, context);
}

struct dump {
	int type, family, index;
	link_state_fn *on_link;
	link_sign_fn *on_sign;
	void *context;
};

static struct nl_msg *link_request(int flags, int index)
{
	const struct ifinfomsg header = { .ifi_index = index };
	struct nl_msg *request = netlink_message(RTM_GETLINK, flags, &header, sizeof(header));

	nla_put_u32(request, IFLA_EXT_MASK, RTEXT_FILTER_SKIP_STATS);
	return request;
}

static struct nl_msg *dump_request(const struct dump *dump)
{
	const struct ifaddrmsg address = { .ifa_family = dump->family, .ifa_index = dump->index };
	const struct rtmsg route = { .rtm_family = dump->family, .rtm_type = RTN_UNICAST };

	if (dump->type == RTM_GETLINK)
		return link_request(NLM_F_DUMP, 0);
	if (dump->type == RTM_GETADDR)
		return netlink_message(RTM_GETADDR, NLM_F_DUMP, &address, sizeof(address));

	struct nl_msg *request = netlink_message(RTM_GETROUTE, NLM_F_DUMP, &route, sizeof(route));

	if (dump->index)
		nla_put_u32(request, RTA_OIF, dump->index);
	return request;
}

static int on_dumped(struct nlmsghdr *reply, void *context)
{
	const struct dump *dump = context;
	struct link_state link;

	if (dump->on_sign)
		link_signs_parse(reply, dump->on_sign, dump->context);
	else if (link_state_parse(reply, &link))
		dump->on_link(&link, dump->context);
	return 0;
}

/* What an interrupted dump reported was true a moment ago, so it need not be taken back. */
static int run_dump(struct netlink *route, struct dump dump, struct error *err)
{
	int rc = -EAGAIN;

	for (int i = 0; i < DUMP_ATTEMPTS && rc == -EAGAIN; i++)
		rc = netlink_request(route, dump_request(&dump), on_dumped, &dump, err);
	return rc;
}

int link_states_dump(struct netlink *route, link_state_fn *found, void *context, struct error *err)
{
	int rc = run_dump(route, (struct dump){ .type = RTM_GETLINK, .on_link = found, .context = context },
			  err);

	return rc < 0 ? error_wrap(err, rc, "list the host's links") : 0;
}

int link_signs_dump(struct netlink *route, int index, link_sign_fn *found, void *context, struct error *err)
{
	static const int dumps[][2] = { { RTM_GETADDR, AF_INET },
					{ RTM_GETADDR, AF_INET6 },
					{ RTM_GETROUTE, AF_INET },
					{ RTM_GETROUTE, AF_INET6 } };

	for (size_t i = 0; i < ARRAY_SIZE(dumps); i++) {
		int rc = run_dump(
			route, (struct dump){ dumps[i][0], dumps[i][1], index, NULL, found, context }, err);

		if (rc < 0 && rc != -EOPNOTSUPP && rc != -EAFNOSUPPORT)
			return error_wrap(err, rc, "list the host's addresses and routes");
	}
	return 0;
}

struct link_use link_use_from(unsigned signs, const char *master, const char *upper)
{
	struct link_use use = { .used = signs || master || upper };

	if (signs & LINK_DEFAULT_ROUTE)
		text_copy(use.reason, sizeof(use.reason), "has a default route");
	else if (signs & LINK_GLOBAL_ADDRESS)
		text_copy(use.reason, sizeof(use.reason), "has a global address");
	else if (master)
		snprintf(use.reason, sizeof(use.reason), "has the master %s", master);
	else if (upper)
		snprintf(use.reason, sizeof(use.reason), "has the link %s on top of it", upper);
	return use;
}

/* What is gathered about one link. */
struct inquiry {
	struct link_state link;
	struct address_text address;
	bool ethernet;
	unsigned signs;
	char upper[IFNAMSIZ];
};

static int note_link(struct nlmsghdr *reply, void *context)
{
	struct inquiry *inquiry = context;

	if (!link_state_parse(reply, &inquiry->link))
		return -EBADMSG;

	const struct ifinfomsg *info = nlmsg_data(reply);
	const struct nlattr *address = nlmsg_find_attr(reply, sizeof(*info), IFLA_ADDRESS);

	inquiry->ethernet = info->ifi_type == ARPHRD_ETHER && address && nla_len(address) == 6;
	if (inquiry->ethernet)
		inquiry->address = hwaddr_text(nla_data(address), 6);
	return 0;
}

/* Kernels before 4.20 ignore the dump's filter. */
static void note_sign(int index, enum link_sign sign, void *context)
{
	struct inquiry *inquiry = context;

	if (index == inquiry->link.index)
		inquiry->signs |= sign;
}

static void note_upper(const struct link_state *link, void *context)
{
	struct inquiry *inquiry = context;

	if (link->lower == inquiry->link.index && !*inquiry->upper)
		text_copy(inquiry->upper, sizeof(inquiry->upper), link->name);
}

static bool file_says(const char *folder, const char *name, const char *expected)
{
	AUTO_FREE char *path = xasprintf("%s/%s", folder, name);
	AUTO_FREE char *text = NULL;
	struct error ignored;

	return file_read(path, 4096, &text, NULL, &ignored) == 0 && text_equal(text_trim(text), expected);
}

/* Netlink finds the links on top of one only by listing them all. /sys can rule them out at once, if it shows
 * this very link and not another namespace's. It does not show IPoIB children. */
static bool surely_bare(const struct inquiry *inquiry)
{
	AUTO_FREE char *folder = xasprintf("/sys/class/net/%s", inquiry->link.name);
	AUTO_FREE char *index = xasprintf("%d", inquiry->link.index);
	AUTO(drop_names) char **names = NULL;
	struct error ignored;

	if (!inquiry->ethernet || dir_list(folder, &names, &ignored) < 0)
		return false;
	for (char **name = names; *name; name++) {
		if (text_starts_with(*name, "upper_"))
			return false;
	}
	return file_says(folder, "ifindex", index) && file_says(folder, "address", inquiry->address.text);
}

static int ask_by_name(struct netlink *route, const char *ifname, struct inquiry *inquiry, struct error *err)
{
	if (!*ifname || strlen(ifname) >= IFNAMSIZ)
		return error_set(err, -ENODEV, "there is no such link");

	struct nl_msg *request = link_request(0, 0);

	nla_put_string(request, IFLA_IFNAME, ifname);
	return netlink_request(route, request, note_link, inquiry, err);
}

int link_state_get(struct netlink *route, const char *ifname, struct link_state *ret, struct error *err)
{
	struct inquiry inquiry = { 0 };
	int rc = ask_by_name(route, ifname, &inquiry, err);

	if (rc == 0)
		*ret = inquiry.link;
	return rc;
}

int link_use_get(struct netlink *route, const char *ifname, struct link_use *ret, struct error *err)
{
	struct inquiry inquiry = { 0 }, master = { 0 };
	int rc = ask_by_name(route, ifname, &inquiry, err);

	if (rc == 0)
		rc = link_signs_dump(route, inquiry.link.index, note_sign, &inquiry, err);
	if (rc == 0 && inquiry.link.master)
		rc = netlink_request(route, link_request(0, inquiry.link.master), note_link, &master, err);
	else if (rc == 0 && !inquiry.signs && !surely_bare(&inquiry))
		rc = link_states_dump(route, note_upper, &inquiry, err);
	if (rc < 0)
		return error_wrap(err, rc, "find out whether the host uses %s", ifname);

	*ret = link_use_from(inquiry.signs, inquiry.link.master ? master.link.name : NULL,
			     *inquiry.upper ? inquiry.upper : NULL);
	return 0;
}
