#include "plugin/apiserver/stream.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/apiserver/transfer.h"

/* Above the 3 MiB that the API server accepts for an object. */
#define EVENT_LIMIT (4 * 1024 * 1024)
#define VALUES_LIMIT 65536 /* in one object; the largest slice has a tenth of that */

struct cursor {
	const char *at, *end;
};

static bool skip(struct cursor *cursor, char mark)
{
	while (cursor->at < cursor->end && isspace((unsigned char)*cursor->at))
		cursor->at++;
	if (cursor->at == cursor->end || *cursor->at != mark)
		return false;
	cursor->at++;
	return true;
}

static bool is_at(const struct cursor *cursor, const char *marks)
{
	return cursor->at < cursor->end && *cursor->at && strchr(marks, *cursor->at);
}

/* Moves to the mark that ends a key or a value, without parsing or checking it. Returns an upper bound
 * of the values passed. */
static size_t pass_value(struct cursor *cursor)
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
static size_t keep_members(struct cursor text, const char *const *keys, char *out)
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
			skip(&text, ',');
		} else if (*start == '}' && after_comma) {
			out[size - 1] = '}';
		} else if (!after_comma || !isspace((unsigned char)*start)) {
			memcpy(out + size, start, length);
			size += length;
		}
	}
	return size;
}

static int parse_value(struct cursor text, const char *const *keys, json_t **ret, struct error *err)
{
	AUTO_FREE char *kept = keys ? xcalloc(text.end - text.at + 1, 1) : NULL;
	json_error_t problem;

	if (kept)
		text = (struct cursor){ kept, kept + keep_members(text, keys, kept) };

	/* Counted first, since jansson takes up to 80 times the memory of the text. */
	struct cursor ahead = text;
	if (pass_value(&ahead) > VALUES_LIMIT)
		return error_set(err, -EFBIG, "the object is past the limit of %d values", VALUES_LIMIT);

	/* A tenant's parameters may hold "\u0000"; it is for their parser to refuse. */
	*ret = json_loadb(text.at, text.end - text.at, JSON_DECODE_ANY | JSON_ALLOW_NUL, &problem);
	return *ret ? 0
		    : error_set(err, -EPROTO, "the API server's reply is not JSON that can be read: %s",
				problem.text);
}

int object_parse(const char *text, size_t size, const char *const *keys, json_t **ret, struct error *err)
{
	json_auto_t *object = NULL;
	int rc = size ? parse_value((struct cursor){ text, text + size }, keys, &object, err) : 0;

	if (rc < 0)
		return rc;
	if (!json_is_object(object))
		return error_set(err, -EPROTO, "the API server's reply is not a JSON object");
	*ret = TAKE(object);
	return 0;
}

struct list {
	struct cursor cursor;
	const char *const *keys;
	api_item_fn *on_item;
	void *context;
};

static int not_a_list(struct error *err)
{
	return error_set(err, -EPROTO, "the API server's reply is not a JSON list");
}

static int next_value(struct cursor *cursor, const char *const *keys, json_t **ret, struct error *err)
{
	const char *start = cursor->at;

	pass_value(cursor);
	return parse_value((struct cursor){ start, cursor->at }, keys, ret, err);
}

/* After the opening bracket. */
static int read_items(struct list *list, struct error *err)
{
	if (skip(&list->cursor, ']'))
		return 0;
	do {
		json_auto_t *item = NULL;
		int rc = next_value(&list->cursor, list->keys, &item, err);

		if (!json_is_object(item))
			return rc ?: not_a_list(err);
		list->on_item(list->context, item);
	} while (skip(&list->cursor, ','));
	return skip(&list->cursor, ']') ? 0 : not_a_list(err);
}

/* Collects the members other than the items in rest. */
static int read_list(struct list *list, json_t *rest, struct error *err)
{
	struct cursor *cursor = &list->cursor;

	if (!skip(cursor, '{'))
		return not_a_list(err);
	do {
		json_auto_t *key = NULL;
		json_auto_t *value = NULL;
		int rc = next_value(cursor, NULL, &key, err);

		if (!json_is_string(key) || !skip(cursor, ':'))
			return rc ?: not_a_list(err);
		if (text_equal(json_string_value(key), "items") && skip(cursor, '['))
			rc = read_items(list, err);
		else
			rc = next_value(cursor, NULL, &value, err);
		if (rc < 0)
			return rc;
		if (value)
			json_object_set(rest, json_string_value(key), value);
	} while (skip(cursor, ','));
	return skip(cursor, '}') ? 0 : not_a_list(err);
}

int list_parse(const char *text, size_t size, const char *const *keys, api_item_fn *on_item, void *context,
	       char **ret_version, struct error *err)
{
	json_auto_t *rest = json_object();
	int rc = size ? read_list(&(struct list){ { text, text + size }, keys, on_item, context }, rest, err)
		      : not_a_list(err);

	if (rc < 0)
		return rc;

	const char *version = json_text_at(rest, "metadata.resourceVersion");
	if (!version) /* 1.31.0 misnames the key in lists of slices. */
		version = json_text_at(rest, "listMeta.resourceVersion");
	if (!version)
		return error_set(err, -EPROTO, "the API server's list has no resourceVersion");
	*ret_version = xstrdup(version);
	return 0;
}

static int handle_line(struct watch_stream *stream, struct error *err)
{
	json_auto_t *event = NULL;
	int rc = object_parse(stream->line, stream->length, NULL, &event, err);

	if (rc < 0)
		return error_wrap(err, rc, "read a watch event");

	const json_t *object = json_at(event, "object");
	const char *type = json_text_at(event, "type");
	const char *version = json_text_at(object, "metadata.resourceVersion");
	bool deleted = text_equal(type, "DELETED");

	if (text_equal(type, "ERROR"))
		return api_status_error(json_int_at(object, "code", 500), object, NULL, err);
	if (!type || !version)
		return error_set(err, -EPROTO, "the API server sent a line that is not a watch event");

	free(stream->version);
	stream->version = xstrdup(version);
	if (deleted || text_equal(type, "ADDED") || text_equal(type, "MODIFIED"))
		stream->on_event(stream->context, object, deleted);
	return 0;
}

int watch_stream_feed(struct watch_stream *stream, const char *data, size_t size, struct error *err)
{
	while (size > 0) {
		const char *end = memchr(data, '\n', size);
		size_t part = end ? (size_t)(end - data) + 1 : size;

		if (part > EVENT_LIMIT - stream->length)
			return error_set(err, -EFBIG, "a watch event is over %d MiB", EVENT_LIMIT >> 20);
		stream->line = xreallocarray(stream->line, stream->length + part, 1);
		memcpy(stream->line + stream->length, data, part);
		stream->length += part;
		data += part;
		size -= part;
		if (!end)
			break;

		int rc = stream->length > strlen("\r\n") ? handle_line(stream, err) : 0;
		watch_stream_drop_line(stream);
		if (rc < 0)
			return rc;
	}
	return 0;
}

void watch_stream_drop_line(struct watch_stream *stream)
{
	free(TAKE(stream->line));
	stream->length = 0;
}

void watch_stream_clear(struct watch_stream *stream)
{
	watch_stream_drop_line(stream);
	free(TAKE(stream->version));
}
