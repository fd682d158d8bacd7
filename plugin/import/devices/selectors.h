/* From the device plugins' selectors to the node config's. */
#pragma once

#include "plugin/import/source.h"

struct selector_copy {
	struct source *source;
	const char *about; /* begins each note */
	const json_t *from;
	json_t *to;
	bool alt_names; /* whether pfNames may have a link's alternative names, which can be long */
};

/* Copies the values of one key that a device plugin could match. Returns false if the key has values and
 * none can match, so that the selector selects nothing. */
bool selector_copy_key(const struct selector_copy *copy, const char *from_key, const char *to_key);

/* The one of values that names the same thing as text, VF numbers apart; or NULL. */
const char *selector_find_value(const json_t *values, const char *text);

/* Whether it has pfNames or rootDevices. */
bool selector_names_pfs(const json_t *selector);

/* False if some key shows that no device can match both. */
bool selectors_may_meet(const json_t *a, const json_t *b);

/* The node config's nodeSelector for a pod's nodeSelector and affinity.nodeAffinity, either of which may be
 * NULL. The caller owns it. NULL stands for all nodes. */
json_t *selector_of_pod(const json_t *labels, const json_t *affinity);

/* The same for the nodes that have one of these names. */
json_t *selector_of_node_names(const json_t *names);
