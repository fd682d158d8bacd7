/* One link's sysctls, in the calling thread's network namespace. A key has the form
 * "net.<ipv4|ipv6>.<conf|neigh>.IFNAME.<name>", with IFNAME as it stands, and can reach no other file. */
#pragma once

#include <jansson.h>

#include "base/error.h"

/* Sets each of {key: "value"} that has another value now. */
int sysctl_apply(const char *ifname, const json_t *values, struct error *err);

/* Any file of /proc/sys, by its path, even where that is mounted read-only. */
int sysctl_write(const char *path, const char *value, struct error *err);

/* Gives a positive number that changes with the values that a link takes as it enters the namespace. */
int sysctl_hash_defaults(long long *ret, struct error *err);

/* Those that netlink/devconf.h leaves out. */
int sysctl_save(const char *ifname, json_t **ret, struct error *err);

/* Of those, the ones that differ from the namespace's defaults, with the defaults as their values. A record
 * of the first release holds only the sysctls that differed. */
int sysctl_defaults(const char *ifname, json_t **ret, struct error *err);
