/* The thread that does nic/lease_upkeep.h for all the node's devices. It starts with the first that needs it.
 */
#pragma once

#include "plugin/apiserver/event.h"
#include "state/record.h"

struct lease_keeper;

/* Called on that thread. */
struct lease_listener {
	void *context;
	void (*changed)(void *context, const char *uid); /* The claim's status may be out of date. */
	void (*lost)(void *context, struct event_pod pod, const char *message);
};

/* state_dir must outlive the keeper. */
struct lease_keeper *lease_keeper_new(const char *state_dir, struct lease_listener listener);
/* After this the listener is not called, and notices are ignored. It must come before the next. */
void lease_keeper_stop(struct lease_keeper *keeper);
void lease_keeper_free(struct lease_keeper *keeper);

/* Any thread; never blocks. The claim's devices may have got leases, or have given them up. */
int lease_keeper_notice(struct lease_keeper *keeper, const struct record *record, struct error *err);
