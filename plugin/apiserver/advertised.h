/* What the node's ResourceSlices tell the scheduler at present, whoever wrote them: on 1.30 it is the
 * kubelet. */
#pragma once

#include "plugin/apiserver/client.h"
#include "plugin/apiserver/moment.h"

struct advertised_device {
	const char *name; /* an offer's */
	bool has_rdma, has_link;
	struct api_moment written; /* its slice's last change */
};

typedef void advertised_fn(void *context, const struct advertised_device *device);

/* *ret_latest is the last change to any of the slices; with none, the present time. */
int api_advertised_list(struct api *api, const char *driver, const char *node, msec_t deadline,
			advertised_fn *found, void *context, struct api_moment *ret_latest,
			struct error *err);
