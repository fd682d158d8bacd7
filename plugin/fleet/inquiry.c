#include "plugin/fleet/inquiry.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"

int inquiry_note(struct inquiry *inquiry, int rc, const struct error *err)
{
	if (rc < 0 && rc != -ENOENT && rc != -EOPNOTSUPP)
		string_set_add(&inquiry->unread, err->text);
	return rc;
}

int inquiry_get(struct inquiry *inquiry, const struct fleet_query *query, json_t **ret)
{
	struct error err;

	return inquiry_note(inquiry, fleet_get(inquiry->fleet, query, ret, &err), &err);
}

int inquiry_list(struct inquiry *inquiry, const struct fleet_query *query, api_item_fn *on_item,
		 void *context)
{
	struct error err;

	return inquiry_note(inquiry, fleet_list(inquiry->fleet, query, on_item, context, &err), &err);
}

static void keep_item(void *items, const json_t *item)
{
	json_array_append_new(items, json_deep_copy(item));
}

json_t *inquiry_items(struct inquiry *inquiry, const struct fleet_query *query)
{
	json_auto_t *items = json_array();

	return inquiry_list(inquiry, query, keep_item, items) < 0 ? NULL : TAKE(items);
}

static void read_claim(struct inquiry *inquiry, struct pod_claim *claim)
{
	/* clang-format off */
	static const char *const all_but_parameters[] = {
		"metadata", "name", "uid", "deletionTimestamp", "spec", "devices", "requests", "exactly",
		"firstAvailable", "deviceClassName", "resourceClassName", "selectors", "cel", "expression",
		"allocationMode", "count", "adminAccess", "tolerations", "key", "operator", "value",
		"effect", "capacity", "bandwidth", "claims", "constraints", "matchAttribute",
		"distinctAttribute", "status", "allocation", "results", "request", "driver", "pool",
		"device", "shareID", "nodeSelector", "nodeSelectorTerms", "matchFields", "matchExpressions",
		"values", "resourceHandles", "driverName", "structuredData", "nodeName", "namedResources",
		"reservedFor", "resource", "conditions", "type", "reason", "message", "lastTransitionTime",
		"networkData", "interfaceName", "ips", NULL
	};
	/* clang-format on */
	struct fleet_query query = { .group = RESOURCE_GROUP,
				     .resource = "resourceclaims",
				     .namespace = inquiry->namespace,
				     .name = claim->name };
	struct error err;
	int rc = fleet_get(inquiry->fleet, &query, &claim->object, &err);

	if (rc == -EPROTO || rc == -EFBIG) { /* Its parameters may hold what jansson cannot. */
		query.keys = all_but_parameters;
		rc = fleet_get(inquiry->fleet, &query, &claim->object, &err);
	}
	claim->missing = inquiry_note(inquiry, rc, &err) == -ENOENT;
}

static void read_claims(struct inquiry *inquiry)
{
	const json_t *made = json_at(inquiry->pod, "status.resourceClaimStatuses");
	const char *extended =
		json_text_at(inquiry->pod, "status.extendedResourceClaimStatus.resourceClaimName");

	FOR_EACH_JSON(entry, json_at(inquiry->pod, "spec.resourceClaims")) {
		const json_t *source = json_at(entry, "source") ?: entry; /* 1.30 has the first */
		const json_t *status = item_with(made, "name", text_at(entry, "name"));
		const char *name = json_text_at(status ?: source, "resourceClaimName");

		if (name || !status) /* A status with no name says that no claim is needed. */
			*APPEND(inquiry->claims, inquiry->claim_count) = (struct pod_claim){
				.alias = text_at(entry, "name"),
				.name = name,
				.template = json_text_at(source, "resourceClaimTemplateName"),
			};
	}
	if (extended && inquiry->node)
		APPEND(inquiry->claims, inquiry->claim_count)->name = extended;
	for (size_t i = 0; i < inquiry->claim_count; i++) {
		if (inquiry->claims[i].name)
			read_claim(inquiry, &inquiry->claims[i]);
	}
}

int inquiry_open(struct fleet *fleet, const char *namespace, const char *name, struct inquiry *ret,
		 struct error *err)
{
	const struct fleet_query pod = { .resource = "pods", .namespace = namespace, .name = name };

	*ret = (struct inquiry){ .fleet = fleet, .namespace = namespace, .name = name };

	int rc = fleet_get(fleet, &pod, &ret->pod, err);
	if (rc == -ENOENT)
		return error_set(err, rc, "the namespace \"%s\" has no pod \"%s\"", namespace, name);
	if (rc < 0)
		return rc;

	/* By UID, since a StatefulSet's pod has the name of its predecessors. */
	AUTO_FREE char *about = xasprintf("involvedObject.uid=%s", text_at(ret->pod, "metadata.uid"));
	const struct fleet_query events = { .resource = "events", .namespace = namespace, .fields = about };

	ret->node = json_text_at(ret->pod, "spec.nodeName");
	ret->events = inquiry_items(ret, &events);
	read_claims(ret);
	return 0;
}

void inquiry_clear(struct inquiry *inquiry)
{
	for (size_t i = 0; i < inquiry->claim_count; i++)
		json_decref(inquiry->claims[i].object);
	free(inquiry->claims);
	json_decref(inquiry->pod);
	json_decref(inquiry->events);
	answer_clear(&inquiry->answer);
	string_set_clear(&inquiry->unread);
}

const char *event_time(const json_t *event)
{
	return json_text_at(event, "series.lastObservedTime") ?:
	       json_text_at(event, "lastTimestamp") ?: text_at(event, "eventTime");
}

bool event_is_later(const json_t *event, const json_t *other)
{
	int order = strcmp(event_time(event), event_time(other));

	/* The times are whole seconds, and the server numbers the writes within one. */
	return order ? order > 0
		     : strverscmp(text_at(event, "metadata.resourceVersion"),
				  text_at(other, "metadata.resourceVersion")) > 0;
}

const json_t *inquiry_last_event(const struct inquiry *inquiry, const char *reason)
{
	const json_t *last = NULL;

	FOR_EACH_JSON(event, inquiry->events) {
		if (text_equal(text_at(event, "reason"), reason) && event_is_later(event, last))
			last = event;
	}
	return last;
}

bool container_names(const json_t *container, const struct pod_claim *claim, const char *request)
{
	FOR_EACH_JSON(use, json_at(container, "resources.claims")) {
		const char *only = json_text_at(use, "request");

		/* A result names the alternative of firstAvailable after a slash. */
		if (text_equal(text_at(use, "name"), claim->alias) &&
		    (!only || !request ||
		     (strlen(only) == strcspn(request, "/") && text_starts_with(request, only))))
			return true;
	}
	return !claim->alias;
}

json_t *pod_containers(const json_t *pod)
{
	json_t *containers = json_array();

	json_array_extend(containers, json_at(pod, "spec.initContainers"));
	json_array_extend(containers, json_at(pod, "spec.containers"));
	return containers;
}

bool pod_names(const json_t *pod, const struct pod_claim *claim, const char *request)
{
	json_auto_t *containers = pod_containers(pod);

	FOR_EACH_JSON(container, containers) {
		if (container_names(container, claim, request))
			return true;
	}
	return false;
}
