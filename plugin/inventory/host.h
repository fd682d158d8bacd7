/* What the inventory knows of the host's devices, each read again only when an event concerns it. What cannot
 * be read stays as it was last read, and is tried again. For this folder's own use. */
#pragma once

#include "base/string_set.h"
#include "netlink/guest_links.h"
#include "netlink/link_table.h"
#include "plugin/inventory/inventory.h"
#include "sysfs/pci.h"

/* Open vSwitch has this link wherever it uses the kernel's datapath. */
#define OVS_DATAPATH "ovs-system"

enum link_condition { LINK_WORKS, LINK_MISSING, LINK_DOWN, LINK_NO_CARRIER };

/* The bond or share parent that carries a device's traffic. Unknown is -1. */
struct via_link {
	char name[LINK_NAME_SIZE]; /* empty if the device's own netdevs carry it */
	enum sysfs_link_type link_type;
	int index; /* 0 if netlink does not know it */
	enum link_condition condition;
	int mtu, speed_mbps;
};

struct health {
	char *fault;            /* as published: it outlasts its cause by the hold-down */
	msec_t recover_at;      /* 0 while the cause is there */
	msec_t recovered;       /* when the last fault was cleared */
	msec_t away_since;      /* when a pod took the netdev out of sight, or 0 */
	msec_t rdma_lost_since; /* when its holder lost the RDMA device, or 0 */
	int flaps;
	bool vanished; /* It is listed only for its holders. */

	/* Another reason than the published one, which takes its place if it still stands at reword_at. */
	char *next_fault;
	msec_t reword_at;
	int rewordings; /* since it was last healthy */

	msec_t port_due;  /* until when its InfiniBand port may be waiting for the subnet manager */
	bool port_failed; /* Its port has been reported, and has not been active since. */
	bool was_held;
	bool was_switched; /* Its representor has been up since away_since. */
};

enum vpd_verdict { VPD_UNREAD, VPD_PLAIN, VPD_NVSWITCH };

struct host_device {
	/* The last good read. NULL if it is gone and kept only for its holders, or has never been read. */
	struct sysfs_device *sysfs;
	char *failure;    /* why the last read failed, or NULL */
	unsigned round;   /* in which it was last read */
	unsigned retries; /* for how many retries in a row something of it has been unreadable */
	msec_t wake;      /* when it becomes dirty, or 0 */
	bool dirty;       /* What is listed must be made again. */
	bool polled;
	bool measured; /* See expect.h. */
	bool has_vfs, has_sfs;
	bool vfs_unlisted; /* Listing them failed. */
	bool had_hardware_rdma;
	bool rdma_is_new; /* It was registered while the daemon watched, and health has yet to hear of that.
			   */

	/* Remembered, so that attributes do not come and go with the carrier. */
	bool odp_due; /* The RDMA device is not the one that was asked. */
	int odp;      /* -1 until libibverbs has answered */
	int speed_mbps;
	int link_index; /* of the virtual link that had that speed */
	char *firmware; /* where there is no RDMA device to tell */
	int last_port;  /* the one that was chosen last */

	msec_t first_port_dead; /* when it was last seen so, or 0 */
	bool first_port_flaps;

	unsigned ports;  /* a bit for each that a claim could be given: see working_port.h */
	const char *gpu; /* an address, never freed, or NULL: see nearest_gpu.h */
	enum vpd_verdict vpd;
	bool vpd_given_up; /* until the next full scan */

	struct device *held; /* as its holder's record has it */
	int *slots;          /* sorted */
	size_t slot_count;
	int holders;
	bool held_in_this_boot;
	bool name_taken; /* Another device has a name that it had at prepare. */

	bool occupied;   /* A pod, the host or someone else is using it. */
	bool had_rivals; /* Its shared link had children of another kind at the last look. */
	bool setup_due;
	bool changing; /* The pf-setup thread borrows sysfs, and a read would wait for the driver too. */
	char *setup_complaint; /* the last one logged */
	json_t *unaddressed;   /* of a PF: see pf_addresses.h */
	unsigned unaddressed_round;

	/* See claim_work.h. */
	msec_t excused_since; /* or 0 */
	bool excuse_asked, excused;

	const struct group *group; /* or NULL; out of date while it is dirty */
	struct via_link via;
	struct health health;
	char *vf_fault;            /* what is wrong for its VFs */
	struct measures *measures; /* or NULL */

