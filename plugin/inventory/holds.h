/* Which of the host's devices the claims have spoken for. */
#pragma once

#include "plugin/inventory/host.h"

/* Takes in the present holds. A device whose hold has ended is marked, since it was out of sight. */
void holds_apply(struct host *host, const struct hold *holds, size_t count);
