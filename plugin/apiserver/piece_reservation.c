#include "plugin/apiserver/piece_reservation.h"

#include <endian.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/apiserver/ip_labels.h"
#include "plugin/apiserver/node.h"

#define COLLECTION "/apis/networking.k8s.io/v1/ipaddresses"
#define LASTING_NAMESPACE "kube-system" /* The API server refuses to delete it. */

/* Releases must agree on this. Two pieces with one hash would only keep each other out. */
static struct address_text name_of(const struct ip *piece)
{
	struct ip ip = { .family = AF_INET6, .bytes = { 0x01, [7] = 0x01 } };
	uint64_t hash = htobe64(text_hash(ip_cidr(piece).text));

	memcpy(ip.bytes + sizeof(hash), &hash, sizeof(hash));
	return ip_text(&ip);
}

bool object_is_piece(const json_t *object)
{
	return json_text_in(object, "metadata.annotations", PIECE_ANNOTATION) != NULL;
}

bool piece_lacks_an_owner(const json_t *object)
{
	return json_array_size(json_at(object, "metadata.ownerReferences")) < 2;
}

void piece_client_clear(struct piece_client *client)
{
	json_decref(TAKE(client->owners));
}

int api_piece_find_owners(struct piece_client *client, const char *node_uid, struct error *err)
{
	const struct api_request request = { NULL, "/api/v1/namespaces/" LASTING_NAMESPACE, LASTING_NAMESPACE,
					     .metadata_only = true, .deadline = client->deadline };
	json_auto_t *namespace = NULL;
	int rc = api_call(client->api, &request, &namespace, err);
	const char *uid = json_text_at(namespace, "metadata.uid");

	if (rc == 0 && !uid)
		rc = error_set(err, -EPROTO, "it has no UID");
	if (rc < 0)
		return error_wrap(err, rc, "read namespace " LASTING_NAMESPACE);
	client->owners = node_owner_references(client->node, node_uid);
	json_array_append_new(client->owners, json_pack("{ss ss ss ss}", "apiVersion", "v1", "kind",
							"Namespace", "name", LASTING_NAMESPACE, "uid", uid));
	return 0;
}

void holdings_clear(struct holdings *holdings)
{
	for (size_t i = 0; i < holdings->count; i++) {
		free(holdings->items[i].node);
		json_decref(holdings->items[i].object);
	}
	free(holdings->items);
	*holdings = (struct holdings){ 0 };
}

static void add_holding(void *context, const json_t *object)
{
	struct holdings *holdings = context;
	const char *piece = json_text_in(object, "metadata.annotations", PIECE_ANNOTATION);
	const char *node = piece ? json_text_at(object, "spec.parentRef.name")
				 : json_text_in(object, "metadata.labels", NODE_LABEL);
	const char *confirmed = json_text_in(object, "metadata.labels", CONFIRMED_LABEL);
	struct holding holding = { .confirmed = confirmed != NULL };

	if (!node || ip_parse(piece ?: json_text_at(object, "metadata.name") ?: "", &holding.ip) < 0)
		return;
	holding.node = xstrdup(node);
	if (piece) {
		holding.object = json_incref((json_t *)object);
		holding.pool = confirmed ?: json_text_in(object, "metadata.labels", ASKED_LABEL) ?: "";
		holding.created = json_text_at(object, "metadata.creationTimestamp") ?: "";
	}
	*APPEND(holdings->items, holdings->count) = holding;
}

static char *list_path(const struct piece_client *client, bool own)
{
	AUTO_FREE char *label = node_label_value(client->node);

	return xasprintf(COLLECTION "?labelSelector=" DRIVER_LABEL "%%3D%s," NODE_LABEL "%s%%3D%s",
			 client->driver, own ? "" : "%21", label);
}

int api_holdings_list(const struct piece_client *client, bool own, struct holdings *ret, struct error *err)
{
	static const char *const keys[] = { "metadata",    "name",           "uid",      "resourceVersion",
					    "labels",      CONFIRMED_LABEL,  NODE_LABEL, ASKED_LABEL,
					    "annotations", PIECE_ANNOTATION, "spec",     "parentRef",
					    NULL };
	AUTO_FREE char *path = list_path(client, own);
	/* Its own objects are read whole, since they may be written back. */
	const struct api_request request = { .path = path,
					     .deadline = client->deadline,
					     .keys = own ? NULL : keys };

	holdings_clear(ret);

	int rc = api_list(client->api, &request, add_holding, ret, NULL, err);
	if (rc == -EOPNOTSUPP)
		return error_set(err, rc,
				 "perNode needs the IPAddress API (networking.k8s.io/v1, Kubernetes 1.33 or "
				 "later), which this cluster lacks");
	return rc < 0 ? error_wrap(err, rc, "list the nodes' pieces") : 0;
}

int api_holdings_watch(const struct piece_client *client, struct watcher *watcher,
		       void (*on_event)(void *context, const json_t *object, bool deleted), void *context,
		       struct error *err)
{
	AUTO_FREE char *path = list_path(client, true);

	return watcher_add(watcher, &(struct watch_options){ path, NULL, on_event, context }, err);
}

