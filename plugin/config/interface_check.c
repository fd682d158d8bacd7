#include "plugin/config/interface_check.h"

#include <netinet/in.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/config/values.h"
#include "settings/layers.h"

static int address_sources(const json_t *interface)
{
	return !!json_at(interface, "addresses") + !!json_at(interface, "pool") +
	       json_true_at(interface, "inherit");
}

bool interface_chooses_addresses(const json_t *interface)
{
	return address_sources(interface) > 0 || json_true_at(interface, "dhcp");
}

bool interface_has_pool(const json_t *interface)
{
	const json_t *link;

	for (size_t i = 0; (link = layers_addressed(interface, i)); i++)
		if (setting_count(json_at(link, "pool")))
			return true;
	return false;
}

bool interface_value_cancels(const json_t *value)
{
	return json_is_false(value) || (json_is_array(value) && !json_array_size(value));
}

bool interface_suits_attach(const char *key, const char *attach)
{
	return !attach || text_equal(attach, "pod") ||
	       (text_equal(attach, "vfio") && (text_equal(key, "name") || text_equal(key, "addresses") ||
					       text_equal(key, "pool") || text_equal(key, "byOrdinal")));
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
static bool has_family(const json_t *list, int family)
{
	for (size_t i = 0; i < json_array_size(list); i++) {
		const json_t *item = json_array_get(list, i);

		if (value_ip(json_at(item, "destination") ?: item).family == family)
			return true;
	}
	return false;
}

static bool link_has_ipv6(const json_t *link)
{
	return has_family(json_at(link, "addresses"), AF_INET6) ||
	       has_family(json_at(link, "routes"), AF_INET6) ||
	       has_family(json_at(link, "neighbors"), AF_INET6) || json_true_at(link, "slaac");
}

static int check_room_for_ipv6(const struct config_node *at, const json_t *link, struct error *err)
{
	return json_int_at(link, "mtu", MTU_MAX) < MTU_MIN_IPV6
		       ? member_fail(at, "mtu", err, "IPv6 needs at least %d", MTU_MIN_IPV6)
		       : 0;
}

int interface_check_vlan(const struct config_node *at, json_t *vlan, struct error *err)
{
	if (address_sources(vlan) > 1)
		return config_node_fail(at, err, "addresses and pool are alternatives; keep one");

	int rc = link_has_ipv6(vlan) ? check_room_for_ipv6(at, vlan, err) : 0;
	return rc ?: check_addresses(at, vlan, err);
}

static int check_dhcp(const struct config_node *at, const json_t *interface, struct error *err)
{
	if (has_family(json_at(interface, "addresses"), AF_INET))
		return member_fail(
			at, "dhcp", err,
			"gives the link its IPv4 address, and addresses has one too; keep one of the two");
	if (json_true_at(interface, "inherit"))
		return member_fail(at, "dhcp", err, "cannot go with inherit; keep one of the two");
	return 0;
}

static int check_bond(const struct config_node *at, const json_t *interface, struct error *err)
{
	const char *name = json_text_at(interface, "bond.name");

	if (json_true_at(interface, "inherit"))
		return member_fail(
			at, "bond", err,
			"cannot go with inherit, since each device has addresses of its own on the host");
	if (name && text_equal(name, json_text_at(interface, "name")))
		return member_fail(at, "bond", err,
				   "needs a name other than interface.name, which names its ports");
	if (name && text_equal(name, json_text_at(interface, "vrf.name")))
		return member_fail(at, "bond", err, "needs a name other than the VRF's");
	return 0;
}

static int check_vlan_is_new(const struct config_node *at, const json_t *interface, size_t index,
			     struct error *err)
{
	static const char *const named[] = { "name", "bond.name", "vrf.name" };
	const json_t *vlans = json_at(interface, "vlans"), *vlan = json_array_get(vlans, index);
	const char *name = json_text_at(vlan, "name");
	struct config_node list = config_node_member(at, "vlans"), item = config_node_item(&list, index);

	for (size_t i = 0; name && i < ARRAY_SIZE(named); i++)
		if (text_equal(name, json_text_at(interface, named[i])))
			return member_fail(&item, "name", err, "%s is interface.%s too", name, named[i]);
	for (size_t i = 0; i < index; i++) {
		const json_t *earlier = json_array_get(vlans, i);

		if (json_equal(json_at(vlan, "id"), json_at(earlier, "id")))
			return member_fail(&item, "id", err, "%lld is there twice",
					   json_int_at(vlan, "id", 0));
		if (name && text_equal(name, json_text_at(earlier, "name")))
			return member_fail(&item, "name", err, "%s is there twice", name);
	}
	return 0;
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

int interface_check(const struct config_node *at, json_t *interface, struct error *err)
{
	const json_t *vlans = json_at(interface, "vlans");
	bool ipv6 = link_has_ipv6(interface);
	int rc = check_addresses(at, interface, err);

	for (size_t i = 0; i < json_array_size(vlans); i++) {
		ipv6 |= link_has_ipv6(json_array_get(vlans, i));
		rc = rc ?: check_vlan_is_new(at, interface, i, err);
	}
	if (rc == 0 && json_true_at(interface, "dhcp"))
		rc = check_dhcp(at, interface, err);
	if (rc == 0 && json_at(interface, "bond"))
		rc = check_bond(at, interface, err);
	if (rc == 0 && ipv6)
		rc = check_room_for_ipv6(at, interface, err);
	if (rc == 0 && json_at(interface, "vrf"))
		rc = check_in_vrf(at, interface, err);
	return rc;
}

static int check_named_gateways(const struct config_node *at, const json_t *link, struct error *err)
{
	struct config_node routes = config_node_member(at, "routes");

	for (size_t i = 0; i < json_array_size(routes.value); i++) {
		struct config_node route = config_node_item(&routes, i);

		if (text_equal(json_text_at(route.value, "gateway"), "pool") &&
		    !setting_count(json_at(link, "pool")))
			return member_fail(&route, "gateway", err,
					   "the link has no pool; name one, or write the gateway's address");
		if (text_equal(json_text_at(route.value, "gateway"), "dhcp") &&
		    (!json_true_at(link, "dhcp") ||
		     value_ip(json_at(route.value, "destination")).family != AF_INET))
			return member_fail(&route, "gateway", err,
					   "dhcp is for an IPv4 route of a link with dhcp: true");
	}
	return 0;
}

int interface_check_complete(const struct config_node *at, const json_t *interface, struct error *err)
{
	struct config_node vlans = config_node_member(at, "vlans");
	int rc = check_named_gateways(at, interface, err);

	for (size_t i = 0; i < json_array_size(vlans.value); i++) {
		struct config_node vlan = config_node_item(&vlans, i);

		rc = rc ?: check_named_gateways(&vlan, vlan.value, err);
		if (rc == 0 && json_int_at(vlan.value, "mtu", 0) > json_int_at(interface, "mtu", MTU_MAX))
			rc = member_fail(&vlan, "mtu", err, "cannot be above interface.mtu; raise that");
	}
	if (rc == 0 && json_true_at(interface, "byOrdinal") && !interface_has_pool(interface))
		rc = member_fail(at, "byOrdinal", err, "needs a pool to count in; set interface.pool too");
	return rc;
}
