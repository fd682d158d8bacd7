#include "plugin/apiserver/ip_address.h"

#include <stdlib.h>

#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "base/thread.h"
#include "plugin/apiserver/claim.h"
#include "plugin/apiserver/ip_labels.h"
#include "plugin/apiserver/node.h"
#include "plugin/apiserver/stream.h"
#include "plugin/apiserver/versions.h"

#define COLLECTION "/apis/networking.k8s.io/v1/ipaddresses"
#define UID_SIZE 64

struct ip_client {
	struct api *api;
	const char *driver, *node;
	char *node_label;

	pthread_mutex_t mutex;
	char node_uid[UID_SIZE]; /* as last read, or empty */
};

struct ip_client *ip_client_new(struct api *api, const char *driver, const char *node)
{
	struct ip_client *client = xcalloc(1, sizeof(*client));

	*client = (struct ip_client){ api, driver, node, node_label_value(node),
				      .mutex = PTHREAD_MUTEX_INITIALIZER };
	return client;
}

void ip_client_free(struct ip_client *client)
{
	if (client)
		free(client->node_label);
	free(client);
}

void ip_claimant_clear(struct ip_claimant *claimant)
{
	json_decref(TAKE(claimant->owners));
}

static int explain(int rc, const char *what, struct error *err)
{
	if (rc == -EOPNOTSUPP)
		return error_set(
			err, rc,
			"address pools need the IPAddress API (networking.k8s.io/v1, Kubernetes 1.33 or "
			"later), which this cluster lacks; set interface.addresses instead");
	return rc < 0 ? error_wrap(err, rc, "%s", what) : rc;
}

static bool has_owner(const json_t *owners, const char *kind)
{
	return json_array_find(owners, "kind", kind) != NULL;
}

#define COPY(member, text) text_copy((member), sizeof(member), (text) ?: "")

/* Returns false if the object's name is no address. */
static bool read_reservation(const struct ip_client *client, const json_t *object, struct ip_reservation *ret)
{
	const json_t *owners = json_at(object, "metadata.ownerReferences");
	struct error ignored;

	*ret = (struct ip_reservation){ .keeper = IP_OF_OTHER_MANAGER };
	if (ip_parse(json_text_at(object, "metadata.name") ?: "", &ret->ip) < 0)
		return false;

	const struct claim_ref claim = ip_reservation_claim(ret);
	if (!text_equal(json_text_in(object, "metadata.labels", DRIVER_LABEL), client->driver) ||
	    !COPY(ret->uid, json_text_at(object, "metadata.uid")) ||
	    !COPY(ret->version, json_text_at(object, "metadata.resourceVersion")) ||
	    !COPY(ret->node_label, json_text_in(object, "metadata.labels", NODE_LABEL)) ||
	    !COPY(ret->claim_uid, json_text_in(object, "metadata.labels", CLAIM_LABEL)) ||
	    !COPY(ret->claim_namespace, json_text_at(object, "spec.parentRef.namespace")) ||
	    !COPY(ret->claim_name, json_text_at(object, "spec.parentRef.name")) ||
	    claim_ref_check(&claim, &ignored) < 0)
		return true;

	ret->names_pool = json_text_in(object, "metadata.labels", POOL_LABEL) != NULL;
	ret->has_both_owners = has_owner(owners, "Node") && has_owner(owners, "Namespace");
	if (text_equal(ret->node_label, client->node_label))
		ret->keeper = IP_OF_THIS_NODE;
	else
		ret->keeper = has_owner(owners, "Node") ? IP_OF_OTHER_NODE : IP_OF_DELETED_NODE;
	return true;
}

/* ret is empty if there is no such object. */
static int get_uid(struct api *api, const char *resource, const char *name, msec_t deadline,
		   char ret[UID_SIZE], struct error *err)
{
	AUTO_FREE char *path = xasprintf("/api/v1/%ss/%s", resource, name);
	struct api_request request = {
		.path = path, .object = name, .metadata_only = true, .deadline = deadline
	};
	json_auto_t *object = NULL;
	int rc = api_call(api, &request, &object, err);

	text_copy(ret, UID_SIZE, json_text_at(object, "metadata.uid") ?: "");
	if (rc == 0 && !*ret)
		rc = error_set(err, -EPROTO, "it has no UID");
	return rc == 0 || rc == -ENOENT ? 0 : error_wrap(err, rc, "read %s %s", resource, name);
}

