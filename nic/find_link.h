/* Finding a claimed device's link, whatever its name and index are now. */
#pragma once

#include "nic/claimed_nic.h"

/* Of a device with several links, the dev_port of the claim's; else -1. */
int nic_link_port(const struct claimed_nic *nic, const struct sysfs_device *device);

/* The name of the claim's link among the device's, borrowed; NULL if it is not among them. */
const char *nic_link_name(const struct claimed_nic *nic, const struct sysfs_device *device);

/* On the host. -ENOENT: the device or its link has gone. -ENODEV: the device is there, but its link is
 * elsewhere. The second waits for a link that is elsewhere, within the call's patience. */
int nic_find_link(const struct claimed_nic *nic, struct link *ret, struct error *err);
int nic_await_link(const struct claimed_nic *nic, struct link *ret, struct error *err);

/* 1 if the link is on the host and the host is using it, else 0. */
int nic_link_is_used(const struct claimed_nic *nic, struct error *err);

/* The link on the host that a child is made on. */
int nic_find_parent(const struct claimed_nic *nic, struct link *ret, struct error *err);

/* In a pod, where the attach state says that it is. -ENODEV: it is not there. */
int nic_find_attached(const struct claimed_nic *nic, const struct netns *pod, struct link *ret,
		      struct error *err);

/* In a pod, by its device alone, for a link that someone else has put there. -ENODEV: it is not there. */
int nic_search_pod(const struct claimed_nic *nic, const struct netns *pod, struct link *ret,
		   struct error *err);

/* Whether a link with this hardware address is the device's, as prepare left it. */
bool nic_gives_address(const struct claimed_nic *nic, const char *address);

/* With attach: cni, 1 if the link has left the host, else 0. That happens with the sandbox, before any hook.
 */
int nic_cni_has_link(const struct claimed_nic *nic, struct error *err);
