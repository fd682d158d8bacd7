#include "nic/dhcp_socket.h"

#include <linux/filter.h>
#include <linux/ip.h>
#include <linux/sockios.h>
#include <netinet/udp.h>
#include <netpacket/packet.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/address.h"
#include "base/checksum.h"
#include "base/file.h"
#include "base/text.h"
#include "netlink/sysctl.h"
#include "nic/patience.h"

#define FRAGMENT_BITS 0x3fff /* "more fragments", and the offset */
#define FLUSH_PATIENCE 200
#define FLUSH_POLL 2
#define UNPRIVILEGED_PORTS "/proc/sys/net/ipv4/ip_unprivileged_port_start"

static int open_packets(int index)
{
	/* A busy link must not fill the socket: only whole datagrams for the client's port pass. */
	static struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_B | BPF_ABS, offsetof(struct iphdr, protocol)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, IPPROTO_UDP, 0, 6),
		BPF_STMT(BPF_LD | BPF_H | BPF_ABS, offsetof(struct iphdr, frag_off)),
		BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, FRAGMENT_BITS, 4, 0),
		BPF_STMT(BPF_LDX | BPF_B | BPF_MSH, 0),
		BPF_STMT(BPF_LD | BPF_H | BPF_IND, offsetof(struct udphdr, dest)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, DHCP_CLIENT_PORT, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, UINT16_MAX),
		BPF_STMT(BPF_RET | BPF_K, 0),
	};
	const struct sock_fprog filter = { ARRAY_SIZE(steps), steps };
	const struct sockaddr_ll link = { AF_PACKET, htons(ETHERTYPE_IP), .sll_ifindex = index };
	AUTO_FD int fd = socket(AF_PACKET, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter)) < 0 ||
	    bind(fd, (const struct sockaddr *)&link, sizeof(link)) < 0)
		return -errno;
	return TAKE_FD(fd);
}

static int bind_client_port(int fd)
{
	const struct sockaddr_in any = { AF_INET, .sin_port = htons(DHCP_CLIENT_PORT) };

	return bind(fd, (const struct sockaddr *)&any, sizeof(any)) < 0 ? -errno : 0;
}

/* Without CAP_NET_BIND_SERVICE, the pod's own limit is lowered for the one call. Kubernetes lets any pod set
 * that sysctl, so the pod gains nothing by it. */
static int take_port(struct dhcp_socket *socket, int fd, struct error *err)
{
	AUTO_FREE char *limit = NULL;
	int bound = bind_client_port(fd), rc = 0;

	if (bound == -EACCES) {
		rc = file_read(UNPRIVILEGED_PORTS, 16, &limit, NULL, err);
		rc = rc ?: sysctl_write(UNPRIVILEGED_PORTS, "68", err);
		if (rc < 0)
			return rc;
		bound = bind_client_port(fd);
		rc = sysctl_write(UNPRIVILEGED_PORTS, limit, err);
	}
	socket->deaf = bound == -EADDRINUSE;
	return bound < 0 && !socket->deaf ? error_sys(err, bound, "bind port %d", DHCP_CLIENT_PORT) : rc;
}

static int open_udp(struct dhcp_socket *ret, int index, struct error *err)
{
	const int on = 1;
	AUTO_FD int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) < 0 ||
	    setsockopt(fd, SOL_SOCKET, SO_BROADCAST, &on, sizeof(on)) < 0 ||
	    setsockopt(fd, SOL_SOCKET, SO_BINDTOIFINDEX, &index, sizeof(index)) < 0 ||
	    setsockopt(fd, IPPROTO_IP, IP_TRANSPARENT, &on, sizeof(on)) < 0)
		return error_sys(err, -errno, "open a UDP socket for DHCP");

	int rc = take_port(ret, fd, err);
	return rc ?: TAKE_FD(fd);
}

int dhcp_socket_open(const struct netns *pod, int index, struct dhcp_socket *ret, struct error *err)
{
	AUTO(netns_leave) int outside = netns_enter(pod, err);

	if (outside < 0)
		return outside;

	struct dhcp_socket opened = { index, .fd = open_packets(index) };
	opened.is_udp = opened.fd == -EPERM || opened.fd == -EACCES || opened.fd == -EAFNOSUPPORT;
	if (opened.is_udp)
		opened.fd = open_udp(&opened, index, err);
	if (opened.fd < 0)
		return opened.is_udp ? opened.fd : error_sys(err, opened.fd, "open a packet socket for DHCP");
	*ret = opened;
	return 0;
}

void dhcp_socket_close(struct dhcp_socket *socket)
{
	if (socket->index)
		close(socket->fd);
	*socket = (struct dhcp_socket){ 0 };
}

