#include "plugin/claims/release.h"

#include <sys/mount.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "cdi/spec.h"
#include "nic/lease_upkeep.h"
#include "nic/nic.h"
#include "plugin/claims/address_markers.h"
#include "state/owner_index.h"

/* For this long after its spec is written, a container may be starting that no process shows yet. */
#define START_SECONDS 120

static int remove_run_files(const char *state_dir, const char *uid, struct error *err)
{
	AUTO_FREE char *marker = state_path(state_dir, STATE_STATUS_MARKERS, uid);
	AUTO_FREE char *folder = state_path(state_dir, STATE_RUN, uid);
	int rc = dir_remove(marker, err);

	return rc ?: dir_remove(folder, err);
}

/* A shortcut for remove_run_files(), since listing a folder costs more than removing it. That function takes
 * whatever this leaves, and reports why if it cannot. */
static void remove_descriptions(const struct record *record)
{
	for (size_t i = 0; i < record->device_count; i++) {
		AUTO_FREE char *file = record_run_path(record, &record->devices[i], RUN_DESCRIPTION);
		AUTO_FREE char *folder = record_run_path(record, &record->devices[i], RUN_FOLDER);
		AUTO_FREE char *metadata = record_run_path(record, &record->devices[i], RUN_METADATA);

		unlink(metadata);
		unlink(file);
		rmdir(folder);
	}
}

int release_devices(const struct record *record, struct error *err)
{
	/* The spec goes first, so that no container starts on a device that is half restored. */
	int rc = cdi_remove(record, err);

	if (rc == 0)
		lease_upkeep_end_bonds(record);
	rc = rc ?: nic_restore(record, err);
	if (rc < 0)
		return rc;
	remove_descriptions(record);
	return remove_run_files(record->state_dir, record->uid, err);
}

int release_record(const struct record *record, enum file_sync sync, struct error *err)
{
	int rc = release_devices(record, err);

	rc = rc ?: record_delete(record->state_dir, record->uid, sync, err);
	return rc ?: owners_remove(record, err);
}

int release_leftovers(const char *state_dir, const char *cdi_dir, const char *driver, const char *uid,
		      struct error *err)
{
	AUTO_FREE char *folder = state_path(state_dir, STATE_RUN, uid);
	AUTO(drop_names) char **names = NULL;
	int rc = cdi_remove_spec(cdi_dir, driver, uid, err);

	rc = rc ?: dir_list(folder, &names, err);
	/* Any of these may pin a pod's namespace. Once that ends, the kernel returns its links by itself. */
	for (char **name = names; name && *name; name++) {
		AUTO_FREE char *path = xasprintf("%s/%s", folder, *name);

		umount2(path, MNT_DETACH | UMOUNT_NOFOLLOW);
	}
	rc = rc ?: remove_run_files(state_dir, uid, err);
	rc = rc ?: record_delete(state_dir, uid, FILE_DURABLE, err);
	return rc ?: owners_forget(state_dir, uid, err);
}

static bool is_old(const char *cdi_dir, const char *name)
{
	AUTO_FREE char *path = xasprintf("%s/%s", cdi_dir, name);
	struct stat status;

	return stat(path, &status) == 0 && time(NULL) - status.st_mtime > START_SECONDS;
}

int release_recordless(const char *state_dir, const char *cdi_dir, const char *driver, struct error *err)
{
	AUTO(drop_names) char **names = NULL;
	int rc = dir_list(cdi_dir, &names, err);

	for (char **name = names; rc == 0 && *name; name++) {
		AUTO_FREE char *uid = cdi_uid_of_file(*name);
		AUTO_FREE char *own = uid ? cdi_file_name(driver, uid) : NULL;

		if (!text_equal(own, *name) || record_exists(state_dir, uid) || !is_old(cdi_dir, own))
			continue;

		AUTO_FD int lock = state_lock(state_dir, LOCK_CLAIM, uid, 0, err);
		if (lock < 0 || record_exists(state_dir, uid) || nic_claim_is_mounted(uid))
			continue;
		/* A sandbox keeps its addresses between two containers. The address sweep removes the
		 * markers once the claim has left the node. */
		if (address_markers_exist(state_dir, uid, err) != 0)
			continue;
		rc = release_leftovers(state_dir, cdi_dir, driver, uid, err);
		if (rc == 0)
			log_warn("freed the devices of claim %s, whose record was lost; they were NOT "
				 "restored",
				 uid);
	}
	return rc;
}

int release_damaged(const char *state_dir, const char *cdi_dir, const char *driver, const char *uid,
		    struct error *err)
{
	int rc = record_set_aside(state_dir, uid, err);

	return rc ?: release_leftovers(state_dir, cdi_dir, driver, uid, err);
}
