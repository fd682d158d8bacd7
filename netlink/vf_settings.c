#include "netlink/vf_settings.h"

#include <arpa/inet.h>
#include <endian.h>
#include <linux/if_ether.h>
#include <linux/rtnetlink.h>
#include <string.h>

#include "base/address.h"
#include "base/json.h"
#include "base/text.h"
#include "netlink/fields.h"
#include "netlink/link.h"

#define UNSUPPORTED UINT32_MAX /* what the kernel reports for a switch that the driver lacks */

static const char *const link_states[] = {
	[IFLA_VF_LINK_STATE_AUTO] = "auto",
	[IFLA_VF_LINK_STATE_ENABLE] = "enable",
	[IFLA_VF_LINK_STATE_DISABLE] = "disable",
};

static void read_mac(const void *data, json_t *values)
{
	json_set_text(values, "mac", hwaddr_text(((const struct ifla_vf_mac *)data)->mac, ETH_ALEN).text);
}

static int write_mac(struct nl_msg *request, unsigned vf, const json_t *values)
{
	struct ifla_vf_mac mac = { .vf = vf };

	if (hwaddr_parse(json_text_at(values, "mac") ?: "", mac.mac, ETH_ALEN) < 0)
		return -1;
	return nla_put(request, IFLA_VF_MAC, sizeof(mac), &mac);
}

static void read_vlan(const void *data, json_t *values)
{
	const struct ifla_vf_vlan *vlan = data;

	json_object_set_new(values, "vlan", json_integer(vlan->vlan));
	json_object_set_new(values, "qos", json_integer(vlan->qos));
	json_set_text(values, "vlanProto", "802.1q");
}

/* Only the list form has the protocol, which some drivers leave at 0. */
static void read_vlan_protocol(const struct nlattr *info, json_t *values)
{
	const struct nlattr *entry = attribute_in(attribute_in(info, IFLA_VF_VLAN_LIST), IFLA_VF_VLAN_INFO);

	if (entry && nla_len(entry) >= (int)sizeof(struct ifla_vf_vlan_info) &&
	    ((const struct ifla_vf_vlan_info *)nla_data(entry))->vlan_proto == htons(ETH_P_8021AD))
		json_set_text(values, "vlanProto", "802.1ad");
}

static int write_vlan(struct nl_msg *request, unsigned vf, const json_t *values)
{
	bool service_tag = text_equal(json_text_at(values, "vlanProto"), "802.1ad");
	struct nlattr *list = nla_nest_start(request, IFLA_VF_VLAN_LIST);
	struct ifla_vf_vlan_info vlan;

	memset(&vlan, 0, sizeof(vlan));
	vlan.vf = vf;
	vlan.vlan = json_int_at(values, "vlan", 0);
	vlan.qos = json_int_at(values, "qos", 0);
	vlan.vlan_proto = htons(service_tag ? ETH_P_8021AD : ETH_P_8021Q);
	nla_put(request, IFLA_VF_VLAN_INFO, sizeof(vlan), &vlan);
	return nla_nest_end(request, list);
}

static void read_rate(const void *data, json_t *values)
{
	const struct ifla_vf_rate *rate = data;

	json_object_set_new(values, "minTxRateMbps", json_integer(rate->min_tx_rate));
	json_object_set_new(values, "maxTxRateMbps", json_integer(rate->max_tx_rate));
}

static int write_rate(struct nl_msg *request, unsigned vf, const json_t *values)
{
	const struct ifla_vf_rate rate = { vf, json_int_at(values, "minTxRateMbps", 0),
					   json_int_at(values, "maxTxRateMbps", 0) };

	return nla_put(request, IFLA_VF_RATE, sizeof(rate), &rate);
}

/* Spoof check and trust have the same layout. */
static void read_switch(const void *data, json_t *values, const char *key)
{
	const struct ifla_vf_trust *state = data;

	if (state->setting != UNSUPPORTED)
		json_object_set_new(values, key, json_boolean(state->setting));
}

static void read_spoof_check(const void *data, json_t *values)
{
	read_switch(data, values, "spoofCheck");
}

static int write_spoof_check(struct nl_msg *request, unsigned vf, const json_t *values)
{
	const struct ifla_vf_spoofchk state = { vf, json_true_at(values, "spoofCheck") };

	return nla_put(request, IFLA_VF_SPOOFCHK, sizeof(state), &state);
}

static void read_trust(const void *data, json_t *values)
{
	read_switch(data, values, "trust");
}

