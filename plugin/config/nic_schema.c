#include "plugin/config/nic_schema.h"

#include <linux/rtnetlink.h>
#include <net/if.h>
#include <netinet/in.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/config/container_schema.h"
#include "plugin/config/interface_check.h"
#include "plugin/config/values.h"
#include "settings/settings.h"

/* The types that the table's rows name are defined in this file, each before its section's fields. */
#define SETTING_FIELD(member, key, storage, parsed_as, who, apply, undo) { key, .type = (parsed_as) },

/* Narrower than the kernel's rule, since the name also goes into lists in environment variables. */
static json_t *parse_link_name(const char *text)
{
	bool plain = value_made_of(text, ALPHANUMERIC "_.-", IFNAMSIZ - 1) && *text != '-';

	return plain && text_is_ifname(text) && !text_equal(text, "lo") ? json_string(text) : NULL;
}

/* A pattern leaves room for three digits. */
static json_t *parse_link_name_or_pattern(const char *text)
{
	if (!interface_name_is_pattern(text))
		return parse_link_name(text);

	AUTO_FREE char *longest = xasprintf("%.*s999", (int)(strlen(text) - strlen(NAME_NUMBER)), text);
	json_auto_t *valid = parse_link_name(longest);

	return valid && !text_equal(text, NAME_NUMBER) ? json_string(text) : NULL;
}

static json_t *parse_address(const char *text)
{
	struct ip ip;

	if (!strchr(text, '/') || ip_parse(text, &ip) < 0 || !ip.prefix || !value_is_unicast(&ip))
		return NULL;
	return json_string(ip_cidr(&ip).text);
}

static bool all_bytes_are(const uint8_t *bytes, size_t size, uint8_t value)
{
	return bytes[0] == value && memcmp(bytes, bytes + 1, size - 1) == 0;
}

static json_t *parse_mac(const char *text)
{
	uint8_t mac[6];

	if (hwaddr_parse(text, mac, sizeof(mac)) < 0 || (mac[0] & 1) || all_bytes_are(mac, sizeof(mac), 0))
		return NULL;
	return json_string(hwaddr_text(mac, sizeof(mac)).text);
}

static json_t *parse_vf_mac(const char *text)
{
	return strcasecmp(text, "stable") == 0 ? json_string("stable") : parse_mac(text);
}

static json_t *parse_guid(const char *text)
{
	uint8_t guid[8];

	if (strcasecmp(text, "stable") == 0)
		return json_string("stable");
	if (hwaddr_parse(text, guid, sizeof(guid)) < 0 || all_bytes_are(guid, sizeof(guid), 0) ||
	    all_bytes_are(guid, sizeof(guid), 0xff))
		return NULL;
	return json_string(hwaddr_text(guid, sizeof(guid)).text);
}

/* The name becomes a path, so its only free part has neither '.' nor '/'. */
static json_t *parse_sysctl_name(const char *text)
{
	static const char *const folders[] = { "net.ipv4.conf.IFNAME.", "net.ipv6.conf.IFNAME.",
					       "net.ipv4.neigh.IFNAME.", "net.ipv6.neigh.IFNAME." };

	for (size_t i = 0; i < ARRAY_SIZE(folders); i++) {
		if (text_starts_with(text, folders[i]) &&
		    value_made_of(text + strlen(folders[i]), LOWER_CASE DIGITS "_", 64))
			return json_string(text);
	}
	return NULL;
}

static int read_sysctl_value(const struct type *type, const struct config_node *at, json_t **ret,
			     struct error *err)
{
	const char *text = json_is_string(at->value) ? config_node_text(at) : NULL;

	if (json_is_integer(at->value))
		*ret = json_sprintf("%lld", json_integer_value(at->value));
	else if (text && *text && strlen(text) <= 64 && value_is_printable(text))
		*ret = json_string(text);
	else
		return config_node_refuse(at, err, type->accepts);
	return 0;
}

static json_t *parse_feature_name(const char *text)
{
	return value_made_of(text, LOWER_CASE DIGITS "_-", 31) ? json_string(text) : NULL;
}

/* JSON has no hexadecimal numbers, and that is how everyone writes a partition key. */
static int read_pkey(const struct type *type, const struct config_node *at, json_t **ret, struct error *err)
{
	const char *text = config_node_text(at);
	long long pkey = json_integer_value(at->value);

	if (text && text_starts_with(text, "0x") && text_to_int(text, 16, 0, PKEY_MAX, &pkey) < 0)
		pkey = 0;
	if (pkey <= 0 || pkey > PKEY_MAX || pkey == PKEY_FULL_MEMBER)
		return config_node_refuse(at, err, type->accepts);
	*ret = json_integer(pkey);
	return 0;
}