static int call(const struct piece_client *client, const char *method, const char *name, json_t *body,
		json_t **ret, struct error *err)
{
	struct ip ip;

	if (!name || strchr(name, '/') || ip_parse(name, &ip) < 0)
		return error_set(err, -EPROTO, "the API server has an IPAddress that is not named by one");

	AUTO_FREE char *path = xasprintf(COLLECTION "/%s", name);
	const struct api_request request = { method, path, name, body, .deadline = client->deadline };

	return api_call(client->api, &request, ret, err);
}

static void describe(const struct piece_client *client, const struct piece_terms *terms, const char *label,
		     json_t *object)
{
	json_t *metadata = json_ensure_object(object, "metadata");
	json_t *labels = json_ensure_object(metadata, "labels");
	json_t *annotations = json_ensure_object(metadata, "annotations");

	json_object_del(labels, ASKED_LABEL);
	json_set_text(labels, label, terms->pool);
	json_set_text(annotations, PIECE_ANNOTATION, ip_cidr(&terms->piece).text);
	json_object_del(annotations, GATEWAY_ANNOTATION);
	if (terms->gateway)
		json_set_text(annotations, GATEWAY_ANNOTATION, ip_text(terms->gateway).text);
	json_object_set(metadata, "ownerReferences", client->owners);
}

static bool is_own(const struct piece_client *client, const json_t *object)
{
	return text_equal(json_text_in(object, "metadata.labels", DRIVER_LABEL), client->driver) &&
	       text_equal(json_text_at(object, "spec.parentRef.name"), client->node);
}

/* The answer to an earlier try may have been lost, or a second daemon of the node have been quicker. */
static int find_own(const struct piece_client *client, const struct ip *piece, json_t **ret,
		    struct error *err)
{
	json_auto_t *object = NULL;
	int rc = call(client, "GET", name_of(piece).text, NULL, &object, err);

	if (rc == -ENOENT || (rc == 0 && !is_own(client, object)))
		return error_set(err, -EEXIST, "another has it");
	if (rc == 0)
		*ret = TAKE(object);
	return rc;
}

int api_piece_ask(const struct piece_client *client, const struct piece_terms *terms, json_t **ret,
		  struct error *err)
{
	AUTO_FREE char *label = node_label_value(client->node);
	json_auto_t *body =
		json_pack("{ss ss s{ss s{ss ss}} s{s{ss ss}}}", "apiVersion", "networking.k8s.io/v1", "kind",
			  "IPAddress", "metadata", "name", name_of(&terms->piece).text, "labels",
			  DRIVER_LABEL, client->driver, NODE_LABEL, label, "spec", "parentRef", "resource",
			  "nodes", "name", client->node);
	const struct api_request request = { "POST", COLLECTION, .body = body, .deadline = client->deadline };

	describe(client, terms, ASKED_LABEL, body);

	int rc = api_call(client->api, &request, ret, err);
	if (rc == -EEXIST)
		rc = find_own(client, &terms->piece, ret, err);
	return rc < 0 ? error_wrap(err, rc, "reserve %s", ip_cidr(&terms->piece).text) : 0;
}

int api_piece_confirm(const struct piece_client *client, const struct piece_terms *terms,
		      const json_t *object, struct error *err)
{
	json_auto_t *body = json_deep_copy(object);

	describe(client, terms, CONFIRMED_LABEL, body);
	if (json_equal(body, object))
		return 0;

	int rc = call(client, "PUT", json_text_at(object, "metadata.name"), body, NULL, err);
	if (rc == -EEXIST || rc == -ENOENT)
		rc = -ESTALE;
	return rc < 0 ? error_wrap(err, rc, "keep %s", ip_cidr(&terms->piece).text) : 0;
}

int api_piece_release(const struct piece_client *client, const json_t *object, struct error *err)
{
	json_auto_t *body =
		json_pack("{s{ss ss}}", "preconditions", "uid", json_text_at(object, "metadata.uid") ?: "",
			  "resourceVersion", json_text_at(object, "metadata.resourceVersion") ?: "");
	int rc = call(client, "DELETE", json_text_at(object, "metadata.name"), body, NULL, err);

	if (rc == 0 || rc == -ENOENT)
		return 0;
	return error_wrap(err, rc == -EEXIST ? -ESTALE : rc, "free %.60s",
			  json_text_in(object, "metadata.annotations", PIECE_ANNOTATION));
}

int api_pieces_release_all(const struct piece_client *client, struct error *err)
{
	AUTO(holdings_clear) struct holdings own = { 0 };
	int rc = api_holdings_list(client, true, &own, err), count = 0;

	for (size_t i = 0; rc == 0 && i < own.count; i++) {
		if (!own.items[i].object)
			continue;
		rc = api_piece_release(client, own.items[i].object, err);
		count++;
	}
	return rc ?: count;
}

int api_piece_is_held(const struct piece_client *client, const struct ip *piece, struct error *err)
{
	json_auto_t *object = NULL;
	int rc = call(client, "GET", name_of(piece).text, NULL, &object, err);

	if (rc < 0)
		return rc == -ENOENT ? 0 : error_wrap(err, rc, "read who has %s", ip_cidr(piece).text);
	return is_own(client, object) && json_text_in(object, "metadata.labels", CONFIRMED_LABEL);
}
