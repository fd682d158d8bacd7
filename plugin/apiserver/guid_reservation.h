/* The GUIDs of pf.guids as cluster-wide reservations, so that nodes can share a range.
 *
 * As in ip_address.h, each is an IPAddress object, of which the server allows one to a name. The name is the
 * GUID within 100::/64, a prefix that no host has. It has no owner, since a VF keeps its GUID even if its
 * Node is deleted, and is to get the same one after a reboot. */
#pragma once

#include "plugin/apiserver/client.h"

struct guid_request {
	const char *driver, *node, *pf; /* The last is a device's name. */
	uint64_t first, last;
	size_t count;
	msec_t deadline;
};

/* Fills in the GUIDs of the PF's first count VFs: those that they have had, or else free ones. Gives back
 * those of any further VFs. -ENOSPC: the range is used up. -EAGAIN: the server could not be asked. */
int api_guids_reserve(struct api *api, const struct guid_request *request, uint64_t *guids,
		      struct error *err);
