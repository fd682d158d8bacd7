#include "netlink/link_json.h"

#include <linux/rtnetlink.h>
#include <net/if_arp.h>

#include "base/json.h"
#include "base/text.h"
#include "netlink/fields.h"
#include "netlink/link.h"
#include "netlink/link_kind.h"

/* Newer than Debian 12's headers. */
enum { LINK_GSO_IPV4_MAX_SIZE = 63, LINK_GRO_IPV4_MAX_SIZE = 64 };

#define MEMBER(name) 0, offsetof(struct ifinfomsg, name)

static const struct netlink_field fact_fields[] = {
	{ "index", FIELD_U32, MEMBER(ifi_index), 0 },
	{ "type", FIELD_U16, MEMBER(ifi_type), ARPHRD_ETHER },
	{ "running", FIELD_FLAG, MEMBER(ifi_flags), IFF_RUNNING },
	{ "tsoMaxSize", FIELD_U32, .attribute = IFLA_TSO_MAX_SIZE },
};

/* These can be set, but each needs more care than copying it back. */
static const struct netlink_field identity_fields[] = {
	{ "name", FIELD_TEXT, .attribute = IFLA_IFNAME },
	{ "mac", FIELD_BYTES, .attribute = IFLA_ADDRESS },
	{ "master", FIELD_U32, .attribute = IFLA_MASTER },
};

static const struct netlink_field setting_fields[] = {
	{ "mtu", FIELD_U32, .attribute = IFLA_MTU },
	{ "broadcast", FIELD_BYTES, .attribute = IFLA_BROADCAST },
	{ "alias", FIELD_TEXT, .attribute = IFLA_IFALIAS },
	{ "group", FIELD_U32, .attribute = IFLA_GROUP },
	{ "linkMode", FIELD_U8, .attribute = IFLA_LINKMODE },
	{ "txQueueLength", FIELD_U32, IFLA_TXQLEN, .usual = 1000 },
	{ "gsoMaxSegments", FIELD_U32, IFLA_GSO_MAX_SEGS, .usual = 65535 },
	{ "gsoMaxSize", FIELD_U32, IFLA_GSO_MAX_SIZE, .usual = LINK_USUAL_OFFLOAD_SIZE },
	{ "groMaxSize", FIELD_U32, IFLA_GRO_MAX_SIZE, .usual = LINK_USUAL_OFFLOAD_SIZE },
	{ "gsoIpv4MaxSize", FIELD_U32, LINK_GSO_IPV4_MAX_SIZE, .usual = LINK_USUAL_OFFLOAD_SIZE },
	{ "groIpv4MaxSize", FIELD_U32, LINK_GRO_IPV4_MAX_SIZE, .usual = LINK_USUAL_OFFLOAD_SIZE },
	{ "up", FIELD_FLAG, MEMBER(ifi_flags), IFF_UP },
	{ "promisc", FIELD_FLAG, MEMBER(ifi_flags), IFF_PROMISC },
	{ "multicast", FIELD_FLAG, MEMBER(ifi_flags), IFF_MULTICAST },
	{ "allMulticast", FIELD_FLAG, MEMBER(ifi_flags), IFF_ALLMULTI },
	{ "noArp", FIELD_FLAG, MEMBER(ifi_flags), IFF_NOARP },
	{ "dynamic", FIELD_FLAG, MEMBER(ifi_flags), IFF_DYNAMIC },
};

static const struct netlink_layout facts = LAYOUT(struct ifinfomsg, fact_fields);
static const struct netlink_layout identity = LAYOUT(struct ifinfomsg, identity_fields);
static const struct netlink_layout settings = LAYOUT(struct ifinfomsg, setting_fields);

static void read_nested(struct nlmsghdr *reply, json_t *link)
{
	const struct nlattr *names = nlmsg_find_attr(reply, sizeof(struct ifinfomsg), IFLA_PROP_LIST);
	const struct nlattr *xdp = nlmsg_find_attr(reply, sizeof(struct ifinfomsg), IFLA_XDP);
	const struct nlattr *info = nlmsg_find_attr(reply, sizeof(struct ifinfomsg), IFLA_LINKINFO);
	json_auto_t *kind = attribute_value(attribute_in(info, IFLA_INFO_KIND), FIELD_TEXT);
	uint32_t attached = attribute_number(attribute_in(xdp, IFLA_XDP_ATTACHED), XDP_ATTACHED_NONE);
	struct nlattr *name;
	int left;

	json_object_set(link, "kind", kind);
	json_object_set_new(link, "kindSettings",
			    link_kind_parse(json_string_value(kind), attribute_in(info, IFLA_INFO_DATA)));
	if (attached != XDP_ATTACHED_NONE)
		json_object_set_new(link, "xdp", json_integer(attached));
	if (text_equal(json_string_value(kind), "vrf")) {
		const struct nlattr *table = attribute_in(attribute_in(info, IFLA_INFO_DATA), IFLA_VRF_TABLE);

		json_object_set_new(link, "vrfTable", json_integer(attribute_number(table, 0)));
	}
	if (!names)
		return;
	/* A name can be any bytes, and only those very bytes remove it. */
	nla_for_each_nested(name, names, left) {
		AUTO_FREE char *bytes = xstrndup(nla_data(name), nla_len(name));

		if (nla_type(name) == IFLA_ALT_IFNAME)
			json_array_append_new(json_ensure_array(link, "altNames"),
					      json_string_nocheck(bytes));
	}
}

