/* A client of the API server. Any thread may use it; connections are kept alive and reused. */
#pragma once

#include "base/clock.h"
#include "base/error.h"

struct api;

/* Reads the kubeconfig, or the pod's service account if that is NULL. Sends nothing. */
int api_open(const char *kubeconfig, struct api **ret, struct error *err);
/* For a person's commands: finds the cluster and logs in as kubectl does, which may run a credential plugin.
 * Without a kubeconfig it reads ~/.kube/config, or else the pod's service account. context may be NULL. */
int api_open_as_user(const char *kubeconfig, const char *context, struct api **ret, struct error *err);
/* After that, the namespace of the context or of the pod, or else "default". It is a DNS label. */
const char *api_namespace(const struct api *api);
/* Makes the requests under way, and all later ones, fail at once with -ECANCELED. */
void api_cancel(struct api *api);
void api_close(struct api *api);
DEFINE_DROP(api, struct api, api_close)
