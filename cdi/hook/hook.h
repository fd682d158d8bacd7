/* What the createRuntime hook does for one device of one container. It runs on the host, with no daemon. */
#pragma once

#include <jansson.h>
#include <sys/types.h>

#include "base/error.h"

/* The part of the OCI state that matters here. */
struct hook_state {
	pid_t pid;
	char *bundle;
	char *pod_uid, *pod_name; /* NULL if the runtime does not say */
};

int hook_state_parse(const char *data, size_t size, struct hook_state *ret, struct error *err);
void hook_state_clear(struct hook_state *state);

/* key is the device's in the claim's record. */
int hook_run(const char *state_dir, const char *uid, const char *key, const struct hook_state *state,
	     struct error *err);
