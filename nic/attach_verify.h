/* interface.verify in a pass. Such a device's links get their addresses only after the first wait, since a
 * link answers for an address as soon as it has it.
 *
 *   attach_verify_before()    at the end of that wait, with no lock: the carriers, ports and addresses
 *   attach_verify_require()   after each wait: fails at the device that has failed a check
 *   attach_verify_release()   after the first: gives the links their addresses
 *   attach_verify_after()     in a second wait, if there are gateways: that they answer */
#pragma once

#include "nic/attach_item.h"

struct attach_verdict {
	struct path_check *paths;
	const struct attach_item *failed; /* or NULL */
	int rc;
	struct error cause;
};

bool attach_verifies(const struct attach_item *item);

void attach_verify_before(struct attach_pass *pass);
int attach_verify_require(struct attach_pass *pass, struct attach_item *item, struct error *err);
int attach_verify_release(struct attach_pass *pass, struct attach_item *item, struct error *err);
bool attach_verify_goes_on(const struct attach_pass *pass);
void attach_verify_after(struct attach_pass *pass);
void attach_verdict_free(struct attach_verdict *verdict);
