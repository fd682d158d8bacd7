#include "plugin/apiserver/watch.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "plugin/apiserver/stream.h"
#include "plugin/apiserver/transfer.h"

#define LIST_TIMEOUT_MS 60000
#define SHORTEST_WATCH_S 300
#define ANSWER_LIMIT_MS 15000
/* The server sends a bookmark every minute, so a longer silence suggests a proxy that has lost it. */
#define SILENCE_LIMIT_MS 150000

struct watch {
	char *path, *metadata_of;
	struct watch_stream stream;
	struct transfer *transfer;
	msec_t expiry; /* when the server is due to end it */
};

struct watcher {
	struct api *api;
	CURLM *multi;
	struct watch *watches;
	size_t count;
};

struct watcher *watcher_new(struct api *api)
{
	struct watcher *watcher = xcalloc(1, sizeof(*watcher));

	watcher->api = api;
	watcher->multi = curl_multi_init();
	return watcher;
}

void watcher_free(struct watcher *watcher)
{
	if (!watcher)
		return;
	for (size_t i = 0; i < watcher->count; i++) {
		struct watch *watch = &watcher->watches[i];

		curl_multi_remove_handle(watcher->multi, watch->transfer->curl);
		transfer_free(watch->transfer);
		watch_stream_clear(&watch->stream);
		free(watch->path);
		free(watch->metadata_of);
	}
	curl_multi_cleanup(watcher->multi);
	free(watcher->watches);
	free(watcher);
}

static void resume(struct watcher *watcher, struct watch *watch)
{
	CURL *curl = watch->transfer->curl;
	unsigned seconds = SHORTEST_WATCH_S + arc4random_uniform(SHORTEST_WATCH_S);
	char *version = curl_easy_escape(curl, watch->stream.version ?: "", 0);
	AUTO_FREE char *path = xasprintf(
		"%s%cwatch=true&allowWatchBookmarks=true&timeoutSeconds=%u&resourceVersion=%s%s", watch->path,
		strchr(watch->path, '?') ? '&' : '?', seconds, version,
		watch->stream.version ? "" : "&sendInitialEvents=true&resourceVersionMatch=NotOlderThan");
	struct api_request request = { .path = path,
				       .object = watch->metadata_of,
				       .metadata_only = watch->metadata_of != NULL };

	curl_free(version);
	curl_multi_remove_handle(watcher->multi, curl);
	watch_stream_drop_line(&watch->stream);
	watch->expiry = clock_now() + seconds * 1000;
	transfer_begin(watch->transfer, &request);
	curl_multi_add_handle(watcher->multi, curl);
}

static void report_item(void *context, const json_t *item)
{
	const struct watch_stream *stream = context;

	stream->on_event(stream->context, item, false);
}

static void start(struct watcher *watcher, const struct watch_options *options, struct watch_stream stream)
{
	struct watch *watch = APPEND(watcher->watches, watcher->count);

	watch->path = xstrdup(options->path);
	watch->metadata_of = xstrdup(options->metadata_of);
	watch->stream = stream;
	watch->transfer = transfer_new(api_endpoint(watcher->api));
	resume(watcher, watch);
}

int watcher_add(struct watcher *watcher, const struct watch_options *options, struct error *err)
{
	struct watch_stream stream = { options->on_event, options->context, .caught_up = true };
	struct api_request request = { .path = options->path,
				       .metadata_only = options->metadata_of != NULL,
				       .once = true,
				       .deadline = clock_now() + LIST_TIMEOUT_MS };
	int rc = api_list(watcher->api, &request, report_item, &stream, &stream.version, err);

	if (rc == 0)
		start(watcher, options, stream);
	return rc;
}

void watcher_add_streamed(struct watcher *watcher, const struct watch_options *options,
			  const char *const *keys)
{
	start(watcher, options, (struct watch_stream){ options->on_event, options->context, .keys = keys });
}

bool watcher_has_caught_up(const struct watcher *watcher)
{
	for (size_t i = 0; i < watcher->count; i++) {
		if (!watcher->watches[i].stream.caught_up)
			return false;
	}
	return true;
}

static bool is_live(const struct watch *watch)
{
	return transfer_status(watch->transfer) == 200;
}

int watcher_await_news(struct watcher *watcher, bool *news, const atomic_bool *stopping, int wake_fd,
		       msec_t deadline, struct error *err)
{
	struct pollfd wake = { .fd = wake_fd, .events = POLLIN };
	int rc = 0;

	*news = false;
	while (rc == 0 && !*news && !*stopping && poll(&wake, 1, 0) <= 0 && clock_until(deadline) > 0)
		rc = watcher_wait(watcher, wake_fd, deadline, err);
	return rc;
}

bool watcher_is_live(const struct watcher *watcher)
{
	for (size_t i = 0; i < watcher->count; i++) {
		if (!is_live(&watcher->watches[i]))
			return false;
	}
	return true;
}

static msec_t patience_ends(const struct watch *watch)
{
	return watch->transfer->last_heard + (is_live(watch) ? SILENCE_LIMIT_MS : ANSWER_LIMIT_MS);
}

static int deliver(struct watch *watch, struct error *err)
{
	struct transfer *transfer = watch->transfer;

	if (!is_live(watch))
		return 0; /* The body is an error, which is read when it is whole. */

	AUTO_FREE char *data = TAKE(transfer->reply);
	size_t size = transfer->size;

	transfer->size = transfer->capacity = 0;
	return watch_stream_feed(&watch->stream, data, size, err);
}

static int ended(struct watcher *watcher, CURL *curl, CURLcode result, struct error *err)
{
	struct watch *watch = watcher->watches;

	while (watch->transfer->curl != curl)
		watch++;

	int rc = transfer_result(watch->transfer, result, NULL, err);
	if (rc < 0)
		return rc;
	/* A server that shuts down ends its watches early, and may come back as another release. */
	if (clock_until(watch->expiry) > 5000 || !watch->stream.caught_up)
		return error_set(err, -EAGAIN, "the API server ended a watch early");
	resume(watcher, watch);
	return 0;
}

static int check_silence(struct watcher *watcher, struct watch *watch, struct error *err)
{
	if (clock_until(patience_ends(watch)) > 0)
		return 0;
	if (!is_live(watch) || !watch->stream.caught_up)
		return error_set(err, -EAGAIN, "the API server does not answer a watch");
	resume(watcher, watch);
	return 0;
}

int watcher_wait(struct watcher *watcher, int wake_fd, msec_t deadline, struct error *err)
{
	struct curl_waitfd wake = { .fd = wake_fd, .events = CURL_WAIT_POLLIN };
	const CURLMsg *done;
	int count, rc = 0;

	for (size_t i = 0; i < watcher->count; i++)
		deadline = MIN(deadline, patience_ends(&watcher->watches[i]));
	if (curl_multi_poll(watcher->multi, &wake, 1, clock_until(deadline), NULL) != CURLM_OK ||
	    curl_multi_perform(watcher->multi, &count) != CURLM_OK)
		return error_set(err, -EAGAIN, "libcurl cannot wait for the API server");

	for (size_t i = 0; rc == 0 && i < watcher->count; i++)
		rc = deliver(&watcher->watches[i], err);
	while (rc == 0 && (done = curl_multi_info_read(watcher->multi, &count)))
		rc = ended(watcher, done->easy_handle, done->data.result, err);
	for (size_t i = 0; rc == 0 && i < watcher->count; i++)
		rc = check_silence(watcher, &watcher->watches[i], err);
	return rc;
}
