/* The links that shared NICs send through: each share parent or shared link, and all that lies beneath it,
 * such as a VLAN's lower link or a bond's members. Whoever had one of them would have every sharer's traffic.
 */
#pragma once

#include "plugin/inventory/host.h"

/* Finds them again if need be, and makes the devices dirty that this concerns. Each device's group and via
 * link must be up to date. */
void lower_links_update(struct host *host);

/* Takes in that an event has named a link. */
void lower_links_touch(struct host *host, const char *name);

/* Why the device is one of them, in words that read on from its name and that the caller frees; or NULL. */
char *lower_links_reason(const struct host *host, const struct host_device *nic);
