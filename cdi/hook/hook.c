#include "cdi/hook/hook.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/file.h"
#include "base/text.h"
#include "cdi/hook/bound_nodes.h"
#include "cdi/hook/memlock.h"
#include "cdi/numa.h"
#include "cdi/spec.h"
#include "cdi/variables.h"
#include "nic/attach.h"
#include "nic/nic.h"
#include "state/hook_news.h"

#define STAMP_SIZE_MAX 4096
#define RELOCK_PATIENCE 3000 /* at least, however long the wait for carrier has taken */

/* One of the container's devices. */
struct wanted_device {
	struct hook_arguments arguments;
	struct record *record;
	const struct record_device *device;
};

struct container_start {
	const char *state_dir;
	const struct hook_state *state;
	msec_t deadline; /* for locks */
	struct container_config config;

	struct wanted_device *devices;
	size_t device_count;
	struct record **records;
	size_t record_count;
	struct lock_set locks;
	const struct record_device *culprit; /* the one that an error is about, or NULL */
	bool attached; /* All the devices are, so that an error with no culprit is about them all. */
	struct patience patience;
};

static void container_start_clear(struct container_start *start)
{
	lock_set_clear(&start->locks);
	for (size_t i = 0; i < start->record_count; i++)
		record_free(start->records[i]);
	free(start->records);
	free(start->devices);
	container_config_clear(&start->config);
}

static int blame(struct container_start *start, const struct wanted_device *wanted, int rc, struct error *err)
{
	start->culprit = start->culprit ?: wanted->device;
	return attach_blame(err, rc, wanted->record, wanted->device);
}

static int want(struct container_start *start, const struct hook_arguments *arguments, struct error *err)
{
	if (!text_is_dns_label(arguments->uid))
		return error_set(err, -EINVAL, "\"%.80s\" is not a claim UID", arguments->uid);
	for (size_t i = 0; i < start->device_count; i++) {
		const struct hook_arguments *known = &start->devices[i].arguments;

		if (text_equal(known->uid, arguments->uid) && text_equal(known->key, arguments->key))
			return 0;
	}
	APPEND(start->devices, start->device_count)->arguments = *arguments;
	return 0;
}

/* Another state folder is another driver's, whose own first hook sees to its devices. */
static int list_devices(struct container_start *start, const struct hook_arguments *own, struct error *err)
{
	const struct container_config *config = &start->config;
	int rc = container_config_read(start->state->bundle, &start->config, err);

	for (size_t i = 0; rc == 0 && i < config->hook_count; i++)
		if (text_equal(config->hooks[i].state_dir, start->state_dir))
			rc = want(start, &config->hooks[i], err);
	return rc ?: want(start, own, err);
}

static int lock_claims(struct container_start *start, struct error *err)
{
	for (size_t i = 0; i < start->device_count; i++)
		lock_set_add(&start->locks, start->devices[i].arguments.uid);
	return lock_set_take(&start->locks, start->state_dir, LOCK_CLAIM, start->deadline, err);
}

/* Unprepare removes the spec first, and may have been cut short with the settings half undone. */
static int check_whole(const struct record *record, struct error *err)
{
	int rc = cdi_exists(record->host.cdi_dir, record->host.driver, record->uid, err);

	if (rc == 0)
		return error_set(err, -ESTALE, "claim %s is only partly prepared, or is being released",
				 record->uid);
	return rc < 0 ? rc : 0;
}

static int load_claim(struct container_start *start, const char *uid, struct record **ret, struct error *err)
{
	struct record *record = NULL;

	for (size_t i = 0; i < start->record_count; i++) {
		if (text_equal(start->records[i]->uid, uid)) {
			*ret = start->records[i];
			return 0;
		}
	}

	int rc = record_load(start->state_dir, uid, &record, err);
	if (rc == -ENOENT)
		return error_set(err, rc, "claim %s is not prepared on this node", uid);
	if (rc < 0)
		return rc;
	*ret = *APPEND(start->records, start->record_count) = record;
	if (!record_is_of_this_boot(record))
		return error_set(err, -ESTALE,
				 "claim %s was prepared before the node's last boot, and not since", uid);
	return check_whole(record, err);
}

