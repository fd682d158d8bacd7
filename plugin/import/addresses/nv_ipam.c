/* nv-ipam's pools, and the networks that name them. An IPPool is one subnet for all nodes, so it becomes a
 * shared pool. A CIDRPool gives each node a subnet of its own, as perNode does. */
#include <netinet/in.h>
#include <string.h>
#include <sys/param.h>

#include "base/text.h"
#include "plugin/config/values.h"
#include "plugin/import/addresses/ipam_readers.h"

static int read_exclusions(struct pool_draft *draft, const json_t *spec, struct error *err)
{
	const json_t *list = take_list(draft->source, spec, "exclusions"), *each;
	bool bad = !list && source_peek(draft->source, spec, "exclusions");
	size_t i;

	json_array_foreach(list, i, each) {
		struct ip_span span = { take_ip(draft->source, each, "startIP", &bad),
					take_ip(draft->source, each, "endIP", &bad) };

		bad |= !span.first.family || span.first.family != span.last.family ||
		       ip_compare(&span.first, &span.last) > 0;
		pool_draft_exclude(draft, span);
	}
	return bad ? error_set(err, -EINVAL, "each of its exclusions needs a startIP and an endIP, in order")
		   : 0;
}

/* Gives draft->indexes the ranges of perNodeExclusions, as far as they lie below count. */
static int read_indexes(struct pool_draft *draft, const json_t *spec, json_int_t count, struct error *err)
{
	const json_t *list = take_list(draft->source, spec, "perNodeExclusions"), *each;
	bool bad = !list && source_peek(draft->source, spec, "perNodeExclusions");
	size_t i;

	draft->indexes = json_array();
	json_array_foreach(list, i, each) {
		json_int_t first = take_int(draft->source, each, "startIndex", -1),
			   last = take_int(draft->source, each, "endIndex", -1);

		bad |= first < 0 || last < first;
		if (first < count)
			json_array_append_new(draft->indexes, json_pack("[II]", first, MIN(last, count - 1)));
	}
	return bad ? error_set(err, -EINVAL,
			       "each of its perNodeExclusions needs a startIndex and an endIndex, in order")
		   : 0;
}

static json_int_t index_at(const json_t *pair, size_t end)
{
	return json_integer_value(json_array_get(pair, end));
}

/* Without a gateway nv-ipam gives a pod none of them. */
static void read_routes(struct pool_draft *draft, const json_t *spec, bool has_gateway)
{
	struct source *source = draft->source;
	const json_t *list = take_list(source, spec, "routes"), *each;
	json_auto_t *routes = json_array();
	size_t i;

	if (take_bool(source, spec, "defaultGateway", false))
		json_array_append_new(
			routes, json_string(draft->pool.subnet.family == AF_INET ? "0.0.0.0/0" : "::/0"));
	json_array_foreach(list, i, each) {
		struct ip destination = ipam_ip(take_text(source, each, "dst")),
			  network = ip_network(&destination);

		if (destination.family != draft->pool.subnet.family)
			source_left(
				source,
				"routes[%zu] is left out, since its dst is no network of the pool's family",
				i);
		else if (json_array_size(routes) == POOL_ROUTES_MAX)
			source_left(source, "routes[%zu] is left out, since a pool has at most %d", i,
				    POOL_ROUTES_MAX);
		else if (!json_array_has_text(routes, ip_cidr(&network).text))
			json_array_append_new(routes, json_string(ip_cidr(&network).text));
	}
	if (json_array_size(routes) > 0 && !has_gateway) {
		source_left(source, "its routes are left out, since it has no gateway for them");
	} else if (json_array_size(routes) > 0) {
		json_object_set(draft->keys, "routes", routes);
		draft->pool.routes = routes;
	}
}

/* Blocks follow each other from the subnet's first host. What is past a pool's limit is excluded whole. */
static void exclude_in_blocks(struct pool_draft *draft, json_int_t size)
{
	const struct address_pool *pool = &draft->pool;
	size_t count = json_array_size(draft->indexes), i;
	const json_t *pair;

	for (struct ip block = pool->first; count > 0 && ip_contains(&pool->subnet, &block);
	     block = ip_add(&block, size)) {
		if (pool->excluded_count + count > POOL_EXCLUSIONS_MAX / 2) {
			pool_draft_exclude(draft, (struct ip_span){ block, pool->last });
			source_left(draft->source,
				    "pool %s ends before %s, since perNodeExclusions would need too many "
				    "entries from there on",
				    pool->name, ip_text(&block).text);
			return;
		}
		json_array_foreach(draft->indexes, i, pair)
			pool_draft_exclude(draft, (struct ip_span){ ip_add(&block, index_at(pair, 0)),
								    ip_add(&block, index_at(pair, 1)) });
	}
}

