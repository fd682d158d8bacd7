/* Makes the node config's entries of the drafts, such that no pool gives out what the old IPAM has. */
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/text.h"
#include "plugin/config/yaml.h"
#include "plugin/import/addresses/pool_drafts.h"
#include "plugin/import/networks/network.h"
#include "plugin/import/node_terms.h"

/* The node config must fit a ConfigMap, with some room for what its owner adds. */
#define CONFIG_BYTES_MAX (YAML_MAX_BYTES - 16 * 1024)

static bool is_live(const struct pool_draft *draft)
{
	return !draft->left && !(draft->network && draft->network->role == NETWORK_LEFT);
}

/* The leases that touch the pool's range, borrowed. */
static struct span_list leases_of(const struct import_ipam *ipam, const struct pool_draft *draft)
{
	struct ip_span *all = ipam->leases.items;
	size_t count = ipam->leases.count;
	const struct ip_span *from = ip_spans_from(all, count, &draft->pool.first),
			     *to = ip_spans_from(all, count, &draft->pool.last);

	/* A static address is the network's own, whoever has it now. */
	if (!from || !is_live(draft) || draft->type == IPAM_STATIC)
		return (struct span_list){ 0 };
	to = to ? to + (ip_compare(&to->first, &draft->pool.last) <= 0) : all + count;
	return (struct span_list){ all + (from - all), to - from };
}

/* As the daemon's limit counts them, with keys. */
static long count_values(json_t *value)
{
	long count = 1;
	const char *key;
	json_t *each;
	size_t i;

	json_object_foreach(value, key, each)
		count += 1 + count_values(each);
	json_array_foreach(value, i, each)
		count += count_values(each);
	return count;
}

/* Short values count as longer, so that what fits is within the limit on values too. Takes over value. */
static long bytes_of(json_t *value)
{
	AUTO_FREE char *text = import_as_yaml(value);
	long least = (count_values(value) - 1) * (YAML_MAX_BYTES / YAML_MAX_VALUES + 1);

	json_decref(value);
	return MAX((long)strlen(text), least);
}

/* The most that a pool's leases can take, with so many exclusions. */
static long lease_bytes(const struct import_ipam *ipam, const struct pool_draft *draft, size_t most)
{
	size_t count = draft->twin ? 0 : MIN(leases_of(ipam, draft).count, most);
	size_t address = draft->pool.subnet.family == AF_INET ? INET_ADDRSTRLEN : INET6_ADDRSTRLEN;

	return count ? (long)(strlen("  exclude:\n") + count * (strlen("  - \"\"") + 2 * address)) : 0;
}

/* How many exclusions each pool may spend on leases, if all pools are to fit in that room. */
static size_t lease_allowance(const struct import_ipam *ipam, long room)
{
	for (size_t i = 0; ipam->leases.count > 0 && i < ipam->draft_count; i++)
		if (is_live(ipam->drafts[i]) && !ipam->drafts[i]->twin)
			room -= bytes_of(json_pack("[o]", pool_draft_entry(ipam->drafts[i])));
	for (size_t most = POOL_EXCLUSIONS_MAX;; most = most * 3 / 4) {
		long sum = 0;

		for (size_t i = 0; i < ipam->draft_count; i++)
			sum += lease_bytes(ipam, ipam->drafts[i], most);
		if (sum <= room || most == 1)
			return most;
	}
}

/* known has earlier answers, since thousands of networks may have one range. */
static struct span_list coarsened(struct string_set *known, struct span_list leases, size_t most)
{
	AUTO_FREE char *key = xasprintf("%p %zu %zu", (void *)leases.items, leases.count, most);
	struct string_member *member = string_set_add(known, key);

	if (!member->value) {
		struct ip_span *copy = xcalloc(leases.count, sizeof(*copy));

		for (size_t i = 0; i < leases.count; i++)
			copy[i] = leases.items[i];
		member->value = xreallocarray(copy, spans_coarsen(copy, leases.count, most), sizeof(*copy));
	}
	return (struct span_list){ member->value, most };
}

static void exclude_leases(struct pool_draft *draft, struct span_list leases, size_t most,
			   struct string_set *known)
{
	most = MIN(most, POOL_EXCLUSIONS_MAX - draft->pool.excluded_count);
	if (leases.count > most) {
		import_advise(draft->source->import,
			      "there is no room to list every lease, so some pools also exclude the free "
			      "addresses between the nearest");
		leases = coarsened(known, leases, most);
	}
	for (size_t i = 0; i < leases.count; i++)
		pool_draft_exclude(draft, leases.items[i]);
}

