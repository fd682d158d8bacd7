/* Writes a claim's template in the form of each release. Workloads of a namespace that want the same share
 * one. */
#include <stdlib.h>

#include "base/text.h"
#include "plugin/import/classes.h"
#include "plugin/import/workloads/workload.h"

/* The minor number of the Kubernetes release that the output is for. */
static int release_of(const struct import *import)
{
	static const char *const versions[] = { "v1alpha2", "v1alpha3", "v1beta1", "v1beta2", "v1" };

	return 30 + text_position(import->options->resource_api, versions, ARRAY_SIZE(versions));
}

bool claims_can_mix_classes(const struct import *import)
{
	return release_of(import) > 31;
}

bool claims_can_compete(const struct import *import)
{
	return release_of(import) > 30;
}

char *name_by_content(const char *about, const json_t *content)
{
	AUTO_FREE char *text = json_canonical(content);
	uint64_t hash = text_hash(text);

	return xasprintf("%s-%012llx", about, (unsigned long long)((hash ^ hash >> 48) & 0xffffffffffff));
}

static json_t *parameters_of(const struct workload_request *request)
{
	return json_object_size(request->config) ? import_new_config(json_incref(request->config)) : NULL;
}

static void add_request(const struct import *import, const struct workload_request *request, json_t *devices)
{
	json_t *entry = json_pack("{ss}", "name", request->name), *parameters = parameters_of(request);
	json_t *body = release_of(import) >= 33 ? json_ensure_object(entry, "exactly") : entry;

	json_set_text(body, "deviceClassName", request->class);
	if (request->count > 1)
		json_object_update_new(
			body, json_pack("{ss si}", "allocationMode", "ExactCount", "count", request->count));
	json_array_append_new(json_ensure_array(devices, "requests"), entry);
	if (parameters)
		json_array_append_new(json_ensure_array(devices, "config"),
				      json_pack("{s[s] s{ss so}}", "requests", request->name, "opaque",
						"driver", import->options->driver, "parameters", parameters));
}

/* On 1.30 a request has no name and no count. */
static void add_old_request(const struct import *import, const struct workload_request *request,
			    json_t *driver)
{
	json_set_text(driver, "driverName", import->options->driver);
	for (int i = 0; i < request->count; i++)
		json_array_append_new(json_ensure_array(driver, "requests"),
				      json_pack("{s{ss} so*}", "namedResources", "selector", "true",
						"vendorParameters", parameters_of(request)));
}

/* Takes over fields. */
static void add_document(const struct workload *workload, const char *kind, const char *name, json_t *fields)
{
	struct import *import = workload->source->import;
	json_t *document = json_pack("{so ss s{ss ss*}}", "apiVersion",
				     json_sprintf("resource.k8s.io/%s", import->options->resource_api),
				     "kind", kind, "metadata", "name", name, "namespace",
				     json_text_at(workload->object, "metadata.namespace"));

	json_object_update_new(document, fields);
	json_array_append_new(import->workloads, document);
}

/* Returns its name, which the caller frees. */
static char *write_template(const struct workload *workload, request_set claim)
{
	struct import *import = workload->source->import;
	const struct workload_request *first = &workload->requests[__builtin_ctzll(claim)];
	json_auto_t *body = json_object();
	bool old = release_of(import) == 30;

	for (size_t i = 0; i < workload->request_count; i++)
		if (claim & REQUEST_BIT(i))
			(old ? add_old_request : add_request)(import, &workload->requests[i], body);

	json_auto_t *content = json_pack("[sO]", first->class, body);
	char *name = name_by_content(first->about, content);
	AUTO_FREE char *key =
		xasprintf("%s/%s", json_text_at(workload->object, "metadata.namespace") ?: "", name);

	if (string_set_has(&import->templates, key))
		return name;
	string_set_add(&import->templates, key);
	if (old)
		add_document(workload, "ResourceClaimParameters", name,
			     json_pack("{s[O]}", "driverRequests", body));

	json_t *spec = old ? json_pack("{ss s{ss ss ss}}", "resourceClassName", first->class, "parametersRef",
				       "apiGroup", "resource.k8s.io", "kind", "ResourceClaimParameters",
				       "name", name)
			   : json_pack("{sO}", "devices", body);
	add_document(workload, "ResourceClaimTemplate", name, json_pack("{s{so}}", "spec", "spec", spec));
	return name;
}

static json_t *new_entry(const struct workload *workload, const char *about)
{
	json_t *claims = workload_list(json_at(workload->template, "spec"), "resourceClaims");
	AUTO_FREE char *name = xstrdup(about);

	for (int number = 2; json_array_find(claims, "name", name); number++) {
		free(name);
		name = xasprintf("%s-%d", about, number);
	}

	json_t *entry = json_pack("{ss}", "name", name);
	json_array_append_new(claims, entry);
	return entry;
}

const char *workload_add_claim(struct workload *workload, request_set claim)
{
	struct import *import = workload->source->import;
	const struct workload_request *first = &workload->requests[__builtin_ctzll(claim)];
	AUTO_FREE char *template = write_template(workload, claim);
	json_t *entry =
		claim & workload->replacement ? workload->replaced : new_entry(workload, first->about);

	json_set_text(release_of(import) == 30 ? json_ensure_object(entry, "source") : entry,
		      "resourceClaimTemplateName", template);
	for (size_t i = 0; i < workload->request_count; i++) {
		if ((claim & REQUEST_BIT(i)) && !text_equal(workload->requests[i].class, first->class))
			import_advise(import,
				      "some claims use several classes, which needs Kubernetes 1.32.10, "
				      "1.33.6, 1.34.2 or later; with an older scheduler nicdra refuses them");
	}
	return json_text_at(entry, "name");
}