static const struct type link_name = {
	.read = schema_text,
	.parse = parse_link_name,
	.accepts = "at most 15 letters, digits, '_', '.' and '-', other than lo, all and default",
};
static const struct type link_name_or_pattern = {
	.read = schema_text,
	.parse = parse_link_name_or_pattern,
	.accepts = "at most 15 letters, digits, '_', '.' and '-', other than lo, all and default, or at most "
		   "12 and then %d",
};
static const struct type mac_address = {
	.read = schema_text,
	.parse = parse_mac,
	.accepts = "a MAC address that is neither multicast nor zero, such as 02:00:00:00:00:07",
};
static const struct type table_number = { .read = schema_integer, .min = 1, .max = UINT32_MAX };

static int check_family(const struct config_node *at, const json_t *value, const char *key, struct error *err)
{
	const json_t *destination = json_object_get(value, "destination");
	int wanted = value_ip(destination).family, family = value_ip(json_object_get(value, key)).family;

	if (!wanted || !family || wanted == family)
		return 0;
	return member_fail(at, key, err, "must be IPv%d, like the destination %s", wanted == AF_INET ? 4 : 6,
			   json_string_value(destination));
}

static int check_route(const struct config_node *at, json_t *route, struct error *err)
{
	if (json_true_at(route, "onlink") && !json_at(route, "gateway"))
		return member_fail(at, "onlink", err, "needs a gateway");
	/* The kernel ignores the scope of an IPv6 route. */
	if (json_int_at(route, "scope", 0) >= RT_SCOPE_LINK && json_at(route, "gateway") &&
	    value_ip(json_at(route, "destination")).family == AF_INET)
		return member_fail(at, "scope", err, "253 (link) and 254 (host) cannot go with a gateway");

	int rc = check_family(at, route, "gateway", err);
	return rc ?: check_family(at, route, "source", err);
}

static int check_rule(const struct config_node *at, json_t *rule, struct error *err)
{
	return check_family(at, rule, "source", err);
}

static json_t *parse_gateway(const char *text)
{
	if (strcasecmp(text, "dhcp") == 0)
		return json_string("dhcp");
	return strcasecmp(text, "pool") == 0 ? json_string("pool") : value_host_ip.parse(text);
}

static const struct field route_fields[] = {
	{ "destination", .type = &value_subnet, .required = true },
	{ "gateway",
	  .type = TEXT(parse_gateway, "a unicast IP address with no prefix length, pool or dhcp") },
	{ "source", .type = &value_host_ip },
	{ "table", .type = &table_number },
	{ "metric", .type = INTEGER(0, UINT32_MAX) },
	{ "onlink", .type = &schema_boolean },
	/* The kernel would silently lower larger ones. */
	{ "mtu", .type = INTEGER(MTU_MIN, ROUTE_MTU_MAX) },
	{ "advmss", .type = INTEGER(1, ROUTE_MSS_MAX) },
	{ "scope", .type = INTEGER(RT_SCOPE_UNIVERSE, RT_SCOPE_HOST) },
	{ 0 },
};

static const struct field rule_fields[] = {
	{ "priority", .type = INTEGER(0, 32767) },
	{ "source", .type = &value_subnet },
	{ "destination", .type = &value_subnet },
	{ "table", .type = &table_number, .required = true },
	{ 0 },
};

static const struct field neighbor_fields[] = {
	{ "destination", .type = &value_host_ip, .required = true },
	{ "hardwareAddr", .type = &mac_address, .required = true },
	{ 0 },
};

static int check_vrf(const struct config_node *at, json_t *vrf, struct error *err)
{
	json_int_t table = json_int_at(vrf, "table", 0);

	if (table >= 253 && table <= 255)
		return member_fail(at, "table", err, "253 to 255 are the kernel's own tables; use another");
	return 0;
}

static const struct field vrf_fields[] = {
	{ "name", .type = &link_name, .required = true },
	{ "table", .type = &table_number },
	{ 0 },
};

static const struct field bond_fields[] = {
	{ "name", .type = &link_name },
	{ "mode", .type = CHOICE("active-backup", "balance-rr", "balance-xor", "broadcast", "802.3ad",
				 "balance-tlb", "balance-alb") },
	{ "miimon", .type = INTEGER(0, 60000) },
	{ "failOverMac", .type = CHOICE("none", "active", "follow") },
	{ "xmitHashPolicy",
	  .type = CHOICE("layer2", "layer2+3", "layer3+4", "encap2+3", "encap3+4", "vlan+srcmac") },
	{ "allPortsActive", .type = &schema_boolean },
	{ "tlbDynamicLb", .type = &schema_boolean },
	{ 0 },
};

