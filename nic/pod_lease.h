/* Making the link in the pod agree with its lease: see state/lease.h.
 *
 * A lease counts as a pool's address does. It becomes addresses, routes and a pool's gateway in a copy of the
 * device's settings, and nic/ip_config.h does the rest. The caller holds the claim's lock. */
#pragma once

#include "nic/pod_setup.h"
#include "state/lease.h"

/* Whether the device has interface.dhcp or interface.slaac. */
bool nic_has_lease(const struct record_device *device);

/* For prepare: refuses what cannot work. */
int pod_lease_inspect(const struct claimed_nic *nic, struct error *err);

/* The device's settings with what the lease gives, and without the routes that need an address which it
 * lacks. If the link's index is 0, what needs one is left out. Call nic_settings_clear() on the result. */
struct nic_settings pod_lease_settings(const struct record_device *device, const struct lease *lease,
				       const struct link *link);

/* The step that settings/setting_table.h names for interface.slaac. */
int pod_lease_set_token(const struct pod_setup *setup, struct error *err);

/* The link that bears the device's addresses, outside the hook. -ENODEV: it is not in the pod. */
int pod_lease_find_link(const struct claimed_nic *nic, const struct netns *pod, struct link *ret,
			struct error *err);

/* Gives lease the addresses that the link has by SLAAC. Returns 1 if a further one is on its way. */
int pod_lease_read_slaac(const struct claimed_nic *nic, const struct link *link, struct lease *lease,
			 struct error *err);

/* The addresses, as texts, and the routes that the link is to have with a lease. The caller owns both. */
void pod_lease_preview(const struct claimed_nic *nic, const struct link *link, const struct lease *lease,
		       json_t **ret_addresses, json_t **ret_routes);

/* Saves lease, with a note of how it differs from the one that was saved before. */
int pod_lease_note(const struct claimed_nic *nic, const struct link *link, const struct lease *before,
		   struct lease *lease, struct error *err);

/* Then changes the link, and the NIC's attach state, which it saves. Can be repeated. */
int pod_lease_apply(struct claimed_nic *nic, const struct link *link, struct lease *lease, bool mending,
		    struct error *err);

/* Gives the address back to its server, takes it off the link, and forgets the lease. */
int pod_lease_end(const struct claimed_nic *nic, const struct netns *pod, struct error *err);
