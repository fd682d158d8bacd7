/* The addresses that the old IPAMs have given out. Each counts for every pool that has it: nothing says for
 * sure which networks share a wire, and an address of nicdra's is unique in the cluster anyway. */
#include <string.h>

#include "base/path.h"
#include "base/text.h"
#include "plugin/import/addresses/pool_drafts.h"

static bool add_span(struct import *import, struct ip first, struct ip last)
{
	struct span_list *leases = &import->ipam->leases;

	if (!first.family || first.family != last.family || ip_compare(&first, &last) > 0)
		return false;
	*APPEND(leases->items, leases->count) = (struct ip_span){ first, last };
	return true;
}

static bool add_address(struct import *import, const char *text)
{
	struct ip ip = ipam_ip(text);

	return add_span(import, ip, ip);
}

/* An allocation's key is its distance from the range's address. */
static void read_whereabouts_pool(struct source *source)
{
	const json_t *spec = take_object(source, source->value, "spec");
	struct ip base = ipam_ip(take_text(source, spec, "range"));
	const char *key;
	json_t *allocations = take_object(source, spec, "allocations"), *unused;

	take_rest(source, allocations);
	json_object_foreach(allocations, key, unused) {
		long long offset = 0;
		int rc = text_to_int(key, 10, 0, INT64_MAX, &offset);
		struct ip ip = ip_add(&base, offset);

		if (rc < 0 || !ip_contains(&base, &ip) || !add_span(source->import, ip, ip))
			source_left(source,
				    "its allocation %.40s is no address of its range, so no pool excludes it",
				    key);
	}
}

/* Its name is the address, with dashes for colons, after the network's name and a dash if there is one. */
static void read_reservation(struct source *source)
{
	AUTO_FREE char *name = xstrndup(source->name, 253);
	bool found = false;

	take_whole(source, source->value, "spec");
	for (char *at = name; (at = strchr(at, '-'));)
		*at = ':';
	for (const char *at = name; at; at = strchr(at, ':') ? strchr(at, ':') + 1 : NULL)
		found |= add_address(source->import, at);
	if (!found)
		source_refuse(source, "its name has no address");
}

static void read_slices(struct source *source)
{
	const json_t *each;
	size_t i;

	take_whole(source, source->value, "spec");
	json_array_foreach(json_at(source->value, "status.allocations"), i, each) {
		struct ip slice = ipam_ip(json_text_at(each, "sliceRange"));

		if (json_string_length(json_at(each, "nodeName")) &&
		    !add_span(source->import, ip_network(&slice), ip_last(&slice)))
			source_left(source,
				    "status.allocations[%zu] has no sliceRange, so no pool excludes it", i);
	}
}

/* nv-ipam may give out any address of a node's block. */
static void read_blocks(struct source *source)
{
	const json_t *each;
	size_t i;

	json_array_foreach(json_at(source->value, "status.allocations"), i, each) {
		if (!add_span(source->import, ipam_ip(json_text_at(each, "startIP")),
			      ipam_ip(json_text_at(each, "endIP"))))
			source_left(source, "status.allocations[%zu] is no range, so no pool excludes it", i);
	}
}

/* This leaves no mark, so a pod that nothing else concerns stays unrelated. */
static void read_pod(struct source *pod)
{
	const char *text =
		json_text_in(pod->value, "metadata.annotations", "k8s.v1.cni.cncf.io/network-status")
			?: json_text_in(pod->value, "metadata.annotations",
					"k8s.v1.cni.cncf.io/networks-status");
	json_auto_t *status = text ? json_loads(text, 0, NULL) : NULL;
	const json_t *network, *ip;
	size_t i, j;

	if (text && *text && !json_is_array(status))
		import_advise(pod->import,
			      "%s:%d: the network-status of Pod %.253s cannot be read, so no pool excludes "
			      "its addresses",
			      pod->file, pod->line, pod->name);
	json_array_foreach(status, i, network) {
		json_array_foreach(json_at(network, "ips"), j, ip)
			add_address(pod->import, json_string_value(ip));
	}
}

/* host-local names a file after each address. YAML reads a list of their paths, or one file, as a text. */
static void read_listing(struct source *source)
{
	AUTO_FREE char *words = xstrdup(json_string_value(source->value));
	bool found = words && add_address(source->import, path_last(source->file));

	for (char *rest = words, *word; (word = strsep(&rest, " \t\r\n"));)
		found |= add_address(source->import, path_last(word));
	if (found)
		take_whole(source, NULL, "");
}

void import_leases(struct import *import)
{
	struct span_list *leases = &import->ipam->leases;

	SOURCE_FOREACH(source, import, WHEREABOUTS_GROUP, "IPPool") {
		if (source->outcome == OUTCOME_UNREAD)
			read_whereabouts_pool(source);
	}
	SOURCE_FOREACH(source, import, WHEREABOUTS_GROUP, "OverlappingRangeIPReservation")
		read_reservation(source);
	SOURCE_FOREACH(source, import, WHEREABOUTS_GROUP, "NodeSlicePool")
		read_slices(source);
	SOURCE_FOREACH(source, import, NV_IPAM_GROUP, "IPPool")
		read_blocks(source);
	SOURCE_FOREACH(source, import, "", "Pod")
		read_pod(source);
	SOURCE_FOREACH(source, import, "", "")
		read_listing(source);
	leases->count = spans_join(leases->items, leases->count);
}
