/* The operator applies policies from the weakest to the strongest. One that has the same priority as the
 * last, or leaves some of the earlier VFs alone, gets the larger count and MTU. Any other replaces what was
 * there. The daemon obeys only the first group that means a PF, so each group must have the result. */
#include "plugin/import/devices/pf_merge.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/text.h"
#include "plugin/config/node_selector.h"
#include "plugin/import/devices/selectors.h"

#define NODE_SETS_MAX 16 /* that are told apart among one policy's nodes */

struct vf_span {
	long first, last;
};

static bool is_pf_key(const char *key)
{
	return text_equal(key, "pfNames") || text_equal(key, "rootDevices");
}

/* Whether other surely selects all of these PFs. A PF's name or address is proof enough. */
static bool covers(const json_t *other, const json_t *pfs)
{
	bool all = true, named = false;
	const char *key;
	json_t *values;

	json_object_foreach((json_t *)other, key, values) {
		const json_t *own = json_object_get(pfs, key);
		bool within = own != NULL;

		for (size_t i = 0; within && i < json_array_size(own); i++)
			within = selector_find_value(values, json_string_value(json_array_get(own, i)));
		all &= within;
		named |= within && is_pf_key(key);
	}
	return all || (named && selectors_may_meet(other, pfs));
}

bool policies_may_meet(const struct node_policy *a, const struct node_policy *b)
{
	return !node_selectors_exclude(a->nodes, b->nodes) && selectors_may_meet(a->pfs, b->pfs);
}

static struct vf_span span_on(const struct node_policy *policy, const json_t *pfs)
{
	const char *name = json_string_value(json_array_get(json_at(pfs, "pfNames"), 0));
	const char *entry = name ? selector_find_value(json_at(policy->pfs, "pfNames"), name) : NULL;
	const char *numbers = entry ? strchr(entry, '#') : NULL;
	char *end;

	if (!numbers)
		return (struct vf_span){ 0, policy->vf_count - 1 };

	long first = strtol(numbers + 1, &end, 10);
	return (struct vf_span){ first, *end == '-' ? strtol(end + 1, NULL, 10) : first };
}

/* The policies that may meet one, and itself, in their order. */
struct pf_sharers {
	const struct node_policy **policies;
	size_t count;
};

static json_t *merged_setup(const struct pf_sharers *sharers, const json_t *pfs, const json_t *nodes)
{
	AUTO_FREE struct vf_span *spans = xcalloc(sharers->count, sizeof(*spans));
	int vf_count = 0, mtu = 0, priority = -1;
	size_t span_count = 0;

	for (size_t i = sharers->count; i-- > 0;) {
		const struct node_policy *policy = sharers->policies[i];

		if (!node_selector_matches(policy->nodes, nodes) || !covers(policy->pfs, pfs))
			continue;

		struct vf_span span = span_on(policy, pfs);
		size_t kept = 0;

		for (size_t s = 0; s < span_count; s++) {
			if (spans[s].last < span.first || spans[s].first > span.last)
				spans[kept++] = spans[s];
		}

		bool merges = kept > 0 || priority == policy->priority;
		vf_count = MAX(policy->vf_count, merges ? vf_count : 0);
		mtu = MAX(policy->mtu, merges ? mtu : 0);
		priority = policy->priority;
		spans[kept] = span;
		span_count = kept + 1;
	}
	return json_pack("{si so*}", "numVfs", vf_count, "mtu", mtu ? json_integer(mtu) : NULL);
}

static void add_part(json_t *parts, json_t *pfs, json_t *nodes, json_t *setup)
{
	json_array_append_new(parts, json_pack("{sO sO sO}", "pfs", pfs, "nodes", nodes, "pf", setup));
}

/* A policy that is only for some of the nodes counts only there. */
static void add_parts(const struct pf_sharers *sharers, const struct node_policy *policy, json_t *pfs,
		      json_t *parts)
{
	json_auto_t *usual = merged_setup(sharers, pfs, policy->nodes);
	json_auto_t *tried = json_object();

	for (size_t i = 0; i < sharers->count; i++) {
		if (node_selector_matches(sharers->policies[i]->nodes, policy->nodes))
			continue;

		if (json_object_size(tried) == NODE_SETS_MAX) {
			source_advise(policy->source,
				      "policies with more than %d other nodeSelectors may share its PFs, and "
				      "only the first are merged with it",
				      NODE_SETS_MAX);
			break;
		}

		json_auto_t *nodes = json_copy(policy->nodes);
		json_object_update(nodes, sharers->policies[i]->nodes);

		AUTO_FREE char *text = json_canonical(nodes);
		json_auto_t *setup = json_object_get(tried, text) ? NULL : merged_setup(sharers, pfs, nodes);
		if (setup && !json_equal(setup, usual))
			add_part(parts, pfs, nodes, setup);
		json_object_set_new(tried, text, json_true());
	}
	add_part(parts, pfs, policy->nodes, usual);
}

static bool all_alike(const json_t *parts)
{
	for (size_t i = 1; i < json_array_size(parts); i++) {
		if (!json_equal(json_at(json_array_get(parts, i), "pf"),
				json_at(json_array_get(parts, 0), "pf")))
			return false;
	}
	return true;
}

/* Policies that name PFs in different ways may mean the same one, and only the node can tell. */
static void note_doubt(const struct pf_sharers *sharers, const struct node_policy *policy, const json_t *pfs)
{
	for (size_t i = 0; i < sharers->count; i++) {
		const struct node_policy *other = sharers->policies[i];

		if (!other->added && (other->vf_count > policy->vf_count || other->mtu > policy->mtu) &&
		    selectors_may_meet(other->pfs, pfs) && !covers(other->pfs, pfs))
			return source_advise(
				policy->source,
				"if it shares a PF with policy %.253s, that PF gets this one's numVfs "
				"and mtu; name the PF alike in both to have them merged",
				other->source->name);
	}
}

json_t *pf_merge(const struct node_policy *policies, size_t count, const struct node_policy *policy)
{
	const char *key = json_at(policy->pfs, "pfNames") ? "pfNames" : "rootDevices";
	const json_t *entries = json_at(policy->pfs, key);
	struct pf_sharers sharers = { 0 };
	json_t *parts = json_array();

	for (size_t i = 0; i < count; i++) {
		if (&policies[i] == policy ||
		    (policies[i].vf_count > 0 && policies_may_meet(policy, &policies[i])))
			*APPEND(sharers.policies, sharers.count) = &policies[i];
	}
	for (size_t i = 0; i < MAX(json_array_size(entries), 1); i++) {
		json_auto_t *pfs = json_copy(policy->pfs);

		if (entries)
			json_object_set_new(pfs, key, json_pack("[O]", json_array_get(entries, i)));
		add_parts(&sharers, policy, pfs, parts);
		if (policy->source->import->options->take_over_vfs)
			note_doubt(&sharers, policy, pfs);
	}
	free((void *)sharers.policies);
	if (all_alike(parts)) {
		json_auto_t *setup = json_incref(json_at(json_array_get(parts, 0), "pf"));

		json_array_clear(parts);
		add_part(parts, policy->pfs, policy->nodes, setup);
	}
	return parts;
}
