#include "netlink/link_kind.h"

#include <linux/if_ether.h>
#include <linux/rtnetlink.h>

#include "base/address.h"
#include "base/json.h"
#include "base/text.h"
#include "netlink/fields.h"
#include "netlink/link.h"

enum { MACVLAN_BROADCAST_CUTOFF = 9 }; /* newer than Debian 12's headers */

static const struct netlink_field macvlan_fields[] = {
	{ "mode", FIELD_U32, .attribute = IFLA_MACVLAN_MODE },
	{ "flags", FIELD_U16, .attribute = IFLA_MACVLAN_FLAGS },
	{ "broadcastQueue", FIELD_U32, .attribute = IFLA_MACVLAN_BC_QUEUE_LEN },
	{ "broadcastCutoff", FIELD_U32, MACVLAN_BROADCAST_CUTOFF, .usual = 1 },
};

static const struct netlink_field ipvlan_fields[] = {
	{ "mode", FIELD_U16, .attribute = IFLA_IPVLAN_MODE },
	{ "flags", FIELD_U16, .attribute = IFLA_IPVLAN_FLAGS },
};

static const struct netlink_field ipoib_fields[] = {
	{ "mode", FIELD_U16, .attribute = IFLA_IPOIB_MODE },
	{ "umcast", FIELD_U16, .attribute = IFLA_IPOIB_UMCAST },
};

static const struct netlink_field vxlan_fields[] = {
	{ "remote", FIELD_IP, .attribute = IFLA_VXLAN_GROUP },
	{ "remote6", FIELD_IP, .attribute = IFLA_VXLAN_GROUP6 },
	{ "local", FIELD_IP, .attribute = IFLA_VXLAN_LOCAL },
	{ "local6", FIELD_IP, .attribute = IFLA_VXLAN_LOCAL6 },
	{ "ttl", FIELD_U8, .attribute = IFLA_VXLAN_TTL },
	{ "tos", FIELD_U8, .attribute = IFLA_VXLAN_TOS },
	{ "df", FIELD_U8, .attribute = IFLA_VXLAN_DF },
	{ "label", FIELD_U32, .attribute = IFLA_VXLAN_LABEL },
	{ "learning", FIELD_U8, .attribute = IFLA_VXLAN_LEARNING },
	{ "ageing", FIELD_U32, .attribute = IFLA_VXLAN_AGEING },
};

static void read_list(const struct nlattr *nest, const char *key, json_t *settings)
{
	struct nlattr *item;
	int left;

	if (!nest)
		return;
	nla_for_each_nested(item, nest, left)
		json_array_append_new(json_ensure_array(settings, key), attribute_value(item, FIELD_BYTES));
}

static bool item_bytes(const json_t *item, void *ret, size_t size)
{
	return hwaddr_parse(json_string_value(item) ?: "", ret, size) == 0;
}

static void read_macvlan(const struct nlattr *data, json_t *settings)
{
	read_list(attribute_in(data, IFLA_MACVLAN_MACADDR_DATA), "sources", settings);
}

/* In any other mode, the kernel forgets the sources. */
static int write_macvlan(struct nl_msg *request, const json_t *wanted, const json_t *now)
{
	uint8_t mac[ETH_ALEN];
	const json_t *item;
	size_t i;

	(void)now;
	if (json_int_at(wanted, "mode", 0) != MACVLAN_MODE_SOURCE)
		return 0;

	int rc = nla_put_u32(request, IFLA_MACVLAN_MACADDR_MODE, MACVLAN_MACADDR_SET);
	struct nlattr *nest = nla_nest_start(request, IFLA_MACVLAN_MACADDR_DATA);

	json_array_foreach(json_at(wanted, "sources"), i, item)
		if (rc == 0 && item_bytes(item, mac, sizeof(mac)))
			rc = nla_put(request, IFLA_MACVLAN_MACADDR, sizeof(mac), mac);
	return rc < 0 || !nest ? -1 : nla_nest_end(request, nest);
}

static void read_vlan(const struct nlattr *data, json_t *settings)
{
	struct ifla_vlan_flags flags = { 0 };

	nla_memcpy(&flags, attribute_in(data, IFLA_VLAN_FLAGS), sizeof(flags));
	json_object_set_new(settings, "flags", json_integer(flags.flags));
	read_list(attribute_in(data, IFLA_VLAN_INGRESS_QOS), "ingress", settings);
	read_list(attribute_in(data, IFLA_VLAN_EGRESS_QOS), "egress", settings);
}

/* A mapping is removed by mapping to 0, and the kernel takes them in order. */
static int write_qos_map(struct nl_msg *request, int attribute, const json_t *wanted, const json_t *now)
{
	struct nlattr *nest = nla_nest_start(request, attribute);
	size_t stale = json_array_size(now);
	int rc = nest ? 0 : -1;

	for (size_t i = 0; rc == 0 && i < stale + json_array_size(wanted); i++) {
		struct ifla_vlan_qos_mapping mapping;

		if (!item_bytes(i < stale ? json_array_get(now, i) : json_array_get(wanted, i - stale),
				&mapping, sizeof(mapping)))
			continue;
		mapping.to = i < stale ? 0 : mapping.to;
		rc = nla_put(request, IFLA_VLAN_QOS_MAPPING, sizeof(mapping), &mapping);
	}
	return rc ?: nla_nest_end(request, nest);
}

