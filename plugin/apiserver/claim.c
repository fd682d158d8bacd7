#include "plugin/apiserver/claim.h"

#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/apiserver/moment.h"
#include "plugin/apiserver/node.h"
#include "plugin/apiserver/versions.h"

/* Enough to tell whether a claim still stands, whatever else its tenant has put in it. */
static const char *const standing_keys[] = { "kind",   "metadata",   "name",        "uid",
					     "status", "allocation", "reservedFor", NULL };

static int get(struct api *api, const struct claim_ref *claim, const char *const *keys, msec_t deadline,
	       json_t **ret, struct error *err)
{
	AUTO_FREE char *path = xasprintf("namespaces/%s/resourceclaims/%s", claim->namespace, claim->name);
	struct api_request request = {
		.path = path, .object = claim->name, .deadline = deadline, .keys = keys
	};
	json_auto_t *object = NULL;
	int rc = api_resource_call(api, &request, &object, err);

	if (rc == 0 && !(text_equal(json_text_at(object, "kind"), "ResourceClaim") &&
			 text_equal(json_text_at(object, "metadata.name"), claim->name) &&
			 json_text_at(object, "metadata.uid")))
		rc = error_set(err, -EPROTO, "the API server answered with something else");
	if (rc < 0)
		return error_wrap(err, rc, "read claim %s/%s", claim->namespace, claim->name);
	*ret = TAKE(object);
	return 0;
}

int api_claim_get(struct api *api, const struct claim_ref *claim, msec_t deadline, json_t **ret,
		  struct error *err)
{
	return get(api, claim, NULL, deadline, ret, err);
}

/* A result names "request" or "request/subrequest". This returns the first part. */
static char *main_request(const json_t *result)
{
	const char *name = json_text_at(result, "request");

	return name ? xstrndup(name, strcspn(name, "/")) : NULL;
}

/* The object that has the class: the chosen subrequest, "exactly", or before v1beta2 the request itself. */
static const json_t *request_body(const json_t *request, const char *full_name)
{
	const json_t *choices = json_at(request, "firstAvailable"), *exactly = json_at(request, "exactly");
	const char *slash = strchr(full_name, '/');

	if (slash)
		return json_array_find(choices, "name", slash + 1);
	return exactly ? exactly : request;
}

static void add_config(struct allocation_result *result, const json_t *claim, const char *driver,
		       const char *full_name)
{
	json_t *entries = json_at(claim, "status.allocation.devices.config"), *entry;
	size_t i;

	json_array_foreach(entries, i, entry) {
		const json_t *requests = json_at(entry, "requests");
		json_t *parameters = json_at(entry, "opaque.parameters");
		bool from_class = text_equal(json_text_at(entry, "source"), "FromClass");
		bool unscoped = json_array_size(requests) == 0;

		if (!parameters || !text_equal(json_text_at(entry, "opaque.driver"), driver))
			continue;
		if (unscoped || json_array_has_text(requests, full_name) ||
		    json_array_has_text(requests, result->request))
			json_array_append(from_class ? result->class_config : result->claim_config,
					  parameters);
		if (unscoped && from_class)
			json_array_append(result->unscoped_class_config, parameters);
	}
}

static int add_result(struct allocation *allocation, const json_t *claim, const json_t *request,
		      const json_t *entry, struct error *err)
{
	const char *full_name = json_text_at(entry, "request"), *group = json_text_at(claim, "apiVersion");
	const struct resource_version *version =
		text_starts_with(group ? group : "", RESOURCE_GROUP "/")
			? resource_version_named(group + strlen(RESOURCE_GROUP "/"))
			: NULL;
	struct allocation_result *result = allocation_add(allocation);

	result->request = main_request(entry);
	result->pool = xstrdup(json_text_at(entry, "pool"));
	result->device = xstrdup(json_text_at(entry, "device"));
	result->share_id = xstrdup(json_text_at(entry, "shareID"));
	if (!full_name || !result->pool || !result->device)
		return error_set(err, -EPROTO, "a result of its allocation lacks request, pool or device");

	const json_t *body = request_body(request, full_name);
	const char *slash = strchr(full_name, '/');

	result->subrequest = slash ? xstrdup(slash + 1) : NULL;
	result->class_name = xstrdup(json_text_at(body, "deviceClassName"));
	result->admin = json_true_at(version && version->admin_in_request ? body : entry, "adminAccess");
	add_config(result, claim, json_text_at(entry, "driver"), full_name);
	return 0;
}

static int add_results(struct allocation *allocation, const json_t *claim, const char *driver,
		       struct error *err)
{
	const json_t *requests = json_at(claim, "spec.devices.requests");
	json_t *entries = json_at(claim, "status.allocation.devices.results"), *entry;
	size_t i;

	/* The last round takes the results whose request is not in the spec. */
	for (size_t place = 0; place <= json_array_size(requests); place++) {
		json_array_foreach(entries, i, entry) {
			AUTO_FREE char *name = main_request(entry);

			if (!text_equal(json_text_at(entry, "driver"), driver) ||
			    json_array_position(requests, "name", name) != place)
				continue;

			int rc = add_result(allocation, claim, json_array_get(requests, place), entry, err);
			if (rc < 0)
				return rc;
		}
	}
	return 0;
}

