/* IP addresses with a prefix length, and hardware addresses. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct ip {
	int family;        /* AF_INET or AF_INET6 */
	unsigned prefix;   /* the full length if the text gave none */
	uint8_t bytes[16]; /* network order; IPv4 uses the first four */
};

/* Returned by value, so that ip_text(&ip).text can stand in an argument list. */
struct address_text {
	char text[100];
};

/* "192.0.2.7" or "192.0.2.7/24", and likewise IPv6. Returns 0 or -EINVAL. */
int ip_parse(const char *text, struct ip *ret);
struct address_text ip_text(const struct ip *ip); /* without the prefix length */
struct address_text ip_cidr(const struct ip *ip); /* with it */

size_t ip_size(const struct ip *ip);       /* 4 or 16 */
struct ip ip_network(const struct ip *ip); /* host bits cleared */
struct ip ip_last(const struct ip *ip);    /* host bits set */
bool ip_contains(const struct ip *network, const struct ip *ip);
int ip_compare(const struct ip *a, const struct ip *b); /* by family, then address */
struct ip ip_add(const struct ip *ip, uint64_t offset); /* wraps around */
struct ip ip_before(const struct ip *ip);               /* likewise */
bool ip_is_zero(const struct ip *ip);                   /* 0.0.0.0 or :: */
bool ip_is_ipv6_link_local(const struct ip *ip);

/* Exactly size hex pairs with ':' (or '-') between them: a MAC, a GUID. Returns 0 or -EINVAL. */
int hwaddr_parse(const char *text, uint8_t *ret, size_t size);
struct address_text hwaddr_text(const uint8_t *bytes, size_t size); /* at most 32 bytes */
