#include "plugin/lldp/lldp_frame.h"

#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#define FRAME_MAX 9216

enum { TLV_END, TLV_CHASSIS_ID, TLV_PORT_ID, TLV_TTL, TLV_PORT_DESCRIPTION, TLV_SYSTEM_NAME };
enum { IANA_IPV4 = 1, IANA_IPV6 = 2 };

/* No bridge passes this address on. LLDP's other two cross some, and so could come from another node. */
static const uint8_t nearest_bridge[ETH_ALEN] = { 0x01, 0x80, 0xc2, 0x00, 0x00, 0x0e };

/* The two IDs have the same subtypes, under different numbers. */
static const struct id_subtypes {
	uint8_t alias, name, local, address;
} chassis_subtypes = { 2, 6, 7, 5 }, port_subtypes = { 1, 5, 7, 4 };

static void write_hex(char *text, size_t room, const uint8_t *bytes, size_t size)
{
	for (size_t i = 0, at = 0; i < size && at + 3 < room; i++)
		at += snprintf(text + at, room - at, "%s%02x", i ? ":" : "", bytes[i]);
}

/* Returns whether the ID is a name. */
static bool read_id(const struct id_subtypes *subtypes, const uint8_t *value, size_t size, char *text)
{
	uint8_t subtype = *value++;

	size--;
	if (subtype == subtypes->alias || subtype == subtypes->name || subtype == subtypes->local) {
		lldp_text_set(text, value, size);
		if (*text)
			return true;
	}
	if (subtype == subtypes->address && *value == IANA_IPV4 && size == 1 + sizeof(struct in_addr))
		inet_ntop(AF_INET, value + 1, text, LLDP_TEXT_SIZE);
	else if (subtype == subtypes->address && *value == IANA_IPV6 && size == 1 + sizeof(struct in6_addr))
		inet_ntop(AF_INET6, value + 1, text, LLDP_TEXT_SIZE);
	else
		write_hex(text, LLDP_TEXT_SIZE, value, size);
	return false;
}

int lldp_frame_read(const uint8_t *frame, size_t size, struct lldp_neighbour *ret, struct error *err)
{
	struct lldp_neighbour found = { 0 };
	bool port_id_is_name = false;
	int count = 0;

	if (size < ETH_HLEN || memcmp(frame, nearest_bridge, ETH_ALEN) != 0 ||
	    (frame[ETH_HLEN - 2] << 8 | frame[ETH_HLEN - 1]) != ETH_P_LLDP)
		return error_set(err, -EBADMSG, "it is not an LLDP frame for the nearest bridge");
	write_hex(found.sender, sizeof(found.sender), frame + ETH_ALEN, ETH_ALEN);

	/* Each TLV has a type of 7 bits and a length of 9. The one that ends the frame is optional. */
	for (size_t at = ETH_HLEN; size - at >= 2 && frame[at] >> 1 != TLV_END;) {
		int type = frame[at] >> 1;
		size_t length = (frame[at] & 1) << 8 | frame[at + 1];
		const uint8_t *value = frame + at + 2;

		if (length > size - at - 2)
			return error_set(err, -EBADMSG, "a TLV of type %d runs past the frame's end", type);
		/* The first three types come first, in order, and once. */
		if (++count <= TLV_TTL ? type != count || length < 2 : type <= TLV_TTL)
			return error_set(err, -EBADMSG, "a TLV of type %d is out of place or too short",
					 type);
		if (type == TLV_CHASSIS_ID)
			read_id(&chassis_subtypes, value, length, found.chassis_id);
		else if (type == TLV_PORT_ID)
			port_id_is_name = read_id(&port_subtypes, value, length, found.port_id);
		else if (type == TLV_TTL)
			found.ttl = value[0] << 8 | value[1];
		else if (type == TLV_PORT_DESCRIPTION)
			lldp_text_set(found.port, value, length);
		else if (type == TLV_SYSTEM_NAME)
			lldp_text_set(found.name, value, length);
		at += 2 + length;
	}
	if (count < TLV_TTL || !lldp_neighbour_complete(&found, port_id_is_name))
		return error_set(err, -EBADMSG, "it lacks a chassis ID, a port ID or a time to live");
	*ret = found;
	return 0;
}

/* Bound to one protocol, the socket costs the link's other traffic nothing, and sees nothing that is sent. */
int lldp_socket_open(int index)
{
	const struct sockaddr_ll link = { AF_PACKET, htons(ETH_P_LLDP), .sll_ifindex = index };
	struct packet_mreq group = { index, PACKET_MR_MULTICAST, .mr_alen = ETH_ALEN };
	AUTO_FD int fd = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	memcpy(group.mr_address, nearest_bridge, ETH_ALEN);
	if (fd < 0 || bind(fd, (const struct sockaddr *)&link, sizeof(link)) < 0 ||
	    setsockopt(fd, SOL_PACKET, PACKET_ADD_MEMBERSHIP, &group, sizeof(group)) < 0)
		return -errno;
	return TAKE_FD(fd);
}

bool lldp_socket_hears(int fd, int index)
{
	struct sockaddr_ll link = { 0 };
	socklen_t size = sizeof(link);

	return getsockname(fd, (struct sockaddr *)&link, &size) == 0 && link.sll_ifindex == index;
}

int lldp_socket_receive(int fd, struct lldp_neighbour *ret, struct error *err)
{
	uint8_t frame[FRAME_MAX];
	struct sockaddr_ll from = { 0 };
	socklen_t from_size = sizeof(from);
	ssize_t size = recvfrom(fd, frame, sizeof(frame), 0, (struct sockaddr *)&from, &from_size);

	if (size < 0)
		return error_sys(err, -errno, "receive");
	/* So the kernel marks one that had a VLAN's tag, which a switch's own never has. */
	if (from.sll_pkttype == PACKET_OTHERHOST)
		return error_set(err, -EBADMSG, "it is for a VLAN or for another host");
	return lldp_frame_read(frame, size, ret, err);
}

bool lldp_socket_overflowed(int fd)
{
	struct tpacket_stats counts = { 0 };
	socklen_t size = sizeof(counts);

	return getsockopt(fd, SOL_PACKET, PACKET_STATISTICS, &counts, &size) == 0 && counts.tp_drops > 0;
}