static int read_ip_pool(struct pool_draft *draft, const json_t *spec, struct error *err)
{
	struct source *source = draft->source;
	json_int_t size = take_int(source, spec, "perNodeBlockSize", 0);
	bool bad = false;
	struct ip gateway = take_ip(source, spec, "gateway", &bad);

	if (size < 1 || size > INT32_MAX)
		return error_set(err, -EINVAL, "its perNodeBlockSize is not a number of addresses");
	if (bad || (gateway.family && !pool_draft_set_gateway(draft, &gateway)))
		source_left(source, "its gateway is left out, since it is no address in the subnet");
	read_routes(draft, spec, draft->pool.has_gateway);
	source_changed(source,
		       "perNodeBlockSize is not needed: all nodes draw on pool %s, and pods keep the "
		       "subnet's prefix length",
		       draft->pool.name);

	int rc = read_indexes(draft, spec, size, err);
	if (rc == 0)
		exclude_in_blocks(draft, size);
	return rc;
}

/* owners has the node of each piece that is pinned so far. */
static void read_allocation(struct pool_draft *draft, const json_t *allocation, json_t *owners)
{
	struct address_pool *pool = &draft->pool;
	json_t *per_node = json_at(draft->keys, "perNode");
	const char *node = take_text(draft->source, allocation, "nodeName");
	const char *prefix = take_text(draft->source, allocation, "prefix");
	struct ip piece = ipam_ip(prefix), gateway = ipam_ip(take_text(draft->source, allocation, "gateway"));
	struct error cause;

	/* The status repeats a static allocation, or has yet to follow it. */
	if (!node || json_object_get(json_at(per_node, "pinned"), node))
		return;

	/* Its own gateway may be what leaves the piece an address. */
	struct address_pool alone = *pool;
	alone.gateways = &(struct ip_span){ gateway, gateway };
	alone.gateway_count = ip_contains(&piece, &gateway);

	int rc = piece.family && text_is_dns_subdomain(node)
			 ? 0
			 : error_set(&cause, -EINVAL, "it is not a node's name with a prefix");
	rc = rc ?: address_pool_check_piece(&alone, &piece, &cause);
	if (rc == 0 && json_object_get(owners, ip_cidr(&piece).text))
		rc = error_set(&cause, -EEXIST, "another node has it too");
	if (rc < 0) {
		source_left(draft->source, "node %.253s does not keep the prefix %.60s: %s", node,
			    prefix ?: "", cause.text);
		return;
	}
	json_set_text(owners, ip_cidr(&piece).text, node);
	json_set_text(json_ensure_object(per_node, "pinned"), node, ip_cidr(&piece).text);

	struct ip usual = ip_add(&piece, pool->gateway_index);
	if (alone.gateway_count && (pool->gateway_index < 0 || ip_compare(&usual, &gateway) != 0)) {
		*APPEND(pool->gateways, pool->gateway_count) = *alone.gateways;
		json_array_append_new(json_ensure_array(per_node, "gateways"),
				      json_string(ip_text(&gateway).text));
	}
}

static void read_allocations(struct pool_draft *draft, const json_t *spec)
{
	struct source *source = draft->source;
	const json_t *status = json_at(source->value, "status.allocations"), *each;
	const json_t *fixed = take_list(source, spec, "staticAllocations");
	json_auto_t *owners = json_object();
	size_t i;

	json_array_foreach(fixed, i, each) {
		struct ip piece = ipam_ip(take_text(source, each, "prefix"));

		if (!take_text(source, each, "nodeName")) /* kept from every node */
			pool_draft_exclude(draft, (struct ip_span){ ip_network(&piece), ip_last(&piece) });
	}
	draft->pool.excluded_count = spans_join(draft->pool.excluded, draft->pool.excluded_count);
	json_array_foreach(fixed, i, each)
		read_allocation(draft, each, owners);
	json_array_foreach(status, i, each)
		read_allocation(draft, each, owners);
	draft->pool.gateway_count = ip_spans_merge(draft->pool.gateways, draft->pool.gateway_count);
	if (json_array_size(status) == 0)
		source_advise(source, "it has no status, so nodes may get other prefixes than they have now; "
				      "give what kubectl get prints");
}

