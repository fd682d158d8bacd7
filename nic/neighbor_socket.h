/* Asking and hearing neighbours on all the links of a namespace, with no need of an address.
 *
 * Closing a packet socket takes the kernel some milliseconds, so one serves every link and both families. */
#pragma once

#include "netlink/netns.h"
#include "nic/neighbor_packet.h"

/* Returns the descriptor. */
int neighbor_socket_open(const struct netns *netns, struct error *err);

/* Sends neighbor_question(). Returns 0 or a negative errno. */
int neighbor_socket_ask(int fd, const struct link *link, const struct ip *target, const struct ip *from);

/* Takes one packet. Returns the index of the link on which it made a claim, 0 if it made none, or a negative
 * errno if none was waiting. */
int neighbor_socket_hear(int fd, struct neighbor_claim *ret);
