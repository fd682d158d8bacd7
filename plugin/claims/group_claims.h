/* A pod's claim is deallocated soon after its unprepare, and that clears its status. A PodGroup's stays
 * allocated for as long as the group, so a note on disk outlives its record until the daemon has cleared it.
 */
#pragma once

#include "plugin/apiserver/status.h"
#include "state/record.h"

/* Makes the note, under the claim's lock, and returns its path, which the caller frees. NULL for a claim that
 * is no group's. */
char *group_claims_note(const struct record *record);

/* Has the writer clear the status of each claim that has a note and no record. */
int group_claims_clear_released(const char *state_dir, struct status_writer *writer, struct error *err);
