#include "plugin/apiserver/advertised.h"

#include <time.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/apiserver/versions.h"

struct advertised_reader {
	advertised_fn *found;
	void *context;
	struct api_moment latest;
};

/* 1.30 has a list of attributes where later releases have a map. */
static const json_t *listed_attribute(const json_t *instance, const char *name)
{
	const json_t *attributes = json_at(instance, "attributes");

	for (size_t i = 0; i < json_array_size(attributes); i++) {
		if (text_equal(json_text_at(json_array_get(attributes, i), "name"), name))
			return json_array_get(attributes, i);
	}
	return NULL;
}

static void read_slice(void *context, const json_t *slice)
{
	struct advertised_reader *reader = context;
	json_t *instances = json_at(slice, "namedResources.instances"), *entry;
	json_t *entries = instances ?: json_at(slice, "spec.devices");
	struct api_moment written = api_moment_of_field(slice, instances ? "f:namedResources" : "f:spec");
	size_t i;

	if (api_moment_before(reader->latest, written))
		reader->latest = written;
	json_array_foreach(entries, i, entry) {
		const json_t *fields = resource_device_fields(entry);
		const json_t *rdma =
			instances ? listed_attribute(entry, "rdma") : json_at(fields, "attributes.rdma");
		const json_t *link =
			instances ? listed_attribute(entry, "if-name") : json_at(fields, "attributes.ifName");
		const struct advertised_device device = { json_text_at(entry, "name"),
							  json_true_at(rdma, "bool"), link != NULL, written };

		if (device.name)
			reader->found(reader->context, &device);
	}
}

int api_advertised_list(struct api *api, const char *driver, const char *node, msec_t deadline,
			advertised_fn *found, void *context, struct api_moment *ret_latest, struct error *err)
{
	struct advertised_reader reader = { .found = found, .context = context };
	struct api_request request = { .deadline = deadline };
	const struct resource_version *version = NULL;
	int rc = api_resource_version(api, &request, &version, err);

	if (!version)
		return rc;

	AUTO_FREE char *path =
		xasprintf("/apis/" RESOURCE_GROUP "/%s/resourceslices?fieldSelector=%s%%3D%s,%s%%3D%s",
			  version->name, version->kubelet_publishes ? "nodeName" : "spec.nodeName", node,
			  version->kubelet_publishes ? "driverName" : "spec.driver", driver);

	request.path = path;
	rc = api_list(api, &request, read_slice, &reader, NULL, err);
	if (rc < 0)
		return error_wrap(err, rc, "list ResourceSlices");
	*ret_latest = reader.latest.second ? reader.latest : (struct api_moment){ .second = time(NULL) };
	return 0;
}
