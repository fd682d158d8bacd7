/* Learning of a pod's network namespace before any of its containers exists. containerd and CRI-O both call
 * CNI plugins through libcni, which leaves each result in a file as soon as the pod's own network is up. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

struct sandbox {
	char *pod_uid;
	int netns; /* a descriptor, or -1 */
};

void sandbox_clear(struct sandbox *sandbox);

/* Adds the node's folder of results to a descriptor of base/file_watch.h. */
int sandbox_news_watch(int watch, struct error *err);

/* False unless that file of the folder is whole, and tells of a pod whose namespace is still there. */
bool sandbox_news_read(const char *name, struct sandbox *ret);
