/* The variables that a container gets for a device. */
#pragma once

#include "state/record.h"

/* facts holds, for each of the record's devices, what nic_examine() gives, the nodes as "nodes".
 * Returns a new array of "NAME=value" for the device at that position. */
json_t *variables_for(const struct record *record, const json_t *facts, size_t position);

/* A list-valued variable covers a whole claim, and the runtime keeps only the last value of each name. This
 * checks that in environment, a container's final array of "NAME=value", each list that the device asked for
 * includes it, and names only devices that the container was given. */
int variables_check_lists(const struct record *record, const struct record_device *device,
			  const json_t *environment, struct error *err);
