/* Kubernetes' standard metadata file, of which a container gets one for each request. */
#pragma once

#include "nic/describe.h"

/* Where the file of the device's request is, on the host and in a container. The caller frees them. */
char *metadata_host_path(const struct record *record, const struct record_device *device);
char *metadata_container_path(const struct record *record, const struct record_device *device);

/* Writes those of the claim's files that have changed, if its record asks for any. They go with the claim's
 * run folder. */
int metadata_write(const struct record *record, const struct claim_description *description,
		   struct error *err);