	struct device *listed;
	UT_hash_handle hh;
	char id[];
};

/* Why a device counts as held although no record that can be read has it. */
struct upper_hold {
	char upper[SYSFS_NAME_MAX + 1]; /* the claimed device whose link sends through it */
};

/* A hold of this boot whose pod may be sending through other links than the device's own. */
struct stacked_hold {
	int link_index; /* these two as in struct hold */
	char parent[LINK_NAME_SIZE];
};

struct host {
	const struct inventory_options *options; /* NULL without an inventory */
	const char *root, *state_dir;
	bool live;
	bool names_links; /* The config goes by links' names, so their alternative names matter. */
	struct node_config *config;
	json_t *labels, *foreign, *pod_faults;
	json_t *last_faults; /* NULL once the devices have been composed */

	struct netlink *route;
	struct link_table *links;
	struct pci_gpus gpus;
	struct verbs *verbs;
	struct switches *switches; /* NULL unless a group has lldp */
	int events;                /* the inventory's epoll */
	int rdma_exclusive;        /* -1 until it has been read */
	bool rdma_mode_stale;

	struct host_device *devices; /* by id */
	/* Names, each with the struct host_device that had it when last read. */
	struct string_set link_owners, rdma_owners, representor_owners;
	struct string_set via_names;
	struct string_set unreadable_holds; /* the names of devices held by records that cannot be read */
	struct string_set upper_holds;      /* device names, each with a struct upper_hold */
	struct string_set stacked_holds;    /* device names, each with a struct stacked_hold */

	/* See lower_links.h. */
	struct string_set shared_links, lower_links, claimed_links;
	bool lower_links_stale;

	/* From host_guests(), until host_forget_guests(). */
	bool guests_listed;
	struct guest_link *guests;
	size_t guest_count;

	struct shortfall *shortfalls;
	size_t shortfall_count;

	struct string_set touched; /* class paths that events have named */
	struct string_set stale;   /* ids to read */
	unsigned round;
	unsigned scan_round; /* the one that follows the last full scan */
	bool dirty;          /* Some device is. */

	/* What host_retry() tries again. */
	struct string_set unread_ids, unread_class_paths;
	bool gpus_failed, rdma_mode_failed, lower_links_failed;
	unsigned gpu_retries;

	int shortage; /* an errno, if the process has lacked descriptors or memory since the last retry */
	bool shortage_logged;
};

int host_open(struct host *host, struct error *err);
void host_close(struct host *host);

struct host_device *host_find(const struct host *host, const char *id);
struct host_device *host_pf_of(const struct host *host,
			       const struct host_device *nic); /* NULL unless it is there */
void host_remove(struct host *host, struct host_device *nic);

/* These note what host_read() must read. */
void host_mark(struct host *host, const char *id);
void host_touch(struct host *host, const char *folder, const char *name);
int host_mark_all(struct host *host, struct error *err);
bool host_has_marks(const struct host *host);

/* Reads what was noted, and what that leads to, and makes those devices dirty. */
void host_read(struct host *host);
void host_make_dirty(struct host *host, struct host_device *nic);
void host_make_all_dirty(struct host *host);

/* Whether a read has failed, and the call that notes all such for host_read() again. */
bool host_needs_retry(const struct host *host);
void host_retry(struct host *host);

/* Whether the device, which need not be known, is missing or out of date because it could not be read. */
bool host_failed_to_read(const struct host *host, const char *id);

/* Whether RDMA devices belong to one namespace each: 1, 0, or -1 if that has never been read. */
int host_rdma_is_exclusive(struct host *host);

/* The kernel does not tell when the mode changes. The first says whether that would publish or withhold the
 * device, and the second asks again. */
bool host_minds_rdma_mode(const struct host *host, const struct host_device *nic);
void host_check_rdma_mode(struct host *host);

/* From netlink where the kernel has the link, and otherwise from sysfs, with the index 0. */
struct link host_link(const struct host *host, const struct sysfs_netdev *netdev);

/* Lists the links of other namespaces that sit on the host's, unless that has been done. */
int host_guests(struct host *host, struct error *err);
void host_forget_guests(struct host *host);

/* Adds a device that has not been read. */
struct host_device *host_add(struct host *host, const char *id);
