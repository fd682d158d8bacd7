/* Events on pods. A repeat counts up the Event that is there, whichever daemon of the node wrote it. */
#pragma once

#include <jansson.h>

#include "plugin/apiserver/request.h"

struct event_source {
	const char *driver, *node;
};

struct event_pod {
	const char *namespace, *name, *uid;
};

/* A warning that has yet to be written; NULL if the pod's names are not ones that Kubernetes makes. */
json_t *event_warning(struct event_source source, struct event_pod pod, const char *reason,
		      const char *message);

/* One GET and one PATCH, with like's deadline and retries. */
int event_write(struct api *api, const struct api_request *like, json_t *event, struct error *err);
