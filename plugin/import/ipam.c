#include "plugin/import/ipam.h"

#include "base/address.h"
#include "base/text.h"

/* host-local's range or whereabouts', as one of the node config's pools. NULL if it is not one plain range.
 */
static json_t *address_pool(struct source *source, const char *name, const json_t *ipam)
{
	const json_t *sets = take_list(source, ipam, "ranges");
	const json_t *range = sets ? json_array_get(json_array_get(sets, 0), 0) : ipam;
	const char *subnet = take_text(source, range, "subnet") ?: take_text(source, range, "range");
	const char *first = take_text(source, range, "rangeStart") ?: take_text(source, range, "range_start");
	const char *last = take_text(source, range, "rangeEnd") ?: take_text(source, range, "range_end");
	const char *gateway = take_text(source, range, "gateway");
	struct ip ip;

	if (json_array_size(sets) > 1 || json_array_size(json_array_get(sets, 0)) > 1 || !subnet ||
	    ip_parse(subnet, &ip) < 0 || json_array_size(take_whole(source, ipam, "exclude")) > 0)
		return NULL;

	struct ip network = ip_network(&ip), lowest = ip_add(&network, 1), highest = ip_last(&ip);
	struct address_text first_host = ip_text(&lowest);

	highest.bytes[3] -= ip_size(&ip) == 4 && ip.prefix < 31; /* not the broadcast address */
	/* host-local keeps the first address for a gateway even if none is named. */
	if (!gateway && text_equal(take_text(source, ipam, "type"), "host-local"))
		gateway = first_host.text;
	return json_pack("{ss ss so* ss*}", "name", name, "subnet", ip_cidr(&network).text, "range",
			 first || last ? json_sprintf("%s-%s", first ?: first_host.text,
						      last ?: ip_text(&highest).text)
				       : NULL,
			 "gateway", gateway);
}

static json_t *interface_settings(struct source *source, const char *name, const json_t *ipam)
{
	const char *type = take_text(source, ipam, "type");
	bool ranged = text_equal(type, "host-local") || text_equal(type, "whereabouts");
	json_t *pool = ranged ? address_pool(source, name, ipam) : NULL, *route;
	size_t i;

	if (!pool) {
		if (type)
			source_left(source,
				    "its %.40s IPAM is not carried over; set interface.addresses or a pool",
				    type);
		return NULL;
	}
	source_advise(source,
		      "pool %s does not know the addresses that %s gave out; give each a range of its own "
		      "while both run",
		      name, type);
	json_array_append_new(source->import->pools, pool);

	json_t *interface = json_pack("{ss}", "pool", name);
	json_array_foreach(take_list(source, ipam, "routes"), i, route)
		json_array_append_new(
			json_ensure_array(interface, "routes"),
			json_pack("{ss ss*}", "destination", take_text(source, route, "dst"), "gateway",
				  take_text(source, route, "gw") ?: json_text_at(pool, "gateway")));
	return interface;
}

bool import_ipam(struct import *import, struct network *network, struct source *plugin, const char *cni_name)
{
	AUTO_FREE char *pool = import_label(network->class);

	(void)import;
	(void)cni_name;
	json_object_update_new(network_interface(network),
			       interface_settings(plugin, pool, take_object(plugin, plugin->value, "ipam")));
	return true;
}
