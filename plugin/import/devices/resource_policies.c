/* SriovResourcePolicy and DeviceAttributes of dra-driver-sriov. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "plugin/config/node_selector.h"
#include "plugin/import/devices/devices.h"
#include "plugin/import/devices/selectors.h"

#define RESOURCE_ATTRIBUTE "k8s.cni.cncf.io/resourceName"

struct source_list {
	struct source **items;
	size_t count;
};

static int compare_names(const void *a, const void *b)
{
	return strcmp((*(struct source *const *)a)->name, (*(struct source *const *)b)->name);
}

/* The driver goes through both kinds in the order of their names. */
static struct source_list by_name(struct import *import, const char *kind)
{
	struct source_list list = { 0 };

	SOURCE_FOREACH(source, import, SRIOV_DRA_GROUP, kind)
		*APPEND(list.items, list.count) = source;
	if (list.count > 0)
		qsort((void *)list.items, list.count, sizeof(*list.items), compare_names);
	return list;
}

/* The resource name that the DeviceAttributes give a config's devices, or NULL. Any other attribute is left.
 */
static const char *read_resource_attribute(struct source *policy, const json_t *config,
					   const struct source_list *sets)
{
	const json_t *selector = take_object(policy, config, "deviceAttributesSelector");
	const json_t *wanted = take_whole(policy, selector, "matchLabels");
	const char *name = NULL;

	for (size_t i = 0; selector && !json_at(selector, "matchExpressions") && i < sets->count; i++) {
		struct source *set = sets->items[i];

		if (!node_selector_matches(wanted, json_at(set->value, "metadata.labels")))
			continue;

		const json_t *attributes =
			take_object(set, take_object(set, set->value, "spec"), "attributes");
		name = take_text(set, take_object(set, attributes, RESOURCE_ATTRIBUTE), "string") ?: name;
	}
	return name;
}

/* Returns our selector, which the caller owns, or NULL if it selects nothing. */
static json_t *read_filter(struct source *source, const char *about, const json_t *filter)
{
	static const char *const keys[][2] = { { "vendors", "vendors" },
					       { "devices", "devices" },
					       { "pciAddresses", "pciAddresses" },
					       { "pfNames", "pfNames" },
					       { "pfPciAddresses", "rootDevices" } };
	json_auto_t *to = json_pack("{s[s]}", "types", "vf");
	const struct selector_copy copy = { source, about, filter, to, false };
	const char *link_type = take_text(source, filter, "linkType");
	bool selects = !filter || json_is_object(filter);

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		selects &= selector_copy_key(&copy, keys[i][0], keys[i][1]);
	take_ignored(source, filter, "drivers"); /* as the driver does */
	if (link_type)
		json_object_set_new(to, "linkTypes",
				    json_pack("[s]", !strcasecmp(link_type, "ib")    ? "infiniband"
						     : !strcasecmp(link_type, "eth") ? "ethernet"
										     : link_type));
	return selects ? json_incref(to) : NULL;
}

static void add_config(struct source *source, const json_t *config, size_t index, json_t *nodes,
		       const struct source_list *sets)
{
	AUTO_FREE char *own = index ? xasprintf("%s-%zu", source->name, index + 1) : xstrdup(source->name);
	const char *name = read_resource_attribute(source, config, sets) ?: own;
	AUTO_FREE char *resource = strchr(name, '/') ? xstrdup(name) : xasprintf("nic.dra/%s", name);
	const json_t *filters = take_list(source, config, "resourceFilters");
	json_auto_t *select = json_array();

	/* With no filter, it has every VF. */
	if (json_array_size(filters) == 0 && filters == json_at(config, "resourceFilters") &&
	    json_is_object(config))
		json_array_append_new(select, read_filter(source, resource, NULL));
	for (size_t i = 0; i < json_array_size(filters); i++)
		json_array_append_new(select, read_filter(source, resource, json_array_get(filters, i)));
	if (json_array_size(select) == 0)
		return source_left(source, "%s: not imported, since none of its resourceFilters is left",
				   resource);

	struct import_resource *added = import_add_to_resource(
		source, resource,
		json_pack("{sO sO* s{ss s{sb sb}}}", "select", select, "nodeSelector", nodes, "defaults",
			  "attach", "cni", "rdma", "umad", true, "issm", true),
		RESOURCE_EITHER);
	if (!added)
		return;
	import_alias_resource(source->import, name, added);
	source_left(source,
		    "its VFs are now the resource %s; a claim on that driver is rewritten only in a pod with "
		    "the networks annotation, and its SRIOVNETWORK_* variables are not set",
		    resource);
}

void devices_read_resource_policies(struct import *import)
{
	struct source_list policies = by_name(import, "SriovResourcePolicy");
	struct source_list sets = by_name(import, "DeviceAttributes");

	for (size_t i = 0; i < policies.count; i++) {
		struct source *source = policies.items[i];
		const json_t *spec = take_object(source, source->value, "spec");
		json_t *nodes = take_whole(source, spec, "nodeSelector"), *config;
		bool all = json_is_object(nodes) &&
			   json_array_size(json_at(nodes, "nodeSelectorTerms")) == 0 &&
			   json_object_size(nodes) == (json_object_get(nodes, "nodeSelectorTerms") != NULL);
		size_t c;

		json_array_foreach(take_list(source, spec, "configs"), c, config)
			add_config(source, config, c, all ? NULL : nodes, &sets);
	}
	free((void *)policies.items);
	free((void *)sets.items);
}
