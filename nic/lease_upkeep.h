/* Keeping one device's lease alive, and its link and attach state true, while the pod runs. */
#pragma once

#include <sys/types.h>

#include "base/clock.h"
#include "state/record.h"

struct lease_upkeep;

struct lease_upkeep *lease_upkeep_new(void);
void lease_upkeep_free(struct lease_upkeep *upkeep);

/* Whether the device has interface.dhcp or interface.slaac, and its record is of this boot. */
bool lease_upkeep_is_for(const struct record *record, const struct record_device *device);

/* What the cluster must be told. AUTO(lease_news_clear) struct lease_news news = { 0 }; */
struct lease_news {
	bool changed;             /* Tell it, and then call lease_upkeep_settle(). */
	char *loss;               /* why an address has just gone, or NULL */
	char *pod_name, *pod_uid; /* with that; as in state/attach_state.h */
};

void lease_news_clear(struct lease_news *news);

/* Does what is due, and never waits for the network. The caller holds the claim's lock. There may be news
 * even after an error. -ESRCH: the device has no lease in any pod. */
int lease_upkeep_step(struct lease_upkeep *upkeep, const struct record *record,
		      const struct record_device *device, struct lease_news *news, struct error *err);

/* Until this is called, under the same lock, each step tells its news again, even after a restart. */
int lease_upkeep_settle(struct lease_upkeep *upkeep, const struct record *record,
			const struct record_device *device, struct error *err);

/* The next step is due at that time, or when one of the descriptors can be read. Each may be -1. */
#define LEASE_UPKEEP_FDS 2
msec_t lease_upkeep_next(const struct lease_upkeep *upkeep, int ret_fds[static LEASE_UPKEEP_FDS]);

/* Ahead of nic_restore(), which does the same and reports what fails. That comes to a bond's lease only once
 * its other ports have left, and the first may have no carrier. */
void lease_upkeep_end_bonds(const struct record *record);

/* For the claim's status. Each text is NULL if there is nothing to say. It needs no lock. */
struct lease_trouble {
	char *loss, *warning;
};

int lease_trouble_read(const struct record *record, const struct record_device *device,
		       struct lease_trouble *ret, struct error *err);
void lease_trouble_clear(struct lease_trouble *trouble);
