/* Telling of a claim: in its status.devices, which never holds up or fails a pod, and in the log. */
#pragma once

#include "plugin/claims/context.h"

/* Queues the status as the record and the attach states have it. The caller holds the claim's lock. */
void report_claim(struct claims *claims, const struct record *record, bool only_if_different);
void report_released(struct claims *claims, const struct record *record);

/* A background task, given the claims: reports those that the hook has left a status marker for, and at first
 * all of them. */
int report_news(void *context, struct error *err);

/* One line for each device, with the claim and the pod. */
void report_to_log(const struct record *record, const char *event);
