/* What one claimed device's link has learnt from its network in this boot: a DHCP lease, and addresses by
 * SLAAC. The hook and the daemon both write it, under the claim's lock, before they change the link. */
#pragma once

#include "state/record.h"

struct dhcp_lease {
	char *address; /* with its prefix length; NULL before the first lease */
	char *lost;    /* why that address is the link's no more, in words; or NULL */
	char *server;
	char *server_mac;                          /* or its relay's; NULL if unknown */
	char *gateway;                             /* or NULL */
	json_t *routes;                            /* as in a NicConfig; or NULL */
	long long renew_at, rebind_at, expires_at; /* see base/clock.h */
	bool unheard; /* The last request went out with no way to hear its answer. */
};

struct lease {
	struct dhcp_lease dhcp;

	struct {
		json_t *addresses; /* with their prefix lengths; NULL if there are none */
		char *router;      /* the one that offered itself as a default router, or NULL */
		char *stand_in;    /* another, while that one does not answer; or NULL */
	} slaac;

	bool unsettled; /* The link or its description may not agree with this yet. */
	char *obstacle; /* why the daemon could not make them agree, or NULL */
	json_t *stale;  /* what must go from the link, as lists by ip_kind_key(); or NULL */

	json_t *stored; /* the file's content; NULL if there is no file */
};

/* Each of these replaces what its lease held, which may be all zeros. */
int lease_load(const struct record *record, const struct record_device *device, struct lease *lease,
	       struct error *err);
void lease_copy(struct lease *lease, const struct lease *from);
void lease_clear(struct lease *lease);
void dhcp_lease_copy(struct dhcp_lease *lease, const struct dhcp_lease *from);
void dhcp_lease_clear(struct dhcp_lease *lease);

/* Writes nothing if nothing has changed. */
int lease_save(const struct record *record, const struct record_device *device, struct lease *lease,
	       struct error *err);
int lease_remove(const struct record *record, const struct record_device *device, struct error *err);

/* Whether the link is to have the address. It has, past the lease's end, until someone has asked for more. */
static inline bool dhcp_lease_is_held(const struct dhcp_lease *lease)
{
	return lease->address && !lease->lost;
}
