/* How objects refer to the Node that they belong to. */
#pragma once

#include <jansson.h>
#include <stddef.h>

/* metadata.ownerReferences, which make the garbage collector delete an object with its Node. */
json_t *node_owner_references(const char *node, const char *uid);

/* The node's name if it fits in limit bytes, and otherwise its start and a hash. The caller frees it. */
char *node_short_name(const char *node, size_t limit);

/* The same at the limit of a label's value. */
char *node_label_value(const char *node);