static int get_node_uid(struct ip_client *client, bool may_be_old, msec_t deadline, char ret[UID_SIZE],
			struct error *err)
{
	pthread_mutex_lock(&client->mutex);
	text_copy(ret, UID_SIZE, may_be_old ? client->node_uid : "");
	pthread_mutex_unlock(&client->mutex);

	int rc = *ret ? 0 : get_uid(client->api, "node", client->node, deadline, ret, err);

	WITH_MUTEX(&client->mutex);
	COPY(client->node_uid, ret);
	return rc;
}

/* One owner is always read anew: the garbage collector frees an address whose owners have all been replaced.
 */
static int find_owners(struct ip_client *client, struct ip_claimant *claimant, bool node_may_be_old,
		       struct error *err)
{
	const char *namespace = claimant->claim.namespace;
	char namespace_uid[UID_SIZE] = "", node_uid[UID_SIZE] = "";
	int rc = claimant->namespace_forbidden ? 0
					       : get_uid(client->api, "namespace", namespace,
							 claimant->deadline, namespace_uid, err);

	claimant->namespace_forbidden |= rc == -EPERM;
	if (rc == 0 || rc == -EPERM)
		rc = get_node_uid(client, node_may_be_old && *namespace_uid, claimant->deadline, node_uid,
				  err);
	if (rc < 0)
		return rc;

	json_decref(claimant->owners);
	claimant->owners = *node_uid ? node_owner_references(client->node, node_uid) : json_array();
	if (*namespace_uid)
		json_array_append_new(claimant->owners,
				      json_pack("{ss ss ss ss}", "apiVersion", "v1", "kind", "Namespace",
						"name", namespace, "uid", namespace_uid));
	return 0;
}

/* A request about the object of one address. */
static int call(const struct ip_client *client, const char *method, const struct ip *ip, json_t *body,
		msec_t deadline, json_t **ret, struct error *err)
{
	struct address_text name = ip_text(ip);
	AUTO_FREE char *path = xasprintf(COLLECTION "/%s", name.text);
	struct api_request request = { method, path, name.text, body, .deadline = deadline };

	return api_call(client->api, &request, ret, err);
}

static int post(const struct ip_client *client, const struct ip_claimant *claimant, const struct ip *ip,
		struct error *err)
{
	const struct claim_ref *claim = &claimant->claim;
	json_auto_t *body =
		json_pack("{ss ss s{ss s{ss ss ss ss*} sO} s{s{ss ss ss ss}}}", "apiVersion",
			  "networking.k8s.io/v1", "kind", "IPAddress", "metadata", "name", ip_text(ip).text,
			  "labels", DRIVER_LABEL, client->driver, NODE_LABEL, client->node_label, CLAIM_LABEL,
			  claim->uid, POOL_LABEL, claimant->pool, "ownerReferences", claimant->owners, "spec",
			  "parentRef", "group", RESOURCE_GROUP, "resource", "resourceclaims", "namespace",
			  claim->namespace, "name", claim->name);
	struct api_request request = { "POST", COLLECTION, .body = body, .deadline = claimant->deadline };

	return api_call(client->api, &request, NULL, err);
}

static int create(struct ip_client *client, struct ip_claimant *claimant, const struct ip *ip,
		  struct error *err)
{
	int rc = claimant->owners ? 0 : find_owners(client, claimant, true, err);

	rc = rc ?: post(client, claimant, ip, err);
	if (rc != -EPERM || !has_owner(claimant->owners, "Namespace"))
		return rc;

	/* An earlier release's admission policy allows no owner but the Node. */
	claimant->namespace_forbidden = true;
	rc = find_owners(client, claimant, false, err);
	return rc ?: post(client, claimant, ip, err);
}

int api_ip_release(struct ip_client *client, const struct ip_reservation *reservation, msec_t deadline,
		   struct error *err)
{
	json_auto_t *body = json_pack("{s{ss ss}}", "preconditions", "uid", reservation->uid,
				      "resourceVersion", reservation->version);
	int rc = call(client, "DELETE", &reservation->ip, body, deadline, NULL, err);

	return explain(rc == -ENOENT ? 0 : rc, "release an address", err);
}

