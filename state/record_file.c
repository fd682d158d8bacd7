/* The records on disk: their version, their checksum, and the folder that has them. */
#include "state/record.h"

#include <stdio.h>
#include <string.h>
#include <zlib.h>

#include "base/json.h"
#include "base/text.h"

#define RECORD_VERSION 1
#define RECORD_SIZE_MAX (16 << 20)

char *record_path(const char *state_dir, const char *uid)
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

int record_save(const struct record *record, enum file_sync sync, struct error *err)
{
	AUTO_FREE char *path = record_path(record->state_dir, record->uid);
	json_auto_t *json = record_to_json(record);
	AUTO_FREE char *content = json_dumps(json, JSON_COMPACT);

	if (!content)
		return error_set(err, -EINVAL, "write %s: the content is not valid JSON", path);

	AUTO_FREE char *body = xasprintf("%s\n}\n", content);
	AUTO_FREE char *sum = checksum(body, strlen(body));
	AUTO_FREE char *text =
		xasprintf("{\"version\":%d,\"crc32\":\"%s\",\"record\":\n%s", RECORD_VERSION, sum, body);

	if (strlen(text) > RECORD_SIZE_MAX)
		return error_set(err, -EFBIG, "the claim's record would pass the limit of %d bytes",
				 RECORD_SIZE_MAX);
	return file_replace(path, text, strlen(text), 0600, sync, err);
}

int record_delete(const char *state_dir, const char *uid, enum file_sync sync, struct error *err)
{
	AUTO_FREE char *path = record_path(state_dir, uid);

	return file_remove(path, sync, err);
}

int record_sync(const char *state_dir, const struct string_set *uids, struct error *err)
{
	AUTO_FREE char *folder = state_path(state_dir, STATE_RECORDS, NULL);
	int failed = 0, rc;

	STRING_SET_FOREACH(uid, uids) {
		AUTO_FREE char *path = record_path(state_dir, uid->text);

		rc = file_sync(path, err);
		failed = rc ?: failed;
	}

	struct error cause;

	rc = dir_sync(folder, &cause);
	return rc == 0 || rc == -ENOENT ? failed : error_set(err, rc, "%s", cause.text);
}

bool record_awaits_sync(const char *state_dir, const char *uid)
{
	AUTO_FREE char *path = record_path(state_dir, uid);

	return file_awaits_sync(path);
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

bool record_is_trial(const char *uid)
{
	return text_starts_with(uid, TRIAL_PREFIX);
}

static int list(const char *state_dir, bool trials, char ***ret, struct error *err)
{
	AUTO_FREE char *folder = state_path(state_dir, STATE_RECORDS, NULL);
	AUTO(drop_names) char **names = NULL;
	char **uids = NULL;
	size_t count = 0;
	int rc = dir_list(folder, &names, err);

	if (rc < 0)
		return rc;
	for (char **name = names; *name; name++) {
		AUTO_FREE char *uid = record_uid_of_file(*name);

		if (uid && record_is_trial(uid) == trials)
			*APPEND(uids, count) = TAKE(uid);
	}
	*APPEND(uids, count) = NULL;
	*ret = uids;
	return 0;
}

int record_list(const char *state_dir, char ***ret, struct error *err)
{
	return list(state_dir, false, ret, err);
}

int record_list_trials(const char *state_dir, char ***ret, struct error *err)
{
	return list(state_dir, true, ret, err);
}
