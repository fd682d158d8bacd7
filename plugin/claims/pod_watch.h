/* Hears of changes to the links inside pods, by one socket in each network namespace that a claim has pinned.
 *
 * A socket keeps its namespace alive, so it is closed as soon as the pin goes, whoever removes that. */
#pragma once

#include "state/record.h"

struct pod_watch;

/* changed gets the claim's UID, once, until the claim is followed again. */
int pod_watch_open(void (*changed)(void *context, const char *uid), void *context, struct pod_watch **ret,
		   struct error *err);
void pod_watch_close(struct pod_watch *watch); /* Accepts NULL. */

/* Any thread that holds the claim's lock. Call it before looking at the links, so that no change is missed.
 */
int pod_watch_follow(struct pod_watch *watch, const struct record *record, struct error *err);

/* Call the second whenever poll() has found the first readable. It calls changed. */
int pod_watch_fd(const struct pod_watch *watch);
void pod_watch_run(struct pod_watch *watch);
