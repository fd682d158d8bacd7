/* When the API server wrote something, by its own clock, so that no node's clock comes into a comparison. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

struct api_moment {
	int64_t second; /* since 1970, which is as fine as the API's times go */
	/* The object's resourceVersion, or 0 if that is no number. Kubernetes does not promise that those of
	 * two kinds can be compared, although they can where one etcd has both. So it only orders one
	 * second's writes. */
	int64_t revision;
};

bool api_moment_before(struct api_moment a, struct api_moment b);

/* This node's time as a new string in the API's form, for fields that people read. */
json_t *api_time_now(void);

/* The last write to the object by whoever set a field, named as in managedFields: "f:status.f:allocation".
 * If the object does not say, its creation. */
struct api_moment api_moment_of_field(const json_t *object, const char *field);
