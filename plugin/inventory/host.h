/* What the inventory knows of the host: an entry for each device, read again only when an event concerns it.
 * For this folder's own use. */
#pragma once

#include <uthash.h>

#include "netlink/link_table.h"
#include "plugin/inventory/inventory.h"
#include "sysfs/pci.h"

/* A link as it is now. Unknown is -1. */
struct link_view {
	char name[IFNAMSIZ];
	bool exists, up;
	int carrier, mtu, max_mtu, speed_mbps;
};

struct health {
	char *fault;       /* as published: it outlasts its cause by the hold-down */
	msec_t recover_at; /* 0 while the cause is there */
	msec_t recovered;  /* when the last fault was cleared */
	int flaps;
	msec_t away_since; /* when a pod took the netdev out of sight, or 0 */
};

struct entry {
	char *id;
	struct sysfs_device *sysfs; /* NULL: it is gone, and is kept only for its holders */
	unsigned round;             /* in which it was last read */
	bool dirty;                 /* Its device must be made again. */
	msec_t wake;                /* ... or must be at this time, unless 0. */
	bool polled;
	bool has_vfs, has_sfs;

	/* Remembered, so that attributes do not come and go with the carrier. */
	int speed_mbps;
	char *firmware; /* where there is no RDMA device to tell */
	int odp;        /* -1 until libibverbs has answered */

	struct device *held; /* as its holder's record has it */
	int *slots;          /* sorted */
	size_t slot_count;
	int holders;
	bool held_in_this_boot;

	/* The bond or share parent that carries its traffic. The name is empty if its own netdevs do. */
	struct link_view via;
	struct health health;
	char *vf_fault; /* what is wrong for its VFs */
	bool occupied;  /* A pod, the host or someone else is using it. */

	bool setup_due;
	char *setup_complaint; /* the last one logged */

	struct device *device; /* as listed */
	UT_hash_handle hh;
};

/* The JSON objects here serve as maps and sets of strings. */
struct host {
	const char *root;
	bool live;
	struct node_config *config;
	json_t *labels, *foreign;

	struct netlink *route;
	struct link_table *links;
	struct pci_gpus gpus;
	struct verbs *verbs;
	int rdma_exclusive; /* -1 until asked */

	struct entry *entries; /* by id */
	json_t *owners;        /* "class/net/eth0": the id of the entry that had it when last read */
	json_t *watched;       /* the names of all via links */
	json_t *unreadable;    /* the names of devices held by records that cannot be read */

	json_t *touched; /* places such as "class/net/eth0" that events have named */
	json_t *stale;   /* ids to read */
	unsigned round;
	bool dirty; /* Some entry is. */
};

int host_open(struct host *host, struct error *err);
void host_close(struct host *host);

struct entry *host_find(const struct host *host, const char *id);
struct entry *host_pf_of(const struct host *host, const struct entry *entry); /* NULL unless it is there */
void host_remove(struct host *host, struct entry *entry);

/* These note what host_read() must read. */
void host_mark(struct host *host, const char *id);
void host_touch(struct host *host, const char *folder, const char *name);
int host_mark_all(struct host *host, struct error *err);
bool host_has_marks(const struct host *host);

/* Reads what was noted, and what that leads to, and makes those entries dirty. */
void host_read(struct host *host);
void host_make_dirty(struct host *host, struct entry *entry);

/* Takes in the present holds. A device whose hold has ended is marked, since it was out of sight. */
void host_set_holds(struct host *host, const struct hold *holds, size_t count);

/* From netlink where the kernel has the link, and otherwise from sysfs. */
struct link_view host_link(const struct host *host, const struct sysfs_netdev *netdev);

static inline void set_add(json_t *set, const char *member)
{
	json_object_set_new_nocheck(set, member, json_true());
}
