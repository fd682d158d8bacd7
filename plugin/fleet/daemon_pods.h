/* The daemon's own pods, as the chart makes them. */
#pragma once

#include "plugin/fleet/fleet.h"

#define DAEMON_LABEL "app.kubernetes.io/name=nicdra"

/* The texts are borrowed. */
struct daemon_pod {
	const char *namespace, *name, *node;
	const char *running_since; /* NULL unless the daemon's container runs */
	const char *trouble;       /* such as CrashLoopBackOff, or NULL */
	const char *phase;
	bool ready;
};

typedef void daemon_pod_fn(void *context, const struct daemon_pod *pod);

/* Those of one node, or with NULL of all. The codes are those of fleet_list(). */
int fleet_daemon_pods(struct fleet *fleet, const char *node, daemon_pod_fn *visit, void *context,
		      struct error *err);
