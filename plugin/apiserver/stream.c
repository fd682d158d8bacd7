#include "plugin/apiserver/stream.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/apiserver/transfer.h"

/* Above the 3 MiB that the API server accepts for an object. */
#define EVENT_LIMIT (4 * 1024 * 1024)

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

static json_t *next_value(struct cursor *cursor)
{
	json_error_t state;
	json_t *value = json_loadb(cursor->at, cursor->end - cursor->at,
				   JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, &state);

	if (value)
		cursor->at += state.position;
	return value;
}

/* After the opening bracket. */
static bool read_items(struct cursor *cursor, api_item_fn *on_item, void *context)
{
	if (skip(cursor, ']'))
		return true;
	do {
		json_auto_t *item = next_value(cursor);

		if (!json_is_object(item))
			return false;
		on_item(context, item);
	} while (skip(cursor, ','));
	return skip(cursor, ']');
}

/* Collects the members other than the items in rest. */
static bool read_list(struct cursor *cursor, api_item_fn *on_item, void *context, json_t *rest)
{
	if (!skip(cursor, '{'))
		return false;
	do {
		json_auto_t *key = next_value(cursor);

		if (!json_is_string(key) || !skip(cursor, ':'))
			return false;
		if (text_equal(json_string_value(key), "items") && skip(cursor, '[')) {
			if (!read_items(cursor, on_item, context))
				return false;
		} else if (json_object_set_new(rest, json_string_value(key), next_value(cursor)) < 0) {
			return false;
		}
	} while (skip(cursor, ','));
	return skip(cursor, '}');
}

int list_parse(const char *text, size_t size, api_item_fn *on_item, void *context, char **ret_version,
	       struct error *err)
{
	json_auto_t *rest = json_object();

	if (size == 0 || !read_list(&(struct cursor){ text, text + size }, on_item, context, rest))
		return error_set(err, -EPROTO, "the API server's reply is not a JSON list");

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
	json_auto_t *event = json_loadb(stream->line, stream->length, JSON_ALLOW_NUL, NULL);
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
