/* Prepare and unprepare, and the upkeep that follows from them.
 *
 * The disk is the only truth about who has what, so any thread, a restarted daemon, or a second daemon
 * during an upgrade may act on any claim. */
#pragma once

#include "plugin/apiserver/client.h"
#include "plugin/inventory/inventory.h"
#include "plugin/model/allocation.h"
#include "state/record.h"

struct claims;

/* All of this must outlive the claims. */
struct claims_options {
	const char *state_dir;
	struct record_host host;
	struct api *api;
	struct inventory *inventory;
	bool moves_early; /* see plugin/claims/early_moves.h */

	/* Called on another thread, with a borrowed object for inventory_set_pod_faults(). */
	void *context;
	void (*pod_faults_changed)(void *context, const json_t *faults);
};

/* Creates the state folders, and repairs what a crash or a power cut left in them. Call this first. */
int claims_init_state(const char *state_dir, const char *cdi_dir, const char *driver, struct error *err);

/* Starts the background work: claim status, orphans, and giving addresses back. */
int claims_start(const struct claims_options *options, struct claims **ret, struct error *err);
void claims_stop(struct claims *claims); /* Accepts NULL. */

/* Safe to repeat. A first prepare that fails leaves nothing behind. sent is the allocation that a 1.30
 * kubelet sent, else NULL. Both calls log their outcome. */
int claims_prepare(struct claims *claims, const struct claim_ref *claim, const struct allocation *sent,
		   msec_t deadline, struct prepared *ret, struct error *err);

/* Needs no API server, and succeeds for a claim that is not prepared. */
int claims_unprepare(struct claims *claims, const struct claim_ref *claim, msec_t deadline,
		     struct error *err);

/* The hook may have left the status marker of that name, or with "" any. */
void claims_hook_ran(struct claims *claims, const char *marker);

/* The descriptor can be read when links may have changed inside pods. Call the second then. */
int claims_links_fd(const struct claims *claims);
void claims_links_changed(struct claims *claims);

/* Looks for orphans, unused addresses and outdated statuses now, rather than when they are next due. */
void claims_sweep_soon(struct claims *claims);

/* The inventory may have a new list or config. Call this from its thread, before the list is published. */
void claims_notice_inventory(struct claims *claims);

/* As inventory_options.exclude_prepares: while the descriptor is open, no device is being chosen or surveyed.
 */
int claims_exclude_prepares(const char *state_dir);
