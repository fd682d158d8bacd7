/* A link's net.ipv4.conf and net.ipv6.conf sysctls as netlink reports them: an array of numbers for each
 * family. One request gives what would take a hundred files of /proc/sys. Keys are as in netlink/sysctl.h. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "netlink/socket.h"

/* {"ipv4": "0 1 ...", "ipv6": ...}, without a family that the link lacks. The kernel never reorders them. */
int devconf_save(struct netlink *route, int index, json_t **ret, struct error *err);

/* The same from an RTM_NEWLINK; NULL if that is cut short. */
json_t *devconf_parse(struct nlmsghdr *reply);

/* {key: saved value} for the sysctls in which two such results differ. */
json_t *devconf_difference(const json_t *saved, const json_t *now);

/* The IPv6 MTU in such a result, or 0. devconf_difference() leaves it out, since the kernel resets it to the
 * link's when that gets its carrier. */
long devconf_ipv6_mtu(const json_t *saved);

/* Whether devconf_difference() sees to the sysctl of that name in "ipv4" or "ipv6". */
bool devconf_covers(const char *family, const char *name);