static int write_trust(struct nl_msg *request, unsigned vf, const json_t *values)
{
	const struct ifla_vf_trust state = { vf, json_true_at(values, "trust") };

	return nla_put(request, IFLA_VF_TRUST, sizeof(state), &state);
}

static void read_link_state(const void *data, json_t *values)
{
	const struct ifla_vf_link_state *state = data;

	if (state->link_state < ARRAY_SIZE(link_states))
		json_set_text(values, "linkState", link_states[state->link_state]);
}

static int write_link_state(struct nl_msg *request, unsigned vf, const json_t *values)
{
	for (struct ifla_vf_link_state state = { vf, 0 }; state.link_state < ARRAY_SIZE(link_states);
	     state.link_state++)
		if (text_equal(json_text_at(values, "linkState"), link_states[state.link_state]))
			return nla_put(request, IFLA_VF_LINK_STATE, sizeof(state), &state);
	return -1;
}

static void read_guid(const void *data, json_t *values, const char *key)
{
	struct ifla_vf_guid guid;

	memcpy(&guid, data, sizeof(guid)); /* Attributes are aligned to four bytes only. */
	guid.guid = htobe64(guid.guid);
	json_set_text(values, key, hwaddr_text((const uint8_t *)&guid.guid, sizeof(guid.guid)).text);
}

static int write_guid(struct nl_msg *request, unsigned vf, const char *text, int attribute)
{
	struct ifla_vf_guid guid;

	memset(&guid, 0, sizeof(guid));
	if (hwaddr_parse(text ?: "", (uint8_t *)&guid.guid, sizeof(guid.guid)) < 0)
		return -1;
	guid.vf = vf;
	guid.guid = be64toh(guid.guid);
	return nla_put(request, attribute, sizeof(guid), &guid);
}

static void read_node_guid(const void *data, json_t *values)
{
	read_guid(data, values, "nodeGuid");
}

static int write_node_guid(struct nl_msg *request, unsigned vf, const json_t *values)
{
	return write_guid(request, vf, json_text_at(values, "nodeGuid"), IFLA_VF_IB_NODE_GUID);
}

static void read_port_guid(const void *data, json_t *values)
{
	read_guid(data, values, "guid");
}

static int write_port_guid(struct nl_msg *request, unsigned vf, const json_t *values)
{
	return write_guid(request, vf, json_text_at(values, "guid"), IFLA_VF_IB_PORT_GUID);
}

/* The MAC comes before spoof check and trust, on which some NICs make it depend. */
const struct vf_setting vf_settings[] = {
	{ { "mac" }, IFLA_VF_MAC, sizeof(struct ifla_vf_mac), read_mac, write_mac },
	{ { "vlan", "qos", "vlanProto" }, IFLA_VF_VLAN, sizeof(struct ifla_vf_vlan), read_vlan, write_vlan },
	{ { "minTxRateMbps", "maxTxRateMbps" },
	  IFLA_VF_RATE,
	  sizeof(struct ifla_vf_rate),
	  read_rate,
	  write_rate },
	{ { "spoofCheck" },
	  IFLA_VF_SPOOFCHK,
	  sizeof(struct ifla_vf_spoofchk),
	  read_spoof_check,
	  write_spoof_check },
	{ { "trust" }, IFLA_VF_TRUST, sizeof(struct ifla_vf_trust), read_trust, write_trust },
	{ { "linkState" },
	  IFLA_VF_LINK_STATE,
	  sizeof(struct ifla_vf_link_state),
	  read_link_state,
	  write_link_state },
	{ { "guid" }, IFLA_VF_IB_PORT_GUID, sizeof(struct ifla_vf_guid), read_port_guid, write_port_guid },
	{ { "nodeGuid" },
	  IFLA_VF_IB_NODE_GUID,
	  sizeof(struct ifla_vf_guid),
	  read_node_guid,
	  write_node_guid },
};
const size_t vf_setting_count = ARRAY_SIZE(vf_settings);

static json_t *read_info(const struct nlattr *info)
{
	json_t *values = json_object();

	for (size_t i = 0; i < vf_setting_count; i++) {
		const struct nlattr *attribute = attribute_in(info, vf_settings[i].attribute);

		if (attribute && nla_len(attribute) >= (int)vf_settings[i].size)
			vf_settings[i].read(nla_data(attribute), values);
	}
	read_vlan_protocol(info, values);
	return values;
}

struct vf_query {
	int pf_index;
	unsigned vf;
	bool *listed;
	bool every; /* in place of that one */
};

