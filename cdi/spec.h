/* What the container runtime is told about a claim: its CDI spec, and the files that the spec mounts. */
#pragma once

#include "state/record.h"

/* When the runtime gives up on the hook. Waiting for locks takes half of it at most. */
#define HOOK_TIMEOUT_SECONDS 90

/* "<driver>/claim-<uid>=<name>", which the caller frees. */
char *cdi_device_id(const struct record *record, const struct record_device *device);

/* Writes the descriptions, then the spec, from the record and the devices as they are now. The caller holds
 * the claim's lock. Returns 1 if the device nodes differ from those of the spec that was there, else 0. */
int cdi_write(const struct record *record, struct error *err);

/* Whether the spec is there, which it is only after a whole prepare. */
bool cdi_exists(const char *cdi_dir, const char *driver, const char *uid);
int cdi_remove_spec(const char *cdi_dir, const char *driver, const char *uid, struct error *err);

/* Removes all that cdi_write() made outside the claim's run folder. */
int cdi_remove(const struct record *record, struct error *err);
