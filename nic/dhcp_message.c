#include "nic/dhcp_message.h"

#include <net/if_arp.h>
#include <string.h>
#include <sys/param.h>

#include "base/address.h"
#include "base/json.h"
#include "base/text.h"

#define COOKIE 0x63825363
#define BOOTP_SIZE 300 /* Some relays drop what is shorter. */
#define FLAG_BROADCAST 0x8000
#define PACKET_MIN 576
#define SHORTEST_SUBNET 8 /* A wider one would draw the pod's other traffic to the link. */

enum { OP_QUERY = 1, OP_REPLY };

enum dhcp_code {
	CODE_PAD = 0,
	CODE_MASK = 1,
	CODE_ROUTER = 3,
	CODE_WANTED = 50,
	CODE_LEASE_TIME = 51,
	CODE_OVERLOAD = 52,
	CODE_TYPE = 53,
	CODE_SERVER = 54,
	CODE_PARAMETERS = 55,
	CODE_MESSAGE = 56,
	CODE_MAX_SIZE = 57,
	CODE_T1 = 58,
	CODE_T2 = 59,
	CODE_CLIENT_ID = 61,
	CODE_ROUTES = 121,
	CODE_END = 255,
};

struct bootp_header {
	uint8_t op, hardware_type, hardware_size, hops;
	uint32_t xid;
	uint16_t seconds, flags;
	in_addr_t client, yours, next_server, relay;
	uint8_t hardware[16], server_name[64], file[128];
	uint32_t cookie;
};

in_addr_t dhcp_address(const char *text)
{
	in_addr_t address = 0;
	struct ip ip;

	if (text && ip_parse(text, &ip) == 0 && ip.family == AF_INET)
		memcpy(&address, ip.bytes, sizeof(address));
	return address;
}

static uint8_t *put(uint8_t *at, enum dhcp_code code, const void *value, size_t size)
{
	*at++ = code;
	*at++ = size;
	return mempcpy(at, value, size);
}

/* The first byte is a hardware type, or 0 for what is no hardware address. */
static uint8_t *put_client_id(uint8_t *at, const char *text)
{
	uint8_t id[UINT8_MAX] = { ARPHRD_ETHER };
	size_t size = strnlen(text, sizeof(id) - 1);

	if (hwaddr_parse(text, id + 1, ETH_ALEN) == 0)
		return put(at, CODE_CLIENT_ID, id, 1 + ETH_ALEN);
	id[0] = 0;
	memcpy(id + 1, text, size);
	return put(at, CODE_CLIENT_ID, id, 1 + size);
}

size_t dhcp_query_write(const struct dhcp_query *query, uint8_t ret[static DHCP_QUERY_MAX])
{
	/* RFC 3442 wants the routes ahead of the router. */
	static const uint8_t parameters[] = { CODE_MASK,       CODE_ROUTES, CODE_ROUTER,
					      CODE_LEASE_TIME, CODE_T1,     CODE_T2 };
	struct bootp_header header = { .op = OP_QUERY,
				       .hardware_type = ARPHRD_ETHER,
				       .hardware_size = ETH_ALEN,
				       .xid = query->xid,
				       .seconds = htons(MIN(query->seconds, UINT16_MAX)),
				       .flags = htons(query->wants_broadcast ? FLAG_BROADCAST : 0),
				       .client = query->own,
				       .cookie = htonl(COOKIE) };
	const uint16_t max_size = htons(MAX(MIN(query->mtu, DHCP_PACKET_MAX), PACKET_MIN));
	const uint8_t type = query->type;

	memcpy(header.hardware, query->mac, ETH_ALEN);
	memset(ret, CODE_PAD, DHCP_QUERY_MAX);

	uint8_t *at = mempcpy(ret, &header, sizeof(header));
	at = put(at, CODE_TYPE, &type, sizeof(type));
	at = put_client_id(at, query->client_id);
	if (query->wanted)
		at = put(at, CODE_WANTED, &query->wanted, sizeof(query->wanted));
	if (query->server)
		at = put(at, CODE_SERVER, &query->server, sizeof(query->server));
	if (query->type == DHCP_DISCOVER || query->type == DHCP_REQUEST) {
		at = put(at, CODE_MAX_SIZE, &max_size, sizeof(max_size));
		at = put(at, CODE_PARAMETERS, parameters, sizeof(parameters));
	}
	*at++ = CODE_END;
	return MAX(at - ret, BOOTP_SIZE);
}

