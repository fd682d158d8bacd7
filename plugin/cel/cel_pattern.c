#include "plugin/cel/cel_pattern.h"

#include <ctype.h>
#include <regex.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

#define LENGTH_MAX 256
/* The C library copies what is repeated, so nested repeats grow exponentially. */
#define REPEATS_MAX 8
#define COUNTED_MAX 64

struct cel_pattern {
	regex_t compiled;
};

/* Where bytes and characters, and the two kinds of line end, make no difference. */
static bool is_short_ascii(const char *text)
{
	size_t length = 0;

	while (isprint((unsigned char)text[length]))
		length++;
	return !text[length] && length <= LENGTH_MAX;
}

/* The length of the repeat at text, as in + or {2,4}; 0 if there is none that is cheap. */
static size_t repeat_length(const char *text, char repeated, long *counted)
{
	if (strchr("(|^$*+?}", repeated))
		return 0;
	if (*text != '{')
		return 1;

	size_t length = 1 + strspn(text + 1, "0123456789,");
	const char *comma = memchr(text, ',', length);

	if (repeated == ')' || !isdigit((unsigned char)text[1]) || text[length] != '}' || length > 6)
		return 0;
	*counted += strtol(comma && comma[1] != '}' ? comma + 1 : text + 1, NULL, 10);
	return *counted <= COUNTED_MAX ? length + 1 : 0;
}

/* The caller frees the result, or gets NULL. */
static char *translate(const char *text)
{
	AUTO_FREE char *posix = xstrdup("");
	int repeats = 0, depth = 0;
	long counted = 0;
	char last = '(';

	for (const char *at = text; *at;) {
		const char *instead = NULL;
		size_t length = 1;

		if (*at == '\\') {
			instead = at[1] == 'd' ? "[0-9]" : at[1] == 'w' ? "[0-9A-Za-z_]" : NULL;
			length = instead || (ispunct((unsigned char)at[1]) && !strchr("<>`'", at[1])) ? 2 : 0;
		} else if (*at == '[') {
			length = 1 + strcspn(at + 1, "[]\\");
			length = at[length] == ']' && length > 1U + (at[1] == '^') ? length + 1 : 0;
		} else if (strchr("*+?{", *at)) {
			length = ++repeats <= REPEATS_MAX ? repeat_length(at, last, &counted) : 0;
		}
		depth += (*at == '(') - (*at == ')');
		if (!length || depth < 0)
			return NULL;
		text_append(&posix, "", "%.*s", (int)(instead ? strlen(instead) : length), instead ?: at);
		last = *at == '\\' ? 'a' : at[length - 1];
		at += length;
	}
	return TAKE(posix);
}

struct cel_pattern *cel_pattern_new(const char *text)
{
	AUTO_FREE struct cel_pattern *pattern = xcalloc(1, sizeof(*pattern));
	AUTO_FREE char *posix = is_short_ascii(text) ? translate(text) : NULL;

	return posix && regcomp(&pattern->compiled, posix, REG_EXTENDED | REG_NOSUB) == 0 ? TAKE(pattern)
											  : NULL;
}

void cel_pattern_free(struct cel_pattern *pattern)
{
	if (pattern)
		regfree(&pattern->compiled);
	free(pattern);
}

struct cel_value cel_pattern_match(const struct cel_pattern *pattern, const char *text)
{
	if (!pattern || !is_short_ascii(text))
		return CEL_VALUE(CEL_UNSURE, .text = "matches() with such a pattern or text");
	return CEL_BOOLEAN(regexec(&pattern->compiled, text, 0, NULL, 0) == 0);
}
