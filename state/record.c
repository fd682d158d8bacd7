#include "state/record.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "base/json.h"
#include "base/text.h"

#define RECORD_SIZE_MAX (16 << 20)
#define BOOT_ID_FILE "/proc/sys/kernel/random/boot_id"

static bool is_safe_name(const char *text)
{
	return text && text_is_dns_subdomain(text);
}

static bool bind_device(struct record_device *device, json_t *json)
{
	*device = (struct record_device){
		.json = json,
		.name = json_text_at(json, "published.name"),
		.id = json_text_at(json, "published.id"),
		.offer = json_text_at(json, "offer"),
		.slot = (int)json_int_at(json, "slot", -1),
		.share_id = json_text_at(json, "shareId"),
		.request = json_text_at(json, "request"),
		.key = json_text_at(json, "key"),
		.index = (int)json_int_at(json, "index", 0),
		.cdi_name = json_text_at(json, "cdiName"),
		.admin = json_true_at(json, "admin"),
		.take_from_host = json_true_at(json, "takeFromHost"),
		.share_mode = json_text_at(json, "shareMode"),
		.share_parent = json_text_at(json, "shareParent"),
		.resource_name = json_text_at(json, "resourceName"),
		.class_name = json_text_at(json, "className"),
		.container = json_text_at(json, "container"),
		.published = json_at(json, "published"),
		.attributes = json_at(json, "published.attributes"),
		.config = json_at(json, "config"),
		.found = json_at(json, "found"),
	};
	return is_safe_name(device->name) && is_safe_name(device->offer) && is_safe_name(device->key) &&
	       device->id && device->cdi_name && json_is_object(device->attributes) &&
	       json_text_at(device->config, "attach") && json_is_object(device->found);
}

static bool bind_claim(struct record *record, json_t *json)
{
	const struct record_host *host = &record->host;

	record->namespace = json_text_at(json, "claim.namespace");
	record->name = json_text_at(json, "claim.name");
	record->uid = json_text_at(json, "claim.uid");
	record->alias = json_text_at(json, "claim.alias");
	record->pods = json_at(json, "claim.pods");
	record->boot_id = json_text_at(json, "bootId");
	record->host = (struct record_host){
		.driver = json_text_at(json, "host.driver"),
		.node = json_text_at(json, "host.node"),
		.sysfs_root = json_text_at(json, "host.sysfsRoot"),
		.dev_root = json_text_at(json, "host.devRoot"),
		.cdi_dir = json_text_at(json, "host.cdiDir"),
		.devinfo_dir = json_text_at(json, "host.devinfoDir"),
		.hook = json_text_at(json, "host.hook"),
	};
	return is_safe_name(record->namespace) && is_safe_name(record->name) && is_safe_name(record->uid) &&
	       is_safe_name(record->alias) && record->boot_id && is_safe_name(host->driver) && host->node &&
	       host->sysfs_root && host->dev_root && host->cdi_dir && host->devinfo_dir && host->hook;
}

int record_from_json(const char *state_dir, json_t *json, struct record **ret, struct error *err)
{
	AUTO(drop_record) struct record *record = xcalloc(1, sizeof(*record));
	const json_t *devices = json_at(json, "devices");

	record->json = json_incref(json);
	record->state_dir = xstrdup(state_dir);
	if (!bind_claim(record, json) || !json_is_array(devices))
		return error_set(err, -EBADMSG, "a field of the claim is missing or wrong");
	for (size_t i = 0; i < json_array_size(devices); i++) {
		if (!bind_device(APPEND(record->devices, record->device_count), json_array_get(devices, i)))
			return error_set(err, -EBADMSG, "a field of device %zu is missing or wrong", i);
	}
	*ret = TAKE(record);
	return 0;
}

void record_free(struct record *record)
{
	if (!record)
		return;
	json_decref(record->json);
	free(record->state_dir);
	free(record->devices);
	free(record);
}

static char *record_path(const char *state_dir, const char *uid)
{
	AUTO_FREE char *name = xasprintf("%s.json", uid);

	return state_path(state_dir, STATE_RECORDS, name);
}

/* The checksum covers the bytes after the first line as they are stored. One over a re-encoding would
 * break as soon as a later version encoded anything differently. */
static char *checksum(const char *body, size_t size)
{
	return xasprintf("%08lx", crc32_z(0, (const Bytef *)body, size));
}

