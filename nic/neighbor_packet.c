#include "nic/neighbor_packet.h"

#include <net/ethernet.h>
#include <net/if_arp.h>
#include <netinet/icmp6.h>
#include <netinet/ip6.h>
#include <string.h>

#include "base/checksum.h"

#define NOT_FORWARDED 255 /* the hop limit that proves a packet to be from this link */
#define OPTION_UNIT 8

struct link_address link_address_of(const char *text)
{
	struct link_address address = { .size = (strlen(text) + 1) / 3 };

	if (address.size > sizeof(address.bytes) || hwaddr_parse(text, address.bytes, address.size) < 0)
		address.size = 0;
	return address;
}

/* An option ends in the address, and any padding comes before that. */
static size_t option_size(size_t address_size)
{
	return (sizeof(struct nd_opt_hdr) + address_size + OPTION_UNIT - 1) / OPTION_UNIT * OPTION_UNIT;
}

static void write_arp(struct neighbor_packet *packet, const struct link *link, const struct ip *target,
		      const struct ip *from)
{
	const struct link_address own = link_address_of(link->mac);
	const struct arphdr header = { htons(link->type), htons(ETHERTYPE_IP), own.size, ip_size(target),
				       htons(ARPOP_REQUEST) };

	packet->protocol = ETHERTYPE_ARP;
	packet->size = sizeof(header) + 2 * (own.size + header.ar_pln);
	memcpy(mempcpy(packet->data, &header, sizeof(header)), own.bytes, own.size);
	if (from && from != target)
		memcpy(packet->data + sizeof(header) + own.size, from->bytes, header.ar_pln);
	memcpy(packet->data + packet->size - header.ar_pln, target->bytes, header.ar_pln);
}

/* As RFC 4291 and 4391 make it of a MAC, and of the GUID in which an IPoIB address ends. */
static struct in6_addr link_local(const struct link_address *own)
{
	struct in6_addr address = { .s6_addr = { 0xfe, 0x80, [11] = 0xff, 0xfe } };

	if (own->size == ETH_ALEN) {
		memcpy(address.s6_addr + 8, own->bytes, 3);
		memcpy(address.s6_addr + 13, own->bytes + 3, 3);
	} else {
		memcpy(address.s6_addr + 8, own->bytes + sizeof(own->bytes) - 8, 8);
	}
	address.s6_addr[8] ^= 2;
	return address;
}

/* A question from no address would make a gateway that is just starting give its own up. */
static void write_solicitation(struct neighbor_packet *packet, const struct link *link,
			       const struct ip *target, const struct ip *from)
{
	const struct link_address own = link_address_of(link->mac);
	size_t option = from == target ? 0 : option_size(own.size);
	struct {
		struct ip6_hdr ip;
		struct nd_neighbor_solicit question;
		uint8_t option[OPTION_UNIT + LINK_ADDRESS_BYTES];
	} whole = { .ip.ip6_dst.s6_addr = { 0xff, 0x02, [11] = 1, 0xff },
		    .question.nd_ns_type = ND_NEIGHBOR_SOLICIT,
		    .option = { ND_OPT_SOURCE_LINKADDR, option / OPTION_UNIT } };
	uint8_t *group = whole.ip.ip6_dst.s6_addr;

	memcpy(&whole.question.nd_ns_target, target->bytes, sizeof(target->bytes));
	memcpy(group + 13, target->bytes + 13, 3);
	if (option) {
		whole.ip.ip6_src = link_local(&own);
		if (from)
			memcpy(&whole.ip.ip6_src, from->bytes, sizeof(from->bytes));
		memcpy(whole.option + option - own.size, own.bytes, own.size);
	}
	packet->protocol = ETHERTYPE_IPV6;
	packet->size = sizeof(whole.ip) + sizeof(whole.question) + option;

	/* With only these members set, the IP header sums as the pseudo-header does. */
	whole.ip.ip6_plen = htons(packet->size - sizeof(whole.ip));
	whole.ip.ip6_hlim = IPPROTO_ICMPV6;
	whole.question.nd_ns_cksum = internet_checksum(&whole, packet->size);
	whole.ip.ip6_vfc = 6 << 4;
	whole.ip.ip6_nxt = IPPROTO_ICMPV6;
	whole.ip.ip6_hlim = NOT_FORWARDED;
	memcpy(packet->data, &whole, packet->size);
	/* IPoIB keeps to its broadcast group, since any other would have to be joined first. */
	if (own.size == ETH_ALEN)
		packet->to =
			(struct link_address){ { 0x33, 0x33, group[12], group[13], group[14], group[15] },
					       ETH_ALEN };
}

struct neighbor_packet neighbor_question(const struct link *link, const struct ip *target,
					 const struct ip *from)
{
	struct neighbor_packet packet = { .to = link_address_of(link->broadcast) };

	if (target->family == AF_INET)
		write_arp(&packet, link, target, from);
	else
		write_solicitation(&packet, link, target, from);
	return packet;
}

/* A request names its sender just as a reply does. */
static bool read_arp(const struct neighbor_packet *packet, size_t address_size, struct neighbor_claim *ret)
{
	const uint8_t *sender = packet->data + sizeof(struct arphdr);
	struct arphdr header;

	memcpy(&header, packet->data, sizeof(header));
	if (packet->size < sizeof(header) + 2 * (address_size + sizeof(in_addr_t)) ||
	    header.ar_pro != htons(ETHERTYPE_IP) || header.ar_hln != address_size ||
	    header.ar_pln != sizeof(in_addr_t) ||
	    (header.ar_op != htons(ARPOP_REQUEST) && header.ar_op != htons(ARPOP_REPLY)))
		return false;
	*ret = (struct neighbor_claim){ { AF_INET, .prefix = 32 }, { .size = address_size } };
	memcpy(ret->holder.bytes, sender, address_size);
	memcpy(ret->address.bytes, sender + address_size, sizeof(in_addr_t));
	return true;
}

static bool read_advertisement(const struct neighbor_packet *packet, size_t address_size,
			       struct neighbor_claim *ret)
{
	struct {
		struct ip6_hdr ip;
		struct nd_neighbor_advert answer;
	} head;

	memcpy(&head, packet->data, sizeof(head));
	if (packet->size < sizeof(head) || head.ip.ip6_nxt != IPPROTO_ICMPV6 ||
	    head.ip.ip6_hlim != NOT_FORWARDED || head.answer.nd_na_type != ND_NEIGHBOR_ADVERT)
		return false;
	*ret = (struct neighbor_claim){ .address = { AF_INET6, .prefix = 128 } };
	memcpy(ret->address.bytes, &head.answer.nd_na_target, sizeof(ret->address.bytes));
	for (size_t at = sizeof(head), size; at + OPTION_UNIT <= packet->size; at += size) {
		size = (size_t)packet->data[at + 1] * OPTION_UNIT;
		if (size == 0 || at + size > packet->size)
			break;
		if (packet->data[at] == ND_OPT_TARGET_LINKADDR && size == option_size(address_size)) {
			ret->holder.size = address_size;
			memcpy(ret->holder.bytes, packet->data + at + size - address_size, address_size);
		}
	}
	return true;
}

bool neighbor_claim_read(const struct neighbor_packet *packet, size_t address_size,
			 struct neighbor_claim *ret)
{
	if (packet->protocol == ETHERTYPE_ARP)
		return read_arp(packet, address_size, ret);
	return packet->protocol == ETHERTYPE_IPV6 && read_advertisement(packet, address_size, ret);
}
