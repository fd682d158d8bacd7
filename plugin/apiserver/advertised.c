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

/* 1.30 has a list of attributes, with names of its own, where later releases have a map. */
static const json_t *attribute(const json_t *entry, const char *name, const char *listed_name)
{
	const json_t *attributes = json_at(entry, "attributes");

	if (!json_is_array(attributes))
		return json_at(json_at(resource_device_fields(entry), "attributes"), name);
	return json_array_find(attributes, "name", listed_name);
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
		const struct advertised_device device = {
			.name = json_text_at(entry, "name"),
			.has_rdma = json_true_at(attribute(entry, "rdma", "rdma"), "bool"),
			.has_link = attribute(entry, "ifName", "if-name") != NULL,
			.group = json_text_at(attribute(entry, "group", "group"), "string"),
			.written = written,
		};

		if (device.name)
			reader->found(reader->context, &device);
	}
}

int api_advertised_list(struct api *api, const char *driver, const char *node, msec_t deadline,
			advertised_fn *found, void *context, struct advertised_times *ret, struct error *err)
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

	AUTO_FREE char *list_version = NULL;
	long long revision = 0;
	time_t date = 0;

	request.path = path;
	request.ret_date = &date;
	rc = api_list(api, &request, read_slice, &reader, &list_version, err);
	if (rc < 0)
		return error_wrap(err, rc, "list ResourceSlices");
	text_to_int(list_version ?: "", 10, 0, INT64_MAX, &revision);
	ret->listed = (struct api_moment){ date, revision };
	ret->latest = reader.latest.second ? reader.latest : ret->listed;
	return 0;
}