/* A node whose prefix is all leased must not take another, for which no router is set up. */
static void keep_full_nodes_out(struct pool_draft *draft)
{
	json_t *pinned = json_at(draft->keys, "perNode.pinned"), *each;
	json_auto_t *full = json_array();
	const char *node;
	void *next;

	json_object_foreach_safe(pinned, next, node, each) {
		struct ip piece = ipam_ip(json_string_value(each));
		struct error cause;

		if (address_pool_check_piece(&draft->pool, &piece, &cause) == 0)
			continue;
		source_advise(
			draft->source,
			"pods have all of %s, so pool %s is not for node %s yet; drain it, and import again",
			ip_cidr(&piece).text, draft->pool.name, node);
		json_array_append_new(full, json_string(node));
		json_object_del(pinned, node);
	}
	if (json_array_size(full) == 0)
		return;

	json_t *selector = json_ensure_object(draft->keys, "nodeSelector");
	json_t *others = node_term_of_names("NotIn", full);

	if (json_at(selector, "nodeSelectorTerms"))
		return node_terms_narrow(json_at(selector, "nodeSelectorTerms"), others);

	json_t *term = node_term_of_labels(selector);
	json_object_update_new(term, others);
	json_object_set_new(draft->keys, "nodeSelector", json_pack("{s[o]}", "nodeSelectorTerms", term));
}

static bool can_be_split(const struct pool_draft *draft)
{
	return !draft->by_node && draft->type != IPAM_STATIC;
}

/* The split depends on the range alone, so it stays where it is when the leases change. */
static void leave_old_share(struct pool_draft *draft, unsigned percent)
{
	const struct address_pool *pool = &draft->pool;
	struct ip start = span_share_start(&(struct ip_span){ pool->first, pool->last }, percent),
		  end = ip_before(&start);
	struct address_text from = ip_text(&start), to = ip_text(&pool->last);
	AUTO_FREE char *how =
		draft->type == IPAM_NV
			? xasprintf("add {startIP: %s, endIP: %s} to its exclusions", from.text, to.text)
		: draft->type == IPAM_HOST_LOCAL
			? xasprintf("set its rangeEnd to %s", ip_text(&end).text)
			: xasprintf("end its range at %s, as range_end does", ip_text(&end).text);

	if (ip_compare(&start, &pool->first) == 0) {
		source_advise(draft->source,
			      "pool %s has one address, which cannot be shared; stop the old pod first",
			      pool->name);
		return;
	}
	pool_draft_exclude(draft, (struct ip_span){ pool->first, end });
	source_advise(draft->source, "pool %s gives out only %s-%s; to keep the old IPAM out of that, %s",
		      pool->name, from.text, to.text, how);
}

static void leave_out(struct pool_draft *draft, const char *why)
{
	draft->left = true;
	source_left(draft->source, "pool %s is left out, and claims that name it wait: %s", draft->pool.name,
		    why);
}

/* Each round drops one of nv-ipam's pools, and those are few. */
static void drop_clashes(struct import_ipam *ipam)
{
	AUTO_FREE struct address_pool *pools = xcalloc(ipam->draft_count + 1, sizeof(*pools));
	AUTO_FREE size_t *places = xcalloc(ipam->draft_count + 1, sizeof(*places));

	for (;;) {
		size_t count = 0, pair[2];
		struct ip shared;

		for (size_t i = 0; i < ipam->draft_count; i++) {
			places[count] = i;
			pools[count] = ipam->drafts[i]->pool;
			count += is_live(ipam->drafts[i]);
		}
		if (!address_pools_find_clash(pools, count, pair, &shared))
			return;

		size_t loser = pools[pair[1]].piece_prefix != 0;
		const struct pool_draft *other = ipam->drafts[places[pair[!loser]]];

		if (ipam->drafts[places[pair[loser]]]->used && !other->used && !other->network)
			loser = !loser;

		AUTO_FREE char *why = xasprintf("pool %s has %s too, and a node's prefix must be that node's "
						"alone; exclude the overlap from one, or import only one",
						pools[pair[!loser]].name, ip_text(&shared).text);

		leave_out(ipam->drafts[places[pair[loser]]], why);
	}
}

