#include "state/locks.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/lock.h"
#include "base/text.h"
#include "state/paths.h"

/* A key's hash is the lock's offset in the file, so a release with another key would not exclude this one.
 * Never change one. */
static const char *const keys[] = {
	[LOCK_CLAIM] = "claim ",          [LOCK_VF_COUNT] = "the set of VFs",
	[LOCK_DEVICE] = "device ",        [LOCK_RDMA_MOVE] = "rdma moves",
	[LOCK_PUBLISHER] = "publisher",   [LOCK_HOOK_FILE] = "the hook's file",
	[LOCK_ROUTES] = "waiting routes", [LOCK_TRIAL] = "trial ",
	[LOCK_SWITCHES] = "switches",
};

static int take(__typeof__(lock_take) how, const char *state_dir, enum state_lock kind, const char *name,
		msec_t deadline, struct error *err)
{
	AUTO_FREE char *file = state_path(state_dir, STATE_LOCKS, NULL);
	AUTO_FREE char *key = xasprintf("%s%s", keys[kind], name ?: "");

	return how(file, key, deadline, err);
}

int state_lock(const char *state_dir, enum state_lock kind, const char *name, msec_t deadline,
	       struct error *err)
{
	return take(lock_take, state_dir, kind, name, deadline, err);
}

int state_lock_shared(const char *state_dir, enum state_lock kind, const char *name, msec_t deadline,
		      struct error *err)
{
	return take(lock_take_shared, state_dir, kind, name, deadline, err);
}

void lock_set_add(struct lock_set *set, const char *name)
{
	*APPEND(set->names, set->name_count) = name;
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(*(const char *const *)a, *(const char *const *)b);
}

int lock_set_take(struct lock_set *set, const char *state_dir, enum state_lock kind, msec_t deadline,
		  struct error *err)
{
	if (set->name_count)
		qsort(set->names, set->name_count, sizeof(*set->names), compare_names);
	for (size_t i = 0; i < set->name_count; i++) {
		if (i > 0 && text_equal(set->names[i], set->names[i - 1]))
			continue;

		int fd = state_lock(state_dir, kind, set->names[i], deadline, err);
		if (fd < 0)
			return fd;
		*APPEND(set->fds, set->fd_count) = fd;
	}
	return 0;
}

void lock_set_clear(struct lock_set *set)
{
	while (set->fd_count > 0)
		close(set->fds[--set->fd_count]);
	free(set->fds);
	free(set->names);
	*set = (struct lock_set){ 0 };
}
