/* Changing a claim's devices, and changing them back.
 *
 *   prepare     nic_find_lowers(), nic_inspect(), record_save(), nic_apply()
 *   the hook    nic_inspect_again() and nic/attach.h, for each container
 *   unprepare   nic_restore()
 *
 * The caller holds the claim's lock. A process may die at any point of any of these: each can be repeated,
 * and nic_restore() undoes any part of the others. None keeps state in the process, and none leaves the
 * calling thread in another namespace. Errors name the device. */
#pragma once

#include "nic/patience.h"
#include "state/record.h"

/* Notes the devices whose links lie beneath those that the claim sends through. */
int nic_find_lowers(struct record *record, struct error *err);

/* Finds each device as it is now, checks that it is there, that the host is not using it and that it can do
 * what its config asks, and notes in its original all that a claim or a workload could change. Touches
 * nothing. -EINPROGRESS: a driver has yet to make a link or to end a reset, so try again for up to
 * NIC_LINK_WAIT. */
int nic_inspect(struct record *record, struct error *err);

/* For a link that the host may use and that is about to move: checks and notes it as it is by now, and saves
 * the record. Does nothing for any other device. */
int nic_inspect_again(struct record *record, const struct record_device *device, struct patience *patience,
		      struct error *err);

/* A driver's probe, and the kernel's clean-up of a dead namespace, both deliver links late. */
#define NIC_LINK_WAIT DRIVER_PATIENCE

/* Makes the changes that need no pod: VF settings and the driver. Leaves an attached device alone. It may
 * learn more of how a device was, and then saves the record. The second is for a call that has waited before.
 */
int nic_apply(struct record *record, struct error *err);
int nic_apply_within(struct record *record, struct patience *patience, struct error *err);

/* Of that, only what undoes an attach that was cut short. */
int nic_undo_interrupted(const struct record *record, struct patience *patience, struct error *err);

/* Returns each device to the host as it was found; one failure does not stop the others. A device that has
 * gone needs nothing. For a record of another boot, it only clears what the hook left on disk. */
int nic_restore(const struct record *record, struct error *err);

/* The rest change nothing and need no lock. They are false for a record of another boot. */

/* The hook has finished for the device, or for one of the claim's. */
bool nic_is_attached(const struct record *record, const struct record_device *device);
bool nic_claim_is_attached(const struct record *record);

/* The hook has brought the device to the pod with that UID, which is NULL if the runtime does not say. */
bool nic_is_attached_to(const struct record *record, const struct record_device *device, const char *pod_uid);

/* 1 if the hook has finished for a device and nothing has been left half done or half undone, 0 if not, or a
 * negative errno. */
int nic_claim_is_intact(const struct record *record, struct error *err);

/* A pod that has one of its devices still runs, or a CNI plugin has taken a link. Costly; true when in doubt.
 */
bool nic_claim_is_in_use(const struct record *record);

/* A container runs that was given a device of this claim, which needs no record. Likewise. */
bool nic_claim_is_mounted(const char *uid);
