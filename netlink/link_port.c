#include "netlink/link_port.h"

#include "netlink/link.h"

#include <linux/if_bridge.h>
#include <linux/rtnetlink.h>

#include "base/json.h"
#include "base/text.h"
#include "netlink/bridge_mdb.h"
#include "netlink/fields.h"

#define NONE UINT32_MAX

/* Newer than Debian 12's headers. */
enum { PORT_MAB = 40, PORT_MAX_GROUPS = 42, PORT_NEIGH_VLAN_SUPPRESS = 43, PORT_BACKUP_NEXTHOP = 44 };

static const struct netlink_field bridge_fields[] = {
	{ "priority", FIELD_U16, IFLA_BRPORT_PRIORITY, .usual = NONE },
	{ "cost", FIELD_U32, IFLA_BRPORT_COST, .usual = NONE },
	{ "hairpin", FIELD_U8, .attribute = IFLA_BRPORT_MODE },
	{ "guard", FIELD_U8, .attribute = IFLA_BRPORT_GUARD },
	{ "rootBlock", FIELD_U8, .attribute = IFLA_BRPORT_PROTECT },
	{ "fastLeave", FIELD_U8, .attribute = IFLA_BRPORT_FAST_LEAVE },
	{ "learning", FIELD_U8, IFLA_BRPORT_LEARNING, .usual = 1 },
	{ "flood", FIELD_U8, IFLA_BRPORT_UNICAST_FLOOD, .usual = 1 },
	{ "multicastFlood", FIELD_U8, IFLA_BRPORT_MCAST_FLOOD, .usual = 1 },
	{ "broadcastFlood", FIELD_U8, IFLA_BRPORT_BCAST_FLOOD, .usual = 1 },
	{ "multicastRouter", FIELD_U8, IFLA_BRPORT_MULTICAST_ROUTER, .usual = 1 },
	{ "multicastToUnicast", FIELD_U8, .attribute = IFLA_BRPORT_MCAST_TO_UCAST },
	{ "proxyArp", FIELD_U8, .attribute = IFLA_BRPORT_PROXYARP },
	{ "proxyArpWifi", FIELD_U8, .attribute = IFLA_BRPORT_PROXYARP_WIFI },
	{ "vlanTunnel", FIELD_U8, .attribute = IFLA_BRPORT_VLAN_TUNNEL },
	{ "groupForwardMask", FIELD_U16, .attribute = IFLA_BRPORT_GROUP_FWD_MASK },
	{ "neighborSuppress", FIELD_U8, .attribute = IFLA_BRPORT_NEIGH_SUPPRESS },
	{ "isolated", FIELD_U8, .attribute = IFLA_BRPORT_ISOLATED },
	{ "locked", FIELD_U8, .attribute = IFLA_BRPORT_LOCKED },
	{ "backupPort", FIELD_U32, .attribute = IFLA_BRPORT_BACKUP_PORT },
	{ "trackedHosts", FIELD_U32, IFLA_BRPORT_MCAST_EHT_HOSTS_LIMIT, .usual = 512 },
	{ "mab", FIELD_U8, .attribute = PORT_MAB },
	{ "maxGroups", FIELD_U32, .attribute = PORT_MAX_GROUPS },
	{ "neighborVlanSuppress", FIELD_U8, .attribute = PORT_NEIGH_VLAN_SUPPRESS },
	{ "backupNexthop", FIELD_U32, .attribute = PORT_BACKUP_NEXTHOP },
};

static const struct netlink_field bond_fields[] = {
	{ "queueId", FIELD_U16, .attribute = IFLA_BOND_SLAVE_QUEUE_ID },
	{ "priority", FIELD_U32, .attribute = IFLA_BOND_SLAVE_PRIO },
};

static const struct netlink_field fdb_fields[] = {
	{ "mac", FIELD_BYTES, .attribute = NDA_LLADDR },
	{ "vlan", FIELD_U16, .attribute = NDA_VLAN },
	{ "state", FIELD_U16, 0, offsetof(struct ndmsg, ndm_state), NUD_NOARP },
	{ "flags", FIELD_U8, 0, offsetof(struct ndmsg, ndm_flags), 0 },
};
static const struct netlink_layout fdb_layout = LAYOUT(struct ndmsg, fdb_fields);

/* The masters that take a port back on request. A program manages the ports of others, such as Open vSwitch.
 */
static const struct master_kind {
	const char *name;
	struct netlink_layout settings;
} master_kinds[] = {
	{ "bridge", LAYOUT(struct ifinfomsg, bridge_fields) },
	{ "bond", LAYOUT(struct ifinfomsg, bond_fields) },
	{ "vrf", { 0 } },
};

static const struct master_kind *kind_of(const json_t *port)
{
	for (size_t i = 0; i < ARRAY_SIZE(master_kinds); i++) {
		if (text_equal(json_text_at(port, "kind"), master_kinds[i].name))
			return &master_kinds[i];
	}
	return NULL;
}

json_t *link_port_parse(struct nlmsghdr *reply)
{
	const struct nlattr *info = nlmsg_find_attr(reply, sizeof(struct ifinfomsg), IFLA_LINKINFO);
	const struct nlattr *data = attribute_in(info, IFLA_INFO_SLAVE_DATA);
	json_t *name = attribute_value(attribute_in(info, IFLA_INFO_SLAVE_KIND), FIELD_TEXT);

	if (!name)
		return NULL;

	json_t *port = json_pack("{s:o}", "kind", name);
	const struct master_kind *kind = kind_of(port);

	if (!kind)
		json_object_set_new(port, "unsupported",
				    json_sprintf("a master of the kind %s", json_string_value(name)));
	else if (text_equal(kind->name, "vrf"))
		json_object_set_new(
			port, "table",
			json_integer(attribute_number(attribute_in(data, IFLA_VRF_PORT_TABLE), 0)));
	else if (data)
		fields_read_attributes(&kind->settings, nla_data(data), nla_len(data),
				       json_ensure_object(port, "settings"));
	return port;
}

