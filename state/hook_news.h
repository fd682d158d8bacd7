/* What the hook leaves for the daemon to tell the cluster. Some runtimes throw the hook's own output away.
 *
 * No container depends on any of this, so writing it cannot fail. */
#pragma once

#include "state/record.h"

/* Why a container did not start. The pod's members are NULL if the runtime does not say. */
struct failed_start {
	char *cause;
	char *namespace, *pod, *pod_uid;
};

void failed_start_clear(struct failed_start *failure);

/* Marks the claim's status as out of date. The marker carries failure, unless that is NULL. */
void hook_news_mark(const char *state_dir, const char *uid, const struct failed_start *failure);

/* Whether the claim's marker carries anything. */
bool hook_news_is_failure(const char *state_dir, const char *uid);

/* What the claim's marker carries; ret->cause stays NULL if that is nothing. */
int hook_news_read(const char *state_dir, const char *uid, struct failed_start *ret, struct error *err);

/* A device keeps the cause of a failed attach until one succeeds, and is then given NULL. */
void hook_news_set_failure(const struct record *record, const struct record_device *device,
			   const char *cause);

/* Leaves *ret NULL if there is none. The caller frees it. */
int hook_news_get_failure(const struct record *record, const struct record_device *device, char **ret,
			  struct error *err);