static int collect(struct nlmsghdr *reply, const void *context, json_t *list)
{
	const struct vf_query *query = context;
	const struct ifinfomsg *header = nlmsg_data(reply);

	if (!nlmsg_valid_hdr(reply, sizeof(*header)))
		return -EBADMSG;

	const struct nlattr *all = nlmsg_find_attr(reply, sizeof(*header), IFLA_VFINFO_LIST);
	if (header->ifi_index != query->pf_index || !all)
		return 0;
	*query->listed = true;

	/* The list's own length has 16 bits, and wraps at about 220 VFs. Go by the message's. */
	int left = (char *)reply + reply->nlmsg_len - (char *)nla_data(all);
	for (struct nlattr *info = nla_data(all); nla_ok(info, left) && nla_type(info) == IFLA_VF_INFO;
	     info = nla_next(info, &left)) {
		const struct nlattr *mac = attribute_in(info, IFLA_VF_MAC);

		if (!mac || nla_len(mac) < (int)sizeof(struct ifla_vf_mac))
			continue;
		if (query->every)
			json_array_append_new(list, read_info(info));
		else if (((const struct ifla_vf_mac *)nla_data(mac))->vf == query->vf)
			return json_array_append_new(list, read_info(info));
	}
	return 0;
}

static struct nl_msg *read_message(int flags, int index)
{
	const struct ifinfomsg header = { .ifi_index = index };
	struct nl_msg *request = netlink_message(RTM_GETLINK, flags, &header, sizeof(header));

	nla_put_u32(request, IFLA_EXT_MASK, RTEXT_FILTER_VF | RTEXT_FILTER_SKIP_STATS);
	return request;
}

int vf_read_listed(struct netlink *route, int pf_index, unsigned vf, json_t **ret, bool *has_list,
		   struct error *err)
{
	const struct vf_query query = { pf_index, vf, has_list, .every = false };

	*has_list = false;

	int rc = netlink_collect_one(route, read_message(0, pf_index), collect, &query, ret, err);

	/* Some kernels underestimate an InfiniBand PF's reply. A dump gets a larger buffer. */
	if (rc == -EMSGSIZE)
		rc = netlink_collect_one(route, read_message(NLM_F_DUMP, 0), collect, &query, ret, err);
	return rc;
}

int vf_read(struct netlink *route, int pf_index, unsigned vf, json_t **ret, struct error *err)
{
	bool has_list;

	return vf_read_listed(route, pf_index, vf, ret, &has_list, err);
}

int vf_read_all(struct netlink *route, int pf_index, json_t **ret, struct error *err)
{
	const struct vf_query query = { pf_index, .listed = &(bool){ false }, .every = true };

	return netlink_collect(route, read_message(0, pf_index), collect, &query, ret, err);
}

bool vf_resets_at_changes(const char *pf_driver)
{
	return text_equal(pf_driver, "ice") || text_equal(pf_driver, "i40e");
}

int vf_write(struct netlink *route, int pf_index, unsigned vf, const struct vf_setting *setting,
	     const json_t *values, struct error *err)
{
	const struct ifinfomsg header = { .ifi_index = pf_index };
	struct nl_msg *request = netlink_message(RTM_SETLINK, 0, &header, sizeof(header));
	struct nlattr *all = nla_nest_start(request, IFLA_VFINFO_LIST);
	struct nlattr *info = nla_nest_start(request, IFLA_VF_INFO);

	if (setting->write(request, vf, values) < 0) {
		nlmsg_free(request);
		return error_set(err, -EINVAL, "the value is not valid");
	}
	nla_nest_end(request, info);
	nla_nest_end(request, all);
	return netlink_request(route, request, NULL, NULL, err);
}

static int keep_permanent_address(struct nlmsghdr *reply, void *context)
{
	const struct nlattr *address = nlmsg_find_attr(reply, sizeof(struct ifinfomsg), IFLA_PERM_ADDRESS);
	size_t size = address ? nla_len(address) : 0;
	/* An IPoIB address ends in the GUID. What comes before that can change. */
	size_t kept = size < sizeof(uint64_t) ? size : sizeof(uint64_t);

	if (kept)
		*(struct address_text *)context =
			hwaddr_text((const uint8_t *)nla_data(address) + size - kept, kept);
	return 0;
}

int pf_permanent_address(struct netlink *route, int pf_index, struct address_text *ret, struct error *err)
{
	*ret = (struct address_text){ 0 };
	return netlink_read(route, link_get_message(0, pf_index), keep_permanent_address, NULL, ret, err);
}
