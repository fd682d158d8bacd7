/* Claims that the kubelet will never unprepare: their pod was force-deleted, or the kubelet lost its
 * checkpoint. One is released only when no container has its devices and the API server says, beyond doubt,
 * that it no longer has this allocation. */
#pragma once

#include "plugin/claims/context.h"

/* A background task, given the claims. It also reports claims that were prepared long ago and never attached.
 */
int orphans_sweep(void *context, struct error *err);
