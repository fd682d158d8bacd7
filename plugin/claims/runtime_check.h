/* A runtime that has no CDI starts containers without their devices, and says nothing. The Node names the
 * runtime, so such containers can be kept from starting. */
#pragma once

#include "plugin/claims/context.h"

/* For a background thread: reads the Node unless that has been done, and logs a runtime that cannot work. */
void runtime_check_once(struct claims *claims);

/* For prepare. It costs a request only while the runtime is known to be such a one. */
int runtime_check(struct claims *claims, msec_t deadline, struct error *err);
