#include "plugin/cli/purge.h"

#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "cdi/spec.h"
#include "plugin/inventory/pf_undo.h"
#include "plugin/kubelet/unix_socket.h"
#include "state/locks.h"
#include "state/paths.h"

#define DAEMON_RUNS "a daemon is running on this node; stop it first"

/* The names in the driver's folder that plugin/kubelet/sockets.c gives: "dra.sock", "dra-<pod UID>.sock". */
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

static int undo_pfs(const struct purge *purge, struct error *err)
{
	int rc = pf_undo_all(purge->sysfs_root, purge->state_dir, stdout, err);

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
		if (!is_socket(*name))
			continue;

		int length = (int)(strlen(*name) - strlen("dra.sock"));
		AUTO_FREE char *path = xasprintf("%s/plugins_registry/%s%.*s-reg.sock", purge->kubelet_dir,
						 purge->driver, length, *name + strlen("dra"));

		rc = file_remove(path, FILE_VOLATILE, err);
	}
	return rc;
}

/* --state-dir and --hook-dir may name folders that hold other things too, so these two stay. */
static int remove_state_and_hook(const struct purge *purge, struct error *err)
{
	AUTO_FREE char *hook = xasprintf("%s/nicdra-hook", purge->hook_dir);
	int rc = file_remove(hook, FILE_VOLATILE, err);

	for (enum state_part part = 0; part <= STATE_LOCKS; part++) {
		AUTO_FREE char *path = state_path(purge->state_dir, part, NULL);

		rc = rc ?: dir_remove(path, err);
	}
	return rc;
}

int purge_node(const struct purge *purge, struct error *err)
{
	AUTO_FREE char *folder = xasprintf("%s/plugins/%s", purge->kubelet_dir, purge->driver);
	AUTO(drop_names) char **names = NULL;
	AUTO_FD int vf_count = -1;
	AUTO_FD int publisher = -1;
	int rc = dir_list(folder, &names, err);

	rc = rc ?: check_no_daemon(folder, names, err);
	/* A daemon that is starting or stopping has no socket. */
	if (rc == 0 && file_exists(purge->state_dir)) {
		vf_count = state_lock(purge->state_dir, LOCK_VF_COUNT, NULL, 0, err);
		publisher =
			vf_count < 0 ? vf_count : state_lock(purge->state_dir, LOCK_PUBLISHER, NULL, 0, err);
		if (publisher < 0)
			return publisher == -ETIMEDOUT ? error_set(err, -EBUSY, DAEMON_RUNS) : publisher;
	}
	rc = rc ?: check_no_claims(purge, err);
	rc = rc ?: undo_pfs(purge, err);
	rc = rc ?: remove_registrations(purge, names, err);
	rc = rc ?: remove_state_and_hook(purge, err);
	rc = rc ?: dir_remove(folder, err);
	if (rc == 0)
		puts("removed nicdra's files from this node");
	return rc;
}
