/* DHCP's messages as bytes (RFC 2131 and 2132), on Ethernet. It touches nothing, and trusts no server. */
#pragma once

#include <net/ethernet.h>
#include <netinet/in.h>

#include "state/lease.h"

#define DHCP_CLIENT_PORT 68
#define DHCP_SERVER_PORT 67
#define DHCP_QUERY_MAX 548   /* what every server must take */
#define DHCP_PACKET_MAX 1500 /* of a reply, with its IP header */

enum dhcp_type {
	DHCP_DISCOVER = 1,
	DHCP_OFFER,
	DHCP_REQUEST,
	DHCP_DECLINE,
	DHCP_ACK,
	DHCP_NAK,
	DHCP_RELEASE
};

/* An address that is 0 is left out. */
struct dhcp_query {
	enum dhcp_type type;
	uint32_t xid;
	unsigned seconds; /* since the exchange began */
	bool wants_broadcast;
	uint8_t mac[ETH_ALEN];
	int mtu;
	const char *client_id; /* a MAC, or any other text */
	in_addr_t own, wanted, server;
};

/* Returns the size. */
size_t dhcp_query_write(const struct dhcp_query *query, uint8_t ret[static DHCP_QUERY_MAX]);

/* AUTO(dhcp_reply_clear) struct dhcp_reply reply = { 0 }; */
struct dhcp_reply {
	enum dhcp_type type;
	struct dhcp_lease lease; /* Its times count from 0. Of a DHCP_NAK it has only the server. */
	char message[128];       /* what the server has to say, as one line; or empty */
};

void dhcp_reply_clear(struct dhcp_reply *reply);

/* -ENOMSG: it is no answer to the exchange xid. -EBADMSG: it is one that cannot be used, and err says what it
 * has or lacks. */
int dhcp_reply_read(const uint8_t *data, size_t size, uint32_t xid, struct dhcp_reply *ret,
		    struct error *err);

/* 0 for NULL, or for what is no IPv4 address. A prefix length is ignored. */
in_addr_t dhcp_address(const char *text);
