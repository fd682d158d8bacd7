/* The one model of a claim's allocation, into which every Kubernetes release's form is translated.
 * All text in it is the tenant's until it has been checked. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

/* How the kubelet names a claim. The strings are borrowed. */
struct claim_ref {
	const char *namespace, *name, *uid;
	struct pod_request
		*request; /* in a call of the kubelet's, else NULL: see plugin/model/pod_request.h */
};

/* Refuses names that Kubernetes would not make. Those that pass are safe in paths and URLs. */
int claim_ref_check(const struct claim_ref *claim, struct error *err);
bool claim_uid_is_valid(const char *uid);

struct allocation_result {
	char *request;    /* without any "/subrequest"; NULL on 1.30, which has no request names */
	char *subrequest; /* or NULL */
	char *pool;       /* the node's name */
	char *device;     /* an offer's name */
	char *share_id;   /* or NULL */
	char *class_name; /* or NULL if unknown */
	bool admin;

	/* Arrays of the opaque parameters that apply to this result, in order, unchecked. */
	json_t *class_config, *claim_config;
	/* Those of class_config that name no request, and so may come from another request's class. */
	json_t *unscoped_class_config;
};

struct allocation {
	struct allocation_result *results; /* only this driver's, in request order */
	size_t count;
	char *pod_claim_name; /* the pod's own name for a claim made from a template, or NULL */
	char *class_name;     /* on 1.30, where the whole claim has one class; else NULL */
	bool extended;        /* the scheduler made it, for a pod's extended resources */
	json_t *pods;         /* [{"name", "uid"}]: those that it is reserved for */
	char *pod_group;      /* the name of a PodGroup that it is reserved for, or NULL */
	/* When it was made, or since reserved for a further pod: see plugin/apiserver/moment.h. */
	int64_t second, revision;
};

struct allocation *allocation_new(void);
/* The result has empty config arrays, and is valid until the next is added. */
struct allocation_result *allocation_add(struct allocation *allocation);
void allocation_free(struct allocation *allocation);
DEFINE_DROP(allocation, struct allocation, allocation_free)

/* The answer to a prepare. */
struct prepared_device {
	char *request, *pool, *device, *share_id; /* as in the allocation */
	char *cdi_id;
};

struct prepared {
	struct prepared_device *devices;
	size_t count;
};

void prepared_clear(struct prepared *prepared);
