/* What the kernel has made of routers' advertisements on a link. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "netlink/socket.h"

/* The addresses that SLAAC has given it and that can be used, as texts with their prefix lengths, in a new
 * array. Deprecated ones come last. *ret_tentative: a further one, or the link-local one, is still being
 * checked for a duplicate. */
int autoconf_addresses(struct netlink *route, int index, json_t **ret, bool *ret_tentative,
		       struct error *err);

/* The link-local addresses of its neighbours that are routers and have not failed to answer, likewise. */
int autoconf_routers(struct netlink *route, int index, json_t **ret, struct error *err);

/* Makes those 8 bytes the end of each address that SLAAC gives it. -EINVAL: it takes no advertisements. */
int autoconf_set_token(struct netlink *route, int index, const uint8_t token[static 8], struct error *err);

/* Returns a descriptor that can be read once an IPv6 address has changed, or a prefix has been advertised, in
 * the calling thread's namespace. The second empties it. */
int autoconf_watch(struct error *err);
void autoconf_drain(int fd);