static int load_device(struct container_start *start, struct wanted_device *wanted, struct error *err)
{
	int rc = load_claim(start, wanted->arguments.uid, &wanted->record, err);
	const struct record *record = wanted->record;

	if (rc < 0)
		return rc;
	for (size_t i = 0; i < record->device_count; i++) {
		if (text_equal(record->devices[i].key, wanted->arguments.key)) {
			wanted->device = &record->devices[i];
			return 0;
		}
	}
	return error_set(err, -ENODEV, "claim %s/%s has no device \"%.80s\"", record->namespace, record->name,
			 wanted->arguments.key);
}

/* The runtime made this container's nodes and variables from the spec as it was then. */
static int refuse_outdated(struct error *err)
{
	return error_set(err, -EAGAIN,
			 "the kernel renumbered its device nodes, or it has been renamed; the container's "
			 "next start gets the new ones");
}

/* "net-a" and "net.a" are two claims, but one name for a variable. */
static int check_stem(const struct container_start *start, const struct wanted_device *wanted,
		      struct error *err)
{
	AUTO_FREE char *stem = variables_stem(wanted->record, wanted->device);

	for (const struct wanted_device *other = start->devices; other < wanted; other++) {
		AUTO_FREE char *taken = variables_stem(other->record, other->device);

		if (text_equal(stem, taken))
			return error_set(err, -EEXIST,
					 "its variables %s_* would replace those of claim %s/%s, since the "
					 "pod calls the two \"%s\" and \"%s\"; rename one of the claims",
					 stem, other->record->namespace, other->record->name,
					 wanted->record->alias, other->record->alias);
	}
	return 0;
}

static int check_lists(const struct container_start *start, const struct wanted_device *wanted,
		       struct error *err)
{
	struct error cause;

	if (json_array_size(wanted->device->settings.env) == 0)
		return 0;
	if (!start->config.json)
		return error_set(err, -EBADMSG, "the container's state names no bundle");

	int rc = variables_check_lists(wanted->record, wanted->device, start->config.environment, &cause);
	if (rc == 0)
		return 0;

	/* The lists may only be out of date. */
	int change = cdi_refresh(wanted->record, err);
	if (change == SPEC_UNCHANGED)
		return error_set(err, rc, "%s", cause.text);
	return change < 0 ? change : refuse_outdated(err);
}

static int check_container(struct container_start *start, const struct wanted_device *wanted,
			   struct error *err)
{
	int rc = check_stem(start, wanted, err);

	for (const struct wanted_device *other = start->devices; other < wanted; other++)
		rc = rc ?: variables_check_agree(wanted->device, other->device, err);
	rc = rc ?: check_lists(start, wanted, err);
	rc = rc ?: numa_check(wanted->record, wanted->device, start->state->pid, err);
	rc = rc ?: nic_inspect_again(wanted->record, wanted->device, &start->patience, err);
	return rc < 0 ? blame(start, wanted, rc, err) : 0;
}

/* The limit is one for the container, so the device that asks for most decides it. */
static int limit_memory(struct container_start *start, struct error *err)
{
	const struct wanted_device *decider = NULL;
	unsigned long long most = 0;

	for (size_t i = 0; i < start->device_count; i++) {
		unsigned long long asked = memlock_asked(&start->devices[i].device->settings);

		if (asked > most) {
			most = asked;
			decider = &start->devices[i];
		}
	}

	int rc = decider ? memlock_set(start->state->pid, &start->config, most, err) : 0;
	return rc < 0 ? blame(start, decider, rc, err) : 0;
}

/* A spec is written from all its claim's devices, so one that a killed hook left without its nodes must be
 * put right even if this container does not get it. */
