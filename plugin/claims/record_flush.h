/* Syncing records after the kubelet has had its answer.
 *
 * A reboot voids all that a record says of its devices, and the kubelet then prepares the claim again. So a
 * power cut may take a new record, or bring a deleted one back as an orphan. Only a claim's addresses outlive
 * a reboot, and a record that has any is synced at once. */
#pragma once

#include "base/file.h"
#include "state/record.h"

struct record_flush;

/* Borrows the state folder's path. The second flushes what is left, and accepts NULL. */
int record_flush_start(const char *state_dir, struct record_flush **ret, struct error *err);
void record_flush_stop(struct record_flush *flush);

/* How a prepare may save that record, and an unprepare delete it. */
enum file_sync record_flush_needed(const struct record *record);

/* Any thread, before the claim's files are removed: their names then go at once, but their blocks with the
 * flush. Some file systems wait for the disk as they free one. */
void record_flush_hold(struct record_flush *flush, const struct record *record);

/* Any thread: the claim's record has been saved or deleted with FILE_DEFERRED. */
void record_flush_soon(struct record_flush *flush, const char *uid);
