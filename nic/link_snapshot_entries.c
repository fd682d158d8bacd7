/* The part of a snapshot that the kernel deletes when a link changes namespace. So there is nothing of the
 * pod's to remove. */
#include <linux/rtnetlink.h>
#include <sys/socket.h>

#include "base/json.h"
#include "base/log.h"
#include "netlink/ip.h"
#include "nic/host_route.h"
#include "nic/ip_config.h"
#include "nic/link_snapshot_parts.h"
#include "nic/route_order.h"
#include "nic/waiting_routes.h"

static const json_t *nexthop_by_id(const json_t *nexthops, const json_t *id)
{
	const json_t *nexthop;
	size_t i;

	json_array_foreach(nexthops, i, nexthop)
		if (json_equal(json_at(nexthop, "id"), id))
			return nexthop;
	return NULL;
}

/* Adds the group if one of own is a member, with the "hops" through other links that a multipath route
 * would have. */
static void add_group(json_t *groups, json_t *group, const json_t *own, const json_t *all, int index)
{
	json_auto_t *hops = json_array();
	const json_t *id;
	bool ours = false;
	size_t i;

	json_array_foreach(json_at(group, "members"), i, id) {
		json_int_t link = json_int_at(nexthop_by_id(all, id), "index", index);

		ours |= nexthop_by_id(own, id) != NULL;
		if (link != index)
			json_array_append_new(hops, json_pack("{s:I}", "index", link));
	}
	if (!ours)
		return;
	json_object_set(group, "hops", hops);
	json_array_append(groups, group);
}

/* The link's nexthop objects, and then the groups that they are in. */
static int list_nexthops(struct netlink *route, int index, json_t **ret, struct error *err)
{
	json_auto_t *own = NULL, *all = NULL, *groups = json_array();
	json_t *item;
	size_t i;
	int rc = ip_list(route, IP_NEXTHOPS, index, &own, err);

	if (rc == 0 && json_array_size(own))
		rc = ip_list(route, IP_NEXTHOPS, 0, &all, err);
	if (rc < 0)
		return rc == -EOPNOTSUPP ? 0 : rc; /* They came with Linux 5.3. */
	json_array_foreach(all, i, item)
		add_group(groups, item, own, all, index);
	json_array_extend(own, groups);
	*ret = TAKE(own);
	return 0;
}

static int take_addresses(const struct link_snapshot *snapshot, int index, struct error *err)
{
	json_auto_t *all = NULL, *own = json_array(), *slaac = json_array();
	int rc = ip_list(snapshot->route, IP_HOST_ADDRESSES, index, &all, err);
	json_t *address;
	size_t i;

	json_array_foreach(all, i, address)
		json_array_append(json_at(address, "slaac") ? slaac : own, address);
	snapshot_keep(snapshot, "addresses", own);
	snapshot_keep(snapshot, "slaacAddresses", slaac);
	snapshot_keep(snapshot, "advertisedAddresses", slaac);
	return rc;
}

json_t *snapshot_addresses(const struct link_snapshot *snapshot)
{
	json_t *all = json_array();

	json_array_extend(all, json_at(snapshot->saved, "addresses"));
	json_array_extend(all, json_at(snapshot->saved, "slaacAddresses"));
	return all;
}

/* Whether the link has more than a router's next advertisement would bring back. */
static bool is_configured(const struct link_snapshot *snapshot, const json_t *routes)
{
	const json_t *route;
	size_t i;

	json_array_foreach(routes, i, route)
		if (json_int_at(route, "protocol", 0) != RTPROT_KERNEL || !json_at(route, "expiresSeconds"))
			return true;
	return json_at(snapshot->saved, "addresses");
}

/* Gives the link's routes but for a router's, which are not put back. */
static int list_routes(const struct link_snapshot *snapshot, int index, json_t **ret, struct error *err)
{
	json_auto_t *all = NULL, *advertised = json_array();
	int rc = ip_list(snapshot->route, IP_HOST_ROUTES, index, &all, err);
	json_t *route;
	size_t i;

	if (rc < 0)
		return rc;
	*ret = json_array();
	json_array_foreach(all, i, route)
		json_array_append(ip_route_is_advertised(route) ? advertised : *ret, route);
	snapshot_keep(snapshot, "advertisedRoutes", advertised);
	return 0;
}

static int take_routes(const struct link_snapshot *snapshot, int index, struct error *err)
{
	json_auto_t *all = NULL, *sourced = NULL, *own = json_array(), *through_objects = json_array();
	int rc = list_routes(snapshot, index, &all, err);
	bool configured = is_configured(snapshot, all);
	json_t *route;
	size_t i;

	if (!configured)
		snapshot_keep(snapshot, "slaacAddresses", NULL);

	json_auto_t *addresses = snapshot_addresses(snapshot), *orders = NULL;

	if (rc == 0 && json_array_size(addresses))
		rc = ip_list_sourced_routes(snapshot->route, index, addresses, &sourced, err);
	/* A nexthop object's route is in both lists if the kernel spells it out, since a pod can inherit it.
	 */
	json_array_foreach(all, i, route) {
		if (json_at(route, "nexthop"))
			json_array_append(through_objects, route);
		if (!json_at(route, "index"))
			json_array_append(own, route);
	}
	json_array_extend(all, sourced);
	if (rc == 0 && configured)
		rc = route_orders_read(snapshot->route, all, &orders, err);
	snapshot_keep(snapshot, "routeOrders", orders);
	snapshot_keep(snapshot, "routes", own);
	snapshot_keep(snapshot, "nexthopRoutes", through_objects);
	snapshot_keep(snapshot, "sourcedRoutes", sourced);
	return rc;
}

