/* What is wrong with the claims' devices inside their pods. It is damped as the inventory's health is, so
 * that neither a link that flaps nor a container that plays with one can flood the API server. */
#pragma once

#include "base/clock.h"
#include "plugin/model/device.h"
#include "state/record.h"

struct pod_health;

/* Any thread may use it. */
struct pod_health *pod_health_new(void);
void pod_health_free(struct pod_health *health);

/* Looks into the claim's pod, under the claim's lock. What cannot be read stays as it was. Lowers *ret_again
 * to the time at which the verdict may change with no event. mended: the hook has run, and what it has put
 * right needs no hold-down. */
int pod_health_update(struct pod_health *health, const struct record *record,
		      const struct device_list *devices, bool mended, msec_t *ret_again, struct error *err);
void pod_health_forget(struct pod_health *health, const char *uid);

struct device_verdict {
	char *unhealthy; /* the inventory's reason, else the pod's, else NULL */
	char *lost;      /* what has gone from the pod, or NULL */
};

/* Of the record's device at that position, as of the last update. devices may be NULL. */
struct device_verdict pod_health_verdict(struct pod_health *health, const struct record *record,
					 size_t position, const struct device_list *devices);
void device_verdict_clear(struct device_verdict *verdict);

/* For inventory_set_pod_faults(), in a new object: as of the last updates, and as the pods are now. The
 * second takes no lock, and leaves out what it cannot read. */
json_t *pod_health_faults(struct pod_health *health);
json_t *pod_health_read_faults(const char *state_dir);
