/* ARP and IPv6 neighbour discovery as bytes, on Ethernet and IPoIB. It touches nothing, and trusts no sender.
 */
#pragma once

#include "base/address.h"
#include "netlink/link.h"

#define NEIGHBOR_PACKET_MAX 128

struct link_address {
	uint8_t bytes[LINK_ADDRESS_BYTES];
	size_t size; /* 0 if it is unknown */
};

/* Of a link's mac or broadcast. */
struct link_address link_address_of(const char *text);

/* From the network header on. */
struct neighbor_packet {
	uint16_t protocol;      /* ETHERTYPE_ARP or ETHERTYPE_IPV6 */
	struct link_address to; /* only in a question */
	uint8_t data[NEIGHBOR_PACKET_MAX];
	size_t size;
};

/* Asks who has target. If from is NULL, it names none of the addresses that a claim gives, so that no
 * neighbour learns one. If from is target itself, it names no sender at all: that is the question of
 * duplicate address detection (RFC 5227 and 4862). */
struct neighbor_packet neighbor_question(const struct link *link, const struct ip *target,
					 const struct ip *from);

/* A host's word that it has an address. */
struct neighbor_claim {
	struct ip address;
	struct link_address holder;
};

/* Whether the packet makes one, on a link whose addresses have that size. */
bool neighbor_claim_read(const struct neighbor_packet *packet, size_t address_size,
			 struct neighbor_claim *ret);
