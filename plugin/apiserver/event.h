/* Events on pods and on the Node. A repeat counts up the Event that is there, whichever daemon of the node
 * wrote it. */
#pragma once

#include <jansson.h>

#include "plugin/apiserver/request.h"

#define EVENT_DEVICES_KEY "nic.dra/devices"

struct event_source {
	const char *driver, *node;
};

struct event_pod {
	const char *namespace, *name, *uid;
};

struct event {
	const struct event_pod *pod; /* NULL for the Node */
	bool normal;                 /* or else a warning */
	const char *reason, *message;
	const char *devices; /* the annotation EVENT_DEVICES_KEY, or NULL */
	const char *topic;   /* if not NULL, one with the same topic is a repeat, whatever its message */
};

/* The object for something that has happened just now; NULL if the pod's names are not ones that Kubernetes
 * makes. */
json_t *event_to_json(struct event_source source, const struct event *event);

/* Adds an earlier occurrence, which may be NULL, to the object's count. */
void event_count_in(json_t *event, const json_t *earlier);

/* One GET and one PATCH, with like's deadline and retries. With maybe_written, an Event that the server has
 * with this time or a later one is left alone. */
int event_write(struct api *api, const struct api_request *like, const json_t *event, bool maybe_written,
		struct error *err);
