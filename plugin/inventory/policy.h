/* What the config and the safe default make of a device: its group, and whether it is published. */
#pragma once

#include "plugin/inventory/host.h"

/* What selectors see of a device that is there, and of its chosen port alone. Each borrows from the device
 * and its PF, and subject_clear() frees its lists. */
struct selector_subject subject_of(const struct host *host, const struct host_device *nic);
struct selector_subject subject_of_port(const struct host *host, const struct host_device *nic);
void subject_clear(struct selector_subject *subject);

/* The device's own, or else that of its PF, which may be NULL. */
enum sysfs_link_type policy_link_type(const struct sysfs_device *sysfs, const struct sysfs_device *pf);

/* Whether a group selects a device that has no PF. */
bool policy_selects(const struct host *host, const struct sysfs_device *sysfs);

/* Whether the group, which may be NULL, attaches its devices in that way by default. */
bool policy_attaches(const struct group *group, const char *how);

/* Whether it is an InfiniBand VF that cannot join the fabric until its PF gives it a GUID. */
bool policy_lacks_guid(const struct sysfs_device *sysfs);

/* Each of these returns words that the caller frees, or NULL. They read on from the device's name. */

/* How the host is using the device. */
char *policy_host_use(const struct host *host, const struct sysfs_device *sysfs);

/* Why the device is someone else's, or not to be touched, whatever its group says. */
char *policy_other_use(const struct host *host, const struct host_device *nic,
		       const struct selector_subject *subject, const struct group *group);

/* Whose link sends through the device, so that nobody may have it to themselves. */
char *policy_use_from_above(const struct host *host, const struct host_device *nic);

/* Whether a pod may be sending through it by way of a claimed link above it. */
bool policy_carries_a_claim(const struct host *host, const struct host_device *nic);

/* Why it is not published. group may be NULL. */
char *policy_withholds(struct host *host, struct host_device *nic, const struct selector_subject *subject,
		       const struct group *group);

/* Who else has come to depend on a device that one claim holds. That leaves out the host's use of its links,
 * which prepare examines itself, and what the config merely no longer offers. */
char *policy_contests(const struct host *host, const struct host_device *nic,
		      const struct selector_subject *subject);
