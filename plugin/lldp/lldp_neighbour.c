#include "plugin/lldp/lldp_neighbour.h"

#include <fnmatch.h>
#include <string.h>
#include <sys/param.h>

#include "base/text.h"

#define ATTRIBUTE_BYTES 64
#define HASH_BYTES 9                      /* "~" and eight digits */
#define LLDPDS_REPLACEMENT "\xef\xbf\xbd" /* U+FFFD, for each byte that is not UTF-8 */

void lldp_text_set(char text[LLDP_TEXT_SIZE], const void *bytes, size_t size)
{
	size = MIN(size, LLDP_TEXT_SIZE - 1);
	memcpy(text, bytes, size);
	text[size] = '\0';
	text_sanitize(text_trim(text));
	/* A switch must have one name from both sources. */
	for (char *at = text; (at = strstr(at, LLDPDS_REPLACEMENT));) {
		const char *rest = at + strlen(LLDPDS_REPLACEMENT);

		*at++ = '?';
		memmove(at, rest, strlen(rest) + 1);
	}
}

bool lldp_neighbour_complete(struct lldp_neighbour *neighbour, bool port_id_is_name)
{
	if (!*neighbour->name)
		memcpy(neighbour->name, neighbour->chassis_id, LLDP_TEXT_SIZE);
	if (port_id_is_name || !*neighbour->port)
		memcpy(neighbour->port, neighbour->port_id, LLDP_TEXT_SIZE);
	return *neighbour->chassis_id && *neighbour->port_id;
}

char *lldp_text_shorten(const char *text)
{
	int kept = ATTRIBUTE_BYTES - HASH_BYTES;

	if (strlen(text) <= ATTRIBUTE_BYTES)
		return xstrdup(text);
	while (((unsigned char)text[kept] & 0xc0) == 0x80)
		kept--; /* to the start of a character */
	return xasprintf("%.*s~%08x", kept, text, (unsigned)text_hash(text));
}

bool lldp_neighbour_matches(const struct lldp_neighbour *neighbour, const char *pattern)
{
	return !pattern || fnmatch(pattern, neighbour->name, 0) == 0;
}
