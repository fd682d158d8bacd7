#include "plugin/apiserver/versions.h"

#include "base/json.h"
#include "base/text.h"

/* Newest first, each with the release that brought it. */
static const struct resource_version versions[] = {
	{ "v1", .extensions = true },                                                   /* 1.34 */
	{ "v1beta2", .extensions = true },                                              /* 1.33 */
	{ "v1beta1", .extensions = true, .basic = true },                               /* 1.32 */
	{ "v1alpha3", .basic = true, .bare_capacity = true, .admin_in_request = true }, /* 1.31 */
	{ "v1alpha2", .kubelet_publishes = true },                                      /* 1.30 */
};

const struct resource_version *resource_version_named(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(versions); i++) {
		if (text_equal(versions[i].name, name))
			return &versions[i];
	}
	return NULL;
}

json_t *resource_version_device(const struct resource_version *version, json_t *device)
{
	json_t *capacities = json_at(device, "capacity"), *capacity;
	const char *name;

	if (version->bare_capacity) {
		json_object_foreach(capacities, name, capacity)
			json_object_set(capacities, name, json_at(capacity, "value"));
	}
	if (!version->basic)
		return device;

	json_t *outer = json_pack("{sO so}", "name", json_at(device, "name"), "basic", device);
	json_object_del(device, "name");
	return outer;
}

const json_t *resource_device_fields(const json_t *device)
{
	const json_t *basic = json_at(device, "basic");

	return basic ? basic : device;
}

/* -EOPNOTSUPP unless the server has slices in that version: v1alpha3 lives on without them. */
static int check_served(struct api *api, const struct api_request *like, const char *version,
			struct error *err)
{
	AUTO_FREE char *path = xasprintf("/apis/" RESOURCE_GROUP "/%s", version);
	struct api_request request = { .path = path, .once = like->once, .deadline = like->deadline };
	json_auto_t *reply = NULL;
	int rc = api_call(api, &request, &reply, err);
	const json_t *resources = json_at(reply, "resources");

	for (size_t i = 0; i < json_array_size(resources); i++) {
		if (text_equal(json_text_at(json_array_get(resources, i), "name"), "resourceslices"))
			return 0;
	}
	return rc < 0 ? rc : -EOPNOTSUPP;
}

int api_resource_version(struct api *api, const struct api_request *like, const struct resource_version **ret,
			 struct error *err)
{
	struct discovery *discovery = api_discovery(api);
	const struct resource_version *version = discovery->version;

	for (size_t i = 0; !version && i < ARRAY_SIZE(versions); i++) {
		int rc = check_served(api, like, versions[i].name, err);

		if (rc == 0)
			discovery->version = version = &versions[i];
		else if (rc != -EOPNOTSUPP)
			return rc;
	}
	if (!version)
		return error_set(err, -EOPNOTSUPP,
				 "the API server does not serve " RESOURCE_GROUP
				 "; before Kubernetes 1.34 it needs "
				 "the gate DynamicResourceAllocation and --runtime-config for that group");
	*ret = version;
	return 0;
}

void api_new_epoch(struct api *api)
{
	api_discovery(api)->version = NULL;
	api_discovery(api)->epoch++;
}

static int call_version(struct api *api, const struct api_request *request, json_t **ret, struct error *err)
{
	const struct resource_version *version = NULL;
	int rc = api_resource_version(api, request, &version, err);

	if (!version)
		return rc;

	AUTO_FREE char *path = xasprintf("/apis/" RESOURCE_GROUP "/%s/%s", version->name, request->path);
	struct api_request full = *request;

	full.path = path;
	if (full.body)
		json_object_set_new(full.body, "apiVersion",
				    json_sprintf(RESOURCE_GROUP "/%s", version->name));
	return api_call(api, &full, ret, err);
}

int api_resource_call(struct api *api, const struct api_request *request, json_t **ret, struct error *err)
{
	int rc = call_version(api, request, ret, err);

	if (rc != -EOPNOTSUPP)
		return rc;
	api_new_epoch(api);
	return call_version(api, request, ret, err);
}
