#include "nic/neighbor_socket.h"

#include <linux/filter.h>
#include <net/ethernet.h>
#include <net/if_arp.h>
#include <netinet/icmp6.h>
#include <netinet/ip6.h>
#include <netpacket/packet.h>
#include <string.h>
#include <sys/socket.h>

#include "base/file.h"

#define VLAN_ID_BITS 0xfff
#define LOAD_FACT(name) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, SKF_AD_OFF + SKF_AD_##name)

/* The struct has room for Ethernet's addresses, and the kernel lets a longer one run past its end. */
union link_peer {
	struct sockaddr_ll head;
	uint8_t bytes[offsetof(struct sockaddr_ll, sll_addr) + LINK_ADDRESS_BYTES];
};

int neighbor_socket_open(const struct netns *netns, struct error *err)
{
	/* Only ARP and neighbour advertisements that come in. A tagged frame counts on its VLAN link. */
	static struct sock_filter steps[] = {
		LOAD_FACT(PKTTYPE),
		BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, PACKET_MULTICAST, 12, 0),
		LOAD_FACT(VLAN_TAG_PRESENT),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0, 2, 0),
		LOAD_FACT(VLAN_TAG),
		BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, VLAN_ID_BITS, 8, 0),
		LOAD_FACT(PROTOCOL),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ETHERTYPE_ARP, 5, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ETHERTYPE_IPV6, 0, 5),
		BPF_STMT(BPF_LD | BPF_B | BPF_ABS, offsetof(struct ip6_hdr, ip6_nxt)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, IPPROTO_ICMPV6, 0, 3),
		BPF_STMT(BPF_LD | BPF_B | BPF_ABS, sizeof(struct ip6_hdr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ND_NEIGHBOR_ADVERT, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, NEIGHBOR_PACKET_MAX),
		BPF_STMT(BPF_RET | BPF_K, 0),
	};
	const struct sock_fprog filter = { ARRAY_SIZE(steps), steps };
	const struct sockaddr_ll all = { AF_PACKET, .sll_protocol = htons(ETH_P_ALL) };
	AUTO(netns_leave) int outside = netns_enter(netns, err);

	if (outside < 0)
		return outside;

	AUTO_FD int fd = socket(AF_PACKET, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter)) < 0 ||
	    bind(fd, (const struct sockaddr *)&all, sizeof(all)) < 0)
		return error_sys(err, -errno, "open a packet socket");
	return TAKE_FD(fd);
}

int neighbor_socket_ask(int fd, const struct link *link, const struct ip *target, const struct ip *from)
{
	const struct neighbor_packet packet = neighbor_question(link, target, from);
	union link_peer to = { { AF_PACKET, htons(packet.protocol), link->index,
				 .sll_halen = packet.to.size } };

	memcpy(to.bytes + offsetof(struct sockaddr_ll, sll_addr), packet.to.bytes, packet.to.size);
	return sendto(fd, packet.data, packet.size, 0, (struct sockaddr *)&to, sizeof(to)) < 0 ? -errno : 0;
}

int neighbor_socket_hear(int fd, struct neighbor_claim *ret)
{
	struct neighbor_packet packet = { 0 };
	union link_peer from = { 0 };
	socklen_t from_size = sizeof(from);
	ssize_t size =
		recvfrom(fd, packet.data, sizeof(packet.data), 0, (struct sockaddr *)&from, &from_size);

	if (size < 0)
		return -errno;
	packet.protocol = ntohs(from.head.sll_protocol);
	packet.size = size;

	bool is_ethernet = from.head.sll_hatype != ARPHRD_INFINIBAND;
	if (!neighbor_claim_read(&packet, is_ethernet ? ETH_ALEN : LINK_ADDRESS_BYTES, ret))
		return 0;
	if (!ret->holder.size && is_ethernet) { /* An advertisement need not name it. */
		ret->holder.size = ETH_ALEN;
		memcpy(ret->holder.bytes, from.head.sll_addr, ETH_ALEN);
	}
	return from.head.sll_ifindex;
}
