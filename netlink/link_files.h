/* The settings of a link and its queues that only its folder in sysfs has, and that survive a move. */
#pragma once

#include <jansson.h>

#include "netlink/link.h"

/* Opens the link's folder in /sys. Negative if that is missing, is no sysfs, or shows another
 * namespace's link. */
int link_folder_in_sys(const struct link *link);

/* These two act in the calling thread's network namespace, and mount a sysfs of their own if /sys will not
 * do. */

/* {"queues/rx-0/rps_cpus": "3", ...}, less those that have the kernel's initial value. */
int link_files_save(const struct link *link, json_t **ret, struct error *err);

/* Puts back whatever differs. It goes on after a refusal, and returns the last. */
int link_files_restore(const struct link *link, const json_t *saved, struct error *err);
