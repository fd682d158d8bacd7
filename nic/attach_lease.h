/* interface.dhcp and interface.slaac in a pass. Each of these does nothing for a device that has neither.
 *
 *   attach_lease_plan()    before the link is configured: its settings become those with its present lease
 *   attach_lease_lacks()   in the wait, with no lock: asks for what is missing, and changes nothing
 *   attach_lease_keep()    after it: saves what came, so that undoing the pass gives that back
 *   attach_lease_use()     puts it on the link, and fails if anything is missing */
#pragma once

#include "nic/attach_item.h"
#include "nic/dhcp_client.h"

/* For all devices at once. It is enough for a port that trains its link, and then waits for a subnet
 * manager's next sweep. The runtime gives the whole hook 90 seconds. */
#define ATTACH_PATIENCE 30000

struct attach_lease {
	struct lease lease;
	struct nic_settings settings; /* which the item's NIC points to */
	bool is_new;                  /* This pass has changed the link's addresses. */

	bool asks;     /* The link has no lease from DHCP that is still running. */
	bool answered; /* But this pass has got one. */
	struct dhcp_client client;

	int router_socket; /* or -1 */
	msec_t solicit_at, backoff;
	bool heard_router;
};

int attach_lease_plan(struct attach_pass *pass, struct attach_item *item, struct error *err);
bool attach_lease_lacks(struct attach_item *item);
int attach_lease_keep(struct attach_pass *pass, struct attach_item *item, struct error *err);
int attach_lease_use(struct attach_pass *pass, struct attach_item *item, struct error *err);
bool attach_lease_is_new(const struct attach_item *item);
void attach_lease_free(struct attach_lease *lease);

/* In the wait: gives the address up if it is that of a lease which has just come, as another host has it. */
void attach_lease_decline(struct attach_item *item, const struct ip *taken);

/* attach_wait.c: whether an address that came after the wait has yet to get its GID, or has a gateway to
 * verify. True once at most. */
bool attach_pass_must_wait_again(struct attach_pass *pass);

/* attach_slaac.c: the parts of the above for interface.slaac. */
bool attach_slaac_lacks(struct attach_item *item);
int attach_slaac_require(const struct attach_item *item, struct error *err);
