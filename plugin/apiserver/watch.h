/* Follows collections of objects, each by a list and then a watch, all on the caller's thread. */
#pragma once

#include "plugin/apiserver/request.h"

struct watcher;

struct watch_options {
	const char *path; /* of the list, with a query */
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

/* Returns after events, when wake_fd is readable, or at the deadline; sometimes sooner. A watch that reaches
 * its time limit is resumed. After any failure, events may be missing: start over with a new watcher. */
int watcher_wait(struct watcher *watcher, int wake_fd, msec_t deadline, struct error *err);

/* The server has accepted every watch. */
bool watcher_is_live(const struct watcher *watcher);
