#include "plugin/apiserver/guid_reservation.h"

#include <endian.h>
#include <limits.h>
#include <netinet/in.h>
#include <string.h>

#include "base/address.h"
#include "base/json.h"
#include "base/string_set.h"
#include "base/text.h"
#include "plugin/apiserver/node.h"
#include "plugin/apiserver/request.h"

#define COLLECTION "/apis/networking.k8s.io/v1/ipaddresses"
#define DRIVER_LABEL "ipaddress.kubernetes.io/managed-by"
#define NODE_LABEL "nic.dra/node"
#define PF_LABEL "nic.dra/guid-of"
#define VF_LABEL "nic.dra/vf-index"

struct search {
	struct api *api;
	const struct guid_request *request;
	char *node_label;
	uint64_t *guids;                /* 0 for a VF that has none yet */
	struct string_set taken, spare; /* names of objects */
	bool listed_all;
	uint64_t next;
};

static void search_clear(struct search *search)
{
	free(search->node_label);
	string_set_clear(&search->taken);
	string_set_clear(&search->spare);
}

static struct address_text name_of(uint64_t guid)
{
	struct ip ip = { .family = AF_INET6, .bytes = { 0x01 } };

	guid = htobe64(guid);
	memcpy(ip.bytes + sizeof(guid), &guid, sizeof(guid));
	return ip_text(&ip);
}

static void on_object(void *context, const json_t *object)
{
	struct search *search = context;
	const struct guid_request *request = search->request;
	const char *name = json_text_at(object, "metadata.name") ?: "";
	long long index;
	uint64_t guid;
	struct ip ip;

	string_set_add(&search->taken, name);
	if (!text_equal(json_text_in(object, "metadata.labels", DRIVER_LABEL), request->driver) ||
	    !text_equal(json_text_in(object, "metadata.labels", NODE_LABEL), search->node_label) ||
	    !text_equal(json_text_in(object, "metadata.labels", PF_LABEL), request->pf) ||
	    ip_parse(name, &ip) < 0 ||
	    text_to_int(json_text_in(object, "metadata.labels", VF_LABEL) ?: "", 10, 0, INT_MAX, &index) < 0)
		return;
	memcpy(&guid, ip.bytes + sizeof(guid), sizeof(guid));
	guid = be64toh(guid);
	if (!text_equal(name_of(guid).text, name))
		return;
	if ((size_t)index >= request->count)
		string_set_add(&search->spare, name);
	else if (guid >= request->first && guid <= request->last && !search->guids[index])
		search->guids[index] = guid;
}

/* The PF's own are enough after a reboot, when every node asks at once. */
static int list(struct search *search, bool all, struct error *err)
{
	const struct guid_request *request = search->request;
	AUTO_FREE char *path =
		all ? xstrdup(COLLECTION "?labelSelector=" PF_LABEL)
		    : xasprintf(COLLECTION "?labelSelector=" PF_LABEL "%%3D%s," NODE_LABEL "%%3D%s",
				request->pf, search->node_label);
	const struct api_request call = { .path = path, .deadline = request->deadline };

	search->listed_all = all;
	return api_list(search->api, &call, on_object, search, NULL, err);
}

static int release_spare(const struct search *search, struct error *err)
{
	STRING_SET_FOREACH(name, &search->spare) {
		AUTO_FREE char *path = xasprintf(COLLECTION "/%s", name->text);
		/* A second try might delete what another node has reserved since the first. */
		const struct api_request call = { "DELETE", path, name->text, .once = true,
						  .deadline = search->request->deadline };
		int rc = api_call(search->api, &call, NULL, err);

		if (rc < 0 && rc != -ENOENT)
			return rc;
	}
	return 0;
}

/* 0 if there is none. */
static uint64_t next_free(struct search *search)
{
	const struct guid_request *request = search->request;

	for (size_t tries = string_set_count(&search->taken) + 1; tries > 0; tries--) {
		uint64_t guid = search->next;

		search->next = guid == request->last ? request->first : guid + 1;
		if (!string_set_has(&search->taken, name_of(guid).text))
			return guid;
	}
	return 0;
}

static int create(const struct search *search, size_t index, uint64_t guid, struct error *err)
{
	const struct guid_request *request = search->request;
	json_auto_t *body = json_pack(
		"{ss ss s{ss s{ss ss ss so}} s{s{ss ss}}}", "apiVersion", "networking.k8s.io/v1", "kind",
		"IPAddress", "metadata", "name", name_of(guid).text, "labels", DRIVER_LABEL, request->driver,
		NODE_LABEL, search->node_label, PF_LABEL, request->pf, VF_LABEL, json_sprintf("%zu", index),
		"spec", "parentRef", "resource", "nodes", "name", request->node);
	/* If the answer is lost, the next call's list tells what became of it. */
	const struct api_request call = { "POST", COLLECTION, .body = body, .once = true,
					  .deadline = request->deadline };

	return api_call(search->api, &call, NULL, err);
}

static int reserve_one(struct search *search, size_t index, struct error *err)
{
	const struct guid_request *request = search->request;
	int rc = search->listed_all ? 0 : list(search, true, err);

	while (rc == 0 && !search->guids[index]) {
		uint64_t guid = next_free(search);

		if (!guid)
			return error_set(
				err, -ENOSPC,
				"the range is used up, with none left for VF %zu; it needs a GUID for each "
				"VF of each node that shares it (see `kubectl get ipaddress -l " PF_LABEL
				"`)",
				index);
		rc = create(search, index, guid, err);
		string_set_add(&search->taken, name_of(guid).text);
		if (rc == 0)
			search->guids[index] = guid;
		if (rc != -EEXIST)
			continue;
		/* Another node is going the same way, so get out of step with it. */
		search->next = request->first +
			       (text_hash(request->node) + guid) % (request->last - request->first + 1);
		rc = 0;
	}
	return rc;
}

int api_guids_reserve(struct api *api, const struct guid_request *request, uint64_t *guids, struct error *err)
{
	AUTO(search_clear)
	struct search search = { api, request, node_label_value(request->node), guids,
				 .next = request->first };

	memset(guids, 0, request->count * sizeof(*guids));

	int rc = list(&search, false, err);
	rc = rc ?: release_spare(&search, err);
	for (size_t i = 0; rc == 0 && i < request->count; i++)
		rc = guids[i] ? 0 : reserve_one(&search, i, err);
	if (rc == -EOPNOTSUPP)
		return error_set(
			err, rc,
			"pf.guids needs the IPAddress API (networking.k8s.io/v1, Kubernetes 1.33 or later), "
			"which this cluster lacks; leave it out, and the VFs get GUIDs all the same");
	return rc < 0 ? error_wrap(err, rc, "reserve GUIDs of pf.guids") : 0;
}
