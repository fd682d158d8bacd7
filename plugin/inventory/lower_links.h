/* The links that pods send through: each share parent, shared link or claimed virtual link, and all that lies
 * beneath it, such as a VLAN's lower link or a bond's members. Whoever had one would have those pods'
 * traffic.
 *
 * They are worked out from the kernel's links as they are now, so they do not depend on what a record says.
 */
#pragma once

#include "plugin/inventory/host.h"

/* Finds them again if need be, and makes the devices dirty that this concerns. Each device's group and via
 * link must be up to date. */
void lower_links_update(struct host *host);

/* Takes in that an event has named a link. */
void lower_links_touch(struct host *host, const char *name);

/* Each of these gives words that read on from the device's name and that the caller frees, or NULL. */

/* How it carries a group's shared NICs. */
char *lower_links_reason(const struct host *host, const struct host_device *nic);

/* How it carries a claim's traffic in this boot. */
char *lower_links_claim_reason(const struct host *host, const struct host_device *nic);

/* That it is a virtual link which a claim holds under an earlier name. */
char *lower_links_renamed_reason(const struct host *host, const struct host_device *nic);
