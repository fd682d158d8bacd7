/* Changing a device for a claim, and changing it back.
 *
 *   prepare     nic_survey(), record_save(), nic_apply()
 *   the hook    nic_attach(), for each container
 *   unprepare   nic_restore()
 *
 * The caller holds the claim's lock and the device's. A process may die at any point of any of these: each
 * can be repeated, and nic_restore() undoes any part of the others. None keeps state in the process, and
 * none leaves the calling thread in another namespace. */
#pragma once

#include <sys/types.h>

#include "state/record.h"

/* Finds the device as it is now, checks that it is there, that the host is not using it and that it can do
 * what its config asks, and notes in device->found all that a claim or a workload could change. Touches
 * nothing. */
int nic_survey(const struct record *record, struct record_device *device, struct error *err);

/* Makes the changes that need no pod: VF settings and the driver. Leaves an attached device alone. */
int nic_apply(const struct record *record, const struct record_device *device, struct error *err);

struct nic_container {
	pid_t pid;
	const char *pod_uid;  /* or NULL if the runtime does not say */
	const char *pod_name; /* "namespace/name", or NULL */
};

/* Puts the device in the container's network namespace and configures it, or verifies that it is there. */
int nic_attach(const struct record *record, const struct record_device *device,
	       const struct nic_container *container, struct error *err);

/* Returns the device to the host as it was found. A device that has gone needs nothing. For a record of
 * another boot, it only clears what the hook left on disk. */
int nic_restore(const struct record *record, const struct record_device *device, struct error *err);

struct nic_state {
	bool attached;  /* the hook has finished */
	bool cut_short; /* it has begun and not finished, or an undoing has; nic_apply() mends that */
	bool in_use; /* a process lives in a pod that the hook began on, or a CNI plugin has taken the link */
};

/* These three change nothing and need no lock. in_use is costly, so it is set only if asked for, and it is
 * true when in doubt. */
struct nic_state nic_state(const struct record *record, const struct record_device *device, bool ask_in_use);

/* What is known so far of the device as the pod sees it, in a new object; a key is left out if unknown:
 * pciAddress, ifName, mac, mtu, vlan, addresses [CIDR], rdmaDevice, rdmaPort, gidIndex. */
json_t *nic_describe(const struct record *record, const struct record_device *device);

/* The same, and the nodes that a container needs now, as an array of {"path", "hostPath",
 * "major", "minor"}. Fails, naming it, if a required one is missing. */
int nic_examine(const struct record *record, const struct record_device *device, json_t **ret_description,
		json_t **ret_nodes, struct error *err);
