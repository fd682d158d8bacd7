/* What neighbours and gateways send while a path is verified. The first byte says which packet follows. */
#include <net/ethernet.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/param.h>

#include "nic/echo_socket.h"
#include "nic/neighbor_packet.h"
#include "tests/fuzz/fuzz.h"

#define ECHO_ID 0x5858 /* "XX" */

static bool read_claim(uint16_t protocol, size_t address_size, struct bytes input)
{
	struct neighbor_packet packet = { protocol, .size = MIN(input.size, NEIGHBOR_PACKET_MAX) };
	struct neighbor_claim claim, again;

	memcpy(packet.data, input.data, packet.size);
	if (!neighbor_claim_read(&packet, address_size, &claim))
		return false;
	PROMISE(claim.address.family == (protocol == ETHERTYPE_ARP ? AF_INET : AF_INET6));
	PROMISE(claim.holder.size == address_size || !claim.holder.size);

	/* ASan does not see a read that is past the packet and within its buffer. */
	memset(packet.data + packet.size, 0xff, sizeof(packet.data) - packet.size);
	PROMISE(neighbor_claim_read(&packet, address_size, &again));
	PROMISE(ip_compare(&claim.address, &again.address) == 0 && claim.holder.size == again.holder.size &&
		memcmp(claim.holder.bytes, again.holder.bytes, claim.holder.size) == 0);
	return true;
}

static bool read_echo(int family, struct bytes input)
{
	const struct echo_socket echo = { .to.family = family, .id = ECHO_ID };
	int size = echo_reply_read(&echo, (const uint8_t *)input.data, input.size);

	PROMISE(size == 0 || (size >= ECHO_SIZE_MIN && size <= UINT16_MAX));
	return size > 0;
}

/* A capital letter stands for IPoIB. */
static bool read_any(char kind, struct bytes packet)
{
	switch (kind) {
	case 'a':
	case 'A':
		return read_claim(ETHERTYPE_ARP, kind == 'a' ? ETH_ALEN : LINK_ADDRESS_BYTES, packet);
	case 'n':
	case 'N':
		return read_claim(ETHERTYPE_IPV6, kind == 'n' ? ETH_ALEN : LINK_ADDRESS_BYTES, packet);
	default:
		return read_echo(kind == '4' ? AF_INET : AF_INET6, packet);
	}
}

int fuzz_path(struct bytes input, struct error *err)
{
	if (input.size && read_any(input.data[0], (struct bytes){ input.data + 1, input.size - 1 }))
		return 0;
	return error_set(err, -ENOMSG, "it is no answer");
}
