#include "state/record.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/json.h"
#include "base/text.h"

#define BOOT_ID_FILE "/proc/sys/kernel/random/boot_id"

static const struct json_member pod_members[] = {
	JSON_MEMBER(struct record_pod, name, "name"),
	JSON_MEMBER(struct record_pod, uid, "uid"),
	{ 0 },
};

static const struct json_member claim_members[] = {
	JSON_MEMBER(struct record, namespace, "claim.namespace"),
	JSON_MEMBER(struct record, name, "claim.name"),
	JSON_MEMBER(struct record, uid, "claim.uid"),
	JSON_MEMBER(struct record, alias, "claim.alias"),
	JSON_MEMBER(struct record, from_template, "claim.fromTemplate"),
	JSON_MEMBER(struct record, metadata_files, "claim.metadataFiles"),
	JSON_MEMBER(struct record, iommufd, "claim.iommufd"),
	JSON_MEMBER(struct record, pod_group, "claim.podGroup"),
	JSON_LIST(struct record, pods, pod_count, "claim.pods", pod_members),
	JSON_MEMBER(struct record, boot_id, "bootId"),
	{ 0 },
};

static const struct json_member host_members[] = {
	JSON_MEMBER(struct record_host, driver, "driver"),
	JSON_MEMBER(struct record_host, node, "node"),
	JSON_MEMBER(struct record_host, sysfs_root, "sysfsRoot"),
	JSON_MEMBER(struct record_host, dev_root, "devRoot"),
	JSON_MEMBER(struct record_host, cdi_dir, "cdiDir"),
	JSON_MEMBER(struct record_host, devinfo_dir, "devinfoDir"),
	JSON_MEMBER(struct record_host, hook, "hook"),
	{ 0 },
};

static const struct json_member lower_members[] = {
	JSON_MEMBER(struct lower_device, name, "name"),
	{ 0 },
};

static const struct json_member bundle_members[] = {
	JSON_MEMBER(struct bundled_device, name, "name"),
	JSON_MEMBER(struct bundled_device, id, "id"),
	{ 0 },
};

static const struct json_member device_members[] = {
	JSON_MEMBER(struct record_device, offer, "offer"),
	JSON_MEMBER(struct record_device, slot, "slot", .absent = -1),
	JSON_MEMBER(struct record_device, share_id, "shareId"),
	JSON_MEMBER(struct record_device, request, "request"),
	JSON_MEMBER(struct record_device, subrequest, "subrequest"),
	JSON_MEMBER(struct record_device, key, "key"),
	JSON_MEMBER(struct record_device, index, "index", .absent = -1),
	JSON_MEMBER(struct record_device, cdi_name, "cdiName"),
	JSON_MEMBER(struct record_device, admin, "admin"),
	JSON_MEMBER(struct record_device, take_from_host, "takeFromHost"),
	JSON_MEMBER(struct record_device, share_mode, "shareMode"),
	JSON_MEMBER(struct record_device, share_parent, "shareParent"),
	JSON_MEMBER(struct record_device, resource_name, "resourceName"),
	JSON_MEMBER(struct record_device, class_name, "className"),
	JSON_MEMBER(struct record_device, container, "container"),
	JSON_LIST(struct record_device, lowers, lower_count, "lowers", lower_members),
	JSON_LIST(struct record_device, bundle, bundle_count, "bundle", bundle_members),
	{ 0 },
};

static struct record *empty_record(const char *state_dir, const json_t *host)
{
	struct record *record = xcalloc(1, sizeof(*record));

	record->state_dir = xstrdup(state_dir);
	json_struct_read(host_members, host, &record->host);
	return record;
}

struct record *record_new(const char *state_dir, const struct record_host *host)
{
	json_auto_t *json = json_struct_write(host_members, host, json_object());

	return empty_record(state_dir, json);
}

static struct record_device *add_device(struct record *record, json_t *published, json_t *config,
					json_t *original)
{
	struct record_device *device = APPEND(record->devices, record->device_count);

	device->published = json_incref(published);
	device->name = json_text_at(published, "name");
	device->id = json_text_at(published, "id");
	device->share_claims = (int)json_int_at(published, "shareClaims", 0);
	device->facts =
		device_facts_from_json(json_at(published, "facts") ?: json_at(published, "attributes"));
	nic_settings_read(&device->settings, config);
	nic_original_read(&device->original, original);
	return device;
}

struct record_device *record_add_device(struct record *record, json_t *published, json_t *config)
{
	return add_device(record, published, config, NULL);
}

void record_free(struct record *record)
{
	if (!record)
		return;
	for (size_t i = 0; i < record->device_count; i++) {
		struct record_device *device = &record->devices[i];

		json_struct_clear(device_members, device);
		json_decref(device->published);
		nic_settings_clear(&device->settings);
		nic_original_clear(&device->original);
	}
	json_struct_clear(claim_members, record);
	json_struct_clear(host_members, &record->host);
	free(record->state_dir);
	free(record->devices);
	free(record);
}

