/* `nicdra release`: unprepare with no daemon and no cluster. */
#include "plugin/claims/release.h"

#include <stdlib.h>

#include "base/file.h"
#include "cdi/spec.h"
#include "plugin/claims/address_markers.h"
#include "plugin/claims/addresses.h"
#include "plugin/claims/trials.h"
#include "plugin/cli/commands.h"
#include "plugin/cli/purge.h"

#define LOCK_WAIT 60000

static int release(const struct options *options, const char *uid, struct error *err)
{
	const char *state_dir = options->state_dir;
	msec_t deadline = clock_now() + LOCK_WAIT;
	AUTO(drop_record) struct record *record = NULL;

	if (!claim_uid_is_valid(uid) ||
	    (!record_exists(state_dir, uid) && !address_holder_exists(state_dir, uid) &&
	     cdi_exists(options->cdi_dir, options->driver_name, uid, err) <= 0))
		return error_set(err, -ENOENT,
				 "%s has no record of a claim with UID \"%s\"; see `nicdra claims`",
				 state_dir, uid);

	int rc = state_create(state_dir, err);
	AUTO_FD int trial = rc == 0 && record_is_trial(uid) ? trial_lock(state_dir, uid, err) : -1;
	if (rc == 0 && record_is_trial(uid) && trial < 0)
		return trial;

	AUTO_FD int lock = rc ?: state_lock(state_dir, LOCK_CLAIM, uid, deadline, err);
	if (lock < 0)
		return lock;

	bool marked = address_markers_exist(state_dir, uid, err) > 0;

	rc = record_load(state_dir, uid, &record, err);

	/* An earlier release's claim has no markers until a daemon has seen it. */
	const char *reserved =
		marked || (rc == 0 && addresses_from_pool(record))
			? "; its pool addresses stay reserved until a daemon on this node frees them"
			: "";
	if (rc == -ENOENT) {
		rc = release_leftovers(state_dir, options->cdi_dir, options->driver_name, uid, err);
		if (rc == 0)
			printf("removed the CDI spec of %s, which had no record; its devices are free but "
			       "were NOT restored%s\n",
			       uid, reserved);
		return rc;
	}

	/* No checksum covers the version, so only the operator can tell a damaged one from a newer one. */
	bool give_up = rc == -EBADMSG || (options->force && rc < 0);

	/* This frees a device that may still have a tenant's settings, so --all does not go that far. */
	if (give_up && !options->all) {
		rc = release_damaged(state_dir, options->cdi_dir, options->driver_name, uid, err);
		if (rc == 0)
			printf("set the damaged record of %s aside; its devices are free but were NOT "
			       "restored%s\n",
			       uid, reserved);
		return rc;
	}
	if (rc < 0)
		return rc;
	rc = release_record(record, FILE_DURABLE, err);
	if (rc < 0)
		return error_wrap(err, rc, "claim %s/%s", record->namespace, record->name);
	printf("released %s/%s (%s)%s\n", record->namespace, record->name, uid, reserved);
	return 0;
}

static int purge(const struct options *options)
{
	const struct purge node = {
		.driver = options->driver_name,
		.sysfs_root = options->sysfs_root,
		.kubelet_dir = options->kubelet_dir,
		.cdi_dir = options->cdi_dir,
		.state_dir = options->state_dir,
		.hook_dir = options->hook_dir,
		.node = options->node_name,
		.kubeconfig = options->kubeconfig,
		.force = options->force,
	};
	struct error err;

	if (options->all || options->argument_count > 0)
		return command_fail(
			error_set(&err, EXIT_USAGE, "release --purge takes neither claim UIDs nor --all"),
			&err);
	return purge_node(&node, &err) < 0 ? command_fail(EXIT_FAILURE, &err) : EXIT_SUCCESS;
}

int command_release(const struct options *options)
{
	AUTO(drop_names) char **all = NULL;
	int status = EXIT_SUCCESS;
	struct error err;

	if (options->purge)
		return purge(options);
	if (options->all == (options->argument_count > 0))
		return command_fail(error_set(&err, EXIT_USAGE, "release takes either claim UIDs or --all"),
				    &err);
	if (options->all && options->force)
		return command_fail(
			error_set(&err, EXIT_USAGE, "release --force takes claim UIDs, not --all"), &err);
	if (options->all && record_list(options->state_dir, &all, &err) < 0)
		return command_fail(EXIT_FAILURE, &err);
	if (options->all && trials_recover(options->state_dir, &(bool){ false }, &err) < 0)
		status = command_fail(EXIT_FAILURE, &err);
	for (char **uid = all ?: options->arguments; *uid; uid++) {
		if (release(options, *uid, &err) < 0)
			status = command_fail(EXIT_FAILURE, &err);
	}
	return status;
}
