/* The addresses, routes and nexthop objects that show that the host's traffic depends on a link. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "netlink/socket.h"

/* In the order in which they are given as the reason. */
enum link_sign_kind { SIGN_DEFAULT_ROUTE, SIGN_GLOBAL_ADDRESS, SIGN_ROUTE, SIGN_NEXTHOP, SIGN_KIND_COUNT };

#define SIGN_BIT(kind) (1u << (kind))
#define SIGNS_ALL (SIGN_BIT(SIGN_KIND_COUNT) - 1)

struct link_sign {
	int index;
	enum link_sign_kind kind;
	uint32_t key;    /* as from link_sign_key() */
	uint32_t source; /* An IPv4 route's preferred source, or 0. The route goes when that address does. */
	bool multipath;  /* The route goes when any of its links does. */
};

typedef void link_sign_fn(const struct link_sign *sign, void *context);

/* Calls found for each link of which an RTM_NEW* message shows a use. A route through a nexthop object is
 * covered by the object, so only a default one is told of. */
void link_signs_parse(struct nlmsghdr *message, link_sign_fn *found, void *context);

/* Whether an RTM_NEWADDR, whose header must be whole, has an address from SLAAC. */
bool address_is_slaac(struct nlmsghdr *message);

/* A hash that a route or nexthop object shares with whatever deletes or replaces it; 0 for other messages. */
uint32_t link_sign_key(struct nlmsghdr *message);

/* Finds at least the signs in kinds, a set of SIGN_BIT(), of one link, or of every link if index is 0.
 * Kernels before 4.20 give those of every link in any case. */
int link_signs_dump(struct netlink *route, int index, unsigned kinds, link_sign_fn *found, void *context,
		    struct error *err);
