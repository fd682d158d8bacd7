/* NodeUnprepareResources for one claim. The claim may be deleted and the API server away, so the UID and the
 * record are all that this goes by. */
#include "base/log.h"
#include "base/workers.h"
#include "plugin/claims/address_sweep.h"
#include "plugin/claims/context.h"
#include "plugin/claims/early_moves.h"
#include "plugin/claims/record_flush.h"
#include "plugin/claims/release.h"
#include "plugin/claims/report.h"

struct released {
	struct claims *claims;
	struct record *record;
	int lock; /* keeps a new prepare of the claim behind this */
};

/* What the kubelet need not wait for. */
static void finish(void *argument)
{
	AUTO_FREE struct released *released = argument;

	report_released(released->claims, released->record);
	record_free(released->record);
	drop_fd(&released->lock);
}

static int unprepare(struct claims *claims, const char *uid, msec_t deadline, struct error *err)
{
	const struct claims_options *options = &claims->options;
	AUTO(drop_record) struct record *record = NULL;
	AUTO_FD int lock = state_lock(options->state_dir, LOCK_CLAIM, uid, deadline, err);

	if (lock < 0)
		return lock;
	early_moves_forget(claims->early_moves, uid);

	int rc = record_load(options->state_dir, uid, &record, err);
	if (rc == -ENOENT) {
		rc = release_leftovers(options->state_dir, options->host.cdi_dir, options->host.driver, uid,
				       err);
		address_sweep_soon(claims->address_sweep); /* The record may have been lost. */
		return rc;
	}
	if (rc < 0)
		return rc;

	enum file_sync sync = record_flush_needed(record);

	if (sync == FILE_DEFERRED)
		record_flush_hold(claims->flush, record);
	rc = release_record(record, sync, err);
	if (sync == FILE_DEFERRED)
		record_flush_soon(claims->flush, uid);
	/* The last steps can fail with the record already gone, and then the retry knows nothing of it. */
	if (rc < 0 && record_exists(options->state_dir, uid))
		return rc;

	address_sweep_give_back(claims->address_sweep, record);
	report_to_log(record, "released");

	struct released *released = xcalloc(1, sizeof(*released));

	*released = (struct released){ claims, TAKE(record), TAKE_FD(lock) };
	workers_afterwards(finish, released);
	return rc;
}

int claims_unprepare(struct claims *claims, const struct claim_ref *claim, msec_t deadline, struct error *err)
{
	AUTO_FREE char *label = xasprintf("%.63s/%.253s", claim->namespace, claim->name);

	/* Prepare refuses such a UID, so it has nothing to undo. */
	if (!claim_uid_is_valid(claim->uid))
		return 0;

	LOG_SCOPE(.claim = claim_ref_check(claim, err) == 0 ? label : claim->uid);
	int rc = unprepare(claims, claim->uid, deadline, err);
	if (rc < 0)
		log_error("cannot unprepare: %s", err->text);
	return rc;
}
