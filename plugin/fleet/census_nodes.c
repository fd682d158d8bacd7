/* The census's Nodes, and the daemon's pods on them. */
#include <stdlib.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/fleet/census.h"

/* Nodes that differ in one of these are never each other's peers. */
#define KIND_LABELS                                                                                          \
	"nic.dra/peers", "node.kubernetes.io/instance-type", "nvidia.com/gpu.product", "kubernetes.io/arch", \
		"node-role.kubernetes.io/control-plane"
#define DAEMON_LABELS "app.kubernetes.io/name=nicdra"
#define DRIVER_VARIABLE "NICDRA_DRIVER_NAME"

/* The entry of an array whose member has that text, or NULL. */
static const json_t *entry_with(const json_t *array, const char *member, const char *text)
{
	for (size_t i = 0; i < json_array_size(array); i++) {
		if (text_equal(json_text_at(json_array_get(array, i), member), text))
			return json_array_get(array, i);
	}
	return NULL;
}

/* "True", "False", "Unknown" or NULL. */
static const char *readiness(const json_t *object)
{
	return json_text_at(entry_with(json_at(object, "status.conditions"), "type", "Ready"), "status");
}

static void add_node(void *context, const json_t *object)
{
	static const char *const labels[] = { KIND_LABELS };
	struct census_node *node = census_node(context, json_text_at(object, "metadata.name") ?: "");
	AUTO_FREE char *kind = NULL;

	for (size_t i = 0; i < ARRAY_SIZE(labels); i++) {
		const char *value =
			json_string_value(json_object_get(json_at(object, "metadata.labels"), labels[i]));

		if (value)
			text_append(&kind, ",", "%s=%s", labels[i], value);
	}
	node->kind = census_text(kind ?: "");
	node->cpus = census_text(json_text_at(object, "status.capacity.cpu"));
	node->not_ready = !text_equal(readiness(object) ?: "True", "True");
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
	census_node(context, json_text_at(object, "metadata.name") ?: "")->matches_selector = true;
}

int census_select(struct fleet_census *census, const char *labels, struct error *err)
{
	static const char *const keys[] = { "metadata", "name", NULL };
	const struct fleet_query query = {
		.resource = "nodes", .labels = labels, .keys = keys, .metadata_only = true
	};

	return fleet_list(census->fleet, &query, mark_node, census, err);
}

/* The chart's other pods have the same labels, and so do the daemons of another driver name. */
static bool is_daemon(const json_t *pod, const char *driver)
{
	const json_t *container = entry_with(json_at(pod, "spec.containers"), "name", "nicdra");
	const char *named =
		json_text_at(entry_with(json_at(container, "env"), "name", DRIVER_VARIABLE), "value");

	return json_array_has_text(json_at(container, "args"), "run") && text_equal(named ?: driver, driver);
}

static void add_daemon(void *context, const json_t *pod)
{
	struct fleet_census *census = context;
	struct census_node *node = string_set_value(&census->nodes, json_text_at(pod, "spec.nodeName") ?: "");

	/* During an update there may be two, and one that is ready will do. */
	if (!node || node->daemon == CENSUS_POD_READY || !is_daemon(pod, census->fleet->driver))
		return;

	const json_t *state =
		json_at(entry_with(json_at(pod, "status.containerStatuses"), "name", "nicdra"), "state");
	AUTO_FREE char *name = xasprintf("%s/%s", json_text_at(pod, "metadata.namespace") ?: "",
					 json_text_at(pod, "metadata.name") ?: "");

	node->daemon = text_equal(readiness(pod), "True") ? CENSUS_POD_READY : CENSUS_POD_NOT_READY;
	node->daemon_pod = census_text(name);
	node->daemon_trouble = census_text(json_text_at(state, "waiting.reason")
						   ?: json_text_at(state, "terminated.reason")
						   ?: json_text_at(pod, "status.reason"));
}

int census_read_daemons(struct fleet_census *census, struct error *err)
{
	static const char *const keys[] = {
		"metadata", "name",       "namespace", "spec",       "nodeName", "containers",        "args",
		"env",      "value",      "status",    "conditions", "type",     "containerStatuses", "state",
		"waiting",  "terminated", "reason",    NULL
	};
	const struct fleet_query query = { .resource = "pods", .labels = DAEMON_LABELS, .keys = keys };

	return fleet_list(census->fleet, &query, add_daemon, census, err);
}
