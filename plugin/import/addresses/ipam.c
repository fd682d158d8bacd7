/* Picks the reader of a network's IPAM, and writes what it found into the network. static and dhcp have no
 * pools, and are read here. */
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "plugin/config/values.h"
#include "plugin/import/addresses/ipam_readers.h"
#include "plugin/import/networks/cni_plugins.h"

void addressing_add_gateway(struct addressing *addressing, const struct ip *gateway)
{
	struct ip *own = &addressing->gateways[gateway->family == AF_INET6];

	if (!own->family)
		*own = *gateway;
}

void addressing_add_pool(struct addressing *addressing, struct pool_draft *draft)
{
	const char *class = addressing->network->class;
	AUTO_FREE char *suffix =
		addressing->pool_count ? xasprintf("-%zu", addressing->pool_count + 1) : xstrdup("");
	struct error err;
	int rc = addressing->pool_count < LINK_ADDRESSES_MAX
			 ? 0
			 : error_set(&err, -E2BIG, "a link has at most %d pools", LINK_ADDRESSES_MAX);

	draft->network = addressing->network;
	draft->place = addressing->pool_count;
	draft->pool.name = pool_draft_name(addressing->import, class, class, suffix);
	rc = rc ?: pool_drafts_add(addressing->import, draft, &err);
	if (rc == 0) {
		addressing->pools[addressing->pool_count++] = draft;
		return;
	}
	source_left(addressing->plugin, "the pod gets no address in %s, which cannot be a pool: %s",
		    ip_cidr(&draft->pool.subnet).text, err.text);
	pool_draft_free(draft);
}

static bool has_address(const struct addressing *addressing, const struct ip *ip)
{
	for (size_t i = 0; i < addressing->address_count; i++) {
		if (ip_compare(&addressing->addresses[i], ip) == 0)
			return true;
	}
	return false;
}

static void add_address(struct addressing *addressing, const char *text, const struct ip *gateway)
{
	struct ip ip = ipam_ip(text);

	if (!ip.family || !strchr(text, '/') || !value_is_unicast(&ip) || ip.prefix == 0) {
		source_left(addressing->plugin,
			    "the address \"%.60s\" is left out, since it is not a host's address with a "
			    "prefix length",
			    text ?: "");
	} else if (addressing->network->vfio) {
		/* A function with no link is told of a gateway only by a pool. */
		struct pool_draft *draft = pool_draft_new(addressing->plugin, IPAM_STATIC, &ip);

		draft->pool.first = draft->pool.last = ip;
		pool_draft_set_gateway(draft, gateway);
		addressing_add_pool(addressing, draft);
	} else if (addressing->address_count == LINK_ADDRESSES_MAX) {
		source_left(addressing->plugin, "the address %s is left out, since a link has at most %d",
			    ip_cidr(&ip).text, LINK_ADDRESSES_MAX);
	} else if (!has_address(addressing, &ip)) {
		addressing->addresses[addressing->address_count++] = ip;
		addressing_add_gateway(addressing, gateway);
	}
}

void addressing_read_addresses(struct addressing *addressing)
{
	struct source *plugin = addressing->plugin;
	const json_t *list = take_list(plugin, addressing->ipam, "addresses"), *each;
	size_t i;

	json_array_foreach(list, i, each) {
		bool bad = false;
		struct ip gateway = take_ip(plugin, each, "gateway", &bad);

		if (bad)
			source_left(plugin, "ipam.addresses[%zu].gateway is not an address", i);
		add_address(addressing, take_text(plugin, each, "address") ?: json_string_value(each),
			    &gateway);
	}
}

static bool read_static(struct addressing *addressing)
{
	const json_t *asked = take_list(addressing->plugin, addressing->args, "ips"), *each;
	const json_t *ips =
		take_list(addressing->plugin, cni_runtime_config(addressing->plugin), "ips") ?: asked;
	size_t i;

	take_ignored(addressing->plugin, addressing->ipam, "capabilities"); /* OpenShift writes it, unread. */
	json_array_foreach(ips, i, each)
		add_address(addressing, json_string_value(each), &(struct ip){ 0 });
	if (json_array_size(ips) > 0)
		take_ignored(addressing->plugin, addressing->ipam, "addresses"); /* as the plugin does */
	else
		addressing_read_addresses(addressing);
	if (!addressing->address_count && !addressing->pool_count && !addressing->network->vfio)
		source_advise(addressing->plugin, "its class has no address; a claim gives "
						  "interface.addresses, where a pod's annotation gave ips");
	addressing_read_routes(addressing);
	return true;
}

