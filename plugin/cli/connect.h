/* Reaching the cluster as kubectl would, for `nicdra status` and `nicdra why`. */
#pragma once

#include "plugin/cli/options.h"
#include "plugin/fleet/fleet.h"

/* Returns the exit status, and has said why if that is not 0. Clear *fleet either way. Unless ret_namespace
 * is NULL it gets -n, else the context's namespace, else "default"; the caller frees it. */
int connect_fleet(const struct options *options, struct fleet *fleet, char **ret_namespace);
