#include "plugin/claims/record_watch.h"

#include <stdlib.h>
#include <uthash.h>

#include "base/file.h"
#include "base/file_watch.h"
#include "base/log.h"
#include "state/owner_index.h"

struct claim_holds {
	char *uid;
	bool stale, unreadable;
	struct hold *holds; /* each owns its name and a reference to its device */
	size_t count;
	UT_hash_handle hh;
};

struct record_watch {
	char *state_dir;
	int watch;
	bool relist;
	struct claim_holds *claims;
	struct hold *all; /* borrows from claims */
};

static void clear(struct claim_holds *claim)
{
	for (size_t i = 0; i < claim->count; i++) {
		free((char *)claim->holds[i].name);
		free((char *)claim->holds[i].upper);
		device_unref(claim->holds[i].device);
	}
	free(TAKE(claim->holds));
	claim->count = 0;
}

static void forget(struct record_watch *holds, struct claim_holds *claim)
{
	HASH_DEL(holds->claims, claim);
	clear(claim);
	free(claim->uid);
	free(claim);
}

static void mark_stale(struct record_watch *holds, const char *uid)
{
	struct claim_holds *claim;

	HASH_FIND_STR(holds->claims, uid, claim);
	if (!claim) {
		claim = xcalloc(1, sizeof(*claim));
		claim->uid = xstrdup(uid);
		HASH_ADD_STR(holds->claims, uid, claim);
	}
	claim->stale = true;
}

static void hold_back(const struct record_watch *holds, struct claim_holds *claim, const struct error *cause)
{
	AUTO(drop_names) char **names = NULL;
	struct error err;

	if (!claim->unreadable)
		log_error("%s; it is kept, and its devices are held back", cause->text);
	claim->unreadable = true;
	if (owners_devices_of(holds->state_dir, claim->uid, &names, &err) < 0) {
		claim->stale = true; /* What was known stands until the next try. */
		return;
	}
	clear(claim);
	for (char **name = names; *name; name++)
		*APPEND(claim->holds, claim->count) = (struct hold){ .name = xstrdup(*name), .slot = -1 };
}

/* Returns false if the record has gone. */
static bool reload(const struct record_watch *holds, struct claim_holds *claim)
{
	AUTO(drop_record) struct record *record = NULL;
	struct error err;
	int rc = record_load(holds->state_dir, claim->uid, &record, &err);

	claim->stale = false;
	if (rc == -ENOENT)
		return false;
	if (rc < 0) {
		hold_back(holds, claim, &err);
		return true;
	}

	clear(claim);
	claim->unreadable = false;
	for (size_t i = 0; i < record->device_count; i++) {
		const struct record_device *device = &record->devices[i];

		if (!device->admin)
			*APPEND(claim->holds, claim->count) = (struct hold){
				.name = xstrdup(device->name),
				.device = device_from_json(device->published),
				.slot = device->slot,
				.earlier_boot = !record_is_of_this_boot(record),
			};
		for (size_t j = 0; j < device->lower_count && record_is_of_this_boot(record); j++)
			*APPEND(claim->holds, claim->count) =
				(struct hold){ .name = xstrdup(device->lowers[j].name),
					       .slot = -1,
					       .upper = xstrdup(device->name) };
	}
	return true;
}

struct noticed {
	struct record_watch *holds;
	bool any;
};

static void on_event(void *context, int watch, const char *name)
{
	struct noticed *noticed = context;
	AUTO_FREE char *uid = record_uid_of_file(name);

	if (uid)
		mark_stale(noticed->holds, uid);
	if (watch < 0)
		record_watch_reload_all(noticed->holds);
	noticed->any |= uid || watch < 0;
}

bool record_watch_notice(struct record_watch *holds)
{
	struct noticed noticed = { holds, false };

	if (holds->watch >= 0)
		file_watch_drain(holds->watch, on_event, &noticed);
	return noticed.any;
}

void record_watch_reload_all(struct record_watch *holds)
{
	holds->relist = true;
	for (struct claim_holds *claim = holds->claims; claim; claim = claim->hh.next)
		claim->stale = true;
}

ssize_t record_watch_holds(struct record_watch *holds, const struct hold **ret)
{
	struct claim_holds *claim, *next;
	size_t count = 0;

	record_watch_notice(holds);
	if (holds->relist) {
		AUTO(drop_names) char **uids = NULL;
		struct error err;
		int rc = record_list(holds->state_dir, &uids, &err);

		if (rc < 0)
			return rc;
		for (char **uid = uids; *uid; uid++)
			mark_stale(holds, *uid);
		holds->relist = false;
	}

	free(TAKE(holds->all));
	HASH_ITER(hh, holds->claims, claim, next) {
		if (claim->stale && !reload(holds, claim)) {
			forget(holds, claim);
			continue;
		}
		for (size_t i = 0; i < claim->count; i++)
			*APPEND(holds->all, count) = claim->holds[i];
	}
	*ret = holds->all;
	return (ssize_t)count;
}

int record_watch_fd(const struct record_watch *holds)
{
	return holds->watch;
}

int record_watch_open(const char *state_dir, bool live, struct record_watch **ret, struct error *err)
{
	AUTO_FREE char *folder = state_path(state_dir, STATE_RECORDS, NULL);
	AUTO_FD int watch = live ? file_watch_open(err) : -1;
	int rc = !live ? 0 : watch < 0 ? watch : file_watch_add(watch, folder, err);

	if (rc < 0)
		return rc;
	*ret = xcalloc(1, sizeof(**ret));
	**ret = (struct record_watch){ .state_dir = xstrdup(state_dir),
				       .watch = TAKE_FD(watch),
				       .relist = true };
	return 0;
}

void record_watch_close(struct record_watch *holds)
{
	struct claim_holds *claim, *next;

	if (!holds)
		return;
	HASH_ITER(hh, holds->claims, claim, next)
		forget(holds, claim);
	drop_fd(&holds->watch);
	free(holds->all);
	free(holds->state_dir);
	free(holds);
}
