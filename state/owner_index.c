#include "state/owner_index.h"

#include <unistd.h>

#include "base/file.h"
#include "base/text.h"

static char *entry_path(const char *state_dir, const char *device, const char *uid)
{
	AUTO_FREE char *name = xasprintf("%s/%s", device, uid);

	return state_path(state_dir, STATE_OWNERS, name);
}

/* What a claim has of a device. An entry is a symbolic link to one of these words. */
enum ownership { OWNS_ALONE, OWNS_SHARE, OWNS_UPPER_LINK, OWNS_NODES };

static const char *const ownership_names[] = {
	[OWNS_ALONE] = "exclusive",
	[OWNS_SHARE] = "shared",
	[OWNS_UPPER_LINK] = "beneath",
	[OWNS_NODES] = "bundled",
};

struct owner_entry {
	const char *name;
	enum ownership ownership;
	int limit; /* of shares */
};

/* A device has one entry for a claim, and any other kind says more. */
static void add_bundle(const struct record_device *device, struct owner_entry **entries, size_t *count)
{
	for (size_t i = 0; i < device->bundle_count; i++) {
		const char *name = device->bundle[i].name;
		bool known = false;

		for (size_t j = 0; j < *count; j++)
			known |= text_equal((*entries)[j].name, name);
		if (!known)
			*APPEND(*entries, *count) = (struct owner_entry){ name, OWNS_NODES, 0 };
	}
}

/* The entries that a record needs. The caller frees the array, which ends in one with no name. */
static struct owner_entry *entries_of(const struct record *record)
{
	struct owner_entry *entries = NULL;
	size_t count = 0;

	for (size_t i = 0; i < record->device_count; i++) {
		const struct record_device *device = &record->devices[i];
		bool shares = device->share_mode && !record_is_trial(record->uid);

		if (device->admin)
			continue;
		if (device->slot >= 0)
			*APPEND(entries, count) = (struct owner_entry){ .name = device->offer };
		*APPEND(entries, count) =
			(struct owner_entry){ device->name, shares ? OWNS_SHARE : OWNS_ALONE,
					      device->share_claims };
		for (size_t j = 0; j < device->lower_count; j++)
			*APPEND(entries, count) =
				(struct owner_entry){ device->lowers[j].name, OWNS_UPPER_LINK, 0 };
	}
	for (size_t i = 0; i < record->device_count; i++)
		add_bundle(&record->devices[i], &entries, &count);
	*APPEND(entries, count) = (struct owner_entry){ 0 };
	return entries;
}

int owners_lock(const struct record *record, msec_t deadline, struct lock_set *ret, struct error *err)
{
	AUTO_FREE struct owner_entry *entries = entries_of(record);

	for (const struct owner_entry *entry = entries; entry->name; entry++)
		lock_set_add(ret, entry->name);
	return lock_set_take(ret, record->state_dir, LOCK_DEVICE, deadline, err);
}

/* In doubt, the one that admits no other. */
static enum ownership read_entry(const char *path)
{
	char target[16] = "";

	if (readlink(path, target, sizeof(target) - 1) < 0)
		return OWNS_ALONE;
	return text_position(target, ownership_names, ARRAY_SIZE(ownership_names));
}

static int refuse(const char *state_dir, const struct owner_entry *wanted, enum ownership held,
		  const char *uid, struct error *err)
{
	const char *which = wanted->ownership == OWNS_UPPER_LINK ? ", which lies beneath the claimed link,"
			    : held == OWNS_UPPER_LINK            ? " lies beneath a link that"
								 : "";
	AUTO(drop_record) struct record *holder = NULL;
	AUTO_FREE char *name = xasprintf("%s%s", wanted->name, which);

	if (record_is_trial(uid))
		return error_set(err, -EBUSY, "device %s is held by `nicdra qualify` until that ends", name);
	if (record_load(state_dir, uid, &holder, err) < 0)
		return error_wrap(err, -EBUSY, "device %s is held by claim %s", name, uid);
	return error_set(err, -EBUSY, "device %s is held by claim %s/%s (%s) until that is unprepared", name,
			 holder->namespace, holder->name, uid);
}

static int check_entry(const struct record *record, const struct owner_entry *entry, struct error *err)
{
	AUTO_FREE char *folder = entry_path(record->state_dir, entry->name, "");
	AUTO(drop_names) char **uids = NULL;
	int shares = 0, rc = dir_list(folder, &uids, err);

	if (rc < 0)
		return rc;
	for (char **uid = uids; *uid; uid++) {
		AUTO_FREE char *path = entry_path(record->state_dir, entry->name, *uid);

		if (text_equal(*uid, record->uid))
			continue;
		if (!record_exists(record->state_dir, *uid)) {
			unlink(path); /* left by a crash */
			continue;
		}

		enum ownership held = read_entry(path);
		if (held == OWNS_ALONE || entry->ownership == OWNS_ALONE)
			return refuse(record->state_dir, entry, held, *uid, err);
		if (held == OWNS_SHARE && entry->ownership == OWNS_SHARE && ++shares >= entry->limit)
			return error_set(err, -EBUSY, "device %s is already shared by its limit of %d claims",
					 entry->name, entry->limit);
	}
	return 0;
}

int owners_check(const struct record *record, struct error *err)
{
	AUTO_FREE struct owner_entry *entries = entries_of(record);
	AUTO_FREE char *index = state_path(record->state_dir, STATE_OWNERS, NULL);
	/* An index that has been deleted would have no owner for any device. */
	int rc = file_exists(index) ? 0 : error_sys(err, -errno, "find %s", index);

	for (const struct owner_entry *entry = entries; rc == 0 && entry->name; entry++)
		rc = check_entry(record, entry, err);
	return rc;
}

static int add_entry(const struct record *record, const struct owner_entry *entry, struct error *err)
{
	AUTO_FREE char *folder = entry_path(record->state_dir, entry->name, "");
	AUTO_FREE char *path = entry_path(record->state_dir, entry->name, record->uid);
	int rc = dir_make(folder, 0700, FILE_VOLATILE, err);

	if (rc < 0)
		return rc;
	if (file_exists(path)) {
		if (read_entry(path) == entry->ownership)
			return 0;
		unlink(path);
	}
	return symlink(ownership_names[entry->ownership], path) < 0
		       ? error_sys(err, -errno, "create %s", path)
		       : 0;
}

int owners_add(const struct record *record, struct error *err)
{
	AUTO_FREE struct owner_entry *entries = entries_of(record);
	int rc = 0;

	for (const struct owner_entry *entry = entries; rc == 0 && entry->name; entry++)
		rc = add_entry(record, entry, err);
	return rc;
}

static int remove_entry(const char *state_dir, const char *name, const char *uid, struct error *err)
{
	AUTO_FREE char *path = entry_path(state_dir, name, uid);

	return file_remove(path, FILE_VOLATILE, err);
}

int owners_remove(const struct record *record, struct error *err)
{
	AUTO_FREE struct owner_entry *entries = entries_of(record);
	int rc = 0;

	for (const struct owner_entry *entry = entries; rc == 0 && entry->name; entry++)
		rc = remove_entry(record->state_dir, entry->name, record->uid, err);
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

	int rc = record_delete(state_dir, uid, FILE_DURABLE, err);
	return rc ?: owners_forget(state_dir, uid, err);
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
