/* Follows collections of objects, each by a list and then a watch, all on the caller's thread. */
#pragma once

#include <stdatomic.h>

#include "plugin/apiserver/request.h"

struct watcher;

struct watch_options {
	const char *path; /* of the list */
	/* Set this if the query selects one object, and its metadata is all that is wanted. */
	const char *metadata_of;
	void (*on_event)(void *context, const json_t *object, bool deleted);
	void *context;
};

struct watcher *watcher_new(struct api *api);
void watcher_free(struct watcher *watcher);
DEFINE_DROP(watcher, struct watcher, watcher_free)

/* Reports the objects that exist before it returns. Changes are reported by watcher_wait(). */
int watcher_add(struct watcher *watcher, const struct watch_options *options, struct error *err);

/* The same in one request however many objects exist: watcher_wait() reports those too, and fails if the
 * server cannot send them that way, as Kubernetes 1.33 cannot by default. keys is as in struct watch_stream.
 */
void watcher_add_streamed(struct watcher *watcher, const struct watch_options *options,
			  const char *const *keys);

/* Every object that existed at the start has been reported. */
bool watcher_has_caught_up(const struct watcher *watcher);

/* Returns after events, when wake_fd is readable, or at the deadline; sometimes sooner. A watch that reaches
 * its time limit is resumed. After any failure, events may be missing: start over with a new watcher. */
int watcher_wait(struct watcher *watcher, int wake_fd, msec_t deadline, struct error *err);

/* watcher_wait() again and again, until a handler has set *news, which this clears first. It also returns
 * once *stopping is set, when wake_fd is readable, and at the deadline. */
int watcher_await_news(struct watcher *watcher, bool *news, const atomic_bool *stopping, int wake_fd,
		       msec_t deadline, struct error *err);

/* The server has accepted every watch. */
bool watcher_is_live(const struct watcher *watcher);
