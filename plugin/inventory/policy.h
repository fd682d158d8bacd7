/* What the config and the safe default make of a device: its group, and whether it is published. */
#pragma once

#include "plugin/inventory/host.h"

/* A selector_subject with the lists that it points to. */
struct subject {
	struct selector_subject is;
	const char **if_names, **rdma_devices;
};

/* Borrows from both. pf may be NULL. */
struct subject subject_of(const struct sysfs_device *sysfs, const struct sysfs_device *pf);
void subject_clear(struct subject *subject);

/* Whether a group selects a device that has no PF. */
bool policy_selects(const struct host *host, const struct sysfs_device *sysfs);

/* Each of these returns words that the caller frees, or NULL. They read on from the device's name. */

/* How the host is using the device. */
char *policy_host_use(const struct host *host, const struct sysfs_device *sysfs);

/* Why the device is someone else's, or not to be touched, whatever its group says. */
char *policy_other_use(const struct host *host, const struct entry *entry, const struct subject *subject,
		       const struct group *group);

/* Why it is not published. group may be NULL. */
char *policy_withholds(struct host *host, const struct entry *entry, const struct subject *subject,
		       const struct group *group);