static ssize_t send_packet(const struct dhcp_socket *socket, const struct dhcp_query *query, in_addr_t to,
			   const char *to_mac)
{
	struct {
		struct iphdr ip;
		struct udphdr udp;
		uint8_t message[DHCP_QUERY_MAX];
	} packet = { .ip = { .protocol = IPPROTO_UDP, .saddr = query->own, .daddr = to },
		     .udp = { .source = htons(DHCP_CLIENT_PORT), .dest = htons(DHCP_SERVER_PORT) } };
	struct sockaddr_ll next = { AF_PACKET, htons(ETHERTYPE_IP), socket->index, .sll_halen = ETH_ALEN };
	size_t udp_size = sizeof(packet.udp) + dhcp_query_write(query, packet.message);
	size_t size = sizeof(packet.ip) + udp_size;

	/* With only these members set, the IP header sums as UDP's pseudo-header does. */
	packet.ip.tot_len = packet.udp.len = htons(udp_size);
	packet.udp.check = internet_checksum(&packet, size) ?: UINT16_MAX;
	packet.ip.version = IPVERSION;
	packet.ip.ihl = sizeof(packet.ip) / 4;
	packet.ip.ttl = IPDEFTTL;
	packet.ip.tot_len = htons(size);
	packet.ip.check = internet_checksum(&packet.ip, sizeof(packet.ip));
	if (!to_mac || hwaddr_parse(to_mac, next.sll_addr, ETH_ALEN) < 0)
		memset(next.sll_addr, 0xff, ETH_ALEN);
	return sendto(socket->fd, &packet, size, 0, (struct sockaddr *)&next, sizeof(next));
}

/* It cannot come from 0.0.0.0, and the kernel's choice might be the pod's cluster address. */
static ssize_t send_datagram(const struct dhcp_socket *socket, const struct dhcp_query *query, in_addr_t to,
			     in_addr_t from)
{
	uint8_t message[DHCP_QUERY_MAX];
	struct sockaddr_in server = { AF_INET, htons(DHCP_SERVER_PORT), .sin_addr = { to } };
	struct iovec content = { message, dhcp_query_write(query, message) };
	const struct in_pktinfo source = { socket->index, .ipi_spec_dst = { from } };
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(source))] = { 0 };
	const struct msghdr datagram = { &server, sizeof(server), &content, 1, control, sizeof(control), 0 };
	struct cmsghdr *item = (struct cmsghdr *)control;

	*item = (struct cmsghdr){ .cmsg_len = CMSG_LEN(sizeof(source)), IPPROTO_IP, IP_PKTINFO };
	memcpy(CMSG_DATA(item), &source, sizeof(source));
	return sendmsg(socket->fd, &datagram, 0);
}

int dhcp_socket_send(const struct dhcp_socket *socket, const struct link *link, struct dhcp_query *query,
		     const struct dhcp_lease *lease, bool to_server, struct error *err)
{
	in_addr_t to = to_server ? dhcp_address(lease->server) : INADDR_BROADCAST;

	hwaddr_parse(link->mac, query->mac, ETH_ALEN);
	query->mtu = link->mtu;
	/* Neither a UDP socket nor an ipvlan gets what is sent to an address that the link lacks. */
	query->wants_broadcast = !query->own && (socket->is_udp || text_equal(link->kind, "ipvlan"));

	ssize_t sent = socket->is_udp ? send_datagram(socket, query, to, dhcp_address(lease->address))
				      : send_packet(socket, query, to, to_server ? lease->server_mac : NULL);
	return sent < 0 ? error_sys(err, -errno, "send to the DHCP server") : 0;
}

void dhcp_socket_flush(const struct dhcp_socket *socket)
{
	struct patience patience = { clock_now() + FLUSH_PATIENCE };
	int queued;

	while (ioctl(socket->fd, SIOCOUTQ, &queued) == 0 && queued && patience_pause(&patience, FLUSH_POLL))
		;
}

/* The checksums are not compared: a virtual link leaves them for hardware that the packet never meets. */
int dhcp_packet_read(const uint8_t *data, size_t size, uint32_t xid, struct dhcp_reply *ret,
		     struct error *err)
{
	size_t start = size ? 4 * (data[0] & 0xf) : 0;
	struct udphdr udp = { 0 };

	if (start >= sizeof(struct iphdr) && size >= start + sizeof(udp))
		memcpy(&udp, data + start, sizeof(udp));
	if (ntohs(udp.len) < sizeof(udp) || ntohs(udp.len) > size - start)
		return error_set(err, -ENOMSG, "is no whole datagram");
	return dhcp_reply_read(data + start + sizeof(udp), ntohs(udp.len) - sizeof(udp), xid, ret, err);
}

int dhcp_socket_receive(const struct dhcp_socket *socket, uint32_t xid, struct dhcp_reply *ret,
			struct error *err)
{
	uint8_t data[2 * DHCP_PACKET_MAX];
	struct sockaddr_ll from = { 0 };
	socklen_t from_size = sizeof(from);
	ssize_t size = recvfrom(socket->fd, data, sizeof(data), 0, (struct sockaddr *)&from, &from_size);

	/* Any other error is the news, given once, that the link was down. */
	if (size < 0)
		return error_sys(err, errno == EAGAIN ? -EAGAIN : -ENOMSG, "hear the DHCP server");
	if (socket->is_udp)
		return dhcp_reply_read(data, size, xid, ret, err);

	int rc = dhcp_packet_read(data, size, xid, ret, err);
	if (rc == 0)
		ret->lease.server_mac = xstrdup(hwaddr_text(from.sll_addr, ETH_ALEN).text);
	return rc;
}
