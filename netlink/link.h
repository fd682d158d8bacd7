/* Links, over a NETLINK_ROUTE socket. Errors give only the cause, and are -ENODEV if the link is not there.
 */
#pragma once

#include <net/if.h>
#include <stdbool.h>

#include "netlink/link_json.h"
#include "netlink/socket.h"

#define LINK_NAME_SIZE 128    /* of an alternative name */
#define LINK_ADDRESS_BYTES 20 /* IPoIB's */
#define LINK_ADDRESS_SIZE (3 * LINK_ADDRESS_BYTES)

struct link {
	int index;
	char name[IFNAMSIZ];
	char kind[16];                                             /* "bond", "vlan"; empty for hardware */
	unsigned short type;                                       /* ARPHRD_* */
	char mac[LINK_ADDRESS_SIZE], broadcast[LINK_ADDRESS_SIZE]; /* "02:00:5e:..."; empty if it has none */
	char parent_device[64]; /* "0000:3b:00.2"; empty if it has none, and before Linux 5.14 */
	bool up;                /* administratively */
	bool carrier, running, has_alt_names;
	int mtu, max_mtu;    /* 0 if unknown */
	int master;          /* an index, or 0 */
	int lower;           /* the index of the link that it sits on, if that is in this namespace; or 0 */
	int outside_lower;   /* the same, if that is in another namespace */
	int vlan_id;         /* 0 unless it is an 802.1Q VLAN */
	long long vrf_table; /* -1 unless it is a VRF */
};

int link_get(struct netlink *route, int index, struct link *ret, struct error *err);

/* The kernel answers to alternative names too. */
int link_get_named(struct netlink *route, const char *name, struct link *ret, struct error *err);

/* The caller frees *ret. */
int link_list(struct netlink *route, struct link **ret, size_t *ret_count, struct error *err);

int link_set_up(struct netlink *route, int index, bool up, struct error *err);
int link_set_mtu(struct netlink *route, int index, int mtu, struct error *err);
int link_rename(struct netlink *route, int index, const char *name, struct error *err);
int link_set_master(struct netlink *route, int index, int master, struct error *err);
int link_set_address(struct netlink *route, int index, const char *mac, struct error *err);
int link_set_broadcast(struct netlink *route, int index, const char *address, struct error *err);

/* Moves and renames in one system call. The link gets new_index if that is positive and free there. */
int link_move(struct netlink *route, int index, int netns_fd, const char *name, int new_index,
	      struct error *err);

int link_add_alt_name(struct netlink *route, int index, const char *name, struct error *err);
int link_remove_alt_name(struct netlink *route, int index, const char *name, struct error *err);

/* Sends no request if the link has none. */
int link_clear_alt_names(struct netlink *route, const struct link *link, struct error *err);

struct link_child {
	const char *kind; /* "macvlan", "ipvlan", "ipoib" or "vlan" */
	const char *name;
	int parent;
	int netns_fd;
	int pkey; /* or -1 for the parent's */
	int vlan_id;
	const json_t *settings; /* as in netlink/link_kind.h, or NULL */
};

int link_create_child(struct netlink *route, const struct link_child *child, struct error *err);
int link_create_vrf(struct netlink *route, const char *name, unsigned table, struct error *err);
int link_create_vlan(struct netlink *route, const char *name, int lower, int id, struct error *err);

/* For "bond" and "vlan": -EOPNOTSUPP if the kernel has no module for them. Makes no link. */
int link_check_kind(struct netlink *route, const char *kind, struct error *err);

int link_delete(struct netlink *route, int index, struct error *err);

/* For other readers and writers of link messages. */
struct nl_msg *link_message(int type, int flags, int index);
struct nl_msg *link_get_message(int flags, int index);

/* Reads an RTM_NEWLINK or RTM_DELLINK. Returns false if it is not about the link itself, or is garbled. */
bool link_parse(struct nlmsghdr *message, struct link *ret);