static int undo_interrupted(struct container_start *start, const struct record *record, struct error *err)
{
	size_t count = 0;

	for (size_t i = 0; i < start->device_count; i++)
		count += start->devices[i].record == record;

	int rc = count < record->device_count ? nic_undo_interrupted(record, &start->patience, err) : 0;
	return rc < 0 ? error_wrap(err, rc, "claim %s/%s", record->namespace, record->name) : 0;
}

static int wait_unlocked(struct container_start *start, struct attach_pass *pass, struct error *err)
{
	lock_set_clear(&start->locks);
	attach_pass_wait(pass);
	start->deadline = MAX(start->deadline, clock_now() + RELOCK_PATIENCE);

	int rc = lock_claims(start, err);
	for (size_t i = 0; rc == 0 && i < start->record_count; i++)
		rc = check_whole(start->records[i], err);
	return rc;
}

static int attach(struct container_start *start, struct error *err)
{
	const struct hook_state *state = start->state;
	AUTO_FREE char *pod = state->pod_namespace && state->pod_name
				      ? xasprintf("%s/%s", state->pod_namespace, state->pod_name)
				      : NULL;
	const struct nic_container container = { state->pid, .pod_uid = state->pod_uid, .pod_name = pod,
						 .patience = start->patience };
	AUTO(drop_attach_pass) struct attach_pass *pass = NULL;
	bool must_wait = false;
	int rc = attach_pass_open(&container, &pass, err);

	for (size_t i = 0; rc == 0 && i < start->device_count; i++)
		attach_pass_add(pass, start->devices[i].record, start->devices[i].device);
	rc = rc ?: attach_pass_run(pass, &must_wait, err);
	if (rc == 0 && must_wait)
		rc = wait_unlocked(start, pass, err);
	rc = rc ?: attach_pass_finish(pass, err);
	if (rc == ATTACH_WAIT_AGAIN) {
		rc = wait_unlocked(start, pass, err);
		rc = rc ?: attach_pass_finish(pass, err);
	}
	start->culprit = pass ? attach_pass_culprit(pass) : NULL;
	return rc;
}

static bool is_current(const struct container_start *start, const struct wanted_device *wanted,
		       const struct nic_description *description)
{
	return !start->config.json || (container_has_nodes(&start->config, &description->nodes) &&
				       variables_are_current(wanted->record, wanted->device, description,
							     start->config.environment));
}

/* Brings the claim's spec and descriptions up to date, and sees that the container has what they say. */
static int describe(struct container_start *start, const struct record *record, struct error *err)
{
	AUTO(claim_description_clear) struct claim_description description = { 0 };
	int rc = nic_describe_claim(record, &description, err);

	rc = rc ?: cdi_write(record, &description, err);
	if (rc < 0)
		return error_wrap(err, rc, "claim %s/%s", record->namespace, record->name);
	for (const struct wanted_device *wanted = start->devices;
	     wanted < start->devices + start->device_count; wanted++) {
		if (wanted->record == record &&
		    (rc == SPEC_NODES_CHANGED ||
		     !is_current(start, wanted, &description.devices[wanted->device - record->devices])))
			return blame(start, wanted, refuse_outdated(err), err);
	}
	return 0;
}

/* All the specs are rewritten even if one was out of date, so that one more start will do. */
static int describe_all(struct container_start *start, struct error *err)
{
	int rc = 0;

	for (size_t i = 0; i < start->record_count; i++) {
		struct error later;
		int outcome = describe(start, start->records[i], rc < 0 ? &later : err);

		rc = rc ?: outcome;
	}
	return rc;
}

