/* One look at a Node's labels, for the commands. The daemon follows them through its publisher. */
#pragma once

#include <jansson.h>

#include "plugin/apiserver/client.h"

/* Gives a new object. It asks once, and does not try again. */
int api_node_labels(struct api *api, const char *node, msec_t deadline, json_t **ret, struct error *err);
