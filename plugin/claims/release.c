#include "plugin/claims/release.h"

#include <sys/mount.h>

#include "base/file.h"
#include "cdi/spec.h"
#include "nic/nic.h"
#include "state/owner_index.h"

static int remove_run_files(const char *state_dir, const char *uid, struct error *err)
{
	AUTO_FREE char *note = state_path(state_dir, STATE_STATUS_MARKERS, uid);
	AUTO_FREE char *folder = state_path(state_dir, STATE_RUN, uid);

	return dir_remove(note, err) ?: dir_remove(folder, err);
}

int release_devices(const struct record *record, struct error *err)
{
	/* The spec goes first, so that no container starts on a device that is half restored. */
	int rc = cdi_remove(record, err);

	if (rc < 0)
		return rc;
	/* One device's failure does not keep the others from being restored. */
	for (size_t i = record->device_count; i-- > 0;) {
		const struct record_device *device = &record->devices[i];
		struct error cause;
		int failure = nic_restore(record, device, &cause);

		if (failure < 0)
			rc = error_set(err, failure,
				       "device %s stays held, since it could not be restored: %s",
				       device->offer, cause.text);
	}
	return rc ?: remove_run_files(record->state_dir, record->uid, err);
}

int release_locked(const struct record *record, struct error *err)
{
	return release_devices(record, err) ?: record_delete(record->state_dir, record->uid, err) ?: owners_remove(record, err);
}

int release_record(const struct record *record, msec_t deadline, struct error *err)
{
	AUTO(lock_set_clear) struct lock_set locks = { 0 };

	return owners_lock(record, deadline, &locks, err) ?: release_locked(record, err);
}

int release_leftovers(const char *state_dir, const char *cdi_dir, const char *driver, const char *uid,
		      struct error *err)
{
	AUTO_FREE char *folder = state_path(state_dir, STATE_RUN, uid);
	AUTO(drop_names) char **names = NULL;
	int rc = cdi_remove_spec(cdi_dir, driver, uid, err) ?: dir_list(folder, &names, err);

	/* Any of these may pin a pod's namespace. Once that ends, the kernel returns its links by itself. */
	for (char **name = names; name && *name; name++) {
		AUTO_FREE char *path = xasprintf("%s/%s", folder, *name);

		umount2(path, MNT_DETACH | UMOUNT_NOFOLLOW);
	}
	return rc ?: remove_run_files(state_dir, uid, err) ?: record_delete(state_dir, uid, err) ?: owners_forget(state_dir, uid, err);
}

int release_damaged(const char *state_dir, const char *cdi_dir, const char *driver, const char *uid,
		    struct error *err)
{
	return record_set_aside(state_dir, uid, err)
		       ?: release_leftovers(state_dir, cdi_dir, driver, uid, err);
}
