/* From the configs of the SR-IOV and shared RDMA device plugins, SriovNetworkNodePolicies and sriov-cni
 * attachment definitions, to a node config and classes. docs/moving.md has the rules. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/file.h"

struct import_options {
	const char *driver;
	const char *resource_prefix; /* NULL for each source's own default */
	const char *resource_api;    /* the version of resource.k8s.io that the classes are for */
	bool take_over_vfs;
};

/* Gives an array of documents, the node config first, and lines that each name something that was
 * not carried over. The lines end in NULL, and go to names_free(). */
int import_files(const struct import_options *options, char *const *paths, json_t **ret_documents,
		 char ***ret_notes, struct error *err);