static const struct field child_fields[] = {
	{ "type", .type = CHOICE("macvlan", "ipvlan", "ipoib", "vlan"), .required = true },
	{ "mode", .type = CHOICE("bridge", "private", "vepa", "passthru", "l2", "l3", "l3s") },
	{ "broadcastQueueLength", .type = INTEGER(1, QUEUE_LENGTH_MAX) },
	{ "id", .type = INTEGER(0, VLAN_MAX) },
	{ "umcast", .type = &schema_boolean },
	{ 0 },
};

static int check_child(const struct config_node *at, json_t *child, struct error *err)
{
	const char *type = json_text_at(child, "type"), *mode = json_text_at(child, "mode");
	const struct {
		const char *key, *type;
	} owners[] = {
		{ "mode", mode && text_starts_with(mode, "l") ? "ipvlan" : "macvlan" },
		{ "broadcastQueueLength", "macvlan" },
		{ "id", "vlan" },
		{ "umcast", "ipoib" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(owners); i++)
		if (json_at(child, owners[i].key) && !text_equal(type, owners[i].type))
			return member_fail(at, owners[i].key, err, "that is for the type %s, and not for %s",
					   owners[i].type, type);
	if (text_equal(type, "vlan") && !json_at(child, "id"))
		return member_fail(at, "id", err, "a child of the type vlan needs one");
	return 0;
}

static const struct type features = {
	.read = schema_map,
	.key = TEXT(parse_feature_name, "a name that `ethtool -k` lists, such as rx-gro"),
	.item = &schema_boolean,
	.max = 64,
};

/* Drivers name their flags freely, some with capitals and spaces. */
static json_t *parse_flag_name(const char *text)
{
	return *text && strlen(text) < 32 && value_is_printable(text) ? json_string(text) : NULL;
}

const struct type nic_schema_private_flag = {
	.read = schema_text,
	.parse = parse_flag_name,
	.accepts = "a name that `ethtool --show-priv-flags` lists",
};
static const struct type private_flags = {
	.read = schema_map,
	.key = &nic_schema_private_flag,
	.item = &schema_boolean,
	.max = 32,
};

static const struct field ring_fields[] = {
	{ "rx", .type = INTEGER(1, INT32_MAX) },
	{ "rxMini", .type = INTEGER(0, INT32_MAX) },
	{ "rxJumbo", .type = INTEGER(0, INT32_MAX) },
	{ "tx", .type = INTEGER(1, INT32_MAX) },
	{ 0 },
};

static const struct field channel_fields[] = {
	{ "rx", .type = INTEGER(0, UINT16_MAX) },
	{ "tx", .type = INTEGER(0, UINT16_MAX) },
	{ "other", .type = INTEGER(0, UINT16_MAX) },
	{ "combined", .type = INTEGER(0, UINT16_MAX) },
	{ 0 },
};

static const struct field ethtool_fields[] = { ETHTOOL_SETTINGS(SETTING_FIELD){ 0 } };

static const struct type sysctls = {
	.read = schema_map,
	.key = TEXT(parse_sysctl_name,
		    "net.<ipv4|ipv6>.<conf|neigh>.IFNAME.<name>, with the word IFNAME as it stands"),
	.item = TYPE(.read = read_sysctl_value,
		     .accepts = "an integer, or 1 to 64 bytes of text with no control characters"),
	.max = 32,
};

static const struct type link_address = {
	.read = schema_text,
	.parse = parse_address,
	.accepts = "a unicast address with its prefix length, such as 192.0.2.7/24",
};
static const struct type partition_key = {
	.read = read_pkey,
	.accepts = "a partition key from 0x0001 to 0xffff, other than 0x8000",
};

static const struct type link_addresses = { .read = schema_list,
					    .item = &link_address,
					    .max = LINK_ADDRESSES_MAX };
static const struct type link_routes = { .read = schema_list,
					 .item = OBJECT(route_fields, check_route),
					 .max = LINK_ROUTES_MAX };

/* One name alone is not a list in the normal form. */
static int read_pool_names(const struct type *type, const struct config_node *at, json_t **ret,
			   struct error *err)
{
	json_auto_t *names = NULL;
	int rc = schema_list(type, at, &names, err);

	for (size_t i = 0; i < json_array_size(names); i++)
		for (size_t j = 0; j < i; j++)
			if (json_equal(json_array_get(names, i), json_array_get(names, j)))
				return config_node_fail(at, err, "%s is there twice", setting_text(names, i));
	if (rc == 0)
		*ret = json_incref(json_array_size(names) == 1 ? json_array_get(names, 0) : names);
	return rc;
}

static const struct type pool_names = { .read = read_pool_names,
					.item = &value_label,
					.max = LINK_ADDRESSES_MAX };

static const struct field vlan_fields[] = {
	{ "id", .type = INTEGER(1, VLAN_MAX), .required = true },
	{ "name", .type = &link_name },
	{ "mac", .type = &mac_address },
	{ "mtu", .type = INTEGER(MTU_MIN, MTU_MAX) },
	{ "addresses", .type = &link_addresses },
	{ "pool", .type = &pool_names },
	{ "routes", .type = &link_routes },
	{ 0 },
};
static const struct type vlan_links = { .read = schema_list,
					.item = OBJECT(vlan_fields, interface_check_vlan),
					.max = 64 };

// clang-format off
static const struct field interface_fields[] = {
	INTERFACE_SETTINGS(SETTING_FIELD)
	{ "ethtool", .type = OBJECT(ethtool_fields, NULL) },
	{ 0 },
};
// clang-format on

const struct type nic_schema_vlan_protocol = {
	.read = schema_choice,
	.choices = (const char *const[]){ "802.1q", "802.1ad", NULL },
};

static const struct type vf_mac = {
	.read = schema_text,
	.parse = parse_vf_mac,
	.accepts = "a MAC address that is neither multicast nor zero, such as 02:00:00:00:00:07, or stable",
};
static const struct type port_guid = {
	.read = schema_text,
	.parse = parse_guid,
	.accepts = "eight hex pairs, not all 00 or ff, such as 02:00:00:00:00:00:00:07, or stable",
};

static const struct field vf_fields[] = { VF_SETTINGS(SETTING_FIELD){ 0 } };

static int check_vf(const struct config_node *at, json_t *vf, struct error *err)
{
	json_int_t min = json_int_at(vf, "minTxRateMbps", 0), max = json_int_at(vf, "maxTxRateMbps", 0);
	bool untagged = json_int_at(vf, "vlan", -1) == 0;

	if (max && min > max)
		return member_fail(at, "minTxRateMbps", err, "%lld is above maxTxRateMbps, %lld", min, max);
	if (untagged && json_int_at(vf, "qos", 0))
		return member_fail(at, "qos", err, "needs a vlan from 1 to %d", VLAN_MAX);
	if (untagged && text_equal(json_text_at(vf, "vlanProto"), "802.1ad"))
		return member_fail(at, "vlanProto", err, "802.1ad needs a vlan from 1 to %d", VLAN_MAX);
	return 0;
}

static const struct field rdma_fields[] = { RDMA_SETTINGS(SETTING_FIELD){ 0 } };

// clang-format off
static const struct field config_fields[] = {
	{ "apiVersion", .type = CHOICE(CONFIG_API_VERSION) },
	{ "kind", .type = CHOICE("NicConfig") },
	GENERAL_SETTINGS(SETTING_FIELD)
	{ "interface", .type = OBJECT(interface_fields, interface_check) },
	{ "vf", .type = OBJECT(vf_fields, check_vf) },
	{ "rdma", .type = OBJECT(rdma_fields, NULL) },
	{ 0 },
};
// clang-format on

int nic_schema_check_attach(const struct config_node *at, const json_t *config, const char *attach,
			    struct error *err)
{
	struct config_node interface = config_node_member(at, "interface");
	const char *key;
	json_t *value;

	if (!attach || text_equal(attach, "pod"))
		return 0;
	json_object_foreach(json_at(config, "interface"), key, value) {
		bool for_cni = text_equal(key, "mtu") && text_equal(json_text_at(config, "attach"), "cni");

		if (!interface_value_cancels(value) && !interface_suits_attach(key, attach) && !for_cni)
			return member_fail(&interface, key, err,
					   "has no effect with attach: %s; remove it, or use attach: pod",
					   attach);
	}
	return 0;
}

static int check_settings(const struct config_node *at, json_t *config, struct error *err)
{
	json_object_del(config, "apiVersion");
	json_object_del(config, "kind");

	int rc = container_schema_check(at, config, err);
	return rc ?: nic_schema_check_attach(at, config, json_text_at(config, "attach"), err);
}

static int check_document(const struct config_node *at, json_t *config, struct error *err)
{
	if (!json_at(config, "apiVersion") || !json_at(config, "kind"))
		return config_node_fail(
			at, err, "needs \"apiVersion: " CONFIG_API_VERSION "\" and \"kind: NicConfig\"");
	return check_settings(at, config, err);
}

const struct type nic_schema_settings = { .read = schema_object,
					  .fields = config_fields,
					  .check = check_settings };
const struct type nic_schema_document = { .read = schema_object,
					  .fields = config_fields,
					  .check = check_document };
