#include "nic/echo_socket.h"

#include <linux/ip.h>
#include <netinet/icmp6.h>
#include <netinet/ip6.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "base/checksum.h"
#include "base/file.h"

/* The headers that have these clash with ours, or with each other. */
enum { ICMP_ECHOREPLY = 0, ICMP_ECHO = 8 };

/* The same in both families. The sequence number is the request's size, so a reply says what has passed. */
struct echo_header {
	uint8_t type, code;
	uint16_t checksum, id, sequence;
};

union ip_peer {
	struct sockaddr any;
	struct sockaddr_in four;
	struct sockaddr_in6 six;
};

static union ip_peer peer_of(const struct ip *ip)
{
	union ip_peer peer = { .six.sin6_family = ip->family };

	memcpy(ip->family == AF_INET ? (void *)&peer.four.sin_addr : &peer.six.sin6_addr, ip->bytes,
	       ip_size(ip));
	return peer;
}

/* Only the link's MTU limits what is sent, whatever the pod has learnt of the path. What comes in pieces is
 * marked. */
static int forbid_fragments(int fd, int family)
{
	const int four = IP_PMTUDISC_PROBE, six = IPV6_PMTUDISC_PROBE, on = 1;

	if (family == AF_INET)
		return setsockopt(fd, IPPROTO_IP, IP_MTU_DISCOVER, &four, sizeof(four))
			       ?: setsockopt(fd, IPPROTO_IP, IP_RECVFRAGSIZE, &on, sizeof(on));
	return setsockopt(fd, IPPROTO_IPV6, IPV6_MTU_DISCOVER, &six, sizeof(six))
		       ?: setsockopt(fd, IPPROTO_IPV6, IPV6_DONTFRAG, &on, sizeof(on))
		       ?: setsockopt(fd, IPPROTO_IPV6, IPV6_RECVFRAGSIZE, &on, sizeof(on));
}

int echo_socket_open(const struct netns *pod, int index, const struct ip *from, const struct ip *to,
		     struct echo_socket *ret, struct error *err)
{
	const union ip_peer own = peer_of(from);
	AUTO(netns_leave) int outside = netns_enter(pod, err);

	if (outside < 0)
		return outside;

	AUTO_FD int fd = socket(to->family, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK,
				to->family == AF_INET ? IPPROTO_ICMP : IPPROTO_ICMPV6);
	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_BINDTOIFINDEX, &index, sizeof(index)) < 0 ||
	    forbid_fragments(fd, to->family) < 0 || bind(fd, &own.any, sizeof(own)) < 0)
		return error_sys(err, -errno, "open a socket to ping %s from %s", ip_text(to).text,
				 ip_text(from).text);
	*ret = (struct echo_socket){ TAKE_FD(fd), *to, arc4random() };
	return 0;
}

int echo_socket_send(const struct echo_socket *echo, int size)
{
	bool four = echo->to.family == AF_INET;
	size_t length = size - (four ? sizeof(struct iphdr) : sizeof(struct ip6_hdr));
	AUTO_FREE struct echo_header *request = xcalloc(1, length);
	const union ip_peer to = peer_of(&echo->to);

	*request = (struct echo_header){ four ? ICMP_ECHO : ICMP6_ECHO_REQUEST, .id = echo->id,
					 .sequence = htons(size) };
	/* The zeros after it add nothing. For IPv6 the kernel works it out. */
	request->checksum = four ? internet_checksum(request, sizeof(*request)) : 0;
	return sendto(echo->fd, request, length, 0, &to.any, sizeof(to)) < 0 ? -errno : 0;
}

/* The sender is not compared, since a router may answer from another of its addresses. */
int echo_reply_read(const struct echo_socket *echo, const uint8_t *data, size_t size)
{
	bool four = echo->to.family == AF_INET;
	size_t start = four && size ? 4 * (data[0] & 0xf) : 0; /* Only IPv4 comes with its IP header. */
	struct echo_header reply;

	if (size < start + sizeof(reply))
		return 0;
	memcpy(&reply, data + start, sizeof(reply));
	if (reply.type != (four ? ICMP_ECHOREPLY : ICMP6_ECHO_REPLY) || reply.id != echo->id)
		return 0;
	return ntohs(reply.sequence) < ECHO_SIZE_MIN ? 0 : ntohs(reply.sequence);
}

int echo_socket_hear(const struct echo_socket *echo)
{
	uint8_t head[MAX_IPOPTLEN + sizeof(struct iphdr) + sizeof(struct echo_header)];
	uint8_t mark[CMSG_SPACE(sizeof(int))];
	struct msghdr message = { .msg_iov = &(struct iovec){ head, sizeof(head) },
				  .msg_iovlen = 1,
				  .msg_control = mark,
				  .msg_controllen = sizeof(mark) };
	ssize_t size = recvmsg(echo->fd, &message, 0);

	if (size < 0)
		return -errno;
	/* A router with a small MTU may take a large packet, but it sends none: its reply is in pieces. */
	return message.msg_controllen ? 0 : echo_reply_read(echo, head, size);
}
