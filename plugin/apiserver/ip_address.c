#include "plugin/apiserver/ip_address.h"

#include "base/json.h"
#include "base/text.h"
#include "plugin/apiserver/node.h"
#include "plugin/apiserver/versions.h"

#define COLLECTION "/apis/networking.k8s.io/v1/ipaddresses"
/* The Service allocator repairs, and so deletes, only the objects that have its own name in this label. */
#define DRIVER_LABEL "ipaddress.kubernetes.io/managed-by"
#define NODE_LABEL "nic.dra/node"
#define CLAIM_LABEL "nic.dra/claim-uid"
#define LABEL_LIMIT 63

static int explain(int rc, const char *what, struct error *err)
{
	if (rc == -EOPNOTSUPP)
		return error_set(
			err, rc,
			"address pools need the IPAddress API (networking.k8s.io/v1, Kubernetes 1.33 or "
			"later), which this cluster lacks; set interface.addresses instead");
	return rc < 0 ? error_wrap(err, rc, "%s", what) : 0;
}

static int get_metadata(struct api *api, const char *collection, const char *name, msec_t deadline,
			json_t **ret, struct error *err)
{
	AUTO_FREE char *path = xasprintf("%s/%s", collection, name);
	struct api_request request = {
		.path = path, .object = name, .metadata_only = true, .deadline = deadline
	};

	return api_call(api, &request, ret, err);
}

/* Succeeds once no object of that UID is left to delete. */
static int delete_object(struct api *api, const char *address, const char *uid, msec_t deadline,
			 struct error *err)
{
	AUTO_FREE char *path = xasprintf(COLLECTION "/%s", address);
	json_auto_t *body = json_pack("{s{ss}}", "preconditions", "uid", uid);
	struct api_request request = { "DELETE", path, address, body, .deadline = deadline };
	int rc = api_call(api, &request, NULL, err);

	return rc == -ENOENT || rc == -EEXIST ? 0 : rc;
}

/* Also succeeds if an object with the same labels is there, as after a create whose reply was lost.
 * *ret_found is then its UID, which the caller frees. */
static int create_object(struct api *api, json_t *body, msec_t deadline, char **ret_found, struct error *err)
{
	const char *address = json_text_at(body, "metadata.name"), *key;
	struct api_request request = { "POST", COLLECTION, .body = body, .deadline = deadline };
	json_auto_t *object = NULL;
	json_t *value;
	int rc = api_call(api, &request, NULL, err);

	if (rc != -EEXIST)
		return rc;
	rc = get_metadata(api, COLLECTION, address, deadline, &object, err);
	if (rc < 0 && rc != -ENOENT)
		return rc;

	const char *uid = json_text_at(object, "metadata.uid");
	bool ours = uid && !json_at(object, "metadata.deletionTimestamp");

	json_object_foreach(json_at(body, "metadata.labels"), key, value)
		ours = ours && json_equal(value, json_object_get(json_at(object, "metadata.labels"), key));
	if (!ours)
		return error_set(err, -EEXIST, "%s is taken", address);
	*ret_found = xstrdup(uid);
	return 0;
}

int api_ip_reserve(struct api *api, const struct ip_owner *owner, const struct claim_ref *claim,
		   const struct ip *ip, bool recorded, msec_t deadline, struct error *err)
{
	struct address_text address = ip_text(ip);
	AUTO_FREE char *node_label = node_short_name(owner->node, LABEL_LIMIT);
	json_auto_t *node = NULL;
	/* Never cached: the garbage collector would free an address that has a former Node as its owner. */
	int rc = get_metadata(api, "/api/v1/nodes", owner->node, deadline, &node, err);
	const char *node_uid = json_text_at(node, "metadata.uid");

	if (rc == 0 && !node_uid)
		rc = error_set(err, -EPROTO, "it has no UID");
	if (rc < 0)
		return error_wrap(err, rc, "read node %s", owner->node);

	json_auto_t *labels = json_pack("{ss ss ss}", DRIVER_LABEL, owner->driver, NODE_LABEL, node_label,
					CLAIM_LABEL, claim->uid);
	json_auto_t *body = json_pack(
		"{ss ss s{ss sO so} s{s{ss ss ss ss}}}", "apiVersion", "networking.k8s.io/v1", "kind",
		"IPAddress", "metadata", "name", address.text, "labels", labels, "ownerReferences",
		node_owner_references(owner->node, node_uid), "spec", "parentRef", "group", RESOURCE_GROUP,
		"resource", "resourceclaims", "namespace", claim->namespace, "name", claim->name);
	AUTO_FREE char *found = NULL;
	AUTO_FREE char *newer = NULL;

	rc = create_object(api, body, deadline, &found, err);
	/* A DELETE that got no answer may still be on its way to that object. It cannot match a new one. */
	if (found && !recorded)
		rc = delete_object(api, address.text, found, deadline, err)
			     ?: create_object(api, body, deadline, &newer, err);
	return explain(rc, "reserve an address", err);
}

static const char *const reservation_keys[] = { "metadata", "name", "uid", "labels", CLAIM_LABEL, NULL };

static void add_reservation(void *reservations, const json_t *object)
{
	const json_t *claim_uid = json_object_get(json_at(object, "metadata.labels"), CLAIM_LABEL);

	/* An object that lacks one of these is not ours; json_pack() then gives NULL, which is not added. */
	json_array_append_new(reservations,
			      json_pack("{ss ss ss}", "address", json_text_at(object, "metadata.name"),
					"claimUid", json_string_value(claim_uid), "uid",
					json_text_at(object, "metadata.uid")));
}

int api_ip_list(struct api *api, const struct ip_owner *owner, msec_t deadline, json_t **ret,
		struct error *err)
{
	AUTO_FREE char *path = xasprintf(COLLECTION "?labelSelector=" DRIVER_LABEL "%%3D%s", owner->driver);
	json_auto_t *reservations = json_array();

	if (owner->node) {
		AUTO_FREE char *node_label = node_short_name(owner->node, LABEL_LIMIT);

		text_append(&path, ",", NODE_LABEL "%%3D%s", node_label);
	}

	struct api_request request = {
		.path = path, .metadata_only = true, .deadline = deadline, .keys = reservation_keys
	};
	int rc = api_list(api, &request, add_reservation, reservations, NULL, err);

	if (rc == 0)
		*ret = TAKE(reservations);
	return explain(rc, "list reserved addresses", err);
}

int api_ip_release(struct api *api, const json_t *reservation, msec_t deadline, struct error *err)
{
	const char *text = json_text_at(reservation, "address"), *uid = json_text_at(reservation, "uid");
	struct ip ip;

	if (!text || !uid || ip_parse(text, &ip) < 0)
		return error_set(err, -EINVAL,
				 "release an address: the reservation lacks an address or a UID");

	return explain(delete_object(api, ip_text(&ip).text, uid, deadline, err), "release an address", err);
}