static void advise(struct import *import, const struct pool_draft *draft, bool has_leases)
{
	const struct address_pool *pool = &draft->pool;
	struct source *router =
		pool->has_gateway ? string_set_value(&import->ipam->written, ip_text(&pool->gateway).text)
				  : NULL;

	if (router)
		source_left(router, "no claim can have its address %s while that is the gateway of pool %s",
			    ip_text(&pool->gateway).text, pool->name);
	if (has_leases)
		import_advise(import, "the pools exclude the leases in the input; once the old pods are "
				      "gone, import again without those");
	else if (draft->type != IPAM_STATIC && import->ipam->leases.count == 0)
		import_advise(import, "the input has no leases, so a pool may give out an address that a "
				      "running pod has; add what `kubectl get pods -A -o yaml` prints");
	if (pool->piece_prefix)
		import_advise(import,
			      "a node keeps its CIDRPool prefix, which nv-ipam and nicdra must not both draw "
			      "on: drain a node before it moves, and add no nodes meanwhile");
	else if (draft->by_node)
		import_advise(
			import,
			"with node_slice_size, whereabouts leases only from the slices that its "
			"NodeSlicePool gives to nodes: have that in the input, and add no nodes meanwhile");
	else if (can_be_split(draft) && !import->options->pool_share)
		import_advise(import, "the old IPAM knows nothing of nicdra's addresses; while it still "
				      "serves new pods, give each a part of the ranges with --pool-share 50");
}

static void write_pool(struct import *import, struct pool_draft *draft, struct string_set *written,
		       long *room)
{
	if (string_set_has(written, draft->pool.name))
		return;

	json_auto_t *entry = pool_draft_entry(draft);
	long bytes = bytes_of(json_pack("[O]", entry));
	struct error err;

	if (bytes > *room || json_array_size(import->pools) == POOLS_MAX) {
		leave_out(draft, "the node config is full at 1 MiB; import only the networks that pods use");
	} else if (import_check_entry("addressPools", entry, &err) < 0) {
		/* The draft has passed this check, so only what is excluded since can fail it. */
		leave_out(draft, draft->type == IPAM_NV && !draft->by_node
					 ? "nv-ipam has all of its addresses; if only its nodes' blocks have "
					   "them, take its status out, and give the pods and --pool-share"
					 : "the old IPAM has all of its addresses; import again when it has "
					   "given some up");
	} else {
		*room -= bytes;
		string_set_add(written, draft->pool.name);
		json_array_append(import->pools, entry);
	}
}

void import_write_pools(struct import *import)
{
	struct import_ipam *ipam = import->ipam;
	AUTO(string_set_free_values) struct string_set known = { 0 };
	AUTO(string_set_clear) struct string_set written = { 0 };
	unsigned share = import->options->pool_share % 100;
	long room = CONFIG_BYTES_MAX - bytes_of(json_pack("{sO sO}", "groups", import->groups, "attributes",
							  import->attributes));

	if (ipam->draft_count == 0 && ipam->leases.count > 0)
		import_advise(import,
			      "the input has addresses in use, but no range or pool to exclude them from");
	drop_clashes(ipam);
	for (size_t i = 0; share && i < ipam->draft_count; i++)
		if (is_live(ipam->drafts[i]) && can_be_split(ipam->drafts[i]))
			leave_old_share(ipam->drafts[i], share);

	size_t most = lease_allowance(ipam, room);
	for (size_t i = 0; i < ipam->draft_count; i++) {
		struct pool_draft *draft = ipam->drafts[i];
		struct span_list leases = leases_of(ipam, draft);

		if (!is_live(draft))
			continue;
		if (!string_set_has(&written, draft->pool.name))
			exclude_leases(draft, leases, most, &known);
		draft->pool.excluded_count = spans_join(draft->pool.excluded, draft->pool.excluded_count);
		keep_full_nodes_out(draft);
		write_pool(import, draft, &written, &room);
		advise(import, draft, leases.count > 0);
	}
}

void import_clear_pools(struct import *import)
{
	struct import_ipam *ipam = import->ipam;

	if (!ipam)
		return;
	for (size_t i = 0; i < ipam->draft_count; i++)
		pool_draft_free(ipam->drafts[i]);
	free(ipam->drafts);
	free(ipam->leases.items);
	string_set_free_values(&ipam->names);
	string_set_free_values(&ipam->networks);
	string_set_clear(&ipam->shapes);
	string_set_clear(&ipam->nv_pools);
	string_set_clear(&ipam->written);
	free(ipam);
}
