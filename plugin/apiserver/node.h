/* Reading Nodes, and how objects refer to the Node that they belong to. */
#pragma once

#include <jansson.h>
#include <stddef.h>

#include "plugin/apiserver/request.h"

/* Both read only the metadata. -ENOENT: there is no such Node. The caller releases *ret. */
int api_node_get(struct api *api, const char *node, msec_t deadline, json_t **ret, struct error *err);
int api_nodes_list(struct api *api, msec_t deadline, api_item_fn *on_node, void *context, struct error *err);

/* metadata.ownerReferences, which make the garbage collector delete an object with its Node. */
json_t *node_owner_references(const char *node, const char *uid);

/* The node's name if it fits in limit bytes, and otherwise its start and a hash. The caller frees it. */
char *node_short_name(const char *node, size_t limit);

/* The same at the limit of a label's value. */
char *node_label_value(const char *node);
