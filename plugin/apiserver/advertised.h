/* What the node's ResourceSlices tell the scheduler at present, whoever wrote them: on 1.30 it is the
 * kubelet. */
#pragma once

#include "plugin/apiserver/client.h"
#include "plugin/apiserver/moment.h"

/* The texts are borrowed. An attribute that is missing may only have been crowded out. */
struct advertised_device {
	const char *name; /* an offer's */
	bool has_rdma, has_link;
	const char *group;         /* or NULL */
	struct api_moment written; /* its slice's last change */
};

typedef void advertised_fn(void *context, const struct advertised_device *device);

struct advertised_times {
	struct api_moment listed; /* when the API server answered */
	struct api_moment latest; /* the last change to any of the slices; with none, the same */
};

int api_advertised_list(struct api *api, const char *driver, const char *node, msec_t deadline,
			advertised_fn *found, void *context, struct advertised_times *ret, struct error *err);
