#include "plugin/fleet/daemon_pods.h"

#include <stdlib.h>

#include "base/text.h"
#include "plugin/fleet/objects.h"

#define CONTAINER "nicdra"
#define DRIVER_VARIABLE "NICDRA_DRIVER_NAME"

struct pod_walk {
	const char *driver;
	daemon_pod_fn *visit;
	void *context;
};

/* The chart's other pods have the same label, and so do the daemons of another driver name. */
static bool is_daemon(const json_t *pod, const char *driver)
{
	const json_t *container = item_with(json_at(pod, "spec.containers"), "name", CONTAINER);
	const json_t *variable = item_with(json_at(container, "env"), "name", DRIVER_VARIABLE);

	return json_array_has_text(json_at(container, "args"), "run") &&
	       text_equal(json_text_at(variable, "value") ?: driver, driver);
}

static void hand_over(void *context, const json_t *object)
{
	const struct pod_walk *walk = context;
	const json_t *status = item_with(json_at(object, "status.containerStatuses"), "name", CONTAINER);
	const json_t *ready = item_with(json_at(object, "status.conditions"), "type", "Ready");
	const char *trouble = json_text_at(status, "state.waiting.reason")
				      ?: json_text_at(status, "state.terminated.reason");
	const struct daemon_pod pod = { .namespace = text_at(object, "metadata.namespace"),
					.name = text_at(object, "metadata.name"),
					.node = text_at(object, "spec.nodeName"),
					.running_since = json_text_at(status, "state.running.startedAt"),
					.trouble = trouble ?: json_text_at(object, "status.reason"),
					.phase = text_at(object, "status.phase"),
					.ready = text_equal(text_at(ready, "status"), "True") };

	if (is_daemon(object, walk->driver))
		walk->visit(walk->context, &pod);
}

int fleet_daemon_pods(struct fleet *fleet, const char *node, daemon_pod_fn *visit, void *context,
		      struct error *err)
{
	/* clang-format off */
	static const char *const keys[] = {
		"metadata", "name", "namespace", "spec", "nodeName", "containers", "args", "env", "value",
		"status", "phase", "conditions", "type", "containerStatuses", "state", "waiting", "running",
		"startedAt", "terminated", "reason", NULL
	};
	/* clang-format on */
	AUTO_FREE char *on_node = node ? xasprintf("spec.nodeName=%s", node) : NULL;
	const struct fleet_query query = {
		.resource = "pods", .labels = DAEMON_LABEL, .fields = on_node, .keys = keys
	};

	return fleet_list(fleet, &query, hand_over, &(struct pod_walk){ fleet->driver, visit, context }, err);
}
