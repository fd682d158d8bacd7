/* The pools of the shared RDMA device plugin, and their place among the groups that select the same NICs. */
#include <sys/param.h>

#include "base/text.h"
#include "plugin/config/node_selector.h"
#include "plugin/import/devices/devices.h"
#include "plugin/import/devices/selectors.h"

static bool may_select_pfs(const json_t *selector)
{
	return json_array_has_text(json_at(selector, "types"), "pf") && !selector_names_pfs(selector);
}

/* The selector of a group that may match NICs of a shared pool, or NULL. Links with names are most likely
 * PFs, and a function on vfio has no RDMA device. */
static const json_t *rival_selector(const json_t *group, const json_t *shared)
{
	json_t *selector;
	size_t i;

	json_array_foreach(json_at(group, "select"), i, selector) {
		const json_t *drivers = json_at(selector, "drivers");

		if (json_array_size(drivers) == 1 && json_array_has_text(drivers, "vfio-pci"))
			continue;
		if (selectors_may_meet(selector, shared) &&
		    (may_select_pfs(selector) || !json_at(shared, "ifNames")))
			return selector;
	}
	return NULL;
}

static int precision_of(const json_t *selector)
{
	if (json_at(selector, "ifNames") || json_at(selector, "pciAddresses"))
		return 2;
	return json_at(selector, "devices") != NULL;
}

/* Says what a pool and an earlier group that may select the same NICs lose. Returns true if the pool is to
 * have their PFs. The SR-IOV plugin passed over a PF that has VFs, so a tie with that goes to the pool. */
static bool wins_over(const struct resource_pool *pool, const json_t *selector, const json_t *group,
		      const json_t *rival)
{
	int lead = precision_of(selector) - precision_of(rival);
	bool shared = json_at(group, "share"), wins = may_select_pfs(rival) && lead >= (shared ? 1 : 0);
	/* Whoever names a link for sharing does not mean it to be given away too. */
	bool loss = shared ? lead == 0 : wins && !json_at(selector, "ifNames");

	(loss ? source_left : source_advise)(
		pool->source,
		"%s: a NIC is in one group only, so %s that group %s selects too is now %s alone",
		pool->resource, wins ? "a PF" : "any", json_text_at(group, "name"),
		wins ? "this pool's" : "that group's");
	return wins;
}

/* Terms that differ are taken to mean different nodes, as those of configs for single nodes do. */
static bool nodes_differ(const json_t *a, const json_t *b)
{
	if (json_at(a, "nodeSelectorTerms") && json_at(b, "nodeSelectorTerms"))
		return !json_equal(a, b);
	return node_selectors_exclude(a, b);
}

/* Several pools could offer one NIC, but it joins only the first group that selects it. Returns the position
 * that the pool's group is to have; with *ret_whole false, only for its PFs. */
static size_t settle_rivals(const struct resource_pool *pool, const json_t *selector, bool *ret_whole)
{
	json_t *groups = pool->source->import->groups, *group;
	size_t i, place = json_array_size(groups);

	json_array_foreach(groups, i, group) {
		const json_t *rival = rival_selector(group, selector);

		if (!rival || nodes_differ(json_at(group, "nodeSelector"), pool->nodes) ||
		    text_equal(json_text_at(group, "resourceName"), pool->resource))
			continue;
		if (wins_over(pool, selector, group, rival) && i < place) {
			place = i;
			*ret_whole = precision_of(selector) > precision_of(rival);
		}
	}
	return place;
}

static bool add_shared_group(const struct resource_pool *pool, json_t *selector, json_int_t tokens)
{
	bool one_nic = json_array_size(json_at(selector, "ifNames")) == 1;

	return import_add_to_resource(pool->source, pool->resource,
				      json_pack("{s[O] sO* s{sI ss} so* s{s{sb sb}}}", "select", selector,
						"nodeSelector", pool->nodes, "share", "claims",
						MIN(tokens, SHARE_CLAIMS_MAX), "mode", "none", "bundled",
						one_nic ? NULL : json_true(), "defaults", "rdma", "umad",
						true, "issm", true),
				      RESOURCE_KERNEL);
}

void devices_add_shared_pool(const struct resource_pool *pool)
{
	static const char *const keys[][2] = { { "vendors", "vendors" },
					       { "deviceIDs", "devices" },
					       { "drivers", "drivers" },
					       { "ifNames", "ifNames" },
					       { "linkTypes", "linkTypes" } };
	struct source *source = pool->source;
	json_int_t tokens = take_int(source, pool->from, "rdmaHcaMax", 0);
	json_auto_t *to = json_object();
	struct selector_copy copy = { source, pool->resource, take_object(source, pool->from, "selectors"),
				      to, false };
	bool selects = true;

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		selects &= selector_copy_key(&copy, keys[i][0], keys[i][1]);
	if (json_object_size(to) > 0 && json_array_size(source_peek(source, pool->from, "devices")) > 0)
		return devices_leave_pool(pool,
					  "it has both devices and selectors, which the plugin refuses too");
	copy.from = pool->from;
	selects &= selector_copy_key(&copy, "devices", "ifNames");
	if (tokens <= 0)
		return devices_leave_pool(pool,
					  "its rdmaHcaMax is not a number above 0, so it offers nothing");
	if (!selects || json_object_size(to) == 0)
		return devices_leave_pool(pool, "it selects nothing");

	json_object_update_new(to, json_pack("{s[ss] sb}", "types", "pf", "vf", "isRdma", true));

	bool whole = true;
	size_t place = settle_rivals(pool, to, &whole);
	json_auto_t *pfs = json_copy(to);

	if (!add_shared_group(pool, to, tokens))
		return;
	json_object_set_new(pfs, "types", json_pack("[s]", "pf"));
	if (whole || add_shared_group(pool, pfs, tokens))
		import_move_last_group(source->import, place);
	import_advise(source->import, "the shared RDMA plugin set its NICs' links up, and nicdra does not; "
				      "have the hosts do that, since a shared NIC that is down is unhealthy");
	if (tokens > SHARE_CLAIMS_MAX)
		source_left(source, "%s: rdmaHcaMax is lowered to %d claims for each NIC", pool->resource,
			    SHARE_CLAIMS_MAX);
}
