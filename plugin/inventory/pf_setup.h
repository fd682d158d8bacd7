/* Giving PFs the MTU and the number of VFs that their groups ask for, bringing them up, and giving new
 * VFs their addresses.
 *
 * A PF is looked at when it appears and at each rescan. One whose VFs are in use, or cannot be read, stays
 * due until that ends. */
#pragma once

#include "plugin/inventory/host.h"

/* Whether there is something that can be done now. Logs once why anything else cannot. */
bool pf_setup_wanted(struct host *host);

/* Why the PF's VFs and MTU must stay as they are, in words that the caller frees; or NULL. It is for a host
 * on which no claim holds a device. */
char *pf_setup_obstacle(const struct host *host, const struct host_device *pf, bool take_from_host);

struct pf_setup;

/* Begins to do it on a thread, since a driver may take a minute, and takes over the descriptor that keeps
 * prepares out. The devices must be up to date. The thread writes to the eventfd wake when it is done.
 * Returns NULL if there is nothing to do after all. */
struct pf_setup *pf_setup_start(struct host *host, int exclusion, int wake);
bool pf_setup_is_done(const struct pf_setup *setup);

/* Waits for the thread, logs the outcome, marks the PFs and frees setup, which may be NULL. */
void pf_setup_finish(struct host *host, struct pf_setup *setup);

/* Any thread: as inventory_share_exclusion(). */
int pf_setup_share_exclusion(const struct pf_setup *setup, const struct string_set *names);