struct option_area {
	const uint8_t *data;
	size_t size;
};

/* The places where a reply has options, in the order in which their parts join (RFC 3396). */
struct option_areas {
	struct option_area items[3];
	size_t count;
};

struct option_value {
	uint8_t data[DHCP_PACKET_MAX]; /* No reply that is read is longer. */
	size_t size;
};

/* Joins all the parts of an option. Returns false if any option runs past the end of its area. */
static bool gather(const struct option_areas *areas, enum dhcp_code code, struct option_value *ret)
{
	ret->size = 0;
	for (const struct option_area *area = areas->items; area < areas->items + areas->count; area++) {
		const uint8_t *at = area->data, *end = at + area->size;

		while (at < end && *at != CODE_END) {
			uint8_t found = *at++;

			if (found == CODE_PAD)
				continue;
			if (at == end || *at >= end - at)
				return false;
			if (found == code) {
				memcpy(ret->data + ret->size, at + 1, *at);
				ret->size += *at;
			}
			at += 1 + *at;
		}
	}
	return true;
}

static uint32_t number_in(const uint8_t *bytes, size_t size)
{
	uint32_t number = 0;

	for (size_t i = 0; i < size; i++)
		number = number << 8 | bytes[i];
	return number;
}

/* The first value of that size, since the router is one of a list and some servers repeat an option; or 0. */
static uint32_t number_of(const struct option_areas *areas, enum dhcp_code code, size_t size)
{
	struct option_value value;

	if (!gather(areas, code, &value) || value.size == 0 || value.size % size)
		return 0;
	return number_in(value.data, size);
}

static struct ip ip_of(uint32_t address, unsigned prefix)
{
	return (struct ip){ AF_INET, prefix, { address >> 24, address >> 16, address >> 8, address } };
}

static char *text_of(uint32_t address)
{
	const struct ip ip = ip_of(address, 32);

	return xstrdup(ip_text(&ip).text);
}

static uint32_t mask_of(unsigned prefix)
{
	return prefix ? UINT32_MAX << (32 - prefix) : 0;
}

static bool is_unicast(uint32_t address)
{
	return address >> 24 != 0 && address >> 24 != IN_LOOPBACKNET && !IN_MULTICAST(address) &&
	       address != INADDR_BROADCAST;
}

/* The leased address, in host order. */
struct leased {
	uint32_t address, mask;
};

static bool is_in_subnet(struct leased own, uint32_t address)
{
	return (address & own.mask) == (own.address & own.mask);
}

static bool can_be_a_host(struct leased own, uint32_t address)
{
	uint32_t host = address & ~own.mask;

	return is_unicast(address) &&
	       (!is_in_subnet(own, address) || ~own.mask <= 1 || (host != 0 && host != ~own.mask));
}

static void add_route(struct dhcp_lease *lease, struct ip destination, uint32_t gateway)
{
	AUTO_FREE char *via = gateway ? text_of(gateway) : NULL;
	json_auto_t *route = json_pack("{ss ss*}", "destination", ip_cidr(&destination).text, "gateway", via);
	const json_t *other;
	size_t i;

	json_array_foreach(lease->routes, i, other)
		if (json_equal(other, route))
			return;
	lease->routes = lease->routes ?: json_array();
	json_array_append(lease->routes, route);
}

/* A gateway of 0, or the link's own address, says that the destination is on the link. So is a gateway that
 * lies outside the subnet. */
static int learn_route(struct dhcp_lease *lease, struct leased own, struct ip destination, uint32_t gateway,
		       struct error *err)
{
	if (gateway == own.address)
		gateway = 0;
	if (gateway && !can_be_a_host(own, gateway)) {
		AUTO_FREE char *text = text_of(gateway);

		return error_set(err, -EBADMSG, "has the gateway %s, which no host can be", text);
	}
	if (gateway && !is_in_subnet(own, gateway))
		add_route(lease, ip_of(gateway, 32), 0);
	if (destination.prefix > 0 || !gateway)
		add_route(lease, destination, gateway);
	else if (!lease->gateway)
		lease->gateway = text_of(gateway);
	return 0;
}

/* RFC 3442: a prefix length, as many bytes of the destination as that covers, and the gateway. */
static int read_routes(const struct option_areas *areas, struct leased own, struct dhcp_lease *lease,
		       struct error *err)
{
	uint32_t router = number_of(areas, CODE_ROUTER, sizeof(router));
	struct option_value value;
	int rc = 0;

