/* Getting a lease and keeping it, as RFC 2131 has it, in steps that never wait.
 *
 * What to do follows from the lease and the clock, so any process can take a lease up where another left it.
 * The client has only the exchange that is under way. */
#pragma once

#include "nic/claimed_nic.h"
#include "nic/dhcp_socket.h"

enum dhcp_phase {
	PHASE_BOUND,
	PHASE_SELECTING,
	PHASE_REQUESTING,
	PHASE_RENEWING,
	PHASE_REBINDING,
	PHASE_RECLAIMING, /* The lease ran out while nobody was asking for more. */
};

/* All zeros to begin with, but for the first member. */
struct dhcp_client {
	msec_t longest_pause; /* between two calls for an offer */

	enum dhcp_phase phase;
	struct dhcp_socket socket; /* open only while an answer is awaited */
	uint32_t xid;
	unsigned tries;
	msec_t began, send_at, listen_until, give_up_at, backoff;
	in_addr_t offered, offerer;
	bool tried_all;       /* Every server has been asked to extend this lease. */
	struct error problem; /* the last thing that went wrong, other than silence; or empty */
};

void dhcp_client_close(struct dhcp_client *client);

/* Takes the answers that have come, sends what is due, and changes lease by them. link is in the NIC's pod.
 * Returns when to call again, at the latest; or sooner, when the socket has something. */
msec_t dhcp_client_step(struct dhcp_client *client, const struct claimed_nic *nic, const struct link *link,
			struct dhcp_lease *lease);

/* Gives the address back. No server answers that, so one that misses it waits for the lease's end. */
int dhcp_release(const struct claimed_nic *nic, const struct netns *pod, const struct link *link,
		 const struct dhcp_lease *lease, struct error *err);

/* Tells the server that another host has the address, so that it offers a different one. */
int dhcp_decline(const struct claimed_nic *nic, const struct link *link, const struct dhcp_lease *lease,
		 struct error *err);
