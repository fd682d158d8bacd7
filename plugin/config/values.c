#include "plugin/config/values.h"

#include <netinet/in.h>
#include <string.h>

#include "base/text.h"

bool value_made_of(const char *text, const char *set, size_t most)
{
	size_t length = strspn(text, set);

	return length > 0 && length <= most && !text[length];
}

bool value_is_printable(const char *text)
{
	AUTO_FREE char *clean = text_sanitize(xstrdup(text));

	return text_equal(clean, text);
}

const char *value_after_domain(const char *text, size_t domain_max)
{
	const char *slash = strchr(text, '/');

	if (!slash)
		return text;

	AUTO_FREE char *domain = xstrndup(text, slash - text);
	return strlen(domain) <= domain_max && text_is_dns_subdomain(domain) ? slash + 1 : NULL;
}

bool value_is_unicast(const struct ip *ip)
{
	struct in6_addr v6;

	if (ip->family == AF_INET) {
		bool multicast = (ip->bytes[0] & 0xf0) == 0xe0;

		return ip->bytes[0] != 0 && ip->bytes[0] != 127 && ip->bytes[0] != 255 && !multicast;
	}
	memcpy(&v6, ip->bytes, sizeof(v6));
	return !IN6_IS_ADDR_UNSPECIFIED(&v6) && !IN6_IS_ADDR_LOOPBACK(&v6) && !IN6_IS_ADDR_MULTICAST(&v6) &&
	       !IN6_IS_ADDR_V4MAPPED(&v6);
}

struct ip value_ip(const json_t *value)
{
	struct ip ip;

	return json_is_string(value) && ip_parse(json_string_value(value), &ip) == 0 ? ip : (struct ip){ 0 };
}

static json_t *parse_label(const char *text)
{
	return text_is_dns_label(text) ? json_string(text) : NULL;
}

static json_t *parse_host_ip(const char *text)
{
	struct ip ip;

	if (strchr(text, '/') || ip_parse(text, &ip) < 0 || !value_is_unicast(&ip))
		return NULL;
	return json_string(ip_text(&ip).text);
}

static json_t *parse_subnet(const char *text)
{
	struct ip ip;

	if (ip_parse(text, &ip) < 0)
		return NULL;

	struct ip network = ip_network(&ip);
	return ip_compare(&network, &ip) == 0 ? json_string(ip_cidr(&ip).text) : NULL;
}

const struct type value_label = {
	.read = schema_text,
	.parse = parse_label,
	.accepts = "at most 63 lower-case letters, digits and '-', with no '-' at either end",
};
const struct type value_host_ip = {
	.read = schema_text,
	.parse = parse_host_ip,
	.accepts = "a unicast address with no prefix length, such as 192.0.2.1 or 2001:db8::1",
};
const struct type value_subnet = {
	.read = schema_text,
	.parse = parse_subnet,
	.accepts = "a network with no host bits set, such as 192.0.2.0/24, 2001:db8::/64 or 0.0.0.0/0",
};

static bool parse_bound(char *text, json_int_t min, json_int_t max, long long *ret)
{
	bool hex = strncasecmp(text_trim(text), "0x", 2) == 0;

	return value_made_of(text + (hex ? 2 : 0), hex ? HEX_DIGITS : DIGITS, 18) &&
	       text_to_int(text, hex ? 16 : 10, min, max, ret) == 0;
}

bool ranges_parse(const char *text, json_int_t min, json_int_t max, json_t *ranges)
{
	AUTO_FREE char *copy = xstrdup(text);

	if (strlen(text) > 1024)
		return false;
	for (char *rest = copy, *end; (end = strsep(&rest, ","));) {
		char *start = strsep(&end, "-");
		long long first, last;

		if (!parse_bound(start, min, max, &first) || !parse_bound(end ?: start, first, max, &last))
			return false;
		json_array_append_new(ranges, json_pack("[II]", first, last));
	}
	return true;
}

bool ranges_contain(const json_t *ranges, json_int_t number)
{
	for (size_t i = 0; i < json_array_size(ranges); i++) {
		const json_t *range = json_array_get(ranges, i);

		if (json_integer_value(json_array_get(range, 0)) <= number &&
		    number <= json_integer_value(json_array_get(range, 1)))
			return true;
	}
	return false;
}
