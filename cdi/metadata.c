#include "cdi/metadata.h"

#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "cdi/selinux.h"

#define CONTAINER_FOLDER "/var/run/kubernetes.io/dra-device-attributes"
#define ATTRIBUTES_MAX 32
#define METADATA_SIZE_MAX (4 << 20)

/* Newest first: a reader takes the first that it knows. */
static const struct metadata_version {
	const char *name;
	bool names_subrequest;
} versions[] = {
	{ "metadata.resource.k8s.io/v1beta1", true },
	/* KubeVirt reads this one, and looks for exactly the name that the VM gives. */
	{ "metadata.resource.k8s.io/v1alpha1", false },
};

char *metadata_host_path(const struct record *record, const struct record_device *device)
{
	const struct record_device *first = record->devices;

	while (!text_equal(first->request, device->request))
		first++;
	return record_run_path(record, first, RUN_METADATA);
}

char *metadata_container_path(const struct record *record, const struct record_device *device)
{
	return xasprintf(CONTAINER_FOLDER "/%s/%s/%s/%s-metadata.json",
			 record->from_template ? "resourceclaimtemplates" : "resourceclaims", record->alias,
			 device->request ?: RECORD_NAMELESS_REQUEST, record->host.driver);
}

static json_t *attributes_of(const struct record_device *device)
{
	json_t *published = json_at(device->published, "attributes"), *typed = json_object(), *value;
	const char *name;

	/* A VM's device is found by this one, so it is here even if the slice had no room for it. */
	if (*device->facts.pci_address)
		json_object_set_new(typed, "resource.kubernetes.io/pciBusID",
				    json_pack("{ss}", "string", device->facts.pci_address));
	json_object_foreach(published, name, value) {
		const char *type = json_is_string(value) ? "string" : json_is_integer(value) ? "int" : "bool";

		if (json_object_size(typed) < ATTRIBUTES_MAX)
			json_object_set_new(typed, name, json_pack("{sO}", type, value));
	}
	return typed;
}

static json_t *devices_of(const struct record *record, const struct claim_description *description,
			  const char *request)
{
	json_t *devices = json_array();

	for (size_t i = 0; i < record->device_count; i++) {
		const struct record_device *device = &record->devices[i];

		if (text_equal(device->request, request))
			json_array_append_new(
				devices, json_pack("{ss ss ss so so*}", "driver", record->host.driver, "pool",
						   record->host.node, "name", device->offer, "attributes",
						   attributes_of(device), "networkData",
						   nic_description_network_data(&description->devices[i])));
	}
	return devices;
}

/* One object on each line, which the caller frees. */
static char *render(const struct record *record, const struct record_device *first, json_t *devices,
		    json_int_t generation)
{
	char *text = NULL;

	for (const struct metadata_version *version = versions; version < versions + ARRAY_SIZE(versions);
	     version++) {
		const char *subrequest = version->names_subrequest ? first->subrequest : NULL;
		json_t *request = json_sprintf("%s%s%s", first->request ?: RECORD_NAMELESS_REQUEST,
					       subrequest ? "/" : "", subrequest ?: "");
		json_auto_t *object =
			json_pack("{ss ss s{ss ss ss sI} ss* s[{so sO}]}", "apiVersion", version->name,
				  "kind", "DeviceMetadata", "metadata", "name", record->name, "namespace",
				  record->namespace, "uid", record->uid, "generation", generation,
				  "podClaimName", record->from_template ? record->alias : NULL, "requests",
				  "name", request, "devices", devices);
		AUTO_FREE char *line = json_dumps(object, JSON_COMPACT);

		text_append(&text, "", "%s\n", line ?: "");
	}
	return text;
}

static int create(const char *path, const char *text, struct error *err)
{
	int rc = file_replace(path, text, strlen(text), 0644, FILE_VOLATILE, err);

	if (rc == 0)
		selinux_share(path);
	return rc;
}

static int write_request(const struct record *record, const struct claim_description *description,
			 const struct record_device *first, struct error *err)
{
	AUTO_FREE char *path = metadata_host_path(record, first);
	json_auto_t *devices = devices_of(record, description, first->request);
	AUTO_FREE char *old_text = NULL;
	size_t size = 0;
	int rc = file_read(path, METADATA_SIZE_MAX, &old_text, &size, err);

	if (rc < 0 && rc != -ENOENT)
		return rc;

	json_auto_t *old = old_text ? json_loadb(old_text, size, JSON_DISABLE_EOF_CHECK, NULL) : NULL;
	json_int_t generation = json_int_at(old, "metadata.generation", 0);
	AUTO_FREE char *unchanged = old ? render(record, first, devices, generation) : NULL;

	if (unchanged && text_starts_with(old_text, unchanged))
		return 0;

	AUTO_FREE char *text = render(record, first, devices, generation + 1);
	/* In place, because the runtime has mounted this very file by the time the hook runs. */
	return old_text ? file_overwrite(path, text, err) : create(path, text, err);
}

int metadata_write(const struct record *record, const struct claim_description *description,
		   struct error *err)
{
	int rc = 0;

	for (size_t i = 0; rc == 0 && record->metadata_files && i < record->device_count; i++)
		if (record->devices[i].index == 0)
			rc = write_request(record, description, &record->devices[i], err);
	return rc;
}
