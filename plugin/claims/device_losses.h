/* Keeps a claim from being served with less than it was scheduled for.
 *
 * A device can lose its RDMA device or its link, or leave its group, and still be there. The allocation does
 * not say what the scheduler saw, and no selector can be evaluated here. So device_notes.h keeps, durably,
 * which of these parts each device has been published with, and for a part that it has lost, when that was
 * published. A claim that was allocated before then waits for the part. Both times are the API server's.
 *
 * The file changes only with a device's parts, and a prepare reads it only for a claim that a loss may
 * concern.
 */
#pragma once

#include "plugin/claims/context.h"
#include "plugin/claims/resolve.h"

struct device_losses *device_losses_new(const struct claims_options *options);
void device_losses_free(struct device_losses *losses);

/* Takes note of the inventory's list. Call it before that is published. Any thread. */
void device_losses_notice(struct device_losses *losses);

/* -EAGAIN, and says for what, if the record's claim has to wait. The record was resolved from input. earlier
 * is the claim's record of another boot, or NULL. */
int device_losses_check(struct device_losses *losses, const struct record *record,
			const struct resolve_input *input, const struct record *earlier, msec_t deadline,
			struct error *err);
