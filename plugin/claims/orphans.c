#include "plugin/claims/orphans.h"

#include "base/json.h"
#include "base/log.h"
#include "nic/nic.h"
#include "plugin/apiserver/claim.h"
#include "plugin/claims/addresses.h"
#include "plugin/claims/release.h"
#include "plugin/claims/report.h"
#include "plugin/claims/resolve.h"

#define CALL_TIME 5000
/* Long enough for most images to be pulled. */
#define ATTACH_PATIENCE ((msec_t)4 * 60 * 1000)

/* Returns 1 if it is, 0 if it is not, and a negative errno if that cannot be told. */
static int is_orphan(const struct claims *claims, const struct record *record, struct error *err)
{
	const struct claim_ref claim = record_claim(record);
	AUTO(drop_allocation) struct allocation *allocation = NULL;
	struct api *api = claims->options.api;

	if (nic_claim_is_in_use(record))
		return 0;
	/* On 1.30 the results are not read, so there only the claim's end counts. */
	if (api_claim_read(api, record->host.driver, &claim, clock_now() + CALL_TIME, &allocation, err) == 0)
		return allocation->count > 0 && !record_matches_allocation(record, allocation);
	return api_claim_is_abandoned(api, &claim, clock_now() + CALL_TIME, err);
}

static int release_orphan(struct claims *claims, const char *uid, struct error *err)
{
	AUTO(drop_record) struct record *record = NULL;
	AUTO_FD int lock =
		state_lock(claims->options.state_dir, LOCK_CLAIM, uid, clock_now() + CALL_TIME, err);
	int rc = lock < 0 ? lock : record_load(claims->options.state_dir, uid, &record, err);

	if (rc < 0)
		return rc == -ENOENT ? 0 : rc;
	/* Asked again under the lock, since the claim may have been allocated and prepared meanwhile. */
	rc = is_orphan(claims, record, err);
	if (rc <= 0)
		return rc;
	rc = release_record(record, err);
	addresses_give_back(claims, record);
	if (rc == 0)
		report_to_log(record, "released an orphan, which the kubelet did not unprepare");
	return rc;
}

/* With CDI off in the runtime, containers start without their devices and nothing fails. waiting gets the
 * time at which the claim was first seen unattached, or true once that has been reported. */
static void notice_unattached(const struct claims *claims, const struct record *record, json_t *waiting)
{
	json_t *since = json_object_get(claims->unattached, record->uid);

	if (nic_claim_is_attached(record))
		return;
	if (json_is_integer(since) && clock_now() - json_integer_value(since) >= ATTACH_PATIENCE) {
		log_warn("claim %s/%s is prepared, but no container has its devices; if its pod is running, "
			 "CDI is "
			 "off in the runtime (see `nicdra check`), or no container names the claim",
			 record->namespace, record->name);
		since = json_true();
	}
	json_object_set_new(waiting, record->uid, since ? json_incref(since) : json_integer(clock_now()));
}

static int sweep_one(struct claims *claims, const char *uid, json_t *waiting, struct error *err)
{
	AUTO(drop_record) struct record *record = NULL;
	struct error unreadable; /* which record_watch.c reports */

	if (record_load(claims->options.state_dir, uid, &record, &unreadable) < 0)
		return 0;
	notice_unattached(claims, record, waiting);

	/* First without the lock, so that an API server that hangs holds up no unprepare. */
	int rc = is_orphan(claims, record, err);
	return rc > 0 ? release_orphan(claims, uid, err) : rc;
}

int orphans_sweep(void *context, struct error *err)
{
	struct claims *claims = context;
	AUTO(drop_names) char **uids = NULL;
	json_t *waiting = json_object();
	int rc = record_list(claims->options.state_dir, &uids, err);

	for (char **uid = uids; uid && *uid; uid++)
		rc = sweep_one(claims, *uid, waiting, err) ?: rc;
	json_decref(claims->unattached);
	claims->unattached = waiting;
	return rc < 0 ? error_wrap(err, rc, "look for orphaned claims") : 0;
}
