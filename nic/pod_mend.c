#include "nic/pod_mend.h"

#include <linux/rtnetlink.h>
#include <sys/socket.h>

#include "base/json.h"
#include "netlink/local_routes.h"

#define IPV6_USUAL_METRIC 1024

/* The link's entry for the same address, whatever its prefix length; or NULL. */
static const json_t *find_address(const json_t *present, const json_t *claimed)
{
	const json_t *entry;
	struct ip wanted, own;
	size_t i;

	json_array_foreach(present, i, entry)
		if (ip_own_address(claimed, &wanted) && ip_own_address(entry, &own) &&
		    ip_compare(&own, &wanted) == 0)
			return entry;
	return NULL;
}

/* A flush of all tables also deletes the routes that make the addresses the link's own. The kernel makes
 * those only as a link comes up. */
static int restart_if_flushed(const struct pod_setup *setup, const json_t *present, struct link *link,
			      struct error *err)
{
	struct netlink *route = setup->nic->pod->route;
	json_auto_t *local = NULL;
	const json_t *entry;
	struct ip own;
	size_t i;

	/* An IPv6 address gets its route only once there is a carrier. */
	if (!link->running || setup->nic->state.waiting)
		return 0;

	int rc = local_routes_list(route, link->index, &local, err);
	if (rc < 0)
		return rc;
	json_array_foreach(setup->config->entries[IP_ADDRESSES], i, entry) {
		if (find_address(present, entry) && ip_own_address(entry, &own) &&
		    !json_array_has_text(local, ip_text(&own).text)) {
			link->up = link->running = false;
			return link_set_up(route, link->index, false, err);
		}
	}
	return 0;
}

/* A link has an IPv6 address only once, so another prefix length would keep the claimed one out. */
static int remove_other_prefixes(const struct pod_setup *setup, const json_t *present, struct error *err)
{
	const json_t *entry;
	struct ip wanted, found;
	size_t i;
	int rc = 0;

	json_array_foreach(setup->config->entries[IP_ADDRESSES], i, entry) {
		const json_t *rival = find_address(present, entry);

		if (rc == 0 && ip_at(entry, "address", &wanted) && wanted.family == AF_INET6 &&
		    ip_at(rival, "address", &found) && found.prefix != wanted.prefix)
			rc = ip_entry_remove(setup->nic->pod->route, IP_ADDRESSES, setup->link->index, rival,
					     err);
	}
	return rc;
}

static bool same_ip(const json_t *a, const json_t *b, const char *key)
{
	struct ip one = { 0 }, other = { 0 };

	return ip_at(a, key, &one) == ip_at(b, key, &other) && ip_compare(&one, &other) == 0 &&
	       one.prefix == other.prefix;
}

static bool are_ipv6_equals(const json_t *a, const json_t *b)
{
	struct ip destination;

	return ip_at(a, "destination", &destination) && destination.family == AF_INET6 &&
	       same_ip(a, b, "destination") && same_ip(a, b, "from") &&
	       json_int_at(a, "table", RT_TABLE_MAIN) == json_int_at(b, "table", RT_TABLE_MAIN) &&
	       (json_int_at(a, "metric", 0) ?: IPV6_USUAL_METRIC) ==
		       (json_int_at(b, "metric", 0) ?: IPV6_USUAL_METRIC);
}

/* Whether it has a claimed route's place, and another gateway, or not the claimed MTU and MSS. */
static bool is_usurper(const json_t *route, const json_t *claimed_routes)
{
	const json_t *claimed;
	bool has_place = false, is_changed = false;
	size_t i;

	json_array_foreach(claimed_routes, i, claimed) {
		if (!are_ipv6_equals(route, claimed))
			continue;

		const json_t *options = json_at(claimed, "copied") ? NULL : json_at(claimed, "options");
		bool same_gateway = same_ip(route, claimed, "gateway");

		if (same_gateway && (!options || json_equal(options, json_at(route, "options"))))
			return false;
		has_place = true;
		is_changed |= same_gateway;
	}
	return is_changed || (has_place && json_at(route, "gateway"));
}

/* A mended IPv4 route goes ahead of its equals. IPv6 would share the traffic between them. */
static int remove_usurpers(const struct pod_setup *setup, struct error *err)
{
	const json_t *claimed = setup->config->entries[IP_ROUTES], *entry;
	struct netlink *route = setup->nic->pod->route;
	json_auto_t *present = NULL;
	size_t i;
	int rc = json_array_size(claimed) ? ip_list(route, IP_ROUTES, setup->link->index, &present, err) : 0;

	json_array_foreach(present, i, entry)
		if (rc == 0 && is_usurper(entry, claimed))
			rc = ip_entry_remove(route, IP_ROUTES, setup->link->index, entry, err);
	return rc;
}

int pod_mend_clear_way(struct pod_setup *setup, struct link *link, struct error *err)
{
	json_auto_t *present = NULL;
	int rc = remove_usurpers(setup, err);

	if (rc < 0 || json_array_size(setup->config->entries[IP_ADDRESSES]) == 0)
		return rc;
	rc = ip_list(setup->nic->pod->route, IP_ADDRESSES, link->index, &present, err);
	setup->bare = json_array_size(present) == 0;
	rc = rc ?: restart_if_flushed(setup, present, link, err);
	return rc ?: remove_other_prefixes(setup, present, err);
}

static bool has_route(const json_t *routes, const json_t *wanted)
{
	const json_t *route;
	size_t i;

	json_array_foreach(routes, i, route)
		if (json_equal(json_at(route, "destination"), json_at(wanted, "destination")) &&
		    json_int_at(route, "table", RT_TABLE_MAIN) == json_int_at(wanted, "table", 0))
			return true;
	return false;
}

/* The route that the kernel adds with an address, or NULL if it adds none. */
static json_t *subnet_route(const struct ip_config *config, const json_t *address)
{
	struct ip subnet, own;

	if (!ip_at(address, "address", &subnet) || !ip_own_address(address, &own) ||
	    json_at(address, "scope") || json_int_at(address, "flags", 0) & IFA_F_NOPREFIXROUTE ||
	    subnet.prefix == 8 * ip_size(&subnet))
		return NULL;
	subnet = ip_network(&subnet);

	json_t *route =
		json_pack("{ss si sI}", "destination", ip_cidr(&subnet).text, "protocol", RTPROT_KERNEL,
			  "table", (json_int_t)(config->vrf_name ? config->vrf_table : RT_TABLE_MAIN));
	json_object_update_new(route, subnet.family == AF_INET ? json_pack("{si ss}", "scope", RT_SCOPE_LINK,
									   "source", ip_text(&own).text)
							       : json_pack("{si}", "metric", 256));
	return route;
}

int pod_mend_subnet_routes(const struct pod_setup *setup, struct error *err)
{
	const json_t *addresses = setup->config->entries[IP_ADDRESSES];
	json_auto_t *routes = NULL;

	if (json_array_size(addresses) == 0)
		return 0;

	int rc = ip_list(setup->nic->pod->route, IP_ROUTES, setup->link->index, &routes, err);
	for (size_t i = 0; rc == 0 && i < json_array_size(addresses); i++) {
		json_auto_t *route = subnet_route(setup->config, json_array_get(addresses, i));

		if (route && !has_route(routes, route)) {
			rc = ip_entry_add(setup->nic->pod->route, IP_ROUTES, setup->link->index, route, err);
			json_array_append(routes, route);
		}
	}
	return rc;
}
