/* Whether a device lives up to its group's expect. A VF is measured at its PF, once for all its VFs. Nothing
 * is read or kept for a device of which nothing is expected. */
#pragma once

#include "plugin/inventory/host.h"

/* How the device falls short, as a text that the caller frees; or NULL. It sets nic->measured. */
char *expect_fault(struct host *host, struct host_device *nic, msec_t now);

/* Measures such a device again, and makes it dirty if that changes the answer. */
void expect_poll(struct host *host, struct host_device *nic, msec_t now);

/* Frees what was measured. */
void expect_forget(struct host_device *nic);
