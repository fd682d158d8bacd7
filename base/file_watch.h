/* Changes to files and folders, through inotify. */
#pragma once

#include "base/error.h"

/* Returns a descriptor to poll, or a negative errno. */
int file_watch_open(struct error *err);

/* Watches for files that are written, created, renamed or removed, in a folder or as the path itself.
 * Returns a number for the watch, the same for the same file, or a negative errno. */
int file_watch_add(int fd, const char *path, struct error *err);

/* name is "" for the watched path itself. When events were lost, watch is -1. */
typedef void file_watch_event_fn(void *context, int watch, const char *name);

/* Reports the events that are waiting, and never blocks. */
void file_watch_drain(int fd, file_watch_event_fn *on_event, void *context);
