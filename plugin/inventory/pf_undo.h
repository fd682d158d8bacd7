/* Putting back what pf_setup.h changed, with no daemon. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "base/error.h"

/* Does so for every PF that it can, and writes a line to out for each. Fails if one is in use or refuses, and
 * can then be called again. The caller holds LOCK_VF_COUNT, and has seen that no claim holds a device.
 * foreign has the devices of device plugins, as in struct inventory_options. */
int pf_undo_all(const char *sysfs_root, const char *state_dir, json_t *foreign, FILE *out, struct error *err);