/* The plugin makes the server's router the pod's default, which nicdra does only when asked. */
static void add_dhcp_default_route(struct addressing *addressing)
{
	json_int_t metric = take_int(addressing->plugin, addressing->ipam, "priority", 0);
	json_t *route = json_pack("{ss ss}", "destination", "0.0.0.0/0", "gateway", "dhcp");

	if (metric > 0 && metric <= UINT32_MAX) {
		json_object_set_new(route, "metric", json_integer(metric));
		source_advise(addressing->plugin, "ipam.priority is the metric of the default route; the "
						  "server's other routes have none");
	} else if (metric != 0) {
		source_left(addressing->plugin,
			    "ipam.priority is left out, since it is not a route's metric");
	}
	json_array_append_new(json_ensure_array(network_interface(addressing->network), "routes"), route);
}

static bool read_dhcp(struct addressing *addressing)
{
	struct source *plugin = addressing->plugin;
	const json_t *request = take_list(plugin, addressing->ipam, "request"), *each;
	const json_t *provide = take_list(plugin, addressing->ipam, "provide");
	size_t i;

	take_ignored(plugin, addressing->ipam, "daemonSocketPath");
	if (addressing->network->vfio) {
		take_rest(plugin, addressing->ipam);
		source_left(plugin,
			    "ipam: a function that is bound to vfio has no link to ask for a DHCP lease on");
		return true;
	}
	json_object_set_new(network_interface(addressing->network), "dhcp", json_true());
	json_array_foreach(request, i, each) {
		take_rest(plugin, each);
		if (json_is_true(source_peek(plugin, each, "skipDefault")))
			source_left(plugin, "ipam.request: skipDefault is not carried over; nicdra always "
					    "asks for the mask, the router and routes");
		else
			source_changed(plugin, "ipam.request: nicdra asks only for the mask, the router and "
					       "routes, which is all that reached the pod");
	}
	json_array_foreach(provide, i, each) {
		take_rest(plugin, each);
		source_left(
			plugin,
			"ipam.provide: option %.40s is not sent; nicdra sends a server no options of yours",
			json_string_value(source_peek(plugin, each, "option")) ?: "?");
	}
	add_dhcp_default_route(addressing);
	import_advise(addressing->import, "a DHCP server now knows a pod by its link's MAC or by its claim, "
					  "so check the server's reservations");
	return true;
}

static const struct {
	const char *name;
	ipam_reader *read;
} readers[IPAM_TYPES] = {
	[IPAM_HOST_LOCAL] = { "host-local", host_local_read },
	[IPAM_WHEREABOUTS] = { "whereabouts", whereabouts_read },
	[IPAM_NV] = { "nv-ipam", nv_ipam_read },
	[IPAM_STATIC] = { "static", read_static },
	[IPAM_DHCP] = { "dhcp", read_dhcp },
};

static void read_dns(struct addressing *addressing)
{
	static const char *const keys[] = { "dns", "resolvConf" };

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
		const json_t *value = take_whole(addressing->plugin, addressing->ipam, keys[i]);

		if (json_object_size(value) || json_string_length(value))
			source_advise(addressing->plugin,
				      "ipam.%s is not needed: a secondary network never changed a pod's "
				      "resolver, which dnsConfig sets",
				      keys[i]);
	}
}

/* A pool cannot have a gateway outside its subnet, so only a route can carry one over. */
static void check_gateway_is_used(const struct addressing *addressing, const struct ip *gateway)
{
	/* 0.0.0.0 is how people write that there is none. */
	bool used = ip_is_zero(gateway) || addressing->pool_count == 0;
	const json_t *route;
	size_t i;

	for (i = 0; i < addressing->pool_count; i++) {
		const struct address_pool *pool = &addressing->pools[i]->pool;

		used |= pool->has_gateway && ip_compare(&pool->gateway, gateway) == 0;
	}
	json_array_foreach(json_at(addressing->network->config, "interface.routes"), i, route)
		used |= text_equal(json_text_at(route, "gateway"), ip_text(gateway).text);
	if (!used)
		source_left(
			addressing->plugin,
			"the gateway %s is left out, since it lies outside the subnet and no route uses it",
			ip_text(gateway).text);
}

static void write_link(const struct addressing *addressing)
{
	struct network *network = addressing->network;
	json_auto_t *names = json_array();

	for (size_t i = 0; i < addressing->pool_count; i++) {
		json_array_append_new(names, json_string(addressing->pools[i]->pool.name));
		json_array_append_new(network->subnets,
				      json_string(ip_cidr(&addressing->pools[i]->pool.subnet).text));
	}
	if (addressing->pool_count && !json_at(network->config, "interface.pool"))
		json_object_set(network_interface(network), "pool",
				addressing->pool_count > 1 ? names : json_array_get(names, 0));
	for (size_t i = 0; i < addressing->address_count; i++) {
		const struct ip *address = &addressing->addresses[i];
		struct ip subnet = ip_network(address);

		json_array_append_new(json_ensure_array(network_interface(network), "addresses"),
				      json_string(ip_cidr(address).text));
		json_array_append_new(network->subnets, json_string(ip_cidr(&subnet).text));
		string_set_add(&addressing->import->ipam->written, ip_text(address).text)->value =
			addressing->plugin;
	}
	for (size_t i = 0; addressing->address_count && i < ARRAY_SIZE(addressing->gateways); i++) {
		if (addressing->gateways[i].family)
			json_array_append_new(network->gateways,
					      json_string(ip_text(&addressing->gateways[i]).text));
	}
}