int api_ip_release_lost(struct ip_client *client, const struct ip_reservation *reservation, msec_t deadline,
			struct error *err)
{
	const struct claim_ref claim = ip_reservation_claim(reservation);
	int rc = api_claim_has_left(client->api, client->driver, reservation->node_label, &claim, deadline,
				    err);

	if (rc <= 0)
		return rc;
	rc = api_ip_release(client, reservation, deadline, err);
	if (rc < 0)
		return rc == -EEXIST ? 0 : rc;
	log_info("gave back address %s, which claim %s/%s had on node %s", ip_text(&reservation->ip).text,
		 claim.namespace, claim.name, reservation->node_label);
	return 1;
}

/* A DELETE that got no answer may still be on its way to the object. It cannot match another version. */
static int renew(struct ip_client *client, struct ip_claimant *claimant, json_t *object,
		 const struct ip_reservation *found, struct error *err)
{
	json_t *annotations = json_ensure_object(json_at(object, "metadata"), "annotations");

	json_set_text(annotations, RENEWAL_ANNOTATION, found->version);
	json_set_text(json_at(object, "metadata.labels"), POOL_LABEL, claimant->pool);

	int rc = call(client, "PUT", &found->ip, object, claimant->deadline, NULL, err);
	if (rc == -EPERM) { /* An earlier release's ClusterRole allows no update. */
		rc = api_ip_release(client, found, claimant->deadline, err);
		rc = rc ?: create(client, claimant, &found->ip, err);
	}
	/* In either case another version is there, or none, and a further look tells which. */
	return rc == -EEXIST || rc == -ENOENT ? -ESTALE : rc;
}

static int say_taken(const json_t *object, const struct ip_reservation *found, struct error *err)
{
	struct address_text address = ip_text(&found->ip);

	if (found->keeper == IP_OF_OTHER_MANAGER)
		return error_set(err, -EEXIST, "%s is reserved by %.63s (see `kubectl get ipaddress %s`)",
				 address.text,
				 json_text_in(object, "metadata.labels", DRIVER_LABEL) ?: "another program",
				 address.text);
	return error_set(err, -EEXIST, "%s is reserved for claim %s/%s on node %s", address.text,
			 found->claim_namespace, found->claim_name, found->node_label);
}

/* The admission policy cannot see that a claim has moved, so it lets no node touch what another Node owns. */
static int take_over(struct ip_client *client, const struct ip_claimant *claimant,
		     const struct ip_reservation *found, struct error *err)
{
	struct address_text address = ip_text(&found->ip);
	int rc = api_ip_release_lost(client, found, claimant->deadline, err);

	if (rc != -EPERM)
		return rc;
	return error_set(err, -EEXIST,
			 "%s is still reserved for this claim on node %s, which it has left; if that node is "
			 "down, run `kubectl delete ipaddress %s`",
			 address.text, found->node_label, address.text);
}

/* -ESTALE: the object that was in the way has changed or gone. */
static int reserve_once(struct ip_client *client, struct ip_claimant *claimant, const struct ip *ip,
			bool recorded, struct error *err)
{
	json_auto_t *object = NULL;
	struct ip_reservation found;
	int rc = create(client, claimant, ip, err);

	if (rc != -EEXIST)
		return rc ?: IP_CREATED;
	rc = call(client, "GET", ip, NULL, claimant->deadline, &object, err);
	if (rc < 0)
		return rc == -ENOENT ? -ESTALE : rc;
	if (!read_reservation(client, object, &found))
		return error_set(err, -EPROTO, "the API server answered with something else");
	claimant->rival = found;

	if (found.keeper == IP_OF_THIS_NODE && text_equal(found.claim_uid, claimant->claim.uid) &&
	    !json_at(object, "metadata.deletionTimestamp")) {
		rc = recorded ? 0 : renew(client, claimant, object, &found, err);
		return rc ?: IP_FOUND;
	}
	if (found.keeper == IP_OF_DELETED_NODE)
		rc = api_ip_release_lost(client, &found, claimant->deadline, err);
	else if (found.keeper == IP_OF_OTHER_NODE && claimant->takes_over &&
		 text_equal(found.claim_uid, claimant->claim.uid))
		rc = take_over(client, claimant, &found, err);
	return rc > 0 ? -ESTALE : rc ?: say_taken(object, &found, err);
}

