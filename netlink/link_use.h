/* Whether the host is using a link: it has a default route in any table, a global address other than
 * from SLAAC, a master, or a link on top of it. */
#pragma once

#include <net/if.h>
#include <stdbool.h>

#include "base/error.h"

struct netlink;

struct link_use {
	bool used;
	char reason[96]; /* reads on from the link's name: "has a default route" */
};

/* Asks about one link, over a NETLINK_ROUTE socket. Returns -ENODEV if there is none of that name. */
int link_use_get(struct netlink *route, const char *ifname, struct link_use *ret, struct error *err);

/* The parts of that answer, from which netlink/link_table.h keeps it for every link at once. */

struct nlmsghdr;

struct link_state {
	int index;
	char name[IFNAMSIZ];
	char kind[16]; /* "bond", "vlan"; empty for hardware */
	bool up;       /* administratively */
	bool carrier;
	int mtu, max_mtu; /* 0 if unknown */
	int master;       /* an index, or 0 */
	int lower;        /* the index of the link that it sits on, or 0 */
};

/* Reads an RTM_NEWLINK or RTM_DELLINK. Returns false if it is not about the link itself, or is garbled. */
bool link_state_parse(struct nlmsghdr *message, struct link_state *ret);

int link_state_get(struct netlink *route, const char *ifname, struct link_state *ret, struct error *err);

/* The signs that traffic depends on a link. */
enum link_sign { LINK_DEFAULT_ROUTE = 1, LINK_GLOBAL_ADDRESS = 2 };
typedef void link_sign_fn(int index, enum link_sign sign, void *context);

/* Calls found for each link on which an address or route message bears as such a sign. */
void link_signs_parse(struct nlmsghdr *message, link_sign_fn *found, void *context);

/* Likewise for all addresses and routes of one link, or of every link if index is 0. */
int link_signs_dump(struct netlink *route, int index, link_sign_fn *found, void *context, struct error *err);

typedef void link_state_fn(const struct link_state *link, void *context);
int link_states_dump(struct netlink *route, link_state_fn *found, void *context, struct error *err);

/* signs is a set of enum link_sign. master and upper are names, or NULL. */
struct link_use link_use_from(unsigned signs, const char *master, const char *upper);
