/* Which nodes a nodeSelector means: a mapping of labels, or Kubernetes' nodeSelectorTerms. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* What selectors look at, as a new object: a Node's labels, and its name under a key that no label has.
 * NULL for NULL. */
json_t *node_selector_labels(const json_t *node);

/* A NULL selector matches every node. NULL labels are unknown and not absent, so they match no term. */
bool node_selector_matches(const json_t *selector, const json_t *labels);

/* The operators Gt and Lt. False for any other, and unless both are integers. */
bool node_selector_compares(const char *value, const char *operation, const char *limit);

/* Whether two mappings ask different values of one label. With terms the answer is always no. */
bool node_selectors_exclude(const json_t *a, const json_t *b);
