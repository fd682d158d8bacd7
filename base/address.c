#include "base/address.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

size_t ip_size(const struct ip *ip)
{
	return ip->family == AF_INET ? 4 : 16;
}

int ip_parse(const char *text, struct ip *ret)
{
	struct ip ip = { .family = strchr(text, ':') ? AF_INET6 : AF_INET };
	long long prefix = (long long)ip_size(&ip) * 8;
	char copy[INET6_ADDRSTRLEN + 4];

	if (!text_copy(copy, sizeof(copy), text))
		return -EINVAL;

	char *slash = strchr(copy, '/');
	if (slash) {
		*slash = '\0';
		if (!isdigit((unsigned char)slash[1]) || text_to_int(slash + 1, 10, 0, prefix, &prefix) < 0)
			return -EINVAL;
	}
	if (inet_pton(ip.family, copy, ip.bytes) != 1)
		return -EINVAL;
	ip.prefix = prefix;
	*ret = ip;
	return 0;
}

struct address_text ip_text(const struct ip *ip)
{
	struct address_text out = { "" };

	inet_ntop(ip->family, ip->bytes, out.text, sizeof(out.text));
	return out;
}

struct address_text ip_cidr(const struct ip *ip)
{
	struct address_text out = ip_text(ip);
	size_t length = strlen(out.text);

	snprintf(out.text + length, sizeof(out.text) - length, "/%u", ip->prefix);
	return out;
}

static struct ip with_host_bits(const struct ip *ip, bool set)
{
	struct ip out = *ip;

	for (unsigned bit = ip->prefix; bit < ip_size(ip) * 8; bit++) {
		uint8_t mask = 0x80 >> bit % 8;

		out.bytes[bit / 8] = set ? out.bytes[bit / 8] | mask : out.bytes[bit / 8] & ~mask;
	}
	return out;
}

struct ip ip_network(const struct ip *ip)
{
	return with_host_bits(ip, false);
}

struct ip ip_last(const struct ip *ip)
{
	return with_host_bits(ip, true);
}

int ip_compare(const struct ip *a, const struct ip *b)
{
	return a->family != b->family ? a->family - b->family : memcmp(a->bytes, b->bytes, ip_size(a));
}

bool ip_contains(const struct ip *network, const struct ip *ip)
{
	struct ip first = ip_network(network), last = ip_last(network);

	return ip_compare(&first, ip) <= 0 && ip_compare(ip, &last) <= 0;
}

struct ip ip_add(const struct ip *ip, uint64_t offset)
{
	struct ip out = *ip;
	unsigned carry = 0;

	for (size_t i = ip_size(ip); i-- > 0; offset >>= 8) {
		carry += out.bytes[i] + (offset & 0xff);
		out.bytes[i] = carry & 0xff;
		carry >>= 8;
	}
	return out;
}

struct ip ip_before(const struct ip *ip)
{
	struct ip out = *ip;

	for (size_t i = ip_size(ip); i-- > 0 && out.bytes[i]-- == 0;)
		continue;
	return out;
}

bool ip_is_zero(const struct ip *ip)
{
	return memcmp(ip->bytes, (uint8_t[sizeof(ip->bytes)]){ 0 }, ip_size(ip)) == 0;
}

bool ip_is_ipv6_link_local(const struct ip *ip)
{
	return ip->family == AF_INET6 && ip->bytes[0] == 0xfe && (ip->bytes[1] & 0xc0) == 0x80;
}

int hwaddr_parse(const char *text, uint8_t *ret, size_t size)
{
	if (size == 0 || strlen(text) != size * 3 - 1)
		return -EINVAL;
	for (size_t i = 0; text[i]; i++) {
		if (i % 3 == 2 ? text[i] != ':' && text[i] != '-' : !isxdigit((unsigned char)text[i]))
			return -EINVAL;
	}
	for (size_t i = 0; i < size; i++)
		ret[i] = strtoul(text + i * 3, NULL, 16);
	return 0;
}

struct address_text hwaddr_text(const uint8_t *bytes, size_t size)
{
	struct address_text out = { "" };
	size_t length = 0;

	for (size_t i = 0; i < size && i < 32; i++)
		length += snprintf(out.text + length, sizeof(out.text) - length, i ? ":%02x" : "%02x",
				   bytes[i]);
	return out;
}
