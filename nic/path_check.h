/* Finding out whether some links of a pod lead where they should, for all of them at once.
 *
 *   path_check_addresses()   before the links have their addresses: that no other host has one of them
 *   path_check_gateways()    once they have: that each gateway answers a packet of the link's MTU
 *
 * Both only send and listen. They ask again and again, so a lost packet costs only time. */
#pragma once

#include <jansson.h>

#include "base/address.h"
#include "netlink/link.h"
#include "netlink/netns.h"

/* One link to check. */
struct path_start {
	void *owner; /* for the caller */
	const struct link *link;
	const json_t *addresses; /* texts */
	const json_t *routes;    /* as in nic/ip_config.h */
	bool is_fresh;           /* It has just come up, so its switch may not pass its packets yet. */
	bool is_child;           /* of a link that the host has */
};

struct path_check;

struct path_check *path_check_new(const struct netns *host, const struct netns *pod);
void path_check_free(struct path_check *check);

/* It copies what it needs. */
int path_check_add(struct path_check *check, const struct path_start *start, struct error *err);

int path_check_addresses(struct path_check *check, struct error *err);
bool path_check_has_gateways(const struct path_check *check);
int path_check_gateways(struct path_check *check, struct error *err);

/* After one of those has failed: the owner of the link, and the address that another host has, or NULL. */
void *path_check_culprit(const struct path_check *check);
const struct ip *path_check_taken_address(const struct path_check *check);
