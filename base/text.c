#include "base/text.h"

#include <ctype.h>
#include <errno.h>
#include <net/if.h>
#include <stdlib.h>
#include <string.h>

bool text_equal(const char *a, const char *b)
{
	return a && b ? strcmp(a, b) == 0 : a == b;
}

bool text_starts_with(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool text_ends_with(const char *text, const char *suffix)
{
	size_t length = strlen(text), tail = strlen(suffix);

	return length >= tail && strcmp(text + length - tail, suffix) == 0;
}

int text_position(const char *text, const char *const *names, size_t count)
{
	while (--count > 0 && !text_equal(names[count], text))
		;
	return (int)count;
}

bool text_copy(char *buffer, size_t size, const char *text)
{
	size_t length = strnlen(text, size - 1);

	memcpy(buffer, text, length);
	buffer[length] = '\0';
	return text[length] == '\0';
}

void text_append(char **text, const char *separator, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	AUTO_FREE char *item = xvasprintf(format, args);
	va_end(args);

	AUTO_FREE char *old = *text;
	*text = old ? xasprintf("%s%s%s", old, separator, item) : TAKE(item);
}

bool text_is_blank(const char *text)
{
	return !text || !text[strspn(text, " \t\r\n")];
}

char *text_lower(char *text)
{
	for (char *at = text; at && *at; at++)
		*at = (char)tolower((unsigned char)*at);
	return text;
}

char *text_as_variable(char *text, const char *separators)
{
	for (char *at = text; *at; at++)
		*at = strchr(separators, *at) ? '_' : (char)toupper((unsigned char)*at);
	return text;
}

char *text_trim(char *text)
{
	size_t start = 0, end = strlen(text);

	while (end > 0 && isspace((unsigned char)text[end - 1]))
		end--;
	while (start < end && isspace((unsigned char)text[start]))
		start++;
	memmove(text, text + start, end - start);
	text[end - start] = '\0';
	return text;
}

/* The length of the printable character at text, or 0 if there is none. */
static size_t printable_length(const unsigned char *text)
{
	static const uint32_t lowest[] = { [2] = 0xa0, [3] = 0x800, [4] = 0x10000 };

	if (text[0] < 0x80)
		return text[0] >= ' ' && text[0] != 0x7f;
	if (text[0] < 0xc0 || text[0] >= 0xf8)
		return 0;

	size_t length = text[0] >= 0xf0 ? 4 : text[0] >= 0xe0 ? 3 : 2;
	uint32_t point = text[0] & (0x7fU >> length);

	for (size_t i = 1; i < length; i++) {
		if ((text[i] & 0xc0) != 0x80)
			return 0;
		point = point << 6 | (text[i] & 0x3f);
	}
	bool surrogate = point >= 0xd800 && point <= 0xdfff;
	bool line_break = point == 0x2028 || point == 0x2029;

	return point < lowest[length] || point > 0x10ffff || surrogate || line_break ? 0 : length;
}

char *text_sanitize(char *text)
{
	for (char *at = text; *at;) {
		size_t length = printable_length((unsigned char *)at);

		if (length)
			at += length;
		else
			*at++ = '?';
	}
	return text;
}

int text_to_int(const char *text, int base, long long min, long long max, long long *ret)
{
	char *end;

	errno = 0;
	long long value = strtoll(text, &end, base);
	if (end == text || *end || isspace((unsigned char)*text))
		return -EINVAL;
	if (errno || value < min || value > max)
		return -ERANGE;
	*ret = value;
	return 0;
}

static size_t label_length(const char *text)
{
	size_t length = strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789-");

	return length && text[0] != '-' && text[length - 1] != '-' ? length : 0;
}

bool text_is_dns_label(const char *text)
{
	size_t length = label_length(text);

	return length && length <= 63 && !text[length];
}

bool text_is_dns_subdomain(const char *text)
{
	if (strlen(text) > 253)
		return false;
	for (size_t length; (length = label_length(text)); text += length + 1) {
		if (text[length] != '.')
			return !text[length];
	}
	return false;
}

bool text_is_ifname(const char *text)
{
	if (!*text || strlen(text) >= IFNAMSIZ || text_equal(text, ".") || text_equal(text, ".."))
		return false;
	for (const char *at = text; *at; at++) {
		if (!isgraph((unsigned char)*at) || strchr("/:%", *at))
			return false;
	}
	/* These would stand for every interface under /proc/sys/net. */
	return !text_equal(text, "all") && !text_equal(text, "default");
}

uint64_t text_hash(const char *text)
{
	uint64_t hash = 0xcbf29ce484222325;

	for (; *text; text++)
		hash = (hash ^ (unsigned char)*text) * 0x100000001b3;
	return hash;
}
