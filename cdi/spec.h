/* What the container runtime is told about a claim: its CDI spec, and the files that the spec mounts. */
#pragma once

#include "nic/describe.h"

/* When the runtime gives up on the hook. Waiting for locks takes half of it at most. */
#define HOOK_TIMEOUT_SECONDS 90

/* "<driver>/claim-<uid>=<name>", which the caller frees. */
char *cdi_device_id(const struct record *record, const struct record_device *device);

enum spec_change { SPEC_UNCHANGED, SPEC_CHANGED, SPEC_NODES_CHANGED };

/* Writes the descriptions, then the spec. The caller holds the claim's lock. Returns an enum spec_change,
 * which compares it with the spec that was there, or a negative errno. */
int cdi_write(const struct record *record, const struct claim_description *description, struct error *err);

/* The same, from the devices as they are now. */
int cdi_refresh(const struct record *record, struct error *err);

/* 1 if the spec is there, which it is only after a whole prepare; 0 if it is not; or a negative errno. */
int cdi_exists(const char *cdi_dir, const char *driver, const char *uid, struct error *err);
int cdi_remove_spec(const char *cdi_dir, const char *driver, const char *uid, struct error *err);

/* Removes all that cdi_write() made outside the claim's run folder. */
int cdi_remove(const struct record *record, struct error *err);

/* The name of a claim's spec in the CDI folder, which the caller frees. */
char *cdi_file_name(const char *driver, const char *uid);

/* The UID in the name of a file that is named as the specs of any nicdra are, which the caller frees; or
 * NULL. */
char *cdi_uid_of_file(const char *name);

/* The names of the devices that such a file gives to a container, as dir_list() gives names: none if it is
 * not nicdra's after all. */
int cdi_devices_of_file(const char *path, char ***ret, struct error *err);
