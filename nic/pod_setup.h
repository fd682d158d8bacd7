/* Making the link in the pod as its claim says.
 *
 * Each step changes only what differs and removes nothing, so the same steps mend a link that a container has
 * changed, and leave what it added. */
#pragma once

#include "nic/claimed_nic.h"
#include "nic/ip_config.h"

struct pod_setup {
	const struct claimed_nic *nic;
	const struct ip_config *config;
	const struct link *link; /* in the NIC's pod, as it was before the first step */
	const char *name_field;  /* the one of the config that names it */
	int bond;                /* the index of the bond that it is to be a port of, or 0 */
	bool mending;            /* It has been set up before. */
	bool bare; /* But it has lost all its addresses, as after a stay in another namespace. */
};

/* Renames the link in the pod, and takes it down if the kernel insists. */
int pod_setup_rename(const struct claimed_nic *nic, int index, const char *name, struct error *err);

/* All that goes through the link's driver, after which the link is up. -EAGAIN: see nic/link_retry.h. */
int pod_setup_raise(const struct pod_setup *setup, struct error *err);

/* Then its addresses, routes, rules and neighbours; or only the last. */
int pod_setup_addressing(const struct pod_setup *setup, struct error *err);
int pod_setup_neighbors(const struct pod_setup *setup, struct error *err);

/* The steps that settings/setting_table.h names. They run inside the pod's namespace. */
int pod_setup_ethtool(const struct pod_setup *setup, struct error *err);