static int take_list(const struct link_snapshot *snapshot, enum ip_kind kind, int index, struct error *err)
{
	json_auto_t *entries = NULL;
	int rc = ip_list(snapshot->route, kind, index, &entries, err);

	snapshot_keep(snapshot, ip_kind_key(kind), entries);
	return rc;
}

static int take_rules(const struct link_snapshot *snapshot, struct error *err)
{
	json_auto_t *all = NULL;
	int rc = ip_list(snapshot->route, IP_RULES, 0, &all, err);

	if (rc < 0)
		return rc == -EOPNOTSUPP ? 0 : rc;

	json_auto_t *own = ip_config_rules_of_link(all, snapshot->saved);
	snapshot_keep(snapshot, "rules", own);
	return 0;
}

int snapshot_take_entries(const struct link_snapshot *snapshot, int index, struct error *err)
{
	json_auto_t *nexthops = NULL;
	int rc = take_addresses(snapshot, index, err);

	rc = rc ?: take_routes(snapshot, index, err);
	rc = rc ?: take_rules(snapshot, err);
	rc = rc ?: take_list(snapshot, IP_NEIGHBORS, index, err);
	rc = rc ?: take_list(snapshot, IP_PROXY_NEIGHBORS, index, err);
	if (rc == 0 && json_true_at(snapshot->saved, "link.up"))
		rc = list_nexthops(snapshot->route, index, &nexthops, err);
	snapshot_keep(snapshot, "nexthops", nexthops);
	return rc;
}

json_t *routes_in_order(const json_t *routes)
{
	json_t *direct = json_array(), *route;
	json_auto_t *others = json_array();
	size_t i;

	json_array_foreach(routes, i, route) {
		bool indirect = json_at(route, "gateway") || json_at(route, "via") || json_at(route, "hops");

		json_array_append(indirect ? others : direct, route);
	}
	json_array_extend(direct, others);
	return direct;
}

static int add_entries(const struct link_snapshot *snapshot, enum ip_kind kind, int index,
		       const json_t *entries, struct error *err)
{
	const json_t *entry;
	size_t i;

	json_array_foreach(entries, i, entry) {
		int rc = unless_outdated(ip_entry_add(snapshot->route, kind, index, entry, err), err);

		if (rc < 0)
			return rc;
	}
	return 0;
}

/* The kernel lists IPv6 addresses newest first. Each is added without duplicate detection, so that routes
 * can name it as their source at once, and then given its own flags. */
static json_t *addresses_in_order(const json_t *addresses)
{
	json_t *steps = json_array(), *entry;
	struct ip address;
	size_t i;

	json_array_foreach(addresses, i, entry) {
		if (!ip_own_address(entry, &address) || address.family == AF_INET) {
			json_array_append(steps, entry);
			continue;
		}

		json_t *quick = json_copy(entry), *exact = json_copy(entry);
		json_object_set_new(quick, "flags",
				    json_integer(json_int_at(entry, "flags", 0) | IFA_F_NODAD));
		json_object_set_new(exact, "replace", json_true());
		json_array_insert_new(steps, 0, quick);
		json_array_append_new(steps, exact);
	}
	return steps;
}

static bool comes_with_address(const json_t *route, const json_t *addresses)
{
	struct ip destination, address;
	const json_t *entry;
	size_t i;

	if (json_int_at(route, "protocol", 0) != RTPROT_KERNEL || !ip_at(route, "destination", &destination))
		return false;
	json_array_foreach(addresses, i, entry)
		if (ip_at(entry, "address", &address) && ip_contains(&destination, &address))
			return true;
	return false;
}

/* Adding an address adds its subnet's route, which the host may have deleted or changed. */
static int remove_revived_routes(const struct link_snapshot *snapshot, int index, struct error *err)
{
	json_auto_t *addresses = snapshot_addresses(snapshot), *routes = NULL;
	int rc = json_array_size(addresses) ? ip_list(snapshot->route, IP_ROUTES, index, &routes, err) : 0;
	const json_t *route;
	size_t i;

	json_array_foreach(routes, i, route)
		if (rc == 0 && comes_with_address(route, addresses) &&
		    host_route_find(json_at(snapshot->saved, "routes"), route) < 0)
			rc = ip_entry_remove(snapshot->route, IP_ROUTES, index, route, err);
	return rc;
}

