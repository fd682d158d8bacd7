/* whereabouts gives a pod one address from each range, so each becomes a pool. */
#include <netinet/in.h>
#include <string.h>

#include "plugin/import/addresses/ipam_readers.h"

static void narrow(struct pool_draft *draft, struct ip *bound, const struct ip *to)
{
	struct ip_span hosts = subnet_hosts(&draft->pool.subnet);

	if (!to->family)
		return;
	if (ip_compare(&draft->pool.first, to) <= 0 && ip_compare(to, &draft->pool.last) <= 0)
		*bound = *to;
	else if (!ip_contains(&draft->pool.subnet, to) ||
		 (ip_compare(&hosts.first, to) <= 0 && ip_compare(to, &draft->pool.first) < 0))
		source_advise(draft->source,
			      "the bound %s is dropped, since whereabouts ignored one outside its range",
			      ip_text(to).text);
}

static bool read_exclusions(struct pool_draft *draft, const json_t *range)
{
	const json_t *list = take_whole(draft->source, range, "exclude"), *each;
	size_t i;

	json_array_foreach(list, i, each) {
		struct ip ip = ipam_ip(json_string_value(each));

		if (!ip.family)
			return false;
		pool_draft_exclude(draft, (struct ip_span){ ip_network(&ip), ip_last(&ip) });
	}
	return !list || json_is_array(list);
}

/* "192.0.2.0/24", with or without range_start and range_end, or "192.0.2.5-192.0.2.9/24". */
static struct pool_draft *read_range(struct source *plugin, const json_t *range)
{
	const char *text = take_text(plugin, range, "range") ?: "", *dash = strchr(text, '-');
	AUTO_FREE char *start = dash ? xstrndup(text, dash - text) : NULL;
	struct ip subnet = ipam_ip(dash ? dash + 1 : text);
	bool bad = false;
	struct ip first = take_ip(plugin, range, "range_start", &bad),
		  last = take_ip(plugin, range, "range_end", &bad);
	AUTO(drop_pool_draft) struct pool_draft *draft = pool_draft_new(plugin, IPAM_WHEREABOUTS, &subnet);

	if (dash) {
		first = ipam_ip(start);
		last = subnet;
		bad = !ip_contains(&subnet, &first);
	}
	if (!read_exclusions(draft, range) || bad || !subnet.family || !strchr(text, '/')) {
		source_left(plugin,
			    "the range \"%.100s\" is left out, since it, its range_start, its range_end or "
			    "its exclude cannot be read",
			    text);
		return NULL;
	}
	/* It keeps IPv6's last address back too. nicdra uses only the first 2^48 of a larger subnet. */
	if (subnet.family == AF_INET6 && subnet.prefix < 127 && subnet.prefix >= 80)
		draft->pool.last = ip_before(&draft->pool.last);
	narrow(draft, &draft->pool.first, &first);
	narrow(draft, &draft->pool.last, &last);
	return TAKE(draft);
}

/* Its one gateway is for the ranges of that family. */
static void read_ranges(struct addressing *addressing, const json_t *ranges)
{
	struct source *plugin = addressing->plugin;
	bool bad = false, by_node = take_text(plugin, addressing->ipam, "node_slice_size") != NULL;
	struct ip gateway = take_ip(plugin, addressing->ipam, "gateway", &bad);
	const json_t *range;
	size_t i;

	if (bad)
		source_left(plugin, "ipam.gateway is not an address");
	json_array_foreach(ranges, i, range) {
		struct pool_draft *draft = read_range(plugin, range);

		if (!draft)
			continue;
		draft->by_node = by_node;
		if (gateway.family == draft->pool.subnet.family)
			pool_draft_set_gateway(draft, &gateway);
		addressing_add_pool(addressing, draft);
	}
	addressing_add_gateway(addressing, &gateway);
	if (by_node)
		source_changed(plugin, "ipam.node_slice_size is not needed: all nodes draw on one pool, and "
				       "pods keep the range's prefix length");
}

bool whereabouts_read(struct addressing *addressing)
{
	struct source *plugin = addressing->plugin;
	const json_t *ipam = addressing->ipam;
	json_auto_t *ranges = take_text(plugin, ipam, "range") ? json_pack("[O]", ipam) : json_array();

	take_ignored(
		plugin, ipam,
		"name datastore kubernetes configuration_path log_file log_level fast_ipam sleep_for_race "
		"reconciler_cron_expression leader_lease_duration leader_renew_deadline leader_retry_period "
		"etcd_host etcd_username etcd_password etcd_key_file etcd_cert_file etcd_ca_cert_file");
	json_array_extend(ranges, take_list(plugin, ipam, "ipRanges"));
	read_ranges(addressing, ranges);
	if (json_array_size(ranges) == 0)
		addressing_read_addresses(addressing);
	else if (json_array_size(take_list(plugin, ipam, "addresses")) > 0 &&
		 take_whole(plugin, ipam, "addresses"))
		source_left(plugin, "ipam.addresses is left out, since a link has written addresses or "
				    "pools, and not both");
	if (json_array_size(ranges) + addressing->address_count + addressing->pool_count == 0)
		source_left(plugin, "ipam names no range, so the pod gets no address; if the nodes' "
				    "whereabouts.conf has it, copy it here");

	bool named = take_text(plugin, ipam, "network_name") != NULL;
	if (!take_bool(plugin, ipam, "enable_overlapping_ranges", true) || named)
		source_advise(plugin,
			      "an address is now unique in the cluster, whatever ipam.%s says, so networks "
			      "with the same range share it",
			      named ? "network_name" : "enable_overlapping_ranges");
	addressing_read_routes(addressing);
	return true;
}
