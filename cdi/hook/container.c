#include "cdi/hook/container.h"

#include <limits.h>
#include <stdlib.h>

#include "base/json.h"
#include "base/text.h"

#define ARGUMENT_COUNT 7
#define BUNDLE_SIZE_MAX (16 << 20)
/* A limit of "unlimited" is too large for an integer, and an annotation may hold any character. */
#define BUNDLE_FLAGS (JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL)

/* containerd and CRI-O each have their own names for these. CRI-O's count first, since it passes a pod's own
 * annotations on, and those may have containerd's names. */
static const char *annotation(const json_t *state, const char *containerd, const char *crio)
{
	const json_t *annotations = json_at(state, "annotations");

	return json_string_value(json_object_get(annotations, crio)
					 ?: json_object_get(annotations, containerd));
}

/* crun before 1.27 gives its working directory, which it has lost by then if the container has both a user
 * namespace and device nodes. The container's first process is still there. */
static char *bundle_of(const json_t *state, pid_t pid)
{
	const char *bundle = json_text_at(state, "bundle");

	return text_equal(bundle, "/") ? xasprintf("/proc/%d/cwd", pid) : xstrdup(bundle);
}

int hook_state_parse(const char *data, size_t size, struct hook_state *ret, struct error *err)
{
	json_error_t problem;
	json_auto_t *state = json_loadb(data, size, JSON_ALLOW_NUL, &problem);

	if (!state)
		return error_set(err, -EBADMSG, "standard input is not a container's state: %s",
				 problem.text);

	json_int_t pid = json_int_at(state, "pid", 0);
	if (pid <= 0 || pid > INT_MAX)
		return error_set(err, -EBADMSG,
				 "the container's state has no pid; run this at createRuntime");

	const char *namespace =
		annotation(state, "io.kubernetes.cri.sandbox-namespace", "io.kubernetes.pod.namespace");
	const char *name = annotation(state, "io.kubernetes.cri.sandbox-name", "io.kubernetes.pod.name");
	const char *uid = annotation(state, "io.kubernetes.cri.sandbox-uid", "io.kubernetes.pod.uid");

	*ret = (struct hook_state){
		.pid = (pid_t)pid,
		.id = xstrdup(json_text_at(state, "id")),
		.bundle = bundle_of(state, (pid_t)pid),
		.pod_uid = uid && *uid ? xstrdup(uid) : NULL,
		.pod_namespace = xstrdup(namespace),
		.pod_name = xstrdup(name),
	};
	return 0;
}

void hook_state_clear(struct hook_state *state)
{
	free(state->id);
	free(state->bundle);
	free(state->pod_uid);
	free(state->pod_namespace);
	free(state->pod_name);
}

/* Specs outlive the daemon that wrote them, so this form must keep working. */
bool hook_arguments_parse(const char *const *argv, size_t count, struct hook_arguments *ret)
{
	if (count != ARGUMENT_COUNT || !text_equal(argv[1], "--state-dir") ||
	    !text_equal(argv[3], "--claim") || !text_equal(argv[5], "--device"))
		return false;
	*ret = (struct hook_arguments){ .state_dir = argv[2], .uid = argv[4], .key = argv[6] };
	return true;
}

int container_config_read(const char *bundle, struct container_config *ret, struct error *err)
{
	AUTO_FREE char *path = bundle ? xasprintf("%s/config.json", bundle) : NULL;
	int rc = path ? json_read_file(path, BUNDLE_SIZE_MAX, BUNDLE_FLAGS, &ret->json, err) : 0;
	const json_t *hook;
	size_t i;

	ret->environment = json_at(ret->json, "process.env");
	json_array_foreach(json_at(ret->json, "hooks.createRuntime"), i, hook) {
		const json_t *words = json_at(hook, "args");
		const char *argv[ARGUMENT_COUNT];
		struct hook_arguments arguments;

		for (size_t j = 0; j < ARGUMENT_COUNT; j++)
			argv[j] = json_string_value(json_array_get(words, j)) ?: "";
		if (text_equal(argv[0], "nicdra-hook") &&
		    hook_arguments_parse(argv, json_array_size(words), &arguments))
			*APPEND(ret->hooks, ret->hook_count) = arguments;
	}
	return rc;
}

void container_config_clear(struct container_config *config)
{
	json_decref(config->json);
	free(config->hooks);
}

static bool has_node(const json_t *devices, const struct device_node *node)
{
	const json_t *device;
	size_t i;

	json_array_foreach(devices, i, device)
		if (text_equal(json_text_at(device, "path"), node->path) &&
		    json_number_value(json_at(device, "major")) == (double)node->major &&
		    json_number_value(json_at(device, "minor")) == (double)node->minor)
			return true;
	return false;
}

bool container_has_nodes(const struct container_config *config, const struct device_nodes *nodes)
{
	for (size_t i = 0; i < nodes->count; i++)
		if (!has_node(json_at(config->json, "linux.devices"), &nodes->items[i]))
			return false;
	return true;
}
