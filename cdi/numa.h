/* NicConfig's numa. DRA gives the Topology Manager no hint, so alignment can only be checked afterwards. */
#pragma once

#include <sys/types.h>

#include "state/record.h"

/* Compares the CPUs that the process may use with the device's NUMA node. A mismatch is an error with
 * "require", and is kept for numa_warning() with "warn". */
int numa_check(const struct record *record, const struct record_device *device, pid_t pid, struct error *err);

/* The mismatch that a container was started with, which the caller frees, or NULL. */
char *numa_warning(const struct record *record, const struct record_device *device);
