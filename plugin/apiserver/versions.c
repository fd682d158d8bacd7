#include "plugin/apiserver/versions.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"

/* Newest first. */
static const struct resource_version versions[] = {
	{ "v1", 34, .extensions = true },
	{ "v1beta2", 33, .extensions = true },
	{ "v1beta1", 32, .extensions = true, .basic = true },
	{ "v1alpha3", 31, .basic = true, .bare_capacity = true, .admin_in_request = true },
	{ "v1alpha2", 30, .kubelet_publishes = true },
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

	if (json_array_find(json_at(reply, "resources"), "name", "resourceslices"))
		return 0;
	return rc < 0 ? rc : -EOPNOTSUPP;
}

static char *remedy_for(long minor)
{
	const struct resource_version *newest = versions, *oldest = &versions[ARRAY_SIZE(versions) - 1];

	if (minor < oldest->since)
		return xasprintf("nicdra needs Kubernetes 1.%d or later, so upgrade the cluster",
				 oldest->since);
	if (minor >= newest->since)
		return xasprintf(
			"remove what turns " RESOURCE_GROUP "/%s off from --runtime-config and "
			"--feature-gates, or if this release has dropped that version, upgrade nicdra",
			newest->name);
	while (newest->since > minor)
		newest++;
	/* The components of 1.33 still use the version before its own. */
	return xasprintf("it needs the gate DynamicResourceAllocation on every component, and "
			 "--runtime-config=" RESOURCE_GROUP "/%s=true",
			 minor == 33 ? newest[1].name : newest->name);
}

static int explain_no_version(struct api *api, const struct api_request *like, struct error *err)
{
	struct api_request request = { .path = "/version", .once = true, .deadline = like->deadline };
	json_auto_t *reply = NULL;

	api_call(api, &request, &reply, err);

	const char *release = json_text_at(reply, "gitVersion");

	if (!release || !text_starts_with(release, "v1."))
		return error_set(err, -EOPNOTSUPP,
				 "the API server does not serve " RESOURCE_GROUP
				 ", nor say which release it is; check that the address is an API server's");

	AUTO_FREE char *remedy = remedy_for(strtol(release + strlen("v1."), NULL, 10));
	return error_set(err, -EOPNOTSUPP,
			 "Kubernetes %.40s does not serve " RESOURCE_GROUP " as nicdra knows it: %s", release,
			 remedy);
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
		return explain_no_version(api, like, err);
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
