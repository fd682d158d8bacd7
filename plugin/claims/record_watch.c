#include "plugin/claims/record_watch.h"

#include <stdlib.h>
#include <uthash.h>

#include "base/file.h"
#include "base/file_watch.h"
#include "base/log.h"
#include "base/text.h"
#include "cdi/spec.h"
#include "state/owner_index.h"
#include "sysfs/reader.h"

#define RETRY_DELAY 2000

struct claim_holds {
	char *key; /* the UID of a record, or the file name of a spec */
	bool stale, unreadable;
	bool in_doubt;      /* The last read failed, and says nothing of what the file holds. */
	struct hold *holds; /* each owns its texts and a reference to its device */
	size_t count;
	UT_hash_handle hh;
};

struct record_watch {
	const char *state_dir, *cdi_dir, *driver;
	int watch, specs_watch;
	bool relist;
	msec_t retry_at;
	struct claim_holds *claims;
	struct hold *all; /* borrows from claims */
};

static void clear(struct claim_holds *claim)
{
	for (size_t i = 0; i < claim->count; i++) {
		free((char *)claim->holds[i].name);
		free((char *)claim->holds[i].upper);
		free((char *)claim->holds[i].parent);
		device_unref(claim->holds[i].device);
	}
	free(TAKE(claim->holds));
	claim->count = 0;
}

static void forget(struct record_watch *records, struct claim_holds *claim)
{
	HASH_DEL(records->claims, claim);
	clear(claim);
	free(claim->key);
	free(claim);
}

static void mark_stale(struct record_watch *records, const char *key)
{
	struct claim_holds *claim;

	HASH_FIND_STR(records->claims, key, claim);
	if (!claim) {
		claim = xcalloc(1, sizeof(*claim));
		claim->key = xstrdup(key);
		HASH_ADD_STR(records->claims, key, claim);
	}
	claim->stale = true;
}

static void hold_by_name(struct claim_holds *claim, char **names)
{
	clear(claim);
	for (char **name = names; *name; name++)
		*APPEND(claim->holds, claim->count) = (struct hold){ .name = xstrdup(*name), .slot = -1 };
}

static void hold_back(const struct record_watch *records, struct claim_holds *claim,
		      const struct error *cause)
{
	AUTO(drop_names) char **names = NULL;
	struct error err;

	if (!claim->unreadable)
		log_error("%s; it is kept, and its devices are held back", cause->text);
	claim->unreadable = true;
	if (owners_devices_of(records->state_dir, claim->key, &names, &err) < 0) {
		claim->stale = true; /* What was known stands until the next try. */
		return;
	}
	hold_by_name(claim, names);
}

/* The state folder was lost, or the driver had another name and so another folder. Either way a container may
 * still have the devices, for as long as the spec is there. Returns false if it holds nothing. */
static bool reload_spec(const struct record_watch *records, struct claim_holds *claim, const char *uid)
{
	AUTO_FREE char *path = xasprintf("%s/%s", records->cdi_dir, claim->key);
	AUTO_FREE char *own = cdi_file_name(records->driver, uid);
	AUTO(drop_names) char **names = NULL;
	struct error err;

	if (text_equal(own, claim->key) && record_exists(records->state_dir, uid))
		return false;

	int rc = cdi_devices_of_file(path, &names, &err);
	claim->in_doubt = rc < 0 && rc != -ENOENT;
	claim->stale = errno_is_shortage(rc); /* What was known stands until the next try. */
	if (rc < 0 || !*names)
		return claim->in_doubt;
	if (!claim->unreadable && records->watch >= 0)
		log_warn("%s gives devices to a claim that has no record in %s; they are held back until "
			 "that claim is released",
			 path, records->state_dir);
	claim->unreadable = true;
	hold_by_name(claim, names);
	return true;
}

/* A claim's device stays published. A trial's does not, and has no shares to offer. */
static struct device *device_of(const struct record *record, const struct record_device *recorded)
{
	struct device *device = device_from_json(recorded->published);

	if (device && record_is_trial(record->uid)) {
		device->withheld = xstrdup("is held by `nicdra qualify`");
		device->share_claims = 0;
	}
	return device;
}

/* Returns false if the record has gone. */
static bool reload_record(struct record_watch *records, struct claim_holds *claim)
{
	AUTO(drop_record) struct record *record = NULL;
	struct error err;
	int rc = record_load(records->state_dir, claim->key, &record, &err);

	if (rc == -ENOENT) {
		AUTO_FREE char *spec = cdi_file_name(records->driver, claim->key);

		mark_stale(records, spec);
		return false;
	}
	claim->in_doubt = rc < 0 && rc != -EBADMSG && rc != -EPROTONOSUPPORT;
	/* A shortage says nothing of the record, so what was known stands until the next try. */
	claim->stale = errno_is_shortage(rc);
	if (rc < 0) {
		if (!claim->stale)
			hold_back(records, claim, &err);
		return true;
	}

	clear(claim);
	claim->unreadable = false;
	for (size_t i = 0; i < record->device_count; i++) {
		const struct record_device *device = &record->devices[i];
		bool this_boot = record_is_of_this_boot(record),
		     is_virtual = device->facts.type == SYSFS_VIRTUAL;

		if (!device->admin)
			*APPEND(claim->holds, claim->count) = (struct hold){
				.name = xstrdup(device->name),
				.device = device_of(record, device),
				.slot = device->slot,
				.earlier_boot = !this_boot,
				.link_index = this_boot && is_virtual ? device->original.link.index : 0,
				.parent = this_boot ? xstrdup(device->share_parent) : NULL,
			};
		for (size_t j = 0; j < device->lower_count && this_boot; j++)
			*APPEND(claim->holds, claim->count) =
				(struct hold){ .name = xstrdup(device->lowers[j].name),
					       .slot = -1,
					       .upper = xstrdup(device->name) };
	}
	return true;
}

