/* Telling of a claim: in its status.devices and in Events, which never hold up or fail a pod, and in the log.
 * The Node's Events come from here too. */
#pragma once

#include "nic/describe.h"
#include "plugin/claims/context.h"

/* Keeps each status equal to what the record, the attach states and the devices say. Looking at a claim whose
 * status is the same as before costs no request. */
int reports_start(const struct claims_options *options, struct reports **ret, struct error *err);
void reports_stop(struct reports *reports); /* Accepts NULL. */

/* The hook may have left the status marker of that name, or with "" any. */
void reports_notice_markers(struct reports *reports, const char *name);
/* The inventory's list, or NULL. For one thread. */
void reports_notice_devices(struct reports *reports, struct device_list *devices);
/* The descriptor can be read when links may have changed inside pods. Call the second then. */
int reports_links_fd(const struct reports *reports);
void reports_notice_links(struct reports *reports);
/* Looks at every claim, and repeats the writes that were refused. */
void reports_check_all(struct reports *reports);

/* For prepare and unprepare, which hold the claim's lock. The first takes parts out of the description. */
void report_claim(struct claims *claims, const struct record *record, struct claim_description *description);
void report_released(struct claims *claims, const struct record *record);

/* One line for each device, with the claim and the pod. */
void report_to_log(const struct record *record, const char *event);