static int start_container(struct container_start *start, struct error *err)
{
	AUTO(bound_nodes_clear) struct bound_nodes bound = { 0 };
	int rc = lock_claims(start, err);

	for (size_t i = 0; rc == 0 && i < start->device_count; i++)
		rc = load_device(start, &start->devices[i], err);
	for (size_t i = 0; rc == 0 && i < start->record_count; i++)
		rc = undo_interrupted(start, start->records[i], err);
	for (size_t i = 0; rc == 0 && i < start->device_count; i++)
		rc = check_container(start, &start->devices[i], err);
	rc = rc ?: limit_memory(start, err);
	if (rc < 0)
		return rc;
	bound_nodes_hold(&start->config, &bound);
	rc = attach(start, err);
	start->attached = rc == 0;
	rc = rc ?: describe_all(start, err);
	return rc ?: bound_nodes_revive(&bound, err);
}

static void tell_success(const struct container_start *start)
{
	for (size_t i = 0; i < start->device_count; i++)
		hook_news_set_failure(start->devices[i].record, start->devices[i].device, NULL);
	for (size_t i = 0; i < start->record_count; i++)
		hook_news_mark(start->state_dir, start->records[i]->uid, NULL);
}

/* A device that is attached goes on serving its pod, whatever fails for another device or another pod. */
static bool has_failed(const struct container_start *start, const struct wanted_device *wanted)
{
	AUTO(nic_description_clear) struct nic_description now = nic_describe(wanted->record, wanted->device);

	if (now.readiness == NIC_ATTACHED)
		return (start->culprit ? wanted->device == start->culprit : start->attached) &&
		       nic_is_attached_to(wanted->record, wanted->device, start->state->pod_uid);
	return now.readiness == NIC_PREPARED; /* A missing RDMA device is news that corrects itself. */
}

static void tell_failure(struct container_start *start, const char *uid, struct error *cause)
{
	const struct hook_state *state = start->state;
	const struct failed_start failure = { cause->text, state->pod_namespace, state->pod_name,
					      state->pod_uid };
	struct error ignored;

	for (size_t i = 0; i < start->device_count; i++) {
		struct wanted_device *wanted = &start->devices[i];

		if ((wanted->device || load_device(start, wanted, &ignored) == 0) &&
		    has_failed(start, wanted))
			hook_news_set_failure(wanted->record, wanted->device, cause->text);
	}
	if (text_is_dns_label(uid))
		hook_news_mark(start->state_dir, uid, &failure);
	for (size_t i = 0; i < start->record_count; i++)
		hook_news_mark(start->state_dir, start->records[i]->uid, NULL);
}

/* The stamp names the last container for which a pass was made. Without it a hook merely makes the pass
 * again, so neither reading nor writing it can fail the container. */
static bool has_stamp(const struct hook_arguments *arguments, const char *stamp)
{
	AUTO_FREE char *path = state_stamp_path(arguments->state_dir, arguments->uid);
	AUTO_FREE char *last = NULL;
	struct error ignored;

	return text_is_dns_label(arguments->uid) &&
	       file_read(path, STAMP_SIZE_MAX, &last, NULL, &ignored) == 0 && text_equal(last, stamp);
}

static void leave_stamps(const struct container_start *start, const char *stamp)
{
	struct error ignored;

	for (size_t i = 0; i < start->record_count; i++) {
		AUTO_FREE char *path = state_stamp_path(start->state_dir, start->records[i]->uid);

		file_replace(path, stamp, strlen(stamp), 0600, FILE_VOLATILE, &ignored);
	}
}

int hook_run(const struct hook_arguments *arguments, const struct hook_state *state, struct error *err)
{
	AUTO_FREE char *stamp = state->id ? xasprintf("%s %d", state->id, state->pid) : NULL;
	AUTO(container_start_clear)
	struct container_start start = {
		.state_dir = arguments->state_dir,
		.state = state,
		.deadline = clock_now() + HOOK_TIMEOUT_SECONDS * 1000 / 2,
	};

	if (stamp && has_stamp(arguments, stamp))
		return 0;

	int rc = list_devices(&start, arguments, err);
	rc = rc ?: start_container(&start, err);
	if (rc < 0) {
		tell_failure(&start, arguments->uid, err);
		return rc;
	}
	tell_success(&start);
	if (stamp && start.device_count > 1)
		leave_stamps(&start, stamp);
	return 0;
}