int record_parse(const char *state_dir, const char *data, size_t size, struct record **ret, struct error *err)
{
	json_error_t problem;
	json_auto_t *file = json_loadb(data, size, 0, &problem);

	if (!file)
		return error_set(err, -EBADMSG, "it is not whole JSON (line %d)", problem.line);

	json_int_t version = json_int_at(file, "version", 0);
	if (version > RECORD_VERSION)
		return error_set(err, -EPROTONOSUPPORT,
				 "it has format version %lld, and this nicdra reads up to %d", version,
				 RECORD_VERSION);

	const char *body = memchr(data, '\n', size);
	AUTO_FREE char *sum = body ? checksum(body + 1, data + size - body - 1) : NULL;
	if (version < 1 || !sum || !text_equal(sum, json_text_at(file, "crc32")))
		return error_set(err, -EBADMSG, "its checksum does not match");
	return record_from_json(state_dir, json_at(file, "record"), ret, err);
}

int record_load(const char *state_dir, const char *uid, struct record **ret, struct error *err)
{
	AUTO_FREE char *path = record_path(state_dir, uid);
	AUTO(drop_record) struct record *record = NULL;
	AUTO_FREE char *data = NULL;
	size_t size;
	int rc = file_read(path, RECORD_SIZE_MAX, &data, &size, err);

	if (rc < 0)
		return rc == -EFBIG ? -EBADMSG : rc;
	rc = record_parse(state_dir, data, size, &record, err);
	if (rc == 0 && !text_equal(record->uid, uid))
		rc = error_set(err, -EBADMSG, "it is about another claim");
	if (rc == -EPROTONOSUPPORT)
		return error_wrap(err, rc,
				  "record %s needs the newer nicdra that wrote it (if none did, run `nicdra "
				  "release --force %s`)",
				  path, uid);
	if (rc < 0)
		return error_wrap(err, rc, "record %s is damaged (to give it up, run `nicdra release %s`)",
				  path, uid);
	*ret = TAKE(record);
	return 0;
}

int record_save(const struct record *record, struct error *err)
{
	AUTO_FREE char *path = record_path(record->state_dir, record->uid);
	AUTO_FREE char *content = json_dumps(record->json, JSON_COMPACT);

	if (!content)
		return error_set(err, -EINVAL, "write %s: the content is not valid JSON", path);

	AUTO_FREE char *body = xasprintf("%s\n}\n", content);
	AUTO_FREE char *sum = checksum(body, strlen(body));
	AUTO_FREE char *text =
		xasprintf("{\"version\":%d,\"crc32\":\"%s\",\"record\":\n%s", RECORD_VERSION, sum, body);

	if (strlen(text) > RECORD_SIZE_MAX)
		return error_set(err, -EFBIG, "the claim's record would pass the limit of %d bytes",
				 RECORD_SIZE_MAX);
	return file_replace(path, text, strlen(text), 0600, FILE_DURABLE, err);
}

int record_delete(const char *state_dir, const char *uid, struct error *err)
{
	AUTO_FREE char *path = record_path(state_dir, uid);

	return file_remove(path, FILE_DURABLE, err);
}

int record_set_aside(const char *state_dir, const char *uid, struct error *err)
{
	AUTO_FREE char *path = record_path(state_dir, uid);
	AUTO_FREE char *aside = xasprintf("%s.damaged", path);

	return rename(path, aside) < 0 ? error_sys(err, -errno, "rename %s", path) : 0;
}

bool record_exists(const char *state_dir, const char *uid)
{
	AUTO_FREE char *path = record_path(state_dir, uid);

	return file_exists(path) || errno != ENOENT;
}

char *record_uid_of_file(const char *name)
{
	if (!text_ends_with(name, ".json"))
		return NULL;

	AUTO_FREE char *uid = xstrndup(name, strlen(name) - strlen(".json"));
	return text_is_dns_label(uid) ? TAKE(uid) : NULL;
}

int record_list(const char *state_dir, char ***ret, struct error *err)
{
	AUTO_FREE char *folder = state_path(state_dir, STATE_RECORDS, NULL);
	AUTO(drop_names) char **names = NULL;
	char **uids = NULL;
	size_t count = 0;
	int rc = dir_list(folder, &names, err);

	if (rc < 0)
		return rc;
	for (char **name = names; *name; name++) {
		char *uid = record_uid_of_file(*name);

		if (uid)
			*APPEND(uids, count) = uid;
	}
	*APPEND(uids, count) = NULL;
	*ret = uids;
	return 0;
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

bool record_device_attaches(const struct record_device *device, const char *mode)
{
	return text_equal(json_text_at(device->config, "attach"), mode);
}

char *record_run_path(const struct record *record, const struct record_device *device, const char *suffix)
{
	AUTO_FREE char *name = xasprintf("%s/%s%s", record->uid, device->key, suffix);

	return state_path(record->state_dir, STATE_RUN, name);
}
