/* The kubelet prepares a claim once, so no container of its pod could start again after its CDI spec is
 * deleted. */
#pragma once

#include "base/error.h"

/* Writes the specs that attached claims lack. A failure does not stop the others. */
int lost_specs_rewrite(const char *state_dir, struct error *err);
