#include "plugin/claims/orphans.h"

#include <stdlib.h>

#include "base/file.h"
#include "base/log.h"
#include "base/string_set.h"
#include "base/text.h"
#include "nic/nic.h"
#include "plugin/apiserver/claim.h"
#include "plugin/claims/address_sweep.h"
#include "plugin/claims/early_moves.h"
#include "plugin/claims/release.h"
#include "plugin/claims/report.h"
#include "plugin/claims/resolve.h"

/* Every claim gets the short wait before any gets the long one, so that a hung one holds up no other. */
#define SHORT_WAIT 1000
#define LONG_WAIT 5000
/* Long enough for most images to be pulled. */
#define ATTACH_PATIENCE ((msec_t)4 * 60 * 1000)

/* Returns 1 if it is, 0 if it is not, and a negative errno if that cannot be told. */
static int is_orphan(const struct claims *claims, const struct record *record, msec_t wait, struct error *err)
{
	const struct claim_ref claim = record_claim(record);
	AUTO(drop_allocation) struct allocation *allocation = NULL;
	struct api *api = claims->options.api;

	if (nic_claim_is_in_use(record))
		return 0;

	int rc = api_claim_read(api, record->host.driver, &claim, clock_now() + wait, &allocation, err);
	if (rc == 0 && allocation->count > 0)
		return !record_matches_allocation(record, allocation);
	if (rc == -ENOENT || rc == -ESTALE || rc == -ENODATA)
		return 1;
	if (rc < 0 && rc != -EPROTO && rc != -EFBIG)
		return rc;

	/* There are no results: all are another driver's, this is 1.30, or the claim cannot be read whole. */
	int left = api_claim_has_left(api, record->host.driver, record->host.node, &claim, clock_now() + wait,
				      err);
	return left || rc == 0 ? left : api_claim_is_abandoned(api, &claim, clock_now() + wait, err);
}

static int release_orphan(struct claims *claims, const char *uid, msec_t wait, struct error *err)
{
	AUTO(drop_record) struct record *record = NULL;
	AUTO_FD int lock = state_lock(claims->options.state_dir, LOCK_CLAIM, uid, clock_now() + wait, err);
	int rc = lock < 0 ? lock : record_load(claims->options.state_dir, uid, &record, err);

	if (rc < 0)
		return rc == -ENOENT ? 0 : rc;
	/* Asked again under the lock, since the claim may have been allocated and prepared meanwhile. */
	rc = is_orphan(claims, record, wait, err);
	if (rc <= 0)
		return rc;
	early_moves_forget(claims->early_moves, uid);
	rc = release_record(record, FILE_DURABLE, err);
	address_sweep_give_back(claims->address_sweep, record);
	if (rc == 0)
		report_to_log(record, "released an orphan, which the kubelet did not unprepare");
	return rc;
}

/* With CDI off in the runtime, containers start without their devices and nothing fails. */
static struct unattached_claim notice_unattached(const struct claims *claims, const struct record *record)
{
	struct unattached_claim seen = { .report_at = clock_now() + ATTACH_PATIENCE };

	text_copy(seen.uid, sizeof(seen.uid), record->uid);
	for (size_t i = 0; i < claims->unattached_count; i++) {
		if (text_equal(claims->unattached[i].uid, seen.uid))
			seen = claims->unattached[i];
	}
	if (clock_until(seen.report_at) == 0) {
		log_warn("claim %s/%s is prepared, but no container has its devices; if its pod is running, "
			 "CDI is off in the runtime (see `nicdra check`), or no container names the claim",
			 record->namespace, record->name);
		seen.report_at = NEVER;
	}
	return seen;
}

static int sweep_one(struct claims *claims, const struct record *record, msec_t wait, struct error *err)
{
	/* First without the lock, so that an API server that hangs holds up no unprepare. */
	int rc = is_orphan(claims, record, wait, err);

	return rc > 0 ? release_orphan(claims, record->uid, wait, err) : rc;
}

static int sweep_again(struct claims *claims, const char *uid, struct error *err)
{
	AUTO(drop_record) struct record *record = NULL;
	struct error unreadable;

	return record_load(claims->options.state_dir, uid, &record, &unreadable) < 0
		       ? 0
		       : sweep_one(claims, record, LONG_WAIT, err);
}

int orphans_sweep(void *context, struct error *err)
{
	struct claims *claims = context;
	AUTO(drop_names) char **uids = NULL;
	AUTO(string_set_clear) struct string_set slow = { 0 };
	struct unattached_claim *unattached = NULL;
	size_t unattached_count = 0;
	struct error cause;
	int rc = record_list(claims->options.state_dir, &uids, err);

	for (char **uid = uids; uid && *uid; uid++) {
		AUTO(drop_record) struct record *record = NULL;

		/* record_watch.c reports one that cannot be read. */
		if (record_load(claims->options.state_dir, *uid, &record, &cause) < 0)
			continue;
		if (!nic_claim_is_attached(record))
			*APPEND(unattached, unattached_count) = notice_unattached(claims, record);

		int failure = sweep_one(claims, record, SHORT_WAIT, &cause);
		if (failure == -EAGAIN || failure == -ETIMEDOUT)
			string_set_add(&slow, *uid);
		else if (failure < 0)
			rc = error_set(err, failure, "%s", cause.text);
	}
	free(claims->unattached);
	claims->unattached = unattached;
	claims->unattached_count = unattached_count;

	STRING_SET_FOREACH(uid, &slow) {
		int failure = sweep_again(claims, uid->text, &cause);

		if (failure < 0)
			rc = error_set(err, failure, "%s", cause.text);
	}
	return rc < 0 ? error_wrap(err, rc, "look for orphaned claims") : 0;
}