json_t *link_json_parse(struct nlmsghdr *reply)
{
	json_auto_t *link = json_object();

	if (fields_read(&facts, reply, link) < 0 || fields_read(&identity, reply, link) < 0 ||
	    fields_read(&settings, reply, link) < 0 || !link_name(link))
		return NULL;
	read_nested(reply, link);
	return TAKE(link);
}

static int link_collect(struct nlmsghdr *reply, const void *unused, json_t *list)
{
	(void)unused;
	return json_array_append_new(list, link_json_parse(reply)) < 0 ? -EBADMSG : 0;
}

int link_json_get(struct netlink *route, int index, json_t **ret, struct error *err)
{
	if (index <= 0)
		return error_set(err, -ENODEV, "there is no such link");
	return netlink_collect_one(route, link_get_message(0, index), link_collect, NULL, ret, err);
}

int link_index(const json_t *link)
{
	return json_int_at(link, "index", 0);
}

const char *link_name(const json_t *link)
{
	return json_text_at(link, "name");
}

int link_change(struct netlink *route, int index, json_t *changes, struct error *err)
{
	json_auto_t *owned = changes;
	struct nl_msg *request = link_message(RTM_SETLINK, 0, index);
	struct ifinfomsg *header = nlmsg_data(nlmsg_hdr(request));

	for (size_t i = 0; i < ARRAY_SIZE(setting_fields); i++)
		if (setting_fields[i].type == FIELD_FLAG && json_object_get(owned, setting_fields[i].key))
			header->ifi_change |= setting_fields[i].usual;
	if (fields_write(&identity, owned, request, err) < 0 ||
	    fields_write(&settings, owned, request, err) < 0) {
		nlmsg_free(request);
		return -EINVAL;
	}
	return netlink_request(route, request, NULL, NULL, err);
}

json_t *link_difference(const json_t *wanted, const json_t *now)
{
	static const char *const twins[][2] = { { "gsoMaxSize", "gsoIpv4MaxSize" },
						{ "groMaxSize", "groIpv4MaxSize" } };
	json_t *changes = fields_difference(&settings, wanted, now);

	/* Given a size of up to 64 KiB alone, the kernel takes it for IPv4 too. */
	for (size_t i = 0; i < ARRAY_SIZE(twins); i++)
		if (json_at(changes, twins[i][0]))
			json_object_set_new(
				changes, twins[i][1],
				json_integer(json_int_at(wanted, twins[i][1], LINK_USUAL_OFFLOAD_SIZE)));
	return changes;
}

int link_detach_xdp(struct netlink *route, const json_t *link, struct error *err)
{
	static const uint32_t flags[] = {
		[XDP_ATTACHED_DRV] = XDP_FLAGS_DRV_MODE,
		[XDP_ATTACHED_SKB] = XDP_FLAGS_SKB_MODE,
		[XDP_ATTACHED_HW] = XDP_FLAGS_HW_MODE,
	};
	int attached = json_int_at(link, "xdp", XDP_ATTACHED_NONE);

	for (int mode = XDP_ATTACHED_DRV; mode <= XDP_ATTACHED_HW; mode++) {
		if (attached != mode && attached != XDP_ATTACHED_MULTI)
			continue;

		struct nl_msg *request = link_message(RTM_SETLINK, 0, link_index(link));
		struct nlattr *xdp = nla_nest_start(request, IFLA_XDP);

		nla_put_s32(request, IFLA_XDP_FD, -1);
		nla_put_u32(request, IFLA_XDP_FLAGS, flags[mode]);
		nla_nest_end(request, xdp);

		int rc = netlink_request(route, request, NULL, NULL, err);
		if (rc < 0)
			return rc;
	}
	return 0;
}

int link_remove_alt_names(struct netlink *route, const json_t *link, const json_t *keep, struct error *err)
{
	const json_t *item;
	size_t i;

	json_array_foreach(json_at(link, "altNames"), i, item) {
		const char *name = json_string_value(item);
		int rc = json_array_has_text(keep, name)
				 ? 0
				 : link_remove_alt_name(route, link_index(link), name, err);

		if (rc < 0)
			return error_wrap(err, rc, "remove the alternative name %s", name);
	}
	return 0;
}
