/* A pod while it is rewritten: which requests each container is to have, and which resources it keeps. */
#pragma once

#include "plugin/import/workloads/workload.h"

struct pod_container {
	json_t *spec;
	const char *name;
	json_t *wants, *keeps; /* counts by resource: yet to be dealt with, and to stay as they are */
	request_set has;       /* the requests that stand for what it had */
	request_set names;     /* those of the claims that it names */
};

struct pod_plan {
	struct workload *workload;
	struct import *import;
	/* Those that last, sidecars first, and then the init containers that run to their end. */
	struct pod_container *containers;
	size_t count, lasting;
	struct pod_container *main, *first; /* containers[0] of the spec, and the one that starts first */
	json_t *pools;                      /* by shared resource: the position of its first request */
	bool failed;
};

#define FOREACH_REQUEST(each, plan, set)                                                                     \
	for (struct workload_request * (each) = (plan)->workload->requests;                                  \
	     (each) < (plan)->workload->requests + (plan)->workload->request_count; (each)++)                \
		if (bit_of((plan), (each)) & (set))

static inline request_set bit_of(const struct pod_plan *plan, const struct workload_request *request)
{
	return REQUEST_BIT(request - plan->workload->requests);
}

/* pod_devices.c */

/* plan->main is NULL if the pod has no container. */
struct pod_plan plan_new(struct workload *workload);
void plan_clear(struct pod_plan *plan);
/* Makes the requests, and gives each to the containers that had its device. Sets plan->failed, with a note.
 */
void plan_place_devices(struct pod_plan *plan);
bool container_keeps(const struct pod_container *container, const char *resource);
/* Takes out the extended resources that claims have replaced. */
void plan_write_resources(const struct pod_plan *plan);

/* replaced_claim.c */

/* With dra-driver-sriov, a claim of the pod gave Multus the devices of these requests. Has them take its
 * place. */
void plan_replace_claim(struct pod_plan *plan, request_set requests);

/* pod_programs.c */

/* Names what the pod's programs read before, and will not find. */
void plan_check_programs(const struct pod_plan *plan);
