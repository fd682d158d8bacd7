/* Undoing a claim from local state alone. The caller holds the claim's lock. */
#pragma once

#include "state/record.h"

/* Removes the spec, restores the devices, and only then deletes the record: a device that could not be
 * restored stays held. */
int release_record(const struct record *record, enum file_sync sync, struct error *err);

/* Of that, all but deleting the record and the ownership. */
int release_devices(const struct record *record, struct error *err);

/* Clears what a claim may have left although it has no record. */
int release_leftovers(const char *state_dir, const char *cdi_dir, const char *driver, const char *uid,
		      struct error *err);

/* The same, with their locks, for this driver's specs that have lost their records, that no running
 * container was given, and whose claims have no address reserved. No container could start with one. */
int release_recordless(const char *state_dir, const char *cdi_dir, const char *driver, struct error *err);

/* Sets a damaged record aside and frees its devices as they are. Only an administrator may ask for this. */
int release_damaged(const char *state_dir, const char *cdi_dir, const char *driver, const char *uid,
		    struct error *err);
