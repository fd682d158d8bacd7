#include "plugin/apiserver/reencoded_parameters.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/apiserver/claim.h"
#include "plugin/apiserver/versions.h"
#include "proto/stored_claim.pb-c.h"

static const char magic[4] = "k8s";

static void envelope_free(Stored__Envelope *envelope)
{
	stored__envelope__free_unpacked(envelope, NULL);
}
DEFINE_DROP(envelope, Stored__Envelope, envelope_free)

static int read_stored(struct api *api, struct api_request request, Stored__Envelope **ret, struct error *err)
{
	AUTO_FREE char *reply = NULL;
	size_t size = 0;

	request.protobuf = true;

	int rc = api_call_raw(api, &request, &reply, &size, err);
	if (rc < 0)
		return rc;
	if (size >= sizeof(magic) && memcmp(reply, magic, sizeof(magic)) == 0)
		*ret = stored__envelope__unpack(NULL, size - sizeof(magic), (uint8_t *)reply + sizeof(magic));
	return *ret ? 0 : error_set(err, -EPROTO, "the API server's reply is not a claim in protobuf");
}

/* The parameters of one entry of the allocation's config, which the caller frees; NULL unless they say the
 * same as parsed. */
static char *stored_parameters(const Stored__Envelope *envelope, size_t index, const json_t *parsed)
{
	const Stored__Status *status = envelope->claim ? envelope->claim->status : NULL;
	const Stored__Devices *devices = status && status->allocation ? status->allocation->devices : NULL;
	const Stored__Choice *choice =
		devices && index < devices->n_config ? devices->config[index]->choice : NULL;
	const Stored__Parameters *found = choice && choice->opaque ? choice->opaque->parameters : NULL;

	if (!found || !found->json.data)
		return NULL;

	json_auto_t *value = json_loadb((char *)found->json.data, found->json.len, JSON_ALLOW_NUL, NULL);
	return json_equal(value, parsed) ? xstrndup((char *)found->json.data, found->json.len) : NULL;
}

/* jansson cannot print given bytes, so a string that no tenant can guess stands in for each. */
static char *encode(json_t *object, const Stored__Envelope *stored)
{
	json_t *configs = json_at(object, "status.allocation.devices.config"), *config, *original;
	json_auto_t *originals = json_array();
	AUTO_FREE char *mark = xasprintf("%08x%08x%08x", arc4random(), arc4random(), arc4random());
	AUTO_FREE char *quoted = xasprintf("\"%s\"", mark);
	size_t i;

	json_array_foreach(configs, i, config) {
		AUTO_FREE char *text = stored_parameters(stored, i, json_at(config, "opaque.parameters"));

		if (text && json_array_append_new(originals, json_string(text)) == 0)
			json_set_text(json_at(config, "opaque"), "parameters", mark);
	}

	AUTO_FREE char *marked = json_dumps(object, JSON_COMPACT);
	const char *rest = marked;
	char *body = NULL;

	json_array_foreach(originals, i, original) {
		const char *place = strstr(rest, quoted);

		text_append(&body, "", "%.*s%s", (int)(place - rest), rest, json_string_value(original));
		rest = place + strlen(quoted);
	}
	text_append(&body, "", "%s", rest);
	return body;
}

static void replace_entries(json_t *object, const char *driver, json_t *devices)
{
	json_t *entries = json_ensure_array(json_ensure_object(object, "status"), "devices");

	for (size_t i = json_array_size(entries); i-- > 0;) {
		if (text_equal(json_text_at(json_array_get(entries, i), "driver"), driver))
			json_array_remove(entries, i);
	}
	json_array_extend(entries, devices);
}

int reencoded_parameters_update_status(struct api *api, const char *driver, const struct claim_ref *claim,
				       json_t *devices, msec_t deadline, struct error *err)
{
	struct api_request request = { .object = claim->name, .once = true, .deadline = deadline };
	AUTO(drop_envelope) Stored__Envelope *stored = NULL;
	const struct resource_version *version = NULL;
	json_auto_t *object = NULL;
	int rc = api_resource_version(api, &request, &version, err);

	rc = rc ?: api_claim_get(api, claim, deadline, &object, err);
	if (rc < 0 || !version)
		return rc;
	if (!text_equal(json_text_at(object, "metadata.uid"), claim->uid) ||
	    !json_at(object, "status.allocation"))
		return error_set(err, -ENOENT, "the claim has been replaced or deallocated");

	AUTO_FREE char *path = xasprintf("/apis/" RESOURCE_GROUP "/%s/namespaces/%s/resourceclaims/%s",
					 version->name, claim->namespace, claim->name);
	request.path = path;
	rc = read_stored(api, request, &stored, err);
	if (rc < 0)
		return rc;
	replace_entries(object, driver, devices);

	AUTO_FREE char *body = encode(object, stored);
	AUTO_FREE char *status_path = xasprintf("%s/status?fieldManager=%s", path, driver);

	request.method = "PUT";
	request.path = status_path;
	request.text = body;
	rc = api_call(api, &request, NULL, err);
	return rc == -EEXIST ? -EAGAIN : rc; /* It changed after it was read. */
}
