/* What `nicdra why` knows of one pod from its own namespace: the pod, its claims and its Events. */
#pragma once

#include "plugin/fleet/fleet.h"
#include "plugin/fleet/objects.h"
#include "plugin/fleet/verdict.h"

struct pod_claim {
	const char *alias;    /* what the pod calls it; NULL for the claim of its extended resources */
	const char *name;     /* NULL until it has been made from the template */
	const char *template; /* or NULL */
	json_t *object;       /* NULL if it is missing or could not be read */
	bool missing;
};

struct inquiry {
	struct fleet *fleet;
	json_t *pod;
	const char *namespace, *name;
	const char *node; /* NULL until the pod is scheduled */
	struct pod_claim *claims;
	size_t claim_count;
	json_t *events; /* an array, or NULL if they could not be read */
	struct answer answer;
	struct string_set unread; /* a sentence for each read that failed */
};

/* Fails only if the pod cannot be read. Clear *ret either way. */
int inquiry_open(struct fleet *fleet, const char *namespace, const char *name, struct inquiry *ret,
		 struct error *err);
void inquiry_clear(struct inquiry *inquiry);

/* fleet_get() and fleet_list() for what the answer can do without. They note any failure in unread, but that
 * the object or its kind does not exist. */
int inquiry_get(struct inquiry *inquiry, const struct fleet_query *query, json_t **ret);
int inquiry_list(struct inquiry *inquiry, const struct fleet_query *query, api_item_fn *on_item,
		 void *context);
json_t *inquiry_items(struct inquiry *inquiry, const struct fleet_query *query); /* NULL on failure */
int inquiry_note(struct inquiry *inquiry, int rc, const struct error *err);      /* Returns rc. */

/* When an Event last happened, as a text that sorts by time. */
const char *event_time(const json_t *event);
bool event_is_later(const json_t *event, const json_t *other); /* true if other is NULL */
const json_t *inquiry_last_event(const struct inquiry *inquiry, const char *reason);

/* Whether a container names the claim, or if request is not NULL, that request of it. */
bool container_names(const json_t *container, const struct pod_claim *claim, const char *request);
json_t *pod_containers(const json_t *pod); /* a new array, with the init containers */
bool pod_names(const json_t *pod, const struct pod_claim *claim, const char *request);
