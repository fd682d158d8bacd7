#include "plugin/claims/context.h"

#include <stdlib.h>

#include "base/background_task.h"
#include "base/file.h"
#include "base/log.h"
#include "cdi/spec.h"
#include "plugin/apiserver/ip_address.h"
#include "plugin/claims/address_sweep.h"
#include "plugin/claims/addresses.h"
#include "plugin/claims/device_losses.h"
#include "plugin/claims/early_moves.h"
#include "plugin/claims/orphans.h"
#include "plugin/claims/pieces.h"
#include "plugin/claims/record_flush.h"
#include "plugin/claims/release.h"
#include "plugin/claims/report.h"
#include "plugin/claims/runtime_check.h"
#include "state/owner_index.h"

#define EXCLUSIVE_WAIT 500

struct repair {
	const char *state_dir, *cdi_dir, *driver;
	struct string_set unsynced; /* the UIDs of whole records that a crash left so */
};

/* A power cut can lose entries of the index of owners, and the content of a record that was not synced yet.
 * Such a record is as good as one that was never written. Its spec was on a tmpfs, so if that is still there,
 * the cause was another and a pod may have the devices. */
static int repair_claim(struct repair *repair, const char *uid, struct error *err)
{
	AUTO(drop_record) struct record *record = NULL;
	bool unsynced = record_awaits_sync(repair->state_dir, uid);
	int rc = record_load(repair->state_dir, uid, &record, err);

	if (rc == -EBADMSG && unsynced && cdi_exists(repair->cdi_dir, repair->driver, uid, err) == 0)
		return release_leftovers(repair->state_dir, repair->cdi_dir, repair->driver, uid, err);
	if (rc < 0) /* record_watch.c reports that. */
		return 0;
	if (unsynced)
		string_set_add(&repair->unsynced, uid);
	return owners_add(record, err);
}

static void repair_if_free(struct repair *repair, const char *uid)
{
	struct error err;
	/* Whoever has the lock is alive, and sees to the claim. */
	AUTO_FD int lock = state_lock(repair->state_dir, LOCK_CLAIM, uid, 0, &err);

	if (lock >= 0 && repair_claim(repair, uid, &err) < 0)
		log_warn("%s", err.text);
}

int claims_init_state(const char *state_dir, const char *cdi_dir, const char *driver, struct error *err)
{
	AUTO(drop_names) char **uids = NULL;
	AUTO(drop_names) char **trials = NULL;
	struct repair repair = { state_dir, cdi_dir, driver, { 0 } };
	const char *boot_id;
	int rc = record_boot_id(&boot_id, err);

	rc = rc ?: state_create(state_dir, err);
	rc = rc ?: record_list(state_dir, &uids, err);
	for (char **uid = uids; rc == 0 && *uid; uid++)
		repair_if_free(&repair, *uid);
	rc = rc ?: record_list_trials(state_dir, &trials, err);
	for (char **uid = trials; rc == 0 && *uid; uid++)
		repair_if_free(&repair, *uid);
	if (repair.unsynced.members && record_sync(state_dir, &repair.unsynced, err) < 0)
		log_warn("%s", err->text);
	string_set_clear(&repair.unsynced);
	if (rc == 0 && owners_tidy(state_dir, err) < 0)
		log_warn("%s", err->text);
	return rc;
}

static int sweep(void *context, struct error *err)
{
	int rc = orphans_sweep(context, err);

	runtime_check_once(context);
	return rc;
}

int claims_start(const struct claims_options *options, struct claims **ret, struct error *err)
{
	struct claims *claims = xcalloc(1, sizeof(*claims));

	claims->options = *options;
	claims->losses = device_losses_new(&claims->options);
	claims->ip_client = ip_client_new(options->api, options->host.driver, options->host.node);
	claims->address_burst = address_burst_new();
	claims->pieces = pieces_new(claims);
	claims->early_moves = options->moves_early ? early_moves_new(options->state_dir) : NULL;

	int rc = reports_start(&claims->options, &claims->reports, err);

	rc = rc ?: record_flush_start(options->state_dir, &claims->flush, err);
	rc = rc ?: address_sweep_start(claims, err);
	rc = rc ?: background_task_start("orphans", sweep, claims, SWEEP_PERIOD, &claims->orphans, err);
	if (rc < 0) {
		claims_stop(claims);
		return rc;
	}
	claims_sweep_soon(claims);
	*ret = claims;
	return 0;
}

void claims_stop(struct claims *claims)
{
	if (!claims)
		return;
	background_task_stop(claims->orphans);
	early_moves_free(claims->early_moves);
	record_flush_stop(claims->flush);
	pieces_free(claims->pieces);
	address_sweep_stop(claims->address_sweep);
	reports_stop(claims->reports);
	device_losses_free(claims->losses);
	address_burst_free(claims->address_burst);
	ip_client_free(claims->ip_client);
	free(claims->unattached);
	free(claims);
}

void claims_hook_ran(struct claims *claims, const char *marker)
{
	reports_notice_markers(claims->reports, marker);
}

int claims_links_fd(const struct claims *claims)
{
	return reports_links_fd(claims->reports);
}

void claims_links_changed(struct claims *claims)
{
	reports_notice_links(claims->reports);
}

void claims_sweep_soon(struct claims *claims)
{
	background_task_request(claims->orphans, 0);
	reports_check_all(claims->reports);
	address_sweep_everything(claims->address_sweep);
}

void claims_notice_inventory(struct claims *claims)
{
	AUTO(drop_node_config) struct node_config *config = NULL;
	AUTO(drop_device_list)
	struct device_list *devices = inventory_list(claims->options.inventory, &config);

	device_losses_notice(claims->losses);
	reports_notice_devices(claims->reports, devices);
	if (devices) {
		address_sweep_notice_config(claims->address_sweep, config);
		pieces_notice_config(claims->pieces, config);
	}
}

int claims_exclude_prepares(const char *state_dir)
{
	struct error ignored;

	return state_lock(state_dir, LOCK_VF_COUNT, NULL, clock_now() + EXCLUSIVE_WAIT, &ignored);
}
