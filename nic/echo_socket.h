/* Echo requests to one host, through the pod's own routes and neighbours, that may not be cut up. */
#pragma once

#include "base/address.h"
#include "netlink/netns.h"

/* Sizes are those of whole IP packets. Every link of either family carries this one. */
#define ECHO_SIZE_MIN 68

struct echo_socket {
	int fd;
	struct ip to;
	uint16_t id;
};

/* index is the link's, and from is one of its addresses. */
int echo_socket_open(const struct netns *pod, int index, const struct ip *from, const struct ip *to,
		     struct echo_socket *ret, struct error *err);

/* Returns 0 or a negative errno. */
int echo_socket_send(const struct echo_socket *echo, int size);

/* Takes one packet, as echo_reply_read() does, but a reply that was cut up counts as none. Returns a negative
 * errno if none was waiting. */
int echo_socket_hear(const struct echo_socket *echo);

/* The size of the request that a packet from a raw socket answers, or 0. */
int echo_reply_read(const struct echo_socket *echo, const uint8_t *data, size_t size);