static int write_vlan(struct nl_msg *request, const json_t *wanted, const json_t *now)
{
	struct ifla_vlan_flags flags = { .flags = json_int_at(wanted, "flags", 0) };

	/* The kernel reports a mask of all ones, but refuses bits that it does not know. */
	flags.mask = flags.flags ^ json_int_at(now, "flags", 0);

	int rc = nla_put(request, IFLA_VLAN_FLAGS, sizeof(flags), &flags);

	rc = rc
		     ?: write_qos_map(request, IFLA_VLAN_INGRESS_QOS, json_at(wanted, "ingress"),
				      json_at(now, "ingress"));
	return rc
		       ?: write_qos_map(request, IFLA_VLAN_EGRESS_QOS, json_at(wanted, "egress"),
					json_at(now, "egress"));
}

/* An address is removed by setting it to zeros. */
static int write_vxlan(struct nl_msg *request, const json_t *wanted, const json_t *now)
{
	int rc = 0;

	for (size_t i = 0; rc == 0 && i < ARRAY_SIZE(vxlan_fields); i++) {
		const struct netlink_field *field = &vxlan_fields[i];
		struct ip ip;

		if (!json_at(wanted, field->key) && ip_parse(json_text_at(now, field->key) ?: "", &ip) == 0)
			rc = nla_put(request, field->attribute, (int)ip_size(&ip),
				     (uint8_t[sizeof(ip.bytes)]){ 0 });
	}
	return rc;
}

static const struct link_kind {
	const char *name;
	struct netlink_layout settings;
	/* What the table cannot say; each may be NULL. */
	void (*read)(const struct nlattr *data, json_t *settings);
	int (*write)(struct nl_msg *request, const json_t *wanted, const json_t *now);
} link_kinds[] = {
	{ "macvlan", LAYOUT(struct ifinfomsg, macvlan_fields), read_macvlan, write_macvlan },
	{ "macvtap", LAYOUT(struct ifinfomsg, macvlan_fields), read_macvlan, write_macvlan },
	{ "ipvlan", LAYOUT(struct ifinfomsg, ipvlan_fields), NULL, NULL },
	{ "ipvtap", LAYOUT(struct ifinfomsg, ipvlan_fields), NULL, NULL },
	{ "ipoib", LAYOUT(struct ifinfomsg, ipoib_fields), NULL, NULL },
	{ "vlan", { 0 }, read_vlan, write_vlan },
	{ "vxlan", LAYOUT(struct ifinfomsg, vxlan_fields), NULL, write_vxlan },
};

static const struct link_kind *kind_named(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(link_kinds); i++) {
		if (text_equal(name, link_kinds[i].name))
			return &link_kinds[i];
	}
	return NULL;
}

json_t *link_kind_parse(const char *kind, const struct nlattr *data)
{
	const struct link_kind *how = kind_named(kind);

	if (!how || !data)
		return NULL;

	json_t *settings = json_object();

	fields_read_attributes(&how->settings, nla_data(data), nla_len(data), settings);
	if (how->read)
		how->read(data, settings);
	return settings;
}

int link_kind_write(const char *kind, const json_t *settings, struct nl_msg *request, struct error *err)
{
	const struct link_kind *how = kind_named(kind);

	return how ? fields_write(&how->settings, settings, request, err) : 0;
}

int link_kind_restore(struct netlink *route, const json_t *link, const json_t *found, struct error *err)
{
	const struct link_kind *kind = kind_named(json_text_at(link, "kind"));
	const json_t *wanted = json_at(found, "kindSettings"), *now = json_at(link, "kindSettings");

	if (!kind || !wanted || json_equal(wanted, now) ||
	    !text_equal(json_text_at(found, "kind"), kind->name))
		return 0;

	json_auto_t *changes = fields_difference(&kind->settings, wanted, now);
	struct nl_msg *request = link_message(RTM_NEWLINK, 0, link_index(link));
	struct nlattr *info = nla_nest_start(request, IFLA_LINKINFO);

	nla_put_string(request, IFLA_INFO_KIND, kind->name);

	struct nlattr *data = nla_nest_start(request, IFLA_INFO_DATA);
	int rc = fields_write(&kind->settings, changes, request, err);

	if (rc == 0 && kind->write && kind->write(request, wanted, now) < 0)
		rc = error_set(err, -EMSGSIZE, "they are too large");
	nla_nest_end(request, data);
	nla_nest_end(request, info);
	rc = rc ?: netlink_request(route, TAKE(request), NULL, NULL, err);
	nlmsg_free(request);
	return rc < 0 ? error_wrap(err, rc, "put back the link's %s settings", kind->name) : 0;
}
