#include "plugin/cli/purge.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "cdi/spec.h"
#include "plugin/apiserver/piece_reservation.h"
#include "plugin/claims/trials.h"
#include "plugin/daemon/device_plugins.h"
#include "plugin/inventory/pf_undo.h"
#include "plugin/kubelet/pod_resources.h"
#include "plugin/kubelet/socket_paths.h"
#include "plugin/kubelet/unix_socket.h"
#include "state/locks.h"
#include "state/paths.h"

#define KUBELET_WAIT 5000
#define API_WAIT 5000
#define DAEMON_RUNS "a daemon is running on this node; stop it first"

/* The names in the driver's folder that plugin/kubelet/socket_paths.c gives: "dra.sock", "dra-<tag>.sock". */
static bool is_socket(const char *name)
{
	return text_starts_with(name, "dra") && text_ends_with(name, ".sock");
}

static int check_no_daemon(const char *folder, char **names, struct error *err)
{
	for (char **name = names; *name; name++) {
		AUTO_FREE char *path = xasprintf("%s/%s", folder, *name);

		if (is_socket(*name) && unix_socket_is_live(path))
			return error_set(err, -EBUSY, DAEMON_RUNS);
	}
	return 0;
}

static int refuse_claim(const char *uid, struct error *err)
{
	return error_set(
		err, -EBUSY,
		"the claim with UID %s is still prepared; delete its pod while a daemon runs, or run "
		"`nicdra release %s`",
		uid, uid);
}

/* A spec that has lost its record still stands for devices that a pod may have. */
static int check_no_claims(const struct purge *purge, struct error *err)
{
	AUTO(drop_names) char **uids = NULL;
	AUTO(drop_names) char **specs = NULL;
	int rc = record_list(purge->state_dir, &uids, err);

	rc = rc ?: dir_list(purge->cdi_dir, &specs, err);
	if (rc != 0)
		return rc;
	for (char **name = specs; *name; name++) {
		AUTO_FREE char *uid = cdi_uid_of_file(*name);
		AUTO_FREE char *own = uid ? cdi_file_name(purge->driver, uid) : NULL;

		if (text_equal(own, *name))
			return refuse_claim(uid, err);
	}
	return *uids ? refuse_claim(*uids, err) : 0;
}

static int end_trials(const struct purge *purge, struct error *err)
{
	bool running = false;
	int rc = trials_recover(purge->state_dir, &running, err);

	return rc == 0 && running ? error_set(err, -EBUSY, "`nicdra qualify` is running on this node") : rc;
}

/* As the kubelet says, or else as the last daemon knew. */
static json_t *plugin_devices(const struct purge *purge)
{
	AUTO(device_plugins_clear) struct device_plugins known = { 0 };
	json_t *devices = NULL;
	struct error ignored;

	if (pod_resources_plugin_devices(purge->kubelet_dir, clock_now() + KUBELET_WAIT, &devices,
					 &ignored) == 0)
		return devices;
	device_plugins_init(&known, purge->state_dir);
	return json_incref(known.devices);
}

static int undo_pfs(const struct purge *purge, struct error *err)
{
	json_auto_t *foreign = plugin_devices(purge);
	int rc = pf_undo_all(purge->sysfs_root, purge->state_dir, foreign, stdout, err);

	if (rc == 0)
		return 0;
	if (purge->force) {
		printf("NOT restored: %s\n", err->text);
		return 0;
	}

	AUTO_FREE char *cause = xstrdup(err->text);
	return error_set(err, rc, "%s; to leave that as it is, add --force", cause);
}

/* Only a daemon that was killed leaves one. Its service socket tells it from another driver's. */
static int remove_registrations(const struct purge *purge, char **names, struct error *err)
{
	int rc = 0;

	for (char **name = names; rc == 0 && *name; name++) {
		AUTO_FREE char *path = socket_registration_of(purge->kubelet_dir, purge->driver, *name);

		if (path)
			rc = file_remove(path, FILE_VOLATILE, err);
	}
	return rc;
}

