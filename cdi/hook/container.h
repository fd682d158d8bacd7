/* What the container runtime says of the container that is starting. */
#pragma once

#include <jansson.h>
#include <sys/types.h>

#include "base/error.h"
#include "sysfs/nodes.h"

/* The part of the OCI state that matters here. All but pid are NULL if the runtime does not say. */
struct hook_state {
	pid_t pid;
	char *id, *bundle;
	char *pod_uid, *pod_namespace, *pod_name;
};

int hook_state_parse(const char *data, size_t size, struct hook_state *ret, struct error *err);
void hook_state_clear(struct hook_state *state);

/* What one hook of a CDI spec is for. The texts are borrowed. */
struct hook_arguments {
	const char *state_dir, *uid;
	const char *key; /* the device's, in the claim's record */
};

/* Returns false unless argv is a command line of the hook. */
bool hook_arguments_parse(const char *const *argv, size_t count, struct hook_arguments *ret);

/* The part of the bundle's config.json that matters here. Without a bundle, json is NULL and all else empty.
 */
struct container_config {
	json_t *json;
	const json_t *environment;    /* "NAME=value" */
	struct hook_arguments *hooks; /* all of nicdra's */
	size_t hook_count;
};

/* Call container_config_clear() whatever this returns. */
int container_config_read(const char *bundle, struct container_config *ret, struct error *err);
void container_config_clear(struct container_config *config);

/* Whether the runtime has made these nodes for the container. */
bool container_has_nodes(const struct container_config *config, const struct device_nodes *nodes);
