#include "plugin/claims/pool_routes.h"

#include <linux/rtnetlink.h>
#include <netinet/in.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/claims/address_markers.h"
#include "plugin/config/values.h"

static const char *gateway_of(const json_t *link, int family)
{
	const char *text;
	struct ip gateway;

	for (size_t i = 0; (text = setting_text(json_at(link, "poolGateway"), i)); i++) {
		if (ip_parse(text, &gateway) == 0 && gateway.family == family)
			break;
	}
	return text;
}

/* One stays a text, as earlier releases read it. */
static void add_gateway(json_t *link, const char *gateway)
{
	json_t *other = json_at(link, "poolGateway");

	json_object_set_new(link, "poolGateway",
			    other ? json_pack("[Os]", other, gateway) : json_string(gateway));
}

static bool has_route_to(const json_t *link, const json_t *destination)
{
	const json_t *route;
	size_t i;

	json_array_foreach(json_at(link, "routes"), i, route)
		if (json_equal(json_at(route, "destination"), destination) &&
		    json_int_at(route, "table", RT_TABLE_MAIN) == RT_TABLE_MAIN)
			return true;
	return false;
}

void pool_routes_add(json_t *link, const struct address_pool *pool)
{
	json_t *destination;
	size_t i;

	if (!pool->has_gateway)
		return;

	struct address_text gateway = ip_text(&pool->gateway);
	if (!gateway_of(link, pool->gateway.family))
		add_gateway(link, gateway.text);
	json_array_foreach(pool->routes, i, destination)
		if (!has_route_to(link, destination))
			json_array_append_new(json_ensure_array(link, "routes"),
					      json_pack("{ss ss}", "destination",
							json_string_value(destination), "gateway",
							gateway.text));
}

int pool_routes_settle(json_t *link, const char *field, struct error *err)
{
	json_t *route;
	size_t i;

	json_array_foreach(json_at(link, "routes"), i, route) {
		if (!text_equal(json_text_at(route, "gateway"), "pool"))
			continue;

		int family = value_ip(json_at(route, "destination")).family;
		const char *gateway = gateway_of(link, family);

		if (!gateway)
			return error_set(
				err, -EINVAL,
				"%s.routes[%zu].gateway: the link has no IPv%d pool with a gateway; give its "
				"pool one, or write the gateway's address",
				field, i, family == AF_INET ? 4 : 6);
		json_set_text(route, "gateway", gateway);
	}
	return 0;
}

static bool lies_in(const struct ip *destination, const char *cidr)
{
	struct ip subnet;

	return cidr && ip_parse(cidr, &subnet) == 0 && subnet.prefix <= destination->prefix &&
	       ip_contains(&subnet, destination);
}

static bool is_on_link(const struct record_device *device, const json_t *link, const struct ip *destination)
{
	static const char *const on_every_link[] = { "169.254.0.0/16", "224.0.0.0/4", "255.255.255.255",
						     "fe80::/10", "ff00::/8" };
	const json_t *addresses =
		json_at(json_true_at(link, "inherit") ? device->original.snapshot : link, "addresses");
	const json_t *each;
	size_t i;

	/* Those subnets are not known yet. */
	if (json_true_at(link, destination->family == AF_INET ? "dhcp" : "slaac"))
		return true;
	for (i = 0; i < ARRAY_SIZE(on_every_link); i++) {
		if (lies_in(destination, on_every_link[i]))
			return true;
	}
	json_array_foreach(addresses, i, each)
		if (lies_in(destination, json_string_value(each) ?: json_text_at(each, "address")))
			return true;
	/* It is how a gateway outside the subnets is reached. */
	json_array_foreach(json_at(link, "routes"), i, each)
		if (text_equal(json_text_at(each, "gateway"), ip_text(destination).text) &&
		    destination->prefix == ip_size(destination) * 8)
			return true;
	return false;
}

char *pool_routes_warning(const struct record_device *device)
{
	const json_t *link, *route;
	char *warning = NULL;
	size_t more = 0, j;

	for (size_t i = 0; (link = addressed_link(device, i)); i++) {
		json_array_foreach(json_at(link, "routes"), j, route) {
			struct ip destination = value_ip(json_at(route, "destination"));

			if (json_at(route, "gateway") || is_on_link(device, link, &destination))
				continue;
			more += warning != NULL;
			warning = warning
					  ?: xasprintf("%s.routes[%zu]: %s has no gateway and leads outside "
						       "the link's subnets, so "
						       "it reaches only hosts on the link itself; give it a "
						       "gateway, such as `gateway: pool`",
						       addressed_link_field(i).text, j,
						       ip_cidr(&destination).text);
		}
	}
	if (more)
		text_append(&warning, " ", "(and %zu more like it)", more);
	return warning;
}
