/* Which nodes a pod may use by its own words, and which taints a toleration covers. What depends on other
 * pods, such as free CPU or affinity between pods, is the scheduler's to say. */
#pragma once

#include "plugin/fleet/inquiry.h"

struct exclusion {
	const char *reason; /* interned, and follows "which"; NULL if the pod may use the node */
	bool by_node;       /* The pod selects the node, and the node's taint or cordon keeps it off. */
};

struct exclusion placement_check(const struct inquiry *inquiry, const json_t *node);

/* Whether a taint of a node or device keeps out whoever has these tolerations. */
bool taint_repels(const json_t *taint, const json_t *tolerations);