static int read_cidr_pool(struct pool_draft *draft, const json_t *spec, struct error *err)
{
	struct address_pool *pool = &draft->pool;
	json_int_t prefix = take_int(draft->source, spec, "perNodeNetworkPrefix", 0),
		   bits = (json_int_t)ip_size(&pool->subnet) * 8;
	json_t *per_node = json_ensure_object(draft->keys, "perNode");
	const json_t *pair;
	size_t i;

	if (prefix < 1 || prefix < pool->subnet.prefix || prefix > bits)
		return error_set(err, -EINVAL, "its perNodeNetworkPrefix does not fit its cidr");
	draft->by_node = true;
	pool->piece_prefix = prefix;
	pool->first = pool->subnet;
	pool->last = ip_last(&pool->subnet);
	pool->gateway_index = take_int(draft->source, spec, "gatewayIndex", -1);
	json_object_set_new(per_node, "prefix", json_integer(prefix));
	if (pool->gateway_index >= 0)
		json_object_set_new(per_node, "gatewayIndex", json_integer(pool->gateway_index));

	int rc = read_indexes(draft, spec, 1LL << MIN(bits - prefix, 32), err);
	if (rc < 0)
		return rc;
	pool->excluded_indexes = draft->indexes;
	json_array_foreach(draft->indexes, i, pair)
		json_array_append_new(json_ensure_array(per_node, "excludeIndexes"),
				      json_sprintf("%lld-%lld", index_at(pair, 0), index_at(pair, 1)));
	read_allocations(draft, spec);
	read_routes(draft, spec, pool->gateway_index >= 0 || pool->gateway_count > 0);
	return 0;
}

static char *pool_key(bool cidr, const char *name)
{
	return xasprintf("%s/%s", cidr ? "cidrpool" : "ippool", name);
}

static int add_pool(struct source *source, const char *name, bool cidr, const json_t *spec, json_t *selector,
		    struct error *err)
{
	struct import *import = source->import;
	AUTO_FREE char *key = pool_key(cidr, name);
	const char *text = take_text(source, spec, cidr ? "cidr" : "subnet");
	struct ip subnet = ipam_ip(text);
	AUTO(drop_pool_draft) struct pool_draft *draft = pool_draft_new(source, IPAM_NV, &subnet);

	if (string_set_has(&import->ipam->nv_pools, key))
		return error_set(err, -EEXIST, "an earlier pool has its name, by which networks find it");

	struct string_member *member = string_set_add(&import->ipam->nv_pools, key);
	if (!subnet.family || !strchr(text, '/'))
		return error_set(err, -EINVAL, "its %s is not a network", cidr ? "cidr" : "subnet");
	/* A pool's arithmetic counts on this, and is used before the daemon's parser has seen the draft. */
	if (!value_is_unicast(&draft->pool.first) || !value_is_unicast(&draft->pool.last))
		return error_set(err, -EINVAL, "%s has addresses that no host can have",
				 ip_cidr(&subnet).text);
	draft->pool.name = pool_draft_name(import, key, name, "");

	int rc = read_exclusions(draft, spec, err);
	rc = rc ?: (cidr ? read_cidr_pool : read_ip_pool)(draft, spec, err);
	if (selector && !(json_is_object(selector) && json_object_size(selector) == 0))
		json_object_set(draft->keys, "nodeSelector", selector);
	rc = rc ?: pool_drafts_add(import, draft, err);
	if (rc == 0)
		member->value = TAKE(draft);
	return rc;
}

static void read_pool_object(struct source *source, bool cidr)
{
	const json_t *spec = take_object(source, source->value, "spec");
	json_auto_t *selector = json_deep_copy(take_whole(source, spec, "nodeSelector"));
	struct error err;

	if (add_pool(source, source->name, cidr, spec, selector, &err) < 0)
		source_refuse(source, "%s", err.text);
}

/* Before there were IPPools. */
static void read_config_map(struct source *map)
{
	const char *text = json_text_at(map->value, "data.config");

	if (!text || !strstr(text, "perNodeBlockSize"))
		return;

	struct source *config = take_json(map, take_object(map, map->value, "data"), "config");
	const char *name;
	json_t *spec;

	if (!config)
		return;
	json_object_foreach(take_object(config, config->value, "pools"), name, spec) {
		struct error err;

		take_object(config, source_peek(config, config->value, "pools"), name);
		if (add_pool(config, name, false, spec, take_whole(config, config->value, "nodeSelector"),
			     &err) == 0)
			continue;
		take_rest(config, spec);
		source_left(config, "pool %.253s is left out, since %s", name, err.text);
	}
}

