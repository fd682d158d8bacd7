#include "plugin/apiserver/stream.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/apiserver/json_scan.h"
#include "plugin/apiserver/transfer.h"

/* Above the 3 MiB that the API server accepts for an object. */
#define EVENT_LIMIT (4 * 1024 * 1024)

int object_parse(const char *text, size_t size, const char *const *keys, json_t **ret, struct error *err)
{
	json_auto_t *object = NULL;
	int rc = size ? json_scan_parse((struct json_cursor){ text, text + size }, keys, &object, err) : 0;

	if (rc < 0)
		return rc;
	if (!json_is_object(object))
		return error_set(err, -EPROTO, "the API server's reply is not a JSON object");
	*ret = TAKE(object);
	return 0;
}

struct list_reader {
	struct json_cursor cursor;
	const char *const *keys;
	api_item_fn *on_item;
	void *context;
};

static int not_a_list(struct error *err)
{
	return error_set(err, -EPROTO, "the API server's reply is not a JSON list");
}

/* After the opening bracket. */
static int read_items(struct list_reader *list, struct error *err)
{
	if (json_scan_skip(&list->cursor, ']'))
		return 0;
	do {
		json_auto_t *item = NULL;
		int rc = json_scan_next(&list->cursor, list->keys, &item, err);

		if (!json_is_object(item))
			return rc ?: not_a_list(err);
		list->on_item(list->context, item);
	} while (json_scan_skip(&list->cursor, ','));
	return json_scan_skip(&list->cursor, ']') ? 0 : not_a_list(err);
}

/* Collects the members other than the items in rest. */
static int read_list(struct list_reader *list, json_t *rest, struct error *err)
{
	struct json_cursor *cursor = &list->cursor;

	if (!json_scan_skip(cursor, '{'))
		return not_a_list(err);
	do {
		json_auto_t *key = NULL;
		json_auto_t *value = NULL;
		int rc = json_scan_next(cursor, NULL, &key, err);

		if (!json_is_string(key) || !json_scan_skip(cursor, ':'))
			return rc ?: not_a_list(err);
		if (text_equal(json_string_value(key), "items") && json_scan_skip(cursor, '['))
			rc = read_items(list, err);
		else
			rc = json_scan_next(cursor, NULL, &value, err);
		if (rc < 0)
			return rc;
		if (value)
			json_object_set(rest, json_string_value(key), value);
	} while (json_scan_skip(cursor, ','));
	return json_scan_skip(cursor, '}') ? 0 : not_a_list(err);
}

int list_parse(const char *text, size_t size, const char *const *keys, api_item_fn *on_item, void *context,
	       struct list_page *ret, struct error *err)
{
	json_auto_t *rest = json_object();
	int rc = size ? read_list(&(struct list_reader){ { text, text + size }, keys, on_item, context },
				  rest, err)
		      : not_a_list(err);

	if (rc < 0)
		return rc;

	/* 1.31.0 misnames the key in lists of slices. */
	const json_t *metadata = json_at(rest, "metadata") ?: json_at(rest, "listMeta");
	const char *version = json_text_at(metadata, "resourceVersion");
	const char *next = json_text_at(metadata, "continue");

	if (!version)
		return error_set(err, -EPROTO, "the API server's list has no resourceVersion");
	*ret = (struct list_page){ xstrdup(version), next && *next ? xstrdup(next) : NULL };
	return 0;
}

void list_page_clear(struct list_page *page)
{
	free(TAKE(page->version));
	free(TAKE(page->next));
}

static int handle_line(struct watch_stream *stream, struct error *err)
{
	json_auto_t *event = NULL;
	int rc = object_parse(stream->line, stream->length, stream->keys, &event, err);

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
	else if (json_object_get(json_at(object, "metadata.annotations"), INITIAL_EVENTS_END))
		stream->caught_up = true;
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
