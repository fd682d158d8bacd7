#include "plugin/daemon/withdrawal.h"

#include <sys/param.h>

#include "base/workers.h"
#include "plugin/apiserver/publisher.h"
#include "plugin/model/offer.h"

#define WITHDRAWAL_WAIT 5000
#define WITHDRAWAL_POLL 10

/* For how many holders the list keeps an offer's device in the slices. list may be NULL. */
static int kept_for(const struct device_list *list, const char *offer)
{
	const struct device *device = list ? offer_resolve(list, offer, &(int){ 0 }) : NULL;

	return device && offer_is_for_holders(device) ? MAX(device->holders, 1) : 0;
}

static bool still_offered(struct publisher *publisher, const struct device_list *before,
			  const struct record *record)
{
	AUTO(drop_device_list) struct device_list *now = publisher_closed_offers(publisher);

	for (size_t i = 0; i < record->device_count; i++) {
		const struct record_device *device = &record->devices[i];
		int holders = device->admin ? 0 : kept_for(before, device->offer);

		if (holders && kept_for(now, device->offer) >= holders)
			return true;
	}
	return false;
}

int unprepare_and_withdraw(struct daemon *daemon, const struct claim_ref *claim, msec_t deadline,
			   struct error *err)
{
	AUTO(drop_device_list) struct device_list *before = publisher_closed_offers(daemon->publisher);
	AUTO(drop_record) struct record *record = NULL;
	struct error ignored; /* Unprepare reports a record that cannot be read. */

	if (before && claim_uid_is_valid(claim->uid))
		record_load(daemon->options->state_dir, claim->uid, &record, &ignored);

	int rc = claims_unprepare(daemon->claims, claim, deadline, err);
	msec_t end = MIN(clock_now() + WITHDRAWAL_WAIT, deadline);

	while (rc == 0 && record && clock_until(end) > 0 &&
	       still_offered(daemon->publisher, before, record)) {
		workers_run_sequel(); /* It has the claim's lock. */
		clock_sleep(WITHDRAWAL_POLL);
	}
	return rc;
}
