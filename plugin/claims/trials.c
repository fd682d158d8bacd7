#include "plugin/claims/trials.h"

#include <string.h>

#include "base/file.h"
#include "base/log.h"
#include "plugin/claims/release.h"

static const char *device_name(const char *uid)
{
	return uid + strlen(TRIAL_PREFIX);
}

int trial_lock(const char *state_dir, const char *uid, struct error *err)
{
	int fd = state_lock(state_dir, LOCK_TRIAL, uid, 0, err);

	if (fd == -ETIMEDOUT)
		return error_set(err, -EBUSY, "`nicdra qualify` is running on %s", device_name(uid));
	return fd;
}

int trial_release(const char *state_dir, const char *uid, struct error *err)
{
	AUTO(drop_record) struct record *record = NULL;
	int rc = record_load(state_dir, uid, &record, err);

	if (rc == -ENOENT)
		return 0;
	rc = rc ?: release_record(record, FILE_DURABLE, err);
	if (rc < 0)
		return error_wrap(err, rc, "put %s back after `nicdra qualify`", device_name(uid));
	log_warn("%s has been put back after a `nicdra qualify` that was cut short", device_name(uid));
	return 0;
}

int trials_recover(const char *state_dir, bool *running, struct error *err)
{
	AUTO(drop_names) char **uids = NULL;
	int rc = record_list_trials(state_dir, &uids, err);

	for (char **uid = uids; uid && *uid; uid++) {
		struct error cause;
		AUTO_FD int lock = state_lock(state_dir, LOCK_CLAIM, *uid, 0, &cause);
		int failure = lock < 0 ? lock : trial_release(state_dir, *uid, &cause);

		if (lock == -ETIMEDOUT)
			*running = true;
		else if (failure < 0)
			rc = error_set(err, failure, "%s", cause.text);
	}
	return rc;
}
