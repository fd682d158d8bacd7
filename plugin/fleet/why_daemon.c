/* What the daemon's own pods say about a node that seems to have no daemon. */
#include "plugin/fleet/why.h"

#include <string.h>

#include "base/json.h"
#include "base/text.h"

#define DAEMON_LABEL "app.kubernetes.io/name=nicdra"

enum daemon_pods why_daemon_pods(struct inquiry *inquiry, const char *node, const char *time)
{
	AUTO_FREE char *on_node = xasprintf("spec.nodeName=%s", node);
	const struct fleet_query query = { .resource = "pods", .labels = DAEMON_LABEL, .fields = on_node };
	json_auto_t *pods = inquiry_items(inquiry, &query);
	enum daemon_pods found = DAEMON_UNSEEN;
	AUTO_FREE char *down = NULL;

	FOR_EACH_JSON(pod, pods) {
		const json_t *state =
			json_at(json_array_get(json_at(pod, "status.containerStatuses"), 0), "state");

		/* The chart's jobs have the label too. */
		if (!item_with(json_at(pod, "metadata.ownerReferences"), "kind", "DaemonSet"))
			continue;
		if (json_at(state, "running"))
			return time && strcmp(text_at(state, "running.startedAt"), time) > 0
				       ? DAEMON_RUNS_ANEW
				       : DAEMON_RUNS;
		found = DAEMON_DOWN;
		text_append(&down, ", ", "%s/%s is not running (%s)", text_at(pod, "metadata.namespace"),
			    text_at(pod, "metadata.name"),
			    json_text_at(state, "waiting.reason") ?:
			    json_text_at(state, "terminated.reason") ?: text_at(pod, "status.phase"));
	}
	if (down)
		answer_show(&inquiry->answer, "The daemon's pod %s.", down);
	return found;
}

void why_advise_daemon(struct inquiry *inquiry, const char *node)
{
	answer_advise(&inquiry->answer,
		      "Find the daemon's pod, and read its log: kubectl get pods -A -l " DAEMON_LABEL
		      " --field-selector spec.nodeName=%s",
		      node);
	answer_advise(
		&inquiry->answer,
		"If there is none, check the DaemonSet's nodeSelector and tolerations against the node.");
}
