#include "plugin/config/nic_schema.h"

#include <net/if.h>
#include <netinet/in.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/config/container_schema.h"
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

	int rc = check_family(at, route, "gateway", err);
	return rc ?: check_family(at, route, "source", err);
}

static int check_rule(const struct config_node *at, json_t *rule, struct error *err)
{
	return check_family(at, rule, "source", err);
}

static const struct field route_fields[] = {
	{ "destination", .type = &value_subnet, .required = true },
	{ "gateway", .type = &value_host_ip },
	{ "source", .type = &value_host_ip },
	{ "table", .type = &table_number },
	{ "metric", .type = INTEGER(0, UINT32_MAX) },
	{ "onlink", .type = &schema_boolean },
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

static const struct field ethtool_fields[] = {
	{ "features", .type = MAP(TEXT(parse_feature_name, "a name that `ethtool -k` lists, such as rx-gro"),
				  &schema_boolean, 64) },
	{ 0 },
};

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

static const struct field interface_fields[] = { INTERFACE_SETTINGS(SETTING_FIELD){ 0 } };

static int address_sources(const json_t *interface)
{
	return !!json_at(interface, "addresses") + !!json_at(interface, "pool") +
	       json_true_at(interface, "inherit");
}

bool nic_schema_chooses_addresses(const json_t *interface)
{
	return address_sources(interface) > 0;
}

static int check_addresses(const struct config_node *at, const json_t *interface, struct error *err)
{
	const json_t *addresses = json_at(interface, "addresses");

	if (address_sources(interface) > 1)
		return config_node_fail(at, err, "addresses, pool and inherit are alternatives; keep one");
	for (size_t i = 0; i < json_array_size(addresses); i++) {
		struct ip address = value_ip(json_array_get(addresses, i));

		for (size_t j = 0; j < i; j++) {
			struct ip earlier = value_ip(json_array_get(addresses, j));

			if (ip_compare(&address, &earlier) == 0)
				return member_fail(at, "addresses", err, "%s is there twice",
						   ip_text(&address).text);
		}
	}
	return 0;
}

/* Looks at a list of addresses, or of objects with a destination. */
static bool has_ipv6(const json_t *list)
{
	for (size_t i = 0; i < json_array_size(list); i++) {
		const json_t *item = json_array_get(list, i);

		if (value_ip(json_at(item, "destination") ?: item).family == AF_INET6)
			return true;
	}
	return false;
}

static int check_in_vrf(const struct config_node *at, const json_t *interface, struct error *err)
{
	json_int_t table = json_int_at(interface, "vrf.table", 0);
	const json_t *routes = json_at(interface, "routes");

	if (json_array_size(json_at(interface, "rules")))
		return member_fail(at, "rules", err,
				   "cannot go with vrf, which brings its own; keep one of the two");
	if (text_equal(json_text_at(interface, "name"), json_text_at(interface, "vrf.name")))
		return member_fail(at, "vrf", err, "needs a name other than the interface's");
	for (size_t i = 0; i < json_array_size(routes); i++) {
		if (json_int_at(json_array_get(routes, i), "table", table) != table)
			return member_fail(at, "routes", err,
					   "go into the VRF's table; leave their own table out");
	}
	return 0;
}

static int check_interface(const struct config_node *at, json_t *interface, struct error *err)
{
	bool ipv6 = has_ipv6(json_at(interface, "addresses")) || has_ipv6(json_at(interface, "routes")) ||
		    has_ipv6(json_at(interface, "neighbors"));
	int rc = check_addresses(at, interface, err);

	if (rc == 0 && ipv6 && json_int_at(interface, "mtu", MTU_MAX) < MTU_MIN_IPV6)
		rc = member_fail(at, "mtu", err, "IPv6 needs at least %d", MTU_MIN_IPV6);
	if (rc == 0 && json_at(interface, "vrf"))
		rc = check_in_vrf(at, interface, err);
	return rc;
}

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
	{ "interface", .type = OBJECT(interface_fields, check_interface) },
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
		bool asks_nothing = json_is_false(value) || (json_is_array(value) && !json_array_size(value));

		if (!asks_nothing)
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
