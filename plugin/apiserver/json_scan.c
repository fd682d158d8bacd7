#include "plugin/apiserver/json_scan.h"

#include <ctype.h>
#include <string.h>

#define VALUES_LIMIT 65536 /* in one object; the largest slice has a tenth of that */

bool json_scan_skip(struct json_cursor *cursor, char mark)
{
	while (cursor->at < cursor->end && isspace((unsigned char)*cursor->at))
		cursor->at++;
	if (cursor->at == cursor->end || *cursor->at != mark)
		return false;
	cursor->at++;
	return true;
}

static bool is_at(const struct json_cursor *cursor, const char *marks)
{
	return cursor->at < cursor->end && *cursor->at && strchr(marks, *cursor->at);
}

/* Moves to the mark that ends a key or a value, without parsing or checking it. Returns an upper bound
 * of the values passed. */
static size_t pass_value(struct json_cursor *cursor)
{
	bool quoted = false;
	size_t depth = 0, count = 1;

	for (; cursor->at < cursor->end && (quoted || depth || !is_at(cursor, ",:]}")); cursor->at++) {
		char mark = *cursor->at;

		if (mark == '\\' && cursor->at + 1 < cursor->end)
			cursor->at++;
		else if (mark == '"')
			quoted = !quoted;
		else if (!quoted && (mark == '[' || mark == '{'))
			depth++;
		else if (!quoted && (mark == ']' || mark == '}'))
			depth--;
		count += !quoted && (mark == ',' || mark == '[' || mark == '{');
	}
	return count;
}

/* The text starts at a key's opening quote. */
static bool is_wanted(const char *const *keys, const char *text, size_t size)
{
	for (; *keys; keys++) {
		size_t length = strlen(*keys);

		if (size >= length + 2 && memcmp(text + 1, *keys, length) == 0 && text[length + 1] == '"')
			return true;
	}
	return false;
}

/* Copies the text to out, but for the members with other keys. Returns the size of the copy. */
static size_t keep_members(struct json_cursor text, const char *const *keys, char *out)
{
	size_t size = 0;

	while (text.at < text.end) {
		const char *start = text.at;
		bool after_comma = size && out[size - 1] == ',';

		if (*start == '"')
			pass_value(&text);
		else
			text.at++;

		size_t length = text.at - start;

		if (*start == '"' && is_at(&text, ":") && !is_wanted(keys, start, length)) {
			text.at++;
			pass_value(&text);
			json_scan_skip(&text, ',');
		} else if (*start == '}' && after_comma) {
			out[size - 1] = '}';
		} else if (!after_comma || !isspace((unsigned char)*start)) {
			memcpy(out + size, start, length);
			size += length;
		}
	}
	return size;
}

int json_scan_parse(struct json_cursor text, const char *const *keys, json_t **ret, struct error *err)
{
	AUTO_FREE char *kept = keys ? xcalloc(text.end - text.at + 1, 1) : NULL;
	json_error_t problem;

	if (kept)
		text = (struct json_cursor){ kept, kept + keep_members(text, keys, kept) };

	/* Counted first, since jansson takes up to 80 times the memory of the text. */
	struct json_cursor ahead = text;
	if (pass_value(&ahead) > VALUES_LIMIT)
		return error_set(err, -EFBIG, "the object is past the limit of %d values", VALUES_LIMIT);

	/* A tenant's parameters may hold "\u0000"; it is for their parser to refuse. */
	*ret = json_loadb(text.at, text.end - text.at, JSON_DECODE_ANY | JSON_ALLOW_NUL, &problem);
	return *ret ? 0
		    : error_set(err, -EPROTO, "the API server's reply is not JSON that can be read: %s",
				problem.text);
}

int json_scan_next(struct json_cursor *cursor, const char *const *keys, json_t **ret, struct error *err)
{
	const char *start = cursor->at;

	pass_value(cursor);
	return json_scan_parse((struct json_cursor){ start, cursor->at }, keys, ret, err);
}
