#include "plugin/claims/lost_specs.h"

#include "base/file.h"
#include "base/log.h"
#include "cdi/spec.h"
#include "nic/nic.h"

#define LOCK_WAIT 5000

/* Sets *ret only if the spec is lost. A prepare or unprepare that was cut short leaves none either, but the
 * first has no attach state yet, and the second marks each as unfinished before it undoes anything. */
static int load_if_lost(const char *state_dir, const char *uid, struct record **ret, struct error *err)
{
	AUTO(drop_record) struct record *record = NULL;
	int rc = record_load(state_dir, uid, &record, err);

	if (rc == -ENOENT || rc == -EBADMSG || rc == -EPROTONOSUPPORT)
		return 0;
	rc = rc ?: cdi_exists(record->host.cdi_dir, record->host.driver, uid, err);
	if (rc == 0 && (rc = nic_claim_is_intact(record, err)) > 0)
		*ret = TAKE(record);
	return rc < 0 ? rc : 0;
}

static int rewrite(const char *state_dir, const char *uid, struct error *err)
{
	AUTO(drop_record) struct record *record = NULL;
	/* First without the lock, so that a claim that is in order is never held up. */
	int rc = load_if_lost(state_dir, uid, &record, err);

	if (!record)
		return rc;
	record_free(TAKE(record));

	AUTO_FD int lock = state_lock(state_dir, LOCK_CLAIM, uid, clock_now() + LOCK_WAIT, err);
	rc = lock < 0 ? lock : load_if_lost(state_dir, uid, &record, err);
	if (!record)
		return rc;

	/* A device with no attach state cannot say whether its settings were undone. */
	rc = nic_apply(record, err);
	rc = rc ?: cdi_refresh(record, err);
	if (rc < 0)
		return rc;
	log_warn("the CDI spec of claim %s/%s was missing, and has been written again", record->namespace,
		 record->name);
	return 0;
}

int lost_specs_rewrite(const char *state_dir, struct error *err)
{
	AUTO(drop_names) char **uids = NULL;
	int rc = record_list(state_dir, &uids, err);
	struct error cause;

	for (char **uid = uids; uid && *uid; uid++) {
		int failure = rewrite(state_dir, *uid, &cause);

		if (failure < 0)
			rc = error_set(err, failure, "see to the CDI spec of claim %s: %s", *uid, cause.text);
	}
	return rc;
}
