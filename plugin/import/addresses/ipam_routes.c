/* The routes of a CNI result, as the main plugins put them on their link. */
#include <linux/rtnetlink.h>
#include <netinet/in.h>

#include "base/text.h"
#include "plugin/config/values.h"
#include "plugin/import/addresses/ipam_readers.h"

/* Zero means that it is not set. */
static const struct {
	const char *from, *to;
	json_int_t min, max;
} numbers[] = {
	{ "table", "table", 1, UINT32_MAX },      { "priority", "metric", 1, UINT32_MAX },
	{ "mtu", "mtu", MTU_MIN, ROUTE_MTU_MAX }, { "advmss", "advmss", 1, ROUTE_MSS_MAX },
	{ "scope", "scope", 1, RT_SCOPE_HOST },
};

/* False if the table is odd, since the route must not land in the main one. */
static bool read_numbers(struct source *plugin, const json_t *from, size_t index, json_t *route)
{
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++) {
		const json_t *value = take_whole(plugin, from, numbers[i].from);
		json_int_t number = !value ? 0 : json_is_integer(value) ? json_integer_value(value) : -1;

		if (number >= numbers[i].min && number <= numbers[i].max)
			json_object_set_new(route, numbers[i].to, json_integer(number));
		else if (number != 0 && i == 0)
			return false;
		else if (number != 0)
			source_left(
				plugin,
				"ipam.routes[%zu].%s is left out, since it is no number from %lld to %lld",
				index, numbers[i].from, numbers[i].min, numbers[i].max);
	}
	if (json_int_at(route, "table", 0) == RT_TABLE_MAIN)
		json_object_del(route, "table");
	return true;
}

/* Whether the link's subnets or an earlier route lead to it. Addresses that a claim brings may. */
static bool is_reachable(const struct addressing *addressing, const json_t *routes, const struct ip *gateway)
{
	bool found =
		ip_is_ipv6_link_local(gateway) || addressing->pool_count + addressing->address_count == 0;
	const json_t *route;
	size_t i;

	for (i = 0; i < addressing->pool_count; i++)
		found |= ip_contains(&addressing->pools[i]->pool.subnet, gateway);
	for (i = 0; i < addressing->address_count; i++)
		found |= ip_contains(&addressing->addresses[i], gateway);
	json_array_foreach(routes, i, route) {
		struct ip destination = value_ip(json_at(route, "destination"));

		found |= !json_at(route, "gateway") && ip_contains(&destination, gateway);
	}
	return found;
}

/* The reason for leaving it out, or NULL. */
static const char *read_route(struct addressing *addressing, const json_t *from, size_t index,
			      const json_t *routes, json_t *route)
{
	bool bad = false;
	struct ip destination = take_ip(addressing->plugin, from, "dst", &bad);
	struct ip gateway = take_ip(addressing->plugin, from, "gw", &bad), network = ip_network(&destination);

	if (bad || !destination.family)
		return destination.family ? "its gw is not an address" : "its dst is not a network";
	json_set_text(route, "destination", ip_cidr(&network).text);
	if (!read_numbers(addressing->plugin, from, index, route))
		return "its table is not a table's number";

	bool on_link = json_int_at(route, "scope", 0) >= RT_SCOPE_LINK;
	if (!gateway.family && !on_link)
		gateway = addressing->gateways[destination.family == AF_INET6];
	if (ip_is_zero(&gateway))
		return NULL; /* none, or 0.0.0.0 */
	if (gateway.family != destination.family || !value_is_unicast(&gateway))
		return "its gateway is no host of its dst's family";
	if (on_link)
		return "the kernel takes no gw with that scope";
	json_set_text(route, "gateway", ip_text(&gateway).text);
	if (!is_reachable(addressing, routes, &gateway)) {
		json_object_set_new(route, "onlink", json_true());
		source_changed(
			addressing->plugin,
			"ipam.routes[%zu] has onlink, since its gateway %s lies outside the link's subnets",
			index, ip_text(&gateway).text);
	}
	return NULL;
}

void addressing_read_routes(struct addressing *addressing)
{
	struct source *plugin = addressing->plugin;
	const json_t *list = take_list(plugin, addressing->ipam, "routes"), *each;
	json_auto_t *routes = json_array();
	size_t i;

	if (addressing->network->vfio && json_array_size(list) > 0) {
		take_ignored(plugin, addressing->ipam, "routes");
		source_advise(plugin, "ipam.routes is dropped, since a function that is bound to vfio never "
				      "had a link to put them on");
		return;
	}
	json_array_foreach(list, i, each) {
		json_auto_t *route = json_object();
		const char *why = json_array_size(routes) == LINK_ROUTES_MAX
					  ? "a link has no room for more"
					  : read_route(addressing, each, i, routes, route);

		if (why) {
			take_rest(plugin, each);
			source_left(plugin, "ipam.routes[%zu] is left out, since %s", i, why);
		} else if (!json_array_has(routes, route)) {
			json_array_append(routes, route);
		}
	}
	if (json_array_size(routes) > 0)
		json_object_set(network_interface(addressing->network), "routes", routes);
}
