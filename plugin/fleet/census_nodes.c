/* The census's Nodes, and the daemon's pods on them. */
#include <stdlib.h>

#include "base/text.h"
#include "plugin/fleet/census.h"
#include "plugin/fleet/daemon_pods.h"
#include "plugin/fleet/objects.h"

/* Nodes that differ in one of these are never each other's peers. */
#define KIND_LABELS                                                                                          \
	"nic.dra/peers", "node.kubernetes.io/instance-type", "nvidia.com/gpu.product", "kubernetes.io/arch", \
		"node-role.kubernetes.io/control-plane"

static void add_node(void *context, const json_t *object)
{
	static const char *const labels[] = { KIND_LABELS };
	struct census_node *node = census_node(context, text_at(object, "metadata.name"));
	const json_t *ready = item_with(json_at(object, "status.conditions"), "type", "Ready");
	AUTO_FREE char *kind = NULL;

	for (size_t i = 0; i < ARRAY_SIZE(labels); i++) {
		const char *value = json_text_in(object, "metadata.labels", labels[i]);

		if (value)
			text_append(&kind, ",", "%s=%s", labels[i], value);
	}
	node->kind = census_text(kind ?: "");
	node->cpus = census_text(json_text_at(object, "status.capacity.cpu"));
	node->not_ready = ready && !text_equal(text_at(ready, "status"), "True");
}

int census_read_nodes(struct fleet_census *census, struct error *err)
{
	static const char *const keys[] = { "metadata", "name",       "labels", "status",    "capacity",
					    "cpu",      "conditions", "type",   KIND_LABELS, NULL };

	return fleet_list(census->fleet, &(struct fleet_query){ .resource = "nodes", .keys = keys }, add_node,
			  census, err);
}

static void mark_node(void *context, const json_t *object)
{
	census_node(context, text_at(object, "metadata.name"))->matches_selector = true;
}

int census_select(struct fleet_census *census, const char *labels, struct error *err)
{
	static const char *const keys[] = { "metadata", "name", NULL };
	const struct fleet_query query = {
		.resource = "nodes", .labels = labels, .keys = keys, .metadata_only = true
	};

	return fleet_list(census->fleet, &query, mark_node, census, err);
}

static void add_daemon(void *context, const struct daemon_pod *pod)
{
	struct fleet_census *census = context;
	struct census_node *node = string_set_value(&census->nodes, pod->node);
	AUTO_FREE char *name = xasprintf("%s/%s", pod->namespace, pod->name);

	/* During an update there may be two, and one that is ready will do. */
	if (!node || node->daemon == CENSUS_POD_READY)
		return;
	node->daemon = pod->ready ? CENSUS_POD_READY : CENSUS_POD_NOT_READY;
	node->daemon_pod = census_text(name);
	node->daemon_trouble = census_text(pod->trouble);
}

int census_read_daemons(struct fleet_census *census, struct error *err)
{
	return fleet_daemon_pods(census->fleet, NULL, add_daemon, census, err);
}
