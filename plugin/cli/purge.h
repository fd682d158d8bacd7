/* `nicdra release --purge`: taking nicdra off a node. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

struct purge {
	const char *driver, *sysfs_root, *kubelet_dir, *cdi_dir, *state_dir, *hook_dir;
	const char *node, *kubeconfig; /* Either may be NULL. */
	bool force;                    /* Leave a PF that cannot be put back. */
};

/* Puts the PFs back as the daemons found them, and then removes nicdra's files. Changes nothing while a
 * daemon runs or a claim is prepared. Prints what it does, and can be called again after a failure.
 * Given the node's name, it also gives back the node's pieces of address pools if the API server lets it. */
int purge_node(const struct purge *purge, struct error *err);
