/* What the daemon's own pods say about a node that seems to have no daemon. */
#include "plugin/fleet/why.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "plugin/fleet/daemon_pods.h"

struct daemon_sighting {
	const char *running_since; /* interned */
	char *down;
};

static void note_pod(void *context, const struct daemon_pod *pod)
{
	struct daemon_sighting *seen = context;

	if (pod->running_since)
		seen->running_since = string_intern(pod->running_since);
	else
		text_append(&seen->down, ", ", "%s/%s is not running (%s)", pod->namespace, pod->name,
			    pod->trouble ?: pod->phase);
}

enum daemon_pods why_daemon_pods(struct inquiry *inquiry, const char *node, const char *time)
{
	struct daemon_sighting seen = { 0 };
	struct error err;

	inquiry_note(inquiry, fleet_daemon_pods(inquiry->fleet, node, note_pod, &seen, &err), &err);

	AUTO_FREE char *down = seen.down;
	if (seen.running_since)
		return time && strcmp(seen.running_since, time) > 0 ? DAEMON_RUNS_ANEW : DAEMON_RUNS;
	if (down)
		answer_show(&inquiry->answer, "On %s, the daemon's pod %s.", node, down);
	return down ? DAEMON_DOWN : DAEMON_UNSEEN;
}

struct down_search {
	const struct stock *stock;
	const char *node;
};

static void note_if_down(void *context, const struct daemon_pod *pod)
{
	struct down_search *search = context;
	const struct stock_node *node = string_set_value(&search->stock->nodes, pod->node);

	if (!search->node && !pod->running_since && node && !node->exclusion.reason && !node->publishes)
		search->node = node->name;
}

const char *why_find_daemon_down(struct inquiry *inquiry, const struct stock *stock)
{
	struct down_search search = { stock, NULL };
	struct error err;

	inquiry_note(inquiry, fleet_daemon_pods(inquiry->fleet, NULL, note_if_down, &search, &err), &err);
	return search.node;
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
