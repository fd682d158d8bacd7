/* The variables that a container gets for a device. */
#pragma once

#include "nic/describe.h"

/* Returns a new array of "NAME=value" for the device at that position in the record. */
json_t *variables_for(const struct record *record, const struct claim_description *description,
		      size_t position);

/* What the names of a device's own variables start with. The caller frees it. */
char *variables_stem(const struct record *record, const struct record_device *device);

/* Fails if two devices of one container give a variable different values. */
int variables_check_agree(const struct record_device *device, const struct record_device *other,
			  struct error *err);

/* In what follows, environment is a container's final array of "NAME=value". */

/* Whether it has the device's own variables, with the values that they should have now, and no list
 * names one of its ports that is dead while another works. */
bool variables_are_current(const struct record *record, const struct record_device *device,
			   const struct nic_description *description, const json_t *environment);

/* A list-valued variable covers a whole claim, and the runtime keeps only the last value of each name. This
 * checks that each list that the device asked for includes it, and names only devices that the container was
 * given. */
int variables_check_lists(const struct record *record, const struct record_device *device,
			  const json_t *environment, struct error *err);
