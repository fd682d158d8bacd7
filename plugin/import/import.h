/* From what a cluster runs today, with device plugins, Multus and their operators, to a node config, classes
 * and rewritten workloads. docs/import.md has the rules. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/error.h"

struct import_options {
	const char *driver;
	const char *resource_prefix, *operator_prefix, *rdma_prefix; /* each may be NULL */
	const char *resource_api; /* the version of resource.k8s.io that the output is for */
	const char *namespace;    /* of objects that name none; NULL for "default" */
	unsigned pool_share;      /* how many percent of each address range are nicdra's; 0 for all */
	bool take_over_vfs;
	bool no_extended_resources; /* no class serves a pod that asks for a resource by its name */
	bool strict;                /* a loss is an error */
};

struct import_result {
	json_t *node_config;
	json_t *classes, *workloads; /* arrays of documents */
	json_t *report;              /* an array of lines: the notes, then the summary */
};

/* Call import_result_clear() afterwards. Where the input could be read, a failure has a report too. */
int import_files(const struct import_options *options, char *const *paths, struct import_result *result,
		 struct error *err);
void import_result_clear(struct import_result *result);