void import_pools(struct import *import)
{
	import->ipam = xcalloc(1, sizeof(*import->ipam));
	pool_drafts_reserve_names(import);
	SOURCE_FOREACH(source, import, NV_IPAM_GROUP, "IPPool") {
		if (!json_at(source->value, "spec.range")) /* whereabouts has a kind of this name too */
			read_pool_object(source, false);
	}
	SOURCE_FOREACH(source, import, "", "ConfigMap")
		read_config_map(source);
	SOURCE_FOREACH(source, import, NV_IPAM_GROUP, "CIDRPool")
		read_pool_object(source, true);
}

/* The pool's name in the node config. type is NULL if the network leaves it to the node's own config. */
static const char *use_pool(struct addressing *addressing, const char *name, const char *type)
{
	const struct string_set *known = &addressing->import->ipam->nv_pools;
	AUTO_FREE char *shared = pool_key(false, name), *per_node = pool_key(true, name);
	bool cidr = type ? strcasecmp(type, "cidrpool") == 0
			 : !string_set_has(known, shared) && string_set_has(known, per_node);
	const char *key = cidr ? per_node : shared, *kind = cidr ? "CIDRPool" : "IPPool";
	const char *own = pool_draft_name(addressing->import, key, name, "");
	struct pool_draft *draft = string_set_value(known, key);

	if (cidr && !type)
		source_advise(
			addressing->plugin,
			"it has no poolType, and the only pool called %.253s is a CIDRPool, so it gets that",
			name);
	if (draft) {
		draft->used = true;
		addressing->pools[addressing->pool_count++] = draft;
	} else if (string_set_has(known, key)) {
		source_left(addressing->plugin,
			    "its %s %.253s is not imported; its pods wait until addressPools has a pool %s",
			    kind, name, own);
	} else {
		source_advise(addressing->plugin,
			      "its %s %.253s is not in the input; import that too, or its pods wait until "
			      "addressPools has a pool %s",
			      kind, name, own);
	}
	return own;
}

static json_t *read_pool_names(struct addressing *addressing)
{
	struct source *plugin = addressing->plugin;
	json_t *asked = take_list(plugin, addressing->args, "poolNames"), *names = json_array();
	AUTO_FREE char *list =
		xstrdup(take_text(plugin, addressing->ipam, "poolName") ?: addressing->cni_name);

	json_array_extend(names, asked);
	for (char *rest = list, *name; json_array_size(asked) == 0 && (name = strsep(&rest, ","));)
		json_array_append_new(names, json_text(text_trim(name)));
	return names;
}

bool nv_ipam_read(struct addressing *addressing)
{
	struct source *plugin = addressing->plugin;
	const char *type = take_text(plugin, addressing->ipam, "poolType");
	json_auto_t *names = read_pool_names(addressing), *own = json_array();
	bool as_gateway = take_bool(plugin, addressing->args, "allocateDefaultGateway", false);
	const json_t *each;
	size_t i;

	type = take_text(plugin, addressing->args, "poolType") ?: type;
	take_ignored(plugin, addressing->ipam,
		     "forcePoolName daemonSocket daemonCallTimeoutSeconds confDir logFile logLevel");
	if (as_gateway || take_whole(plugin, addressing->args, "allocateIPWithIndex")) {
		source_refuse(addressing->network->source, "%s",
			      as_gateway ? "allocateDefaultGateway makes the pod its pool's gateway, an "
					   "address that nicdra gives to no pod"
					 : "allocateIPWithIndex asks for a certain address of the node's "
					   "block, which a claim cannot");
		return false;
	}
	if (type && strcasecmp(type, "ippool") != 0 && strcasecmp(type, "cidrpool") != 0) {
		source_left(plugin,
			    "the pod gets no address, since poolType %.40s is neither ippool nor cidrpool",
			    type);
		return true;
	}
	json_array_foreach(names, i, each) {
		if (json_string_length(each) == 0 || i >= LINK_ADDRESSES_MAX) {
			source_left(
				plugin,
				"entry %zu of its pool names is left out, since it is empty or one too many",
				i + 1);
			continue;
		}

		const char *name = use_pool(addressing, json_string_value(each), type);
		if (!json_array_has_text(own, name))
			json_array_append_new(own, json_string(name));
	}
	if (json_array_size(own) > 0)
		json_object_set(network_interface(addressing->network), "pool",
				json_array_size(own) > 1 ? own : json_array_get(own, 0));
	return true;
}
