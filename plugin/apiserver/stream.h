/* Splits lists and watch streams into their objects. A parsed slice takes many times the memory of its text,
 * so only one is parsed at a time. */
#pragma once

#include "plugin/apiserver/request.h"

/* keys, here and below, is as in struct api_request. */
int object_parse(const char *text, size_t size, const char *const *keys, json_t **ret, struct error *err);

struct list_page {
	char *version; /* the list's resource version */
	char *next;    /* the token that asks for the next page; NULL on the last */
};

/* Calls on_item for each of a page's items. The caller clears *ret. */
int list_parse(const char *text, size_t size, const char *const *keys, api_item_fn *on_item, void *context,
	       struct list_page *ret, struct error *err);
void list_page_clear(struct list_page *page);

#define INITIAL_EVENTS_END "k8s.io/initial-events-end"
#define WATCH_EVENT_KEYS                                                                                     \
	"type", "object", "code", "message", "metadata", "resourceVersion", "annotations", INITIAL_EVENTS_END

struct watch_stream {
	/* An object, borrowed, was added, changed or deleted. */
	void (*on_event)(void *context, const json_t *object, bool deleted);
	void *context;
	const char *const *keys; /* If set, they include WATCH_EVENT_KEYS. */

	bool caught_up; /* The server has marked the end of the objects that existed at the start. */
	char *version;  /* the last resource version seen: where to resume */
	char *line;     /* the start of an event whose end has yet to come */
	size_t length;
};

/* Takes the next bytes of a stream, which may be cut anywhere. An ERROR event becomes its error. */
int watch_stream_feed(struct watch_stream *stream, const char *data, size_t size, struct error *err);
void watch_stream_drop_line(struct watch_stream *stream);
void watch_stream_clear(struct watch_stream *stream);
