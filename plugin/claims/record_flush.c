#include "plugin/claims/record_flush.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <sys/vfs.h>

#include "base/background_task.h"
#include "base/log.h"
#include "base/string_set.h"
#include "base/thread.h"
#include "plugin/claims/address_markers.h"

#define FLUSH_DELAY 250 /* lets a burst of claims have their answers first */
#define HELD_MAX 32
#define A_DAY ((msec_t)24 * 60 * 60 * 1000)

struct record_flush {
	const char *state_dir;
	struct background_task *task;

	pthread_mutex_t mutex;
	struct string_set due; /* UIDs */
	int held[HELD_MAX];    /* descriptors of removed files */
	size_t held_count;
};

enum file_sync record_flush_needed(const struct record *record)
{
	AUTO_FREE struct record_address *addresses = NULL;
	struct statfs specs;

	/* A spec that outlived its record would keep the devices withheld. */
	if (statfs(record->host.cdi_dir, &specs) < 0 || specs.f_type != TMPFS_MAGIC)
		return FILE_DURABLE;
	return record_addresses(record, &addresses) ? FILE_DURABLE : FILE_DEFERRED;
}

static void add_due(struct record_flush *flush, const char *uid)
{
	WITH_MUTEX(&flush->mutex);
	string_set_add(&flush->due, uid);
}

static struct string_set take_due(struct record_flush *flush)
{
	WITH_MUTEX(&flush->mutex);
	return string_set_take(&flush->due);
}

static void hold(struct record_flush *flush, const char *path)
{
	WITH_MUTEX(&flush->mutex);
	if (flush->held_count < HELD_MAX)
		flush->held[flush->held_count++] = open(path, O_PATH | O_CLOEXEC);
}

void record_flush_hold(struct record_flush *flush, const struct record *record)
{
	AUTO_FREE char *path = record_path(record->state_dir, record->uid);

	hold(flush, path);
	for (size_t i = 0; i < record->device_count; i++) {
		AUTO_FREE char *folder = record_run_path(record, &record->devices[i], RUN_FOLDER);

		hold(flush, folder);
	}
}

static bool take_held(struct record_flush *flush, int *ret)
{
	WITH_MUTEX(&flush->mutex);
	if (flush->held_count == 0)
		return false;
	*ret = flush->held[--flush->held_count];
	return true;
}

static int flush_due(void *context, struct error *err)
{
	struct record_flush *flush = context;
	AUTO(string_set_clear) struct string_set uids = take_due(flush);

	for (int fd; take_held(flush, &fd);)
		drop_fd(&fd);

	int rc = uids.members ? record_sync(flush->state_dir, &uids, err) : 0;

	if (rc < 0) {
		STRING_SET_FOREACH(uid, &uids)
			add_due(flush, uid->text);
	}
	return rc;
}

void record_flush_soon(struct record_flush *flush, const char *uid)
{
	add_due(flush, uid);
	background_task_request(flush->task, FLUSH_DELAY);
}

int record_flush_start(const char *state_dir, struct record_flush **ret, struct error *err)
{
	AUTO_FREE struct record_flush *flush = xcalloc(1, sizeof(*flush));

	*flush = (struct record_flush){ state_dir, .mutex = PTHREAD_MUTEX_INITIALIZER };

	int rc = background_task_start("flush", flush_due, flush, A_DAY, &flush->task, err);
	if (rc == 0)
		*ret = TAKE(flush);
	return rc;
}

void record_flush_stop(struct record_flush *flush)
{
	struct error err;

	if (!flush)
		return;
	background_task_stop(flush->task);
	if (flush_due(flush, &err) < 0)
		log_warn("%s", err.text);
	string_set_clear(&flush->due);
	free(flush);
}