/* 0 for a folder that no daemon has kept its state in. */
static ino_t state_identity(const char *state_dir)
{
	AUTO_FREE char *records = state_path(state_dir, STATE_RECORDS, NULL);
	struct stat status;

	return stat(records, &status) == 0 ? status.st_ino : 0;
}

/* The driver's folder goes whole, so any state in it must be the one that was checked. */
static int check_state_dir(const struct purge *purge, const char *folder, struct error *err)
{
	AUTO_FREE char *usual = xasprintf("%s/state", folder);
	ino_t identity = state_identity(usual);

	if (identity && identity != state_identity(purge->state_dir))
		return error_set(err, -EINVAL,
				 "%s holds a daemon's state; purge that first, without --state-dir", usual);
	return 0;
}

/* --state-dir and --hook-dir may name folders that hold other things too, so these two stay. */
static int remove_state_and_hook(const struct purge *purge, struct error *err)
{
	AUTO_FREE char *hook = xasprintf("%s/nicdra-hook", purge->hook_dir);
	int rc = file_remove(hook, FILE_VOLATILE, err);

	/* The records' folder goes last, since it shows that the rest is ours. */
	for (int part = STATE_LOCKS; part >= STATE_RECORDS && state_identity(purge->state_dir); part--) {
		AUTO_FREE char *path = state_path(purge->state_dir, part, NULL);

		rc = rc ?: dir_remove(path, err);
	}
	return rc;
}

/* The node is clean without this, so a cluster that is out of reach does not fail the purge. */
static void release_pieces(const struct purge *purge)
{
	AUTO(drop_api) struct api *api = NULL;
	struct error err;
	int rc = api_open(purge->kubeconfig, &api, &err);
	const struct piece_client client = { api, purge->driver, purge->node,
					     .deadline = clock_now() + API_WAIT };

	rc = rc ?: api_pieces_release_all(&client, &err);
	if (rc > 0)
		printf("gave back the node's pieces of address pools: %d\n", rc);
	else if (rc < 0 && rc != -EOPNOTSUPP)
		printf("if the node has pieces of address pools, they stay reserved: %s\n", err.text);
}

int purge_node(const struct purge *purge, struct error *err)
{
	AUTO_FREE char *folder = xasprintf("%s/plugins/%s", purge->kubelet_dir, purge->driver);
	AUTO(drop_names) char **names = NULL;
	AUTO_FD int vf_count = -1;
	AUTO_FD int publisher = -1;
	bool had_state = state_identity(purge->state_dir) != 0;
	int rc = dir_list(folder, &names, err);

	rc = rc ?: check_state_dir(purge, folder, err);
	rc = rc ?: check_no_daemon(folder, names, err);
	/* A daemon that is starting or stopping has no socket. */
	if (rc == 0 && had_state) {
		vf_count = state_lock(purge->state_dir, LOCK_VF_COUNT, NULL, 0, err);
		publisher =
			vf_count < 0 ? vf_count : state_lock(purge->state_dir, LOCK_PUBLISHER, NULL, 0, err);
		if (publisher < 0)
			return publisher == -ETIMEDOUT ? error_set(err, -EBUSY, DAEMON_RUNS) : publisher;
	}
	rc = rc ?: check_no_claims(purge, err);
	rc = rc ?: end_trials(purge, err);
	rc = rc ?: undo_pfs(purge, err);
	rc = rc ?: remove_registrations(purge, names, err);
	rc = rc ?: remove_state_and_hook(purge, err);
	rc = rc ?: dir_remove(folder, err);
	if (rc == 0 && purge->node && text_is_dns_subdomain(purge->node))
		release_pieces(purge);
	if (rc == 0)
		puts(had_state ? "removed nicdra's files from this node"
			       : "found no state, so no PF was changed; nicdra's other files are gone");
	return rc;
}
