/* The versions of resource.k8s.io, how they differ, and which one the server has. The rest of this folder
 * works in the form of v1. */
#pragma once

#include <stdatomic.h>

#include "plugin/apiserver/request.h"

#define RESOURCE_GROUP "resource.k8s.io"

struct resource_version {
	const char *name;
	int since;              /* Kubernetes 1.<since> brought it */
	bool kubelet_publishes; /* the plugin writes no slices */
	bool basic;             /* a device's fields sit under "basic" */
	bool bare_capacity;     /* "100G" in place of {"value": "100G"} */
	bool admin_in_request;  /* a result does not repeat its request's adminAccess */
	bool extensions; /* may have taints, counters, shared capacity and device status, behind gates */
};

/* NULL if the name is not one that we know. */
const struct resource_version *resource_version_named(const char *name);

/* Takes over a device in the form of v1, and returns it in the version's. */
json_t *resource_version_device(const struct resource_version *version, json_t *device);
/* The object that holds a device's fields, in any version. Borrowed. */
const json_t *resource_device_fields(const json_t *device);

struct discovery {
	const struct resource_version *_Atomic version; /* NULL until it is known */
	/* Counts the times that the server may have been replaced. What was learnt of it before is void. */
	atomic_uint epoch;
};

/* The newest version that the server has. It is asked once an epoch, with like's deadline and retries. */
int api_resource_version(struct api *api, const struct api_request *like, const struct resource_version **ret,
			 struct error *err);
void api_new_epoch(struct api *api);

/* api_call() with a path below the version's, which fills in the body's apiVersion. If the version has gone,
 * it tries the one that replaced it, so the body must suit them all. */
int api_resource_call(struct api *api, const struct api_request *request, json_t **ret, struct error *err);