int api_ip_reserve(struct ip_client *client, struct ip_claimant *claimant, const struct ip *ip, bool recorded,
		   struct error *err)
{
	int rc = -ESTALE;

	for (int tries = 0; rc == -ESTALE && tries < 4; tries++)
		rc = reserve_once(client, claimant, ip, recorded, err);
	if (rc == -ESTALE)
		return error_set(err, -EEXIST, "the reservation of %s keeps changing", ip_text(ip).text);
	return rc == -EEXIST ? rc : explain(rc, "reserve an address", err);
}

int api_ip_complete(struct ip_client *client, const struct ip_reservation *reservation, const char *pool,
		    msec_t deadline, struct error *err)
{
	AUTO(ip_claimant_clear)
	struct ip_claimant claimant = { ip_reservation_claim(reservation), .deadline = deadline };
	json_auto_t *object = NULL;
	int rc = find_owners(client, &claimant, false, err);

	if (rc == 0 && claimant.namespace_forbidden)
		return error_set(err, -EPERM, "the daemon may not get namespaces");
	rc = rc ?: call(client, "GET", &reservation->ip, NULL, deadline, &object, err);
	if (rc < 0 || !text_equal(json_text_at(object, "metadata.uid"), reservation->uid))
		return rc == -ENOENT ? 0 : rc;

	json_t *metadata = json_at(object, "metadata");
	json_auto_t *before = json_deep_copy(metadata);

	if (json_array_size(claimant.owners))
		json_object_set(metadata, "ownerReferences", claimant.owners);
	if (!json_text_in(object, "metadata.labels", POOL_LABEL))
		json_set_text(json_at(metadata, "labels"), POOL_LABEL, pool);
	if (!json_equal(metadata, before))
		rc = call(client, "PUT", &reservation->ip, object, deadline, NULL, err);
	return rc ?: json_array_size(claimant.owners) == 2;
}

static char *list_path(const struct ip_client *client, enum ip_scope scope)
{
	if (scope == IP_SCOPE_CLUSTER)
		return xstrdup(COLLECTION);
	return xasprintf(COLLECTION "?labelSelector=" DRIVER_LABEL "%%3D%s," NODE_LABEL "%s%%3D%s",
			 client->driver, scope == IP_SCOPE_THIS_NODE ? "" : "%21", client->node_label);
}

static void on_event(void *context, const json_t *object, bool deleted)
{
	const struct ip_observer *observer = context;
	struct ip_reservation reservation;

	if (read_reservation(observer->client, object, &reservation))
		observer->seen(observer->context, &reservation, deleted);
}

static void on_item(void *context, const json_t *object)
{
	on_event(context, object, false);
}

static const char *const reservation_keys[] = { WATCH_EVENT_KEYS, "name",     "uid",        "ownerReferences",
						"kind",           "labels",   DRIVER_LABEL, NODE_LABEL,
						CLAIM_LABEL,      POOL_LABEL, "spec",       "parentRef",
						"namespace",      NULL };

static int list(struct ip_observer *observer, const char *path, msec_t deadline, struct error *err)
{
	struct api_request request = { .path = path, .deadline = deadline, .keys = reservation_keys };

	return explain(api_list(observer->client->api, &request, on_item, observer, NULL, err),
		       "list reserved addresses", err);
}

int api_ip_list(struct ip_observer *observer, enum ip_scope scope, msec_t deadline, struct error *err)
{
	AUTO_FREE char *path = list_path(observer->client, scope);

	return list(observer, path, deadline, err);
}

int api_ip_list_of_claim(struct ip_observer *observer, const char *uid, msec_t deadline, struct error *err)
{
	AUTO_FREE char *path = xasprintf(COLLECTION "?labelSelector=" CLAIM_LABEL "%%3D%s", uid);

	return list(observer, path, deadline, err);
}

int api_ip_watch(struct ip_observer *observer, enum ip_scope scope, struct watcher *watcher,
		 struct error *err)
{
	AUTO_FREE char *path = list_path(observer->client, scope);

	return explain(watcher_add(watcher, &(struct watch_options){ path, NULL, on_event, observer }, err),
		       "list reserved addresses", err);
}

void api_ip_stream(struct ip_observer *observer, struct watcher *watcher)
{
	watcher_add_streamed(watcher, &(struct watch_options){ COLLECTION, NULL, on_event, observer },
			     reservation_keys);
}
