/* The thread that does nic/lease_upkeep.h for all the node's devices. It starts with the first that needs it.
 */
#pragma once

#include "plugin/apiserver/event.h"
#include "state/record.h"

struct lease_keeper;

/* Called on that thread when a running pod has lost an address. */
typedef void lease_loss_fn(void *context, struct event_pod pod, const char *message);

/* state_dir must outlive the keeper. */
struct lease_keeper *lease_keeper_new(const char *state_dir, lease_loss_fn *on_loss, void *context);
void lease_keeper_free(struct lease_keeper *keeper);

/* Any thread; never blocks. The claim's devices may have got leases, or have given them up. */
int lease_keeper_notice(struct lease_keeper *keeper, const struct record *record, struct error *err);
