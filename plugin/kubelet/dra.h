/* The DRA service: NodePrepareResources and NodeUnprepareResources, in every version. */
#pragma once

#include "plugin/kubelet/plugin.h"
#include "plugin/kubelet/rpc_server.h"

struct dra;

/* Borrows the options. */
struct dra *dra_new(const struct kubelet_options *options);

/* Finishes the claims under way. Later ones get an error, and the kubelet sends them again. */
void dra_drain(struct dra *dra);
void dra_free(struct dra *dra);

/* Their context is a struct dra. */
extern const struct rpc_method dra_methods[];