static int check_standing(const json_t *object, const char *uid, struct error *err)
{
	const char *actual_uid = json_text_at(object, "metadata.uid");

	if (!text_equal(actual_uid, uid))
		return error_set(err, -ESTALE,
				 "it has UID %.64s, not %s: it was replaced, so re-create the pod",
				 actual_uid ? actual_uid : "none", uid);
	if (!json_at(object, "status.allocation"))
		return error_set(err, -ENODATA,
				 "it has no allocation: the pod must go through the scheduler");
	return 0;
}

int api_claim_parse(const json_t *object, const char *driver, const char *uid, struct allocation **ret,
		    struct error *err)
{
	AUTO(drop_allocation) struct allocation *allocation = allocation_new();
	const json_t *annotations = json_at(object, "metadata.annotations");
	json_t *consumers = json_at(object, "status.reservedFor"), *consumer;
	size_t i;
	int rc = check_standing(object, uid, err);

	if (rc < 0)
		return rc;

	const struct api_moment made = api_moment_of_field(object, "f:status.f:allocation");

	allocation->second = made.second;
	allocation->revision = made.revision;
	allocation->pod_claim_name = xstrdup(
		json_string_value(json_object_get(annotations, "resource.kubernetes.io/pod-claim-name")));
	allocation->class_name = xstrdup(json_text_at(object, "spec.resourceClassName"));
	allocation->extended = json_object_get(annotations, "resource.kubernetes.io/extended-resource-claim");
	json_array_foreach(consumers, i, consumer) {
		const char *resource = json_text_at(consumer, "resource");

		if (text_equal(resource, "podgroups") && !allocation->pod_group)
			allocation->pod_group = xstrdup(json_text_at(consumer, "name"));
		if (text_equal(resource, "pods"))
			json_array_append_new(allocation->pods,
					      json_pack("{ss ss}", "name", json_text_at(consumer, "name"),
							"uid", json_text_at(consumer, "uid")));
	}

	rc = add_results(allocation, object, driver, err);
	if (rc == 0)
		*ret = TAKE(allocation);
	return rc;
}

int api_claim_read(struct api *api, const char *driver, const struct claim_ref *claim, msec_t deadline,
		   struct allocation **ret, struct error *err)
{
	json_auto_t *object = NULL;
	int rc = api_claim_get(api, claim, deadline, &object, err);
	struct error ignored;

	/* A claim that cannot be read whole may still be seen to have ended. */
	if ((rc == -EPROTO || rc == -EFBIG) &&
	    get(api, claim, standing_keys, deadline, &object, &ignored) == 0) {
		int ended = check_standing(object, claim->uid, err);

		return ended < 0 ? error_wrap(err, ended, "claim %s/%s", claim->namespace, claim->name) : rc;
	}
	if (rc < 0)
		return rc;
	rc = api_claim_parse(object, driver, claim->uid, ret, err);
	return rc < 0 ? error_wrap(err, rc, "claim %s/%s", claim->namespace, claim->name) : 0;
}

int api_claim_is_abandoned(struct api *api, const struct claim_ref *claim, msec_t deadline, struct error *err)
{
	json_auto_t *object = NULL;
	int rc = get(api, claim, standing_keys, deadline, &object, err);

	if (rc < 0)
		return rc == -ENOENT ? 1 : rc;
	return !text_equal(json_text_at(object, "metadata.uid"), claim->uid) ||
	       json_array_size(json_at(object, "status.reservedFor")) == 0;
}

/* Whether an entry names the driver, and the node or none. */
static bool names_node(const json_t *entries, const char *driver_key, const char *driver,
		       const char *node_key, const char *node)
{
	AUTO_FREE char *wanted = node_label_value(node);

	for (size_t i = 0; i < json_array_size(entries); i++) {
		const json_t *entry = json_array_get(entries, i);
		AUTO_FREE char *named = node_label_value(json_text_at(entry, node_key) ?: node);

		if (text_equal(json_text_at(entry, driver_key), driver) && text_equal(named, wanted))
			return true;
	}
	return false;
}

bool api_claim_is_on_node(const json_t *object, const char *driver, const char *node)
{
	const json_t *allocation = json_at(object, "status.allocation");

	/* Kubernetes 1.30 has handles where later releases have results. */
	return names_node(json_at(allocation, "devices.results"), "driver", driver, "pool", node) ||
	       names_node(json_at(allocation, "resourceHandles"), "driverName", driver,
			  "structuredData.nodeName", node);
}

int api_claim_has_left(struct api *api, const char *driver, const char *node, const struct claim_ref *claim,
		       msec_t deadline, struct error *err)
{
	static const char *const keys[] = {
		"kind",           "metadata", "name",   "uid",  "status",          "allocation",
		"devices",        "results",  "driver", "pool", "resourceHandles", "driverName",
		"structuredData", "nodeName", NULL
	};
	json_auto_t *object = NULL;
	int rc = get(api, claim, keys, deadline, &object, err);

	if (rc < 0)
		return rc == -ENOENT ? 1 : rc;
	return !api_claim_is_on_node(object, driver, node) ||
	       !text_equal(json_text_at(object, "metadata.uid"), claim->uid);
}
