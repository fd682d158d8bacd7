/* The replies of the DRA service, which are all that differs between its versions. */
#pragma once

#include "plugin/kubelet/message.h"
#include "plugin/model/allocation.h"

enum reply_version {
	REPLY_V1ALPHA3,  /* CDI IDs alone */
	REPLY_V1BETA1,   /* devices; also v1alpha4 */
	REPLY_V1,        /* devices with their share IDs */
	REPLY_UNPREPARE, /* the same in every version */
};

struct claim_result {
	char *uid;
	char *error; /* NULL on success */
	struct prepared prepared;
};

/* The message lives in the arena, and borrows from the results. */
const ProtobufCMessage *dra_reply_make(struct arena *arena, enum reply_version version,
				       const struct claim_result *results, size_t count);