struct noticed {
	struct record_watch *records;
	bool any;
};

/* Returns whether it may matter. This driver's own specs come and go with their records. */
static bool notice_spec(struct record_watch *records, const char *name, bool by_event)
{
	AUTO_FREE char *uid = cdi_uid_of_file(name);
	AUTO_FREE char *own = uid ? cdi_file_name(records->driver, uid) : NULL;
	struct claim_holds *known;

	HASH_FIND_STR(records->claims, name, known);
	if (!uid || (by_event && !known && text_equal(own, name)))
		return false;
	mark_stale(records, name);
	return true;
}

static void on_event(void *context, int watch, const char *name)
{
	struct noticed *noticed = context;
	AUTO_FREE char *uid = record_uid_of_file(name);

	if (watch < 0 || !*name) {
		record_watch_reload_all(noticed->records);
		noticed->any = true;
	} else if (watch == noticed->records->specs_watch) {
		noticed->any |= notice_spec(noticed->records, name, true);
	} else if (uid) {
		mark_stale(noticed->records, uid);
		noticed->any = true;
	}
}

bool record_watch_notice(struct record_watch *records)
{
	struct noticed noticed = { records, false };

	if (records->watch >= 0)
		file_watch_drain(records->watch, on_event, &noticed);
	if (clock_until(records->retry_at) > 0)
		return noticed.any;
	records->retry_at = NEVER;
	for (struct claim_holds *claim = records->claims; claim; claim = claim->hh.next)
		claim->stale |= claim->in_doubt;
	return true;
}

msec_t record_watch_next_run(const struct record_watch *records)
{
	return records->retry_at;
}

void record_watch_reload_all(struct record_watch *records)
{
	records->relist = true;
	for (struct claim_holds *claim = records->claims; claim; claim = claim->hh.next)
		claim->stale = true;
}

/* A watch ends with its folder, so each look at everything begins by setting them. */
static int watch_folders(struct record_watch *records, struct error *err)
{
	AUTO_FREE char *folder = state_path(records->state_dir, STATE_RECORDS, NULL);
	struct error ignored;

	if (records->watch < 0)
		return 0;
	dir_make(records->cdi_dir, 0755, FILE_VOLATILE, &ignored);
	records->specs_watch = file_watch_add(records->watch, records->cdi_dir, &ignored);

	int rc = file_watch_add(records->watch, folder, err);
	return rc < 0 ? rc : 0;
}

static int relist(struct record_watch *records)
{
	AUTO(drop_names) char **uids = NULL;
	AUTO(drop_names) char **trials = NULL;
	AUTO(drop_names) char **specs = NULL;
	struct error err;
	int rc = watch_folders(records, &err);

	rc = rc ?: record_list(records->state_dir, &uids, &err);
	rc = rc ?: record_list_trials(records->state_dir, &trials, &err);
	if (rc < 0)
		return rc;
	rc = dir_list(records->cdi_dir, &specs, &err);
	for (char **uid = uids; *uid; uid++)
		mark_stale(records, *uid);
	for (char **uid = trials; uid && *uid; uid++)
		mark_stale(records, *uid);
	for (char **name = specs; name && *name; name++)
		notice_spec(records, *name, false);
	/* With a CDI folder that is unusable, prepare says what is wrong. */
	records->relist = errno_is_shortage(rc);
	return records->relist ? rc : 0;
}

ssize_t record_watch_holds(struct record_watch *records, const struct hold **ret)
{
	size_t count = 0;

	record_watch_notice(records);

	int rc = records->relist ? relist(records) : 0;
	if (rc < 0)
		return rc;

	free(TAKE(records->all));
	/* A record that has gone adds its spec to the end of the table. */
	for (struct claim_holds *claim = records->claims, *next; claim; claim = next) {
		AUTO_FREE char *spec_uid = claim->stale ? cdi_uid_of_file(claim->key) : NULL;
		bool holding = !claim->stale || (spec_uid ? reload_spec(records, claim, spec_uid)
							  : reload_record(records, claim));

		next = claim->hh.next;
		if (!holding) {
			forget(records, claim);
			continue;
		}
		for (size_t i = 0; i < claim->count; i++)
			*APPEND(records->all, count) = claim->holds[i];
		if (claim->stale)
			rc = -EAGAIN;
		if (claim->in_doubt && records->retry_at == NEVER)
			records->retry_at = clock_now() + RETRY_DELAY;
	}
	*ret = records->all;
	return rc ?: (ssize_t)count;
}

bool record_watch_has_trial(const struct record_watch *records)
{
	for (const struct claim_holds *claim = records->claims; claim; claim = claim->hh.next)
		if (record_is_trial(claim->key))
			return true;
	return false;
}

int record_watch_fd(const struct record_watch *records)
{
	return records->watch;
}

int record_watch_open(const char *state_dir, const char *cdi_dir, const char *driver, bool live,
		      struct record_watch **ret, struct error *err)
{
	AUTO(drop_record_watch) struct record_watch *records = xcalloc(1, sizeof(*records));

	*records = (struct record_watch){ state_dir,      cdi_dir,
					  driver,         .watch = live ? file_watch_open(err) : -1,
					  .relist = true, .retry_at = NEVER };

	int rc = live && records->watch < 0 ? records->watch : watch_folders(records, err);
	if (rc == 0)
		*ret = TAKE(records);
	return rc;
}

void record_watch_close(struct record_watch *records)
{
	struct claim_holds *claim, *next;

	if (!records)
		return;
	HASH_ITER(hh, records->claims, claim, next)
		forget(records, claim);
	drop_fd(&records->watch);
	free(records->all);
	free(records);
}
