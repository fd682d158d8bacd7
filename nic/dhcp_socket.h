/* Sending and hearing DHCP's messages on a pod's link.
 *
 * With CAP_NET_RAW, which the hook always has, that takes a packet socket. It needs no address, and nothing
 * in the pod is in its way. Without, it takes a UDP socket on the pod's port 68. */
#pragma once

#include "netlink/link.h"
#include "netlink/netns.h"
#include "nic/dhcp_message.h"

struct dhcp_socket {
	int index; /* of its link; 0 while it is closed */
	int fd;
	bool is_udp;
	bool deaf; /* A process of the pod has port 68 to itself, and gets the answers. */
};

int dhcp_socket_open(const struct netns *pod, int index, struct dhcp_socket *ret, struct error *err);
void dhcp_socket_close(struct dhcp_socket *socket);

/* Sends to the lease's server, or else to all. */
int dhcp_socket_send(const struct dhcp_socket *socket, const struct link *link, struct dhcp_query *query,
		     const struct dhcp_lease *lease, bool to_server, struct error *err);

/* Waits a moment for what was sent to leave, which may take an answer to ARP first. */
void dhcp_socket_flush(const struct dhcp_socket *socket);

/* Takes one packet, as dhcp_reply_read() does. -EAGAIN: none is waiting. */
int dhcp_socket_receive(const struct dhcp_socket *socket, uint32_t xid, struct dhcp_reply *ret,
			struct error *err);

/* dhcp_reply_read() for a whole IP packet. */
int dhcp_packet_read(const uint8_t *data, size_t size, uint32_t xid, struct dhcp_reply *ret,
		     struct error *err);