/* Takes the result of adding the route. One with a source may need a link that is in another pod. */
static int unless_waiting(int rc, json_t *route, json_t *refused, const struct error *err)
{
	if (!is_outdated(rc) || !json_at(route, "source"))
		return unless_outdated(rc, err);
	json_array_append(refused, route);
	return 0;
}

static int add_route(const struct link_snapshot *snapshot, int index, json_t *route, json_t *refused,
		     struct error *err)
{
	return unless_waiting(host_route_add(snapshot->route, IP_HOST_ROUTES, index, route, err), route,
			      refused, err);
}

static int restore_own_routes(const struct link_snapshot *snapshot, int index, json_t *refused,
			      struct error *err)
{
	json_auto_t *routes = routes_in_order(json_at(snapshot->saved, "routes"));
	json_t *route;
	size_t i;
	int rc = 0;

	json_array_foreach(routes, i, route)
		if (rc == 0 && !json_at(route, "nexthop"))
			rc = add_route(snapshot, index, route, refused, err);
	return rc;
}

/* Whether the id is still that of a group with no members but the saved ones. */
static bool is_remnant(const json_t *now, const json_t *saved)
{
	const json_t *member, *known;
	size_t i, j, shared = 0;

	json_array_foreach(json_at(now, "members"), i, member)
		json_array_foreach(json_at(saved, "members"), j, known)
			shared += json_equal(member, known);
	return shared > 0 && shared == json_array_size(json_at(now, "members"));
}

static int add_nexthops(const struct link_snapshot *snapshot, int index, struct error *err)
{
	json_auto_t *before = NULL;
	json_t *nexthop;
	size_t i;
	int rc = ip_list(snapshot->route, IP_NEXTHOPS, 0, &before, err);

	json_array_foreach(json_at(snapshot->saved, "nexthops"), i, nexthop) {
		json_auto_t *entry = json_copy(nexthop);

		if (is_remnant(nexthop_by_id(before, json_at(nexthop, "id")), nexthop))
			json_object_set_new(entry, "replace", json_true());
		rc = rc
			     ?: unless_outdated(
					host_route_add(snapshot->route, IP_NEXTHOPS, index, entry, err), err);
	}
	return rc;
}

static int restore_nexthops(const struct link_snapshot *snapshot, int index, json_t *refused,
			    struct error *err)
{
	json_auto_t *now = NULL;
	json_t *route;
	size_t i;

	if (!json_at(snapshot->saved, "nexthops"))
		return 0;

	/* The kernel refuses a nexthop object on a link without a carrier. */
	int rc = await_carrier(snapshot->route, index, err);
	rc = rc ?: add_nexthops(snapshot, index, err);
	rc = rc ?: list_nexthops(snapshot->route, index, &now, err);
	json_array_foreach(json_at(snapshot->saved, "nexthopRoutes"), i, route) {
		/* Its id may be another link's by now. */
		if (rc == 0 && nexthop_by_id(now, json_at(route, "nexthop")))
			rc = add_route(snapshot, index, route, refused, err);
		else if (rc == 0)
			log_warn("not restored: the route to %s, whose nexthop %lld is not back",
				 json_text_at(route, "destination") ?: "?", json_int_at(route, "nexthop", 0));
	}
	return rc;
}

static int restore_sourced_routes(const struct link_snapshot *snapshot, int index, json_t *refused,
				  struct error *err)
{
	json_auto_t *routes = routes_in_order(json_at(snapshot->saved, "sourcedRoutes")), *now = NULL;
	json_auto_t *addresses = snapshot_addresses(snapshot);
	json_t *route;
	size_t i;
	int rc = 0;

	if (json_array_size(routes))
		rc = ip_list_sourced_routes(snapshot->route, index, addresses, &now, err);
	json_array_foreach(routes, i, route)
		if (rc == 0 && host_route_find(now, route) < 0)
			rc = unless_waiting(host_route_add_sourced(snapshot->route, index, route, err), route,
					    refused, err);
	return rc;
}

static int restore_list(const struct link_snapshot *snapshot, enum ip_kind kind, int index, struct error *err)
{
	return add_entries(snapshot, kind, index, json_at(snapshot->saved, ip_kind_key(kind)), err);
}

int snapshot_restore_entries(const struct link_snapshot *snapshot, int index, struct error *err)
{
	json_auto_t *saved = snapshot_addresses(snapshot), *addresses = addresses_in_order(saved);
	json_auto_t *refused = json_array();
	int rc = add_entries(snapshot, IP_ADDRESSES, index, addresses, err);

	rc = rc ?: remove_revived_routes(snapshot, index, err);
	rc = rc ?: restore_own_routes(snapshot, index, refused, err);
	rc = rc ?: restore_nexthops(snapshot, index, refused, err);
	rc = rc ?: restore_sourced_routes(snapshot, index, refused, err);
	rc = rc ?: restore_list(snapshot, IP_RULES, index, err);
	rc = rc ?: restore_list(snapshot, IP_NEIGHBORS, index, err);
	rc = rc ?: restore_list(snapshot, IP_PROXY_NEIGHBORS, index, err);
	return rc ?: waiting_routes_settle(snapshot, index, refused, err);
}
