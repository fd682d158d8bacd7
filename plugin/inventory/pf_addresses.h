/* Which of the VFs that pf.numVfs makes have yet to get a MAC or GUIDs from pf_new_vfs.h.
 *
 * They are noted with the PF's originals before they are made, as
 * {"count": 8, "vfs": [6, 7]}. So a later daemon finishes the job, and no other VF is ever touched. */
#pragma once

#include "plugin/inventory/host.h"

/* The numbers of the PF's VFs that are still to get their addresses, borrowed; NULL if there are none. */
const json_t *pf_unaddressed(const struct host *host, struct host_device *pf);
bool pf_vf_is_unaddressed(const struct host *host, struct host_device *pf, int index);

/* Why a VF is not to be offered yet, in words that the caller frees; or NULL. */
char *pf_addresses_awaited(const struct host *host, const struct host_device *nic);

/* In the PF's entry of pf_originals.h, for a PF that is about to get count new VFs. */
void pf_addresses_note(struct host_device *pf, json_t *entry, int count);

/* Notes that the VFs with these numbers have theirs, or with NULL that no VF awaits any. */
int pf_addresses_strike(const char *state_dir, const char *pf_id, const json_t *done, struct error *err);
