#include "state/owner_index.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/json.h"
#include "base/text.h"

static char *entry_path(const char *state_dir, const char *device, const char *uid)
{
	AUTO_FREE char *name = xasprintf("%s/%s", device, uid);

	return state_path(state_dir, STATE_OWNERS, name);
}

int owners_lock(const struct record *record, msec_t deadline, struct lock_set *ret, struct error *err)
{
	for (size_t i = 0; i < record->device_count; i++)
		lock_set_add(ret, record->devices[i].name);
	return lock_set_take(ret, record->state_dir, LOCK_DEVICE, deadline, err);
}

static bool is_shared_entry(const char *path)
{
	char target[16] = "";

	return readlink(path, target, sizeof(target) - 1) > 0 && text_equal(target, "shared");
}

static int refuse(const char *state_dir, const char *name, const char *uid, struct error *err)
{
	AUTO(drop_record) struct record *holder = NULL;
	int rc = record_load(state_dir, uid, &holder, err);

	if (rc < 0)
		return error_wrap(err, -EBUSY, "device %s is held by claim %s", name, uid);
	return error_set(err, -EBUSY, "device %s is held by claim %s/%s (%s) until that is unprepared", name,
			 holder->namespace, holder->name, uid);
}

/* limit is how many claims may share the device, or 0 if the record wants it alone. */
static int check_one(const struct record *record, const char *name, json_int_t limit, struct error *err)
{
	AUTO_FREE char *folder = entry_path(record->state_dir, name, "");
	AUTO(drop_names) char **uids = NULL;
	json_int_t others = 0;
	int rc = dir_list(folder, &uids, err);

	if (rc < 0)
		return rc;
	for (char **uid = uids; *uid; uid++) {
		AUTO_FREE char *path = entry_path(record->state_dir, name, *uid);

		if (text_equal(*uid, record->uid))
			continue;
		if (!record_exists(record->state_dir, *uid))
			unlink(path); /* left by a crash */
		else if (limit == 0 || !is_shared_entry(path))
			return refuse(record->state_dir, name, *uid, err);
		else if (++others >= limit)
			return error_set(err, -EBUSY,
					 "device %s is already shared by its limit of %lld claims", name,
					 limit);
	}
	return 0;
}

int owners_check(const struct record *record, struct error *err)
{
	int rc = 0;

	for (size_t i = 0; rc == 0 && i < record->device_count; i++) {
		const struct record_device *device = &record->devices[i];

		if (device->admin)
			continue;
		if (device->slot >= 0)
			rc = check_one(record, device->offer, 0, err);
		rc = rc
			     ?: check_one(record, device->name,
					  json_int_at(device->published, "shareClaims", 0), err);
	}
	return rc;
}

static int add_entry(const struct record *record, const char *name, bool shared, struct error *err)
{
	AUTO_FREE char *folder = entry_path(record->state_dir, name, "");
	AUTO_FREE char *path = entry_path(record->state_dir, name, record->uid);
	int rc = dir_make(folder, 0700, FILE_VOLATILE, err);

	if (rc < 0)
		return rc;
	if (file_exists(path)) {
		if (is_shared_entry(path) == shared)
			return 0;
		unlink(path);
	}
	return symlink(shared ? "shared" : "exclusive", path) < 0 ? error_sys(err, -errno, "create %s", path)
								  : 0;
}

int owners_add(const struct record *record, struct error *err)
{
	int rc = 0;

	for (size_t i = 0; rc == 0 && i < record->device_count; i++) {
		const struct record_device *device = &record->devices[i];

		if (device->admin)
			continue;
		if (device->slot >= 0)
			rc = add_entry(record, device->offer, false, err);
		rc = rc ?: add_entry(record, device->name, device->share_mode != NULL, err);
	}
	return rc;
}

static int remove_entry(const char *state_dir, const char *name, const char *uid, struct error *err)
{
	AUTO_FREE char *path = entry_path(state_dir, name, uid);

	return file_remove(path, FILE_VOLATILE, err);
}

int owners_remove(const struct record *record, struct error *err)
{
	int rc = 0;

	for (size_t i = 0; rc == 0 && i < record->device_count; i++) {
		const struct record_device *device = &record->devices[i];

		rc = remove_entry(record->state_dir, device->name, record->uid, err);
		if (rc == 0 && device->slot >= 0)
			rc = remove_entry(record->state_dir, device->offer, record->uid, err);
	}
	return rc;
}

int owners_devices_of(const char *state_dir, const char *uid, char ***ret, struct error *err)
{
	AUTO_FREE char *folder = state_path(state_dir, STATE_OWNERS, NULL);
	AUTO(drop_names) char **devices = NULL;
	char **held = NULL;
	size_t count = 0;
	int rc = dir_list(folder, &devices, err);

	if (rc < 0)
		return rc;
	for (char **name = devices; *name; name++) {
		AUTO_FREE char *path = entry_path(state_dir, *name, uid);

		if (file_exists(path))
			*APPEND(held, count) = xstrdup(*name);
	}
	*APPEND(held, count) = NULL;
	*ret = held;
	return 0;
}

int owners_forget(const char *state_dir, const char *uid, struct error *err)
{
	AUTO(drop_names) char **devices = NULL;
	int rc = owners_devices_of(state_dir, uid, &devices, err);

	for (char **name = devices; rc == 0 && *name; name++)
		rc = remove_entry(state_dir, *name, uid, err);
	return rc;
}

static int forget_if_unrecorded(const char *state_dir, const char *uid, struct error *err)
{
	if (record_exists(state_dir, uid))
		return 0;

	/* Whoever has the lock is alive, and about to write the record. */
	AUTO_FD int lock = state_lock(state_dir, LOCK_CLAIM, uid, 0, err);
	if (lock < 0 || record_exists(state_dir, uid))
		return 0;
	return record_delete(state_dir, uid, err) ?: owners_forget(state_dir, uid, err);
}

int owners_tidy(const char *state_dir, struct error *err)
{
	AUTO_FREE char *folder = state_path(state_dir, STATE_OWNERS, NULL);
	AUTO(drop_names) char **devices = NULL;
	int rc = dir_list(folder, &devices, err);

	for (char **name = devices; rc == 0 && *name; name++) {
		AUTO_FREE char *path = entry_path(state_dir, *name, "");
		AUTO(drop_names) char **uids = NULL;

		rc = dir_list(path, &uids, err);
		for (char **uid = uids; rc == 0 && *uid; uid++)
			rc = forget_if_unrecorded(state_dir, *uid, err);
	}
	return rc;
}
