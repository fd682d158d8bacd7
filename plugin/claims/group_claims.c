#include "plugin/claims/group_claims.h"

#include "base/json.h"
#include "base/log.h"

#define LOCK_WAIT 5000
#define NOTE_SIZE_MAX 4096

char *group_claims_note(const struct record *record)
{
	if (!record->pod_group)
		return NULL;

	AUTO_FREE char *folder = state_path(record->state_dir, STATE_GROUP_CLAIMS, NULL);
	char *path = state_path(record->state_dir, STATE_GROUP_CLAIMS, record->uid);
	json_auto_t *note = json_pack("{ss ss}", "namespace", record->namespace, "name", record->name);
	struct error err;
	int rc = dir_make(folder, 0700, FILE_VOLATILE, &err);

	rc = rc ?: json_write_file(path, note, 0600, FILE_VOLATILE, &err);
	if (rc < 0)
		log_warn("%s", err.text);
	return path;
}

static int clear_if_released(const char *state_dir, const char *uid, struct status_writer *writer,
			     struct error *err)
{
	AUTO_FREE char *path = state_path(state_dir, STATE_GROUP_CLAIMS, uid);
	AUTO_FD int lock = state_lock(state_dir, LOCK_CLAIM, uid, clock_now() + LOCK_WAIT, err);
	json_auto_t *note = NULL;

	if (lock < 0 || record_exists(state_dir, uid))
		return lock < 0 ? lock : 0;

	int rc = json_read_file(path, NOTE_SIZE_MAX, 0, &note, err);
	if (rc < 0 && rc != -EBADMSG && rc != -EFBIG)
		return rc == -ENOENT ? 0 : rc;

	const struct claim_ref claim = { json_text_at(note, "namespace") ?: "",
					 json_text_at(note, "name") ?: "", uid, NULL };
	if (claim_ref_check(&claim, err) < 0)
		return file_remove(path, FILE_VOLATILE, err);
	status_writer_clear(writer, &claim, path, 0);
	return 0;
}

int group_claims_clear_released(const char *state_dir, struct status_writer *writer, struct error *err)
{
	AUTO_FREE char *folder = state_path(state_dir, STATE_GROUP_CLAIMS, NULL);
	AUTO(drop_names) char **uids = NULL;
	int rc = dir_list(folder, &uids, err);

	for (char **uid = uids; rc == 0 && *uid; uid++)
		if (claim_uid_is_valid(*uid) && !record_exists(state_dir, *uid))
			rc = clear_if_released(state_dir, *uid, writer, err);
	return rc;
}