bool import_ipam(struct network *network, struct source *plugin, const char *cni_name)
{
	struct import *import = plugin->import;
	const json_t *ipam = take_object(plugin, plugin->value, "ipam");
	const char *name = take_text(plugin, ipam, "type");
	enum ipam_type type = IPAM_TYPES - 1;

	while (type != IPAM_NONE && !text_equal(name, readers[type].name))
		type--;
	if (name && type == IPAM_NONE) {
		take_rest(plugin, ipam);
		source_left(plugin, "its %.40s IPAM is not carried over; set interface.addresses or a pool",
			    name);
	}
	if (type == IPAM_NONE)
		return true;

	struct string_member *member = string_set_add(&import->ipam->networks, network->class);
	struct addressing *addressing = member->value = member->value ?: xcalloc(1, sizeof(*addressing));

	*addressing = (struct addressing){
		import,
		network,
		plugin,
		ipam,
		.args = cni_args(plugin),
		.cni_name = cni_name ?: network->name,
		.type = type,
		.has_capability = network->capabilities & NETWORK_IPS,
	};
	/* Multus passes a pod's ips in CNI_ARGS too, which needs no capability. */
	network->capabilities |= NETWORK_IPS;
	if (!readers[type].read(addressing))
		return false;
	read_dns(addressing);
	write_link(addressing);
	for (size_t i = 0; i < ARRAY_SIZE(addressing->gateways); i++)
		check_gateway_is_used(addressing, &addressing->gateways[i]);
	return true;
}

/* A written address brings no routes of its pool, so the claim needs them. */
static bool request_from_pool(const struct address_pool *pool, const json_t *ips, json_t *interface)
{
	const json_t *each;
	size_t i;

	json_array_foreach(ips, i, each) {
		struct ip ip = ipam_ip(json_string_value(each));

		if (!ip_contains(&pool->subnet, &ip))
			continue;

		struct ip piece = address_pool_piece_around(pool, &ip);
		struct address_pool here = pool->piece_prefix ? address_pool_piece(pool, &piece) : *pool;

		ip.prefix = here.subnet.prefix;
		json_array_append_new(json_ensure_array(interface, "addresses"),
				      json_string(ip_cidr(&ip).text));
		json_array_foreach(here.has_gateway ? pool->routes : NULL, i, each)
			json_array_append_new(json_ensure_array(interface, "routes"),
					      json_pack("{ss ss}", "destination", json_string_value(each),
							"gateway", ip_text(&here.gateway).text));
		return true;
	}
	return false;
}

static int request_from_pools(const struct addressing *addressing, const json_t *ips, json_t *interface,
			      struct error *err)
{
	json_auto_t *asked = json_deep_copy(interface);
	size_t found = 0;

	for (size_t i = 0; i < addressing->pool_count; i++)
		found += request_from_pool(&addressing->pools[i]->pool, ips, asked);
	if (found != json_array_size(ips) || found != (json_array_size(json_at(interface, "pool")) ?: 1))
		return error_set(err, -EINVAL,
				 "a claim can write them only if there is one for each pool of the network, "
				 "and the input has those pools");
	if (addressing->network->vfio)
		json_object_del(asked, "routes");
	json_object_update(interface, asked);
	json_object_del(interface, "pool");
	return 0;
}

int ipam_request_addresses(const struct network *network, const json_t *ips, json_t *interface,
			   struct error *err)
{
	const struct addressing *addressing =
		string_set_value(&network->source->import->ipam->networks, network->class);
	const json_t *each;
	size_t i;

	if (!addressing || addressing->type == IPAM_DHCP)
		return -ENOENT;
	if (addressing->type == IPAM_HOST_LOCAL || addressing->type == IPAM_NV)
		return request_from_pools(addressing, ips, interface, err);
	if (addressing->type == IPAM_STATIC && addressing->has_capability) {
		json_object_del(interface, "addresses");
		json_object_del(interface, "pool");
	} else if (addressing->pool_count > 0) {
		return error_set(err, -ENOTSUP,
				 "%s gave them beside an address of its own, and a link has "
				 "written addresses or pools, and not both",
				 readers[addressing->type].name);
	}
	json_array_foreach(ips, i, each) {
		if (!json_array_has_text(json_at(interface, "addresses"), json_string_value(each) ?: ""))
			json_array_append_new(json_ensure_array(interface, "addresses"),
					      json_deep_copy(each));
	}
	return 0;
}
