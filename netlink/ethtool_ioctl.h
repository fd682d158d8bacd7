/* What ethtool changes through its ioctl, because netlink lacks it or got it only lately: flow rules; RSS
 * tables, keys, hash functions, hashed fields and contexts; link modes, FEC, EEE, Wake-on-LAN, tunables, the
 * message level and hardware timestamping. Each is saved, as far as the driver has it, as the kernel's own
 * structure in hex, which is safe because a record does not outlive its boot.
 *
 * socket is any of the link's namespace. */
#pragma once

#include <jansson.h>

#include "netlink/socket.h"

int ethtool_ioctl_save(struct netlink *socket, const char *ifname, json_t **ret, struct error *err);

/* Comes before ethtool_restore(). Removes the flow rules, RSS contexts and RSS table that are not the saved
 * ones, since a driver keeps the channels that they name. */
int ethtool_ioctl_clear(struct netlink *socket, const char *ifname, const json_t *saved, struct error *err);

/* Comes after it, and puts back whatever still differs. It goes on after a refusal, and returns the last. */
int ethtool_ioctl_restore(struct netlink *socket, const char *ifname, const json_t *saved, struct error *err);
