/* A client of the API server. Any thread may use it; connections are kept alive and reused. */
#pragma once

#include "base/clock.h"
#include "base/error.h"

struct api;

/* Reads the kubeconfig, or the pod's service account if that is NULL. Sends nothing. */
int api_open(const char *kubeconfig, struct api **ret, struct error *err);
/* Makes the requests under way, and all later ones, fail at once with -ECANCELED. */
void api_cancel(struct api *api);
void api_close(struct api *api);
DEFINE_DROP(api, struct api, api_close)
