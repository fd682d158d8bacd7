/* The devices that the records hold, for the inventory. It follows the folder rather than this daemon's own
 * calls, so it also sees what a second daemon or `nicdra release` does. A spec in the CDI folder that has no
 * record here holds its devices too. For one thread. */
#pragma once

#include "plugin/inventory/inventory.h"

struct record_watch;

/* With live, the records' folder must exist, and is watched. Without, it is read once. It borrows the texts.
 */
int record_watch_open(const char *state_dir, const char *cdi_dir, const char *driver, bool live,
		      struct record_watch **ret, struct error *err);
void record_watch_close(struct record_watch *records);
DEFINE_DROP(record_watch, struct record_watch, record_watch_close)

/* When this is readable or that time has come, call record_watch_notice(), which returns whether
 * record_watch_holds() may have news. */
int record_watch_fd(const struct record_watch *records);
msec_t record_watch_next_run(const struct record_watch *records);
bool record_watch_notice(struct record_watch *records);

/* Has record_watch_holds() read every record again, to find those that were damaged or mended. */
void record_watch_reload_all(struct record_watch *records);

/* As inventory_options.holds. It reflects every record that was saved or deleted before the call. */
ssize_t record_watch_holds(struct record_watch *records, const struct hold **ret);

/* Whether one of the records that it last read is a trial's: see state/record.h. */
bool record_watch_has_trial(const struct record_watch *records);
