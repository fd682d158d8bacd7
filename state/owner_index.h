/* Who has each device: an index of the records, so that a prepare need not read them all, and so that the
 * devices of a record that cannot be read are still known.
 *
 *   <state>/owners/<device>/<claim UID>   a symbolic link to "exclusive", "shared", or "beneath" for a device
 *                                         through whose link a claimed one sends
 *
 * An entry is made before its record and removed after it, and counts only while the record exists. */
#pragma once

#include "state/record.h"

/* Locks the record's devices and those beneath them. They are needed only from owners_check() until the
 * record is saved: from then on the index keeps rivals out, and the claim's own lock all others. */
int owners_lock(const struct record *record, msec_t deadline, struct lock_set *ret, struct error *err);

/* With those locks held: -EBUSY, naming the holder, unless the record may have all its devices. */
int owners_check(const struct record *record, struct error *err);
int owners_add(const struct record *record, struct error *err);
int owners_remove(const struct record *record, struct error *err);

/* For a record that cannot be read: the names of the devices that the index gives the claim, as dir_list()
 * gives names; and removing those entries. */
int owners_devices_of(const char *state_dir, const char *uid, char ***ret, struct error *err);
int owners_forget(const char *state_dir, const char *uid, struct error *err);

/* Clears what a prepare left that died before its record was whole. Such an entry would count again if its
 * claim were later prepared with other devices. */
int owners_tidy(const char *state_dir, struct error *err);