static int collect_fdb(struct nlmsghdr *reply, const void *index, json_t *list)
{
	const struct ndmsg *header = nlmsg_data(reply);
	json_auto_t *entry = json_object();

	if (fields_read(&fdb_layout, reply, entry) < 0)
		return -EBADMSG;
	if (header->ndm_ifindex == *(const int *)index && header->ndm_state & (NUD_NOARP | NUD_PERMANENT) &&
	    nlmsg_find_attr(reply, sizeof(*header), NDA_MASTER))
		json_array_append(list, entry);
	return 0;
}

/* Collects the port's VLANs, but for the one that a new port gets. */
static int collect_vlans(struct nlmsghdr *reply, const void *index, json_t *list)
{
	const struct ifinfomsg *header = nlmsg_data(reply);

	if (!nlmsg_valid_hdr(reply, sizeof(*header)))
		return -EBADMSG;

	const struct nlattr *vlans = nlmsg_find_attr(reply, sizeof(*header), IFLA_AF_SPEC);
	struct nlattr *item;
	int left;

	if (header->ifi_index != *(const int *)index || !vlans)
		return 0;
	nla_for_each_nested(item, vlans, left) {
		struct bridge_vlan_info vlan = { 0 };

		nla_memcpy(&vlan, item, sizeof(vlan));
		if (nla_type(item) == IFLA_BRIDGE_VLAN_INFO &&
		    (vlan.vid != 1 || vlan.flags != (BRIDGE_VLAN_INFO_PVID | BRIDGE_VLAN_INFO_UNTAGGED)))
			json_array_append_new(list, json_integer(vlan.vid));
	}
	return 0;
}

int link_port_save_bridge(struct netlink *route, int index, json_t *port, struct error *err)
{
	const struct ndmsg entries = { .ndm_family = AF_BRIDGE, .ndm_ifindex = index };
	const struct ifinfomsg ports = { .ifi_family = AF_BRIDGE };
	json_auto_t *fdb = NULL, *vlans = NULL;

	if (!text_equal(json_text_at(port, "kind"), "bridge"))
		return 0;

	struct nl_msg *request = netlink_message(RTM_GETLINK, NLM_F_DUMP, &ports, sizeof(ports));
	nla_put_u32(request, IFLA_EXT_MASK, RTEXT_FILTER_BRVLAN_COMPRESSED);

	int rc = netlink_collect(route, request, collect_vlans, &index, &vlans, err);
	rc = rc
		     ?: netlink_collect(route,
					netlink_message(RTM_GETNEIGH, NLM_F_DUMP, &entries, sizeof(entries)),
					collect_fdb, &index, &fdb, err);
	rc = rc ?: bridge_mdb_save(route, index, port, err);
	if (rc < 0)
		return error_wrap(err, rc, "read the link's state as a bridge port");
	json_object_set(port, "fdb", fdb);
	if (json_array_size(vlans))
		json_object_set_new(
			port, "unsupported",
			json_sprintf("the bridge VLAN %lld", json_integer_value(json_array_get(vlans, 0))));
	return 0;
}

static int restore_settings(struct netlink *route, int index, const json_t *port, struct error *err)
{
	const struct master_kind *kind = kind_of(port);

	if (!kind || !json_object_size(json_at(port, "settings")))
		return 0;

	struct nl_msg *request = link_message(RTM_NEWLINK, 0, index);
	struct nlattr *info = nla_nest_start(request, IFLA_LINKINFO);
	struct nlattr *data = nla_nest_start(request, IFLA_INFO_SLAVE_DATA);
	int rc = fields_write(&kind->settings, json_at(port, "settings"), request, err);

	nla_nest_end(request, data);
	nla_nest_end(request, info);
	rc = rc ?: netlink_request(route, TAKE(request), NULL, NULL, err);
	nlmsg_free(request);
	return rc;
}

static int add_fdb_entry(struct netlink *route, int index, const json_t *entry, struct error *err)
{
	const struct ndmsg blank = { .ndm_family = AF_BRIDGE, .ndm_ifindex = index };
	struct nl_msg *request =
		netlink_message(RTM_NEWNEIGH, NLM_F_CREATE | NLM_F_REPLACE, &blank, sizeof(blank));
	struct ndmsg *header = nlmsg_data(nlmsg_hdr(request));
	int rc = fields_write(&fdb_layout, entry, request, err);

	header->ndm_flags = NTF_MASTER | (header->ndm_flags & (NTF_STICKY | NTF_EXT_LEARNED));
	rc = rc ?: netlink_request(route, TAKE(request), NULL, NULL, err);
	nlmsg_free(request);
	return rc;
}

int link_port_restore(struct netlink *route, int index, const json_t *port, struct error *err)
{
	const json_t *entry;
	size_t i;
	int rc = restore_settings(route, index, port, err);

	json_array_foreach(json_at(port, "fdb"), i, entry)
		rc = rc ?: add_fdb_entry(route, index, entry, err);
	return rc;
}