static bool is_safe_name(const char *text)
{
	return text && text_is_dns_subdomain(text);
}

static bool claim_is_sound(const struct record *record)
{
	const struct record_host *host = &record->host;

	return is_safe_name(record->namespace) && is_safe_name(record->name) && is_safe_name(record->uid) &&
	       is_safe_name(record->alias) && record->boot_id && is_safe_name(host->driver) && host->node &&
	       host->sysfs_root && host->dev_root && host->cdi_dir && host->devinfo_dir && host->hook;
}

static bool device_is_sound(const struct record_device *device)
{
	for (size_t i = 0; i < device->lower_count; i++)
		if (!is_safe_name(device->lowers[i].name))
			return false;
	for (size_t i = 0; i < device->bundle_count; i++)
		if (!is_safe_name(device->bundle[i].name) || !device->bundle[i].id)
			return false;
	for (size_t i = 0; i < device->original.rdma_count; i++)
		if (!device->original.rdma[i].name)
			return false;
	return is_safe_name(device->name) && is_safe_name(device->offer) && is_safe_name(device->key) &&
	       (!device->request || is_safe_name(device->request)) && device->id && device->cdi_name &&
	       json_is_object(json_at(device->published, "attributes")) &&
	       device->settings.attach != ATTACH_UNSET &&
	       (device->settings.attach != ATTACH_POD || device->settings.interface.name);
}

int record_from_json(const char *state_dir, const json_t *json, struct record **ret, struct error *err)
{
	AUTO(drop_record) struct record *record = empty_record(state_dir, json_at(json, "host"));
	const json_t *devices = json_at(json, "devices"), *stored;
	size_t i;

	json_struct_read(claim_members, json, record);
	if (!claim_is_sound(record) || !json_is_array(devices))
		return error_set(err, -EBADMSG, "a field of the claim is missing or wrong");
	json_array_foreach(devices, i, stored) {
		json_t *original = json_at(stored, "found");
		struct record_device *device =
			add_device(record, json_at(stored, "published"), json_at(stored, "config"), original);

		json_struct_read(device_members, stored, device);
		if (!device_is_sound(device) || !json_is_object(original))
			return error_set(err, -EBADMSG, "a field of device %zu is missing or wrong", i);
	}
	*ret = TAKE(record);
	return 0;
}

json_t *record_to_json(const struct record *record)
{
	json_t *json = json_struct_write(claim_members, record, json_object());

	json_object_set_new(json, "host", json_struct_write(host_members, &record->host, json_object()));

	json_t *devices = json_ensure_array(json, "devices");
	for (size_t i = 0; i < record->device_count; i++) {
		const struct record_device *device = &record->devices[i];
		json_t *stored = json_struct_write(device_members, device, json_object());

		json_object_set(stored, "published", device->published);
		json_object_set(stored, "config", device->settings.json);
		json_object_set_new(stored, "found", nic_original_to_json(&device->original));
		json_array_append_new(devices, stored);
	}
	return json;
}

int record_boot_id(const char **ret, struct error *err)
{
	static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
	static char *boot_id;
	int rc = 0;

	pthread_mutex_lock(&mutex);
	if (!boot_id && (rc = file_read(BOOT_ID_FILE, 64, &boot_id, NULL, err)) == 0)
		text_trim(boot_id);
	pthread_mutex_unlock(&mutex);
	if (rc == 0)
		*ret = boot_id;
	return rc;
}

bool record_is_of_this_boot(const struct record *record)
{
	const char *boot_id = NULL;
	struct error err;

	/* In doubt the old values are taken to hold: that can fail a restore, but never skips one. */
	return record_boot_id(&boot_id, &err) < 0 || text_equal(boot_id, record->boot_id);
}

bool record_device_is_exclusive(const struct record_device *device)
{
	return !device->admin && !device->share_mode;
}

char *record_run_path(const struct record *record, const struct record_device *device, enum run_file file)
{
	static const char *const suffixes[] = {
		[RUN_FOLDER] = "",
		[RUN_DESCRIPTION] = "/device.json",
		[RUN_ATTACH_STATE] = ".attached",
		[RUN_PIN] = ".netns",
		[RUN_NUMA_WARNING] = ".warning",
		[RUN_FAILURE] = ".failure",
		[RUN_METADATA] = ".metadata",
		[RUN_LEASE] = ".lease",
	};
	AUTO_FREE char *name = xasprintf("%s/%s%s", record->uid, device->key, suffixes[file]);

	return state_path(record->state_dir, STATE_RUN, name);
}