	if (!gather(areas, CODE_ROUTES, &value) || value.size == 0)
		return router ? learn_route(lease, own, ip_of(0, 0), router, err) : 0;
	for (size_t at = 0; rc == 0 && at < value.size;) {
		struct ip destination = ip_of(0, value.data[at++]);
		size_t size = howmany(destination.prefix, 8);

		if (destination.prefix > 32 || value.size - at < size + sizeof(router))
			return error_set(err, -EBADMSG, "has classless routes (option 121) that are garbled");
		memcpy(destination.bytes, value.data + at, size);
		rc = learn_route(lease, own, ip_network(&destination),
				 number_in(value.data + at + size, sizeof(router)), err);
		at += size + sizeof(router);
	}
	return rc;
}

static int read_times(const struct option_areas *areas, struct dhcp_lease *lease, struct error *err)
{
	long long t1 = 1000LL * number_of(areas, CODE_T1, 4), t2 = 1000LL * number_of(areas, CODE_T2, 4);

	lease->expires_at = 1000LL * number_of(areas, CODE_LEASE_TIME, 4);
	if (!lease->expires_at)
		return error_set(err, -EBADMSG, "has no lease time");
	lease->rebind_at = t2 && t2 < lease->expires_at ? t2 : lease->expires_at / 8 * 7;
	lease->renew_at = t1 && t1 <= lease->rebind_at ? t1 : MIN(lease->expires_at / 2, lease->rebind_at);
	return 0;
}

static int read_lease(const struct option_areas *areas, uint32_t address, struct dhcp_lease *lease,
		      struct error *err)
{
	const struct leased own = { address, number_of(areas, CODE_MASK, sizeof(own.mask)) };
	const struct ip ip = ip_of(address, __builtin_popcount(own.mask));

	if (ip.prefix < SHORTEST_SUBNET || own.mask != mask_of(ip.prefix))
		return error_set(err, -EBADMSG, "has no subnet mask between /%d and /32", SHORTEST_SUBNET);
	if (!can_be_a_host(own, address))
		return error_set(err, -EBADMSG, "has the address %s, which no host can have",
				 ip_cidr(&ip).text);
	lease->address = xstrdup(ip_cidr(&ip).text);

	int rc = read_times(areas, lease, err);
	return rc ?: read_routes(areas, own, lease, err);
}

void dhcp_reply_clear(struct dhcp_reply *reply)
{
	dhcp_lease_clear(&reply->lease);
}

int dhcp_reply_read(const uint8_t *data, size_t size, uint32_t xid, struct dhcp_reply *ret, struct error *err)
{
	struct bootp_header header = { 0 };
	struct option_value message;

	if (size >= sizeof(header))
		memcpy(&header, data, sizeof(header));
	if (header.op != OP_REPLY || header.xid != xid || header.cookie != htonl(COOKIE))
		return error_set(err, -ENOMSG, "is no answer to this client");
	if (size > DHCP_PACKET_MAX)
		return error_set(err, -EBADMSG, "has more than %d bytes", DHCP_PACKET_MAX);

	struct option_areas areas = { { { data + sizeof(header), size - sizeof(header) } }, 1 };
	uint32_t overload = number_of(&areas, CODE_OVERLOAD, 1);
	if (overload & 1)
		areas.items[areas.count++] = (struct option_area){ header.file, sizeof(header.file) };
	if (overload & 2)
		areas.items[areas.count++] =
			(struct option_area){ header.server_name, sizeof(header.server_name) };
	if (!gather(&areas, CODE_MESSAGE, &message))
		return error_set(err, -EBADMSG, "has an option that is cut short");

	size_t length = MIN(message.size, sizeof(ret->message) - 1);
	memcpy(ret->message, message.data, length);
	ret->message[length] = '\0';
	text_sanitize(ret->message);

	uint32_t server = number_of(&areas, CODE_SERVER, sizeof(server));
	ret->type = number_of(&areas, CODE_TYPE, 1);
	if (ret->type != DHCP_OFFER && ret->type != DHCP_ACK && ret->type != DHCP_NAK)
		return error_set(err, -EBADMSG, "is no offer, acknowledgement or refusal");
	if (!is_unicast(server))
		return error_set(err, -EBADMSG, "does not name its server");
	ret->lease.server = text_of(server);
	return ret->type == DHCP_NAK ? 0 : read_lease(&areas, ntohl(header.yours), &ret->lease, err);
}
