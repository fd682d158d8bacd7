/* The claims that the kubelet wants prepared in one call. They are one pod's, in the order of its spec, less
 * those that the kubelet takes for prepared. The threads that prepare them share this. */
#pragma once

#include <pthread.h>

#include "plugin/model/allocation.h"

struct requested_claim {
	struct claim_ref ref;
	struct allocation *sent; /* by a 1.30 kubelet, else NULL */
};

struct pod_request {
	struct requested_claim *claims;
	size_t count;

	/* For what one of the threads works out for all: either of these two, or neither yet. */
	pthread_mutex_t mutex;
	json_t *link_names; /* see plugin/claims/numbered_names.h */
	struct {
		int rc;
		struct error err;
	} failure;
};
