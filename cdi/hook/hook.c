#include "cdi/hook/hook.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>

#include "base/json.h"
#include "base/text.h"
#include "cdi/numa.h"
#include "cdi/spec.h"
#include "cdi/variables.h"
#include "nic/nic.h"

#define BUNDLE_SIZE_MAX (16 << 20)

/* containerd and CRI-O each have their own names for these. */
static const char *annotation(const json_t *state, const char *containerd, const char *crio)
{
	const json_t *annotations = json_at(state, "annotations");

	return json_string_value(json_object_get(annotations, containerd)
					 ?: json_object_get(annotations, crio));
}

int hook_state_parse(const char *data, size_t size, struct hook_state *ret, struct error *err)
{
	json_error_t problem;
	json_auto_t *state = json_loadb(data, size, 0, &problem);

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
		.bundle = xstrdup(json_text_at(state, "bundle")),
		.pod_uid = uid && *uid ? xstrdup(uid) : NULL,
		.pod_name = namespace && name ? xasprintf("%s/%s", namespace, name) : NULL,
	};
	return 0;
}

void hook_state_clear(struct hook_state *state)
{
	free(state->bundle);
	free(state->pod_uid);
	free(state->pod_name);
}

static int check_variables(const struct record *record, const struct record_device *device,
			   const char *bundle, struct error *err)
{
	if (json_array_size(json_at(device->config, "env")) == 0)
		return 0;
	if (!bundle)
		return error_set(err, -EBADMSG, "the container's state names no bundle");

	AUTO_FREE char *path = xasprintf("%s/config.json", bundle);
	json_auto_t *container = NULL;

	return json_read_file(path, BUNDLE_SIZE_MAX, &container, err)
		       ?: variables_check_lists(record, device, json_at(container, "process.env"), err);
}

/* Only the claim's status depends on this, so a failure does not count. */
static void tell_daemon(const struct record *record)
{
	AUTO_FREE char *path = state_path(record->state_dir, STATE_STATUS_MARKERS, record->uid);
	int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

	drop_fd(&fd);
}

static int attach(const struct record *record, const struct record_device *device,
		  const struct hook_state *state, msec_t deadline, struct error *err)
{
	const struct nic_container container = { state->pid, state->pod_uid, state->pod_name };
	AUTO_FD int lock = state_lock(record->state_dir, LOCK_DEVICE, device->name, deadline, err);

	if (lock < 0)
		return lock;

	int rc = check_variables(record, device, state->bundle, err)
			 ?: numa_check(record, device, state->pid, err)
			 ?: nic_attach(record, device, &container, err);
	if (rc < 0)
		return rc;

	rc = cdi_write(record, err);
	tell_daemon(record);
	/* The runtime made this container's nodes before the move, from the spec as it was then. */
	if (rc > 0)
		return error_set(err, -EAGAIN,
				 "the kernel renumbered its device nodes; the container's next start gets "
				 "the new ones");
	return rc;
}

/* The spec is rewritten from all the claim's devices. One that a killed hook left without its nodes would
 * fail the hooks before its own, which then never ran again. */
static int mend_others(const struct record *record, const struct record_device *own, msec_t deadline,
		       struct error *err)
{
	for (size_t i = 0; i < record->device_count; i++) {
		const struct record_device *device = &record->devices[i];

		if (device == own || !nic_state(record, device, false).cut_short)
			continue;

		AUTO_FD int lock = state_lock(record->state_dir, LOCK_DEVICE, device->name, deadline, err);
		int rc = lock < 0 ? lock : nic_apply(record, device, err);
		if (rc < 0)
			return error_wrap(err, rc, "undo the interrupted attach of %s", device->offer);
	}
	return 0;
}

static int load(const char *state_dir, const char *uid, struct record **ret, struct error *err)
{
	int rc = record_load(state_dir, uid, ret, err);

	if (rc == -ENOENT)
		return error_set(err, rc, "claim %s is not prepared on this node", uid);
	if (rc < 0)
		return rc;
	if (!record_is_of_this_boot(*ret))
		return error_set(err, -ESTALE,
				 "claim %s was prepared before the node's last boot, and not since", uid);
	/* Unprepare removes the spec first, and may have been cut short with the settings half undone. */
	if (!cdi_exists((*ret)->host.cdi_dir, (*ret)->host.driver, uid))
		return error_set(err, -ESTALE, "claim %s is only partly prepared, or is being released", uid);
	return 0;
}

int hook_run(const char *state_dir, const char *uid, const char *key, const struct hook_state *state,
	     struct error *err)
{
	msec_t deadline = clock_now() + HOOK_TIMEOUT_SECONDS * 1000 / 2;
	AUTO(drop_record) struct record *record = NULL;

	if (!text_is_dns_label(uid))
		return error_set(err, -EINVAL, "\"%.80s\" is not a claim UID", uid);

	AUTO_FD int lock = state_lock(state_dir, LOCK_CLAIM, uid, deadline, err);
	int rc = lock < 0 ? lock : load(state_dir, uid, &record, err);
	if (rc < 0)
		return rc;

	for (size_t i = 0; i < record->device_count; i++) {
		const struct record_device *device = &record->devices[i];

		if (!text_equal(device->key, key))
			continue;
		rc = mend_others(record, device, deadline, err)
			     ?: attach(record, device, state, deadline, err);
		return rc < 0 ? error_wrap(err, rc, "claim %s/%s, device %s", record->namespace, record->name,
					   device->offer)
			      : 0;
	}
	return error_set(err, -ENODEV, "claim %s/%s has no device \"%.80s\"", record->namespace, record->name,
			 key);
}
