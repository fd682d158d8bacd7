/* The live inventory: what the host has, what the config makes of it, and how healthy it is.
 *
 * One thread makes every call, but for those marked "any thread". It has a thread of its own only while it
 * changes PFs. */
#pragma once

#include "base/clock.h"
#include "base/string_set.h"
#include "plugin/config/node_config.h"
#include "plugin/model/device.h"

struct inventory;

/* A device that is spoken for, whatever sysfs shows of it now. */
struct hold {
	const char *name;
	struct device *device; /* as it was at prepare; NULL if its record cannot be read */
	int slot;              /* of a shared NIC, or -1 */
	bool earlier_boot;     /* No pod has it now, so it does not keep its PF from being set up. */
	/* Not NULL: the claim has the device of this name, whose link sends through this one. device is then
	 * NULL. */
	const char *upper;

	/* These two are of this boot, and say where else than under the device's name its holder sends. */
	int link_index;     /* of a virtual link that the claim has to itself, or 0 */
	const char *parent; /* the group's share.parent, or NULL */
};

struct inventory_options {
	const char *sysfs_root;
	/* Follow the kernel's events and set up PFs. Without it, nothing is changed and no privilege needed.
	 */
	bool live;
	bool lacks_labels; /* The node's labels are not to be had, and those given stand in for them. */

	/* Each of these may be NULL. */
	const char *state_dir;  /* for notes on how a PF was before it is set up, and on the switches */
	const char *lldpd_root; /* see plugin/lldp/lldpd.h */
	void *context;
	/* The present holds, borrowed until the next call. A failure (negative) keeps the last ones. */
	ssize_t (*holds)(void *context, const struct hold **ret);
	/* A descriptor that keeps prepares out, in this daemon and any other, until it and its duplicates are
	 * closed. Negative if that could not be arranged soon. */
	int (*exclude_prepares)(void *context);
	/* For the first list, what the functions that set these are for later ones. Copied. */
	const json_t *foreign, *pod_faults;
	const json_t *last_faults; /* the reasons that the last daemon left, by the devices' names. Copied. */

	/* With these two, new VFs get addresses that no other node's have: see pf_addresses.h. */
	const char *node_name;
	/* Any thread: fills guids with those of the range that the PF's first count VFs are to have. */
	int (*reserve_guids)(void *context, const char *pf_name, const uint64_t range[2], size_t count,
			     uint64_t *guids, struct error *err);
};

/* Scans the host. The options' strings must outlive the inventory. labels is NULL while they are unknown;
 * if the config needs them, there is no list until they come. */
int inventory_open(const struct inventory_options *options, struct node_config *config, json_t *labels,
		   struct inventory **ret, struct error *err);
void inventory_close(struct inventory *inventory);
DEFINE_DROP(inventory, struct inventory, inventory_close)

/* Call inventory_run() when the descriptor is readable or the time has come. */
int inventory_fd(const struct inventory *inventory);
msec_t inventory_next_run(const struct inventory *inventory);
void inventory_run(struct inventory *inventory);

/* These take a reference or a copy, and take effect at the next run. */
void inventory_set_config(struct inventory *inventory, struct node_config *config);
void inventory_set_labels(struct inventory *inventory, const json_t *labels);
/* The devices that the kubelet lists for device plugins: {"<device ID>": "<resource name>"}. */
void inventory_set_foreign(struct inventory *inventory, const json_t *devices);

/* By device id, the faults that only show inside the pod which has the device's link. */
void inventory_set_pod_faults(struct inventory *inventory, const json_t *faults);
void inventory_rescan(struct inventory *inventory);

/* Any thread: the holds may have changed. */
void inventory_holds_changed(struct inventory *inventory);

/* Any thread: while PFs are being changed, and none of the named devices is one of them or belongs to one, a
 * duplicate of the descriptor from exclude_prepares(), for a prepare to hold instead of waiting; else -1. */
int inventory_share_exclusion(struct inventory *inventory, const struct string_set *names);

/* Any thread: a reference to the present list, withheld devices included, and if ret_config is not NULL, to
 * the config that it was made with. Returns NULL, and no config, while there is no list. */
struct device_list *inventory_list(struct inventory *inventory, struct node_config **ret_config);
