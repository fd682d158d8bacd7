/* How far a pod's start has got, by files on the node. containerd and CRI-O both call CNI plugins through
 * libcni, which stores each result as soon as the pod's own network is up. The kubelet makes a link to a
 * container's log once that has started. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

struct sandbox {
	char *pod_uid;
	char *path; /* of its network namespace, on the node */
	int netns;  /* a descriptor of that, or -1 */
};

void sandbox_clear(struct sandbox *sandbox);

/* Adds the folders of both kinds to a descriptor of base/file_watch.h, and returns the watch of the results.
 */
int sandbox_news_watch(int watch, struct error *err);

/* False unless the file of that name is a whole result, of a pod whose namespace is still there. */
bool sandbox_news_read(const char *name, struct sandbox *ret);

/* Whether the file of that name says that a container of the pod has started. */
bool sandbox_news_is_start(const char *name, const char *namespace, const char *pod);
