/* Whether what a group says of address pools agrees with addressPools. */
#include <netinet/in.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/config/node_schema.h"
#include "plugin/config/node_selector.h"
#include "plugin/config/values.h"
#include "settings/settings.h"

struct group_pools {
	const json_t *group, *pools;
	const struct config_node *interface; /* of the group's defaults */
};

static int check_names(const struct config_node *at, const char *key, const json_t *names,
		       const json_t *pools, struct error *err)
{
	const char *name;

	for (size_t i = 0; (name = setting_text(names, i)); i++) {
		if (!json_object_get(pools, name))
			return member_fail(at, key, err, "addressPools has no pool called %s; add it there",
					   name);
	}
	return 0;
}

static int family_of(const json_t *object, const char *key)
{
	return value_ip(json_at(object, key)).family;
}

static bool share_a_namespace(const json_t *group, const json_t *pool)
{
	const json_t *ours = json_at(group, "namespaces"), *theirs = json_at(pool, "namespaces");

	for (size_t i = 0; i < json_array_size(ours); i++) {
		if (json_array_has_text(theirs, json_string_value(json_array_get(ours, i))))
			return true;
	}
	return !ours || !theirs;
}

static int check_pool(const struct group_pools *all, const struct config_node *link, const json_t *pool,
		      struct error *err)
{
	const json_t *interface = json_at(all->group, "defaults.interface");
	const char *name = json_text_at(pool, "name");
	int family = family_of(pool, "subnet");

	if (family == AF_INET6 && json_int_at(interface, "mtu", MTU_MAX) < MTU_MIN_IPV6)
		return member_fail(all->interface, "mtu", err, "the pool is IPv6, which needs at least %d",
				   MTU_MIN_IPV6);
	if (family == AF_INET && link == all->interface && json_true_at(interface, "dhcp"))
		return member_fail(
			link, "dhcp", err,
			"gives the link its IPv4 address, and so does pool %s; keep one of the two", name);
	if (json_at(pool, "perNode") && json_true_at(interface, "byOrdinal"))
		return member_fail(all->interface, "byOrdinal", err,
				   "gives a pod one address on any node, and pool %s is perNode", name);
	if (!share_a_namespace(all->group, pool))
		return member_fail(link, "pool", err, "pool %s is for none of the group's namespaces", name);
	if (node_selectors_exclude(json_at(all->group, "nodeSelector"), json_at(pool, "nodeSelector")))
		return member_fail(link, "pool", err, "pool %s is for none of the group's nodes", name);
	return 0;
}

static bool has_gateway(const json_t *pools, const json_t *names, int family)
{
	const char *name;

	for (size_t i = 0; (name = setting_text(names, i)); i++) {
		const json_t *pool = json_object_get(pools, name);

		if (family_of(pool, "subnet") == family &&
		    (json_at(pool, "gateway") || json_at(pool, "perNode.gatewayIndex") ||
		     json_at(pool, "perNode.gateways")))
			return true;
	}
	return false;
}

static int check_link(const struct group_pools *all, const struct config_node *at, const json_t *link,
		      struct error *err)
{
	struct config_node routes = config_node_member(at, "routes");
	const json_t *names = json_at(link, "pool");
	int rc = check_names(at, "pool", names, all->pools, err);
	json_t *route;
	size_t index;

	for (size_t i = 0; rc == 0 && i < setting_count(names); i++)
		rc = check_pool(all, at, json_object_get(all->pools, setting_text(names, i)), err);
	if (rc < 0 || setting_count(names) == 0) /* A class or a claim may name the pool. */
		return rc;
	json_array_foreach(json_at(link, "routes"), index, route) {
		struct config_node item = config_node_item(&routes, index);
		int family = family_of(route, "destination");

		if (text_equal(json_text_at(route, "gateway"), "pool") &&
		    !has_gateway(all->pools, names, family))
			return member_fail(&item, "gateway", err, "the link has no IPv%d pool with a gateway",
					   family == AF_INET ? 4 : 6);
	}
	return 0;
}

int node_schema_check_group_pools(const struct config_node *at, const json_t *group, const json_t *pools,
				  struct error *err)
{
	struct config_node allow = config_node_member(at, "allow"),
			   defaults = config_node_member(at, "defaults");
	struct config_node interface = config_node_member(&defaults, "interface");
	struct config_node vlans = config_node_member(&interface, "vlans");
	const struct group_pools all = { group, pools, &interface };
	const json_t *allowed = json_at(group, "allow.pools");
	int rc = json_is_array(allowed) ? check_names(&allow, "pools", allowed, pools, err) : 0;
	json_t *vlan;
	size_t index;

	rc = rc ?: check_link(&all, &interface, json_at(group, "defaults.interface"), err);
	json_array_foreach(json_at(group, "defaults.interface.vlans"), index, vlan) {
		struct config_node item = config_node_item(&vlans, index);

		rc = rc ?: check_link(&all, &item, vlan, err);
	}
	return rc;
}
