/* What the files behind nic/attach.h share. */
#pragma once

#include "nic/attach.h"
#include "nic/pod_setup.h"
#include "nic/rdma_move.h"

enum attach_task {
	TASK_ATTACH, /* The pod does not have the device yet. */
	TASK_MEND,   /* It has. */
	TASK_JOIN,   /* Another pod has its device nodes, and this one gets them too. */
};

/* A bond or a VLAN, which the hook makes in the pod. */
struct upper_link {
	struct nic_settings settings; /* its part of the device's */
	int vlan_id;                  /* 0 for a bond */
	struct link link;
	struct ip_config config;
	struct pod_setup setup;
};

/* One device's way through a pass. */
struct attach_item {
	struct claimed_nic nic;
	enum attach_task task;
	bool touched; /* This pass has begun to attach it. */
	bool brought; /* The daemon has moved its link into this sandbox already. */
	bool lost;    /* Another call took it while the pass waited. */
	struct nic_rdma rdma;
	struct link link; /* in the pod; its index is 0 if there is none */

	/* Where the hook configures the link. */
	struct nic_settings port; /* its part of the settings, if it is in a bond */
	struct ip_config config;
	struct pod_setup setup;
	struct link before; /* the link before the first step */
	bool raised;

	struct attach_item *bond;  /* the first port of its bond, which may be itself; or NULL */
	struct upper_link *uppers; /* the bond if it is that port, then the VLANs */
	size_t upper_count;
	/* The link that bears its interface.addresses: the bond if it is the first port, or else link. */
	struct link *addressed;

	struct attach_lease *lease; /* NULL without interface.dhcp and interface.slaac */

	const char *no_carrier; /* why none is to be expected, or NULL */
	int gid_index;          /* or -1 */
	msec_t gid_due;         /* The kernel may be rebuilding the table until then. */
};

struct attach_pass {
	const struct nic_container *container;
	struct netns *host, *pod;
	struct attached_pod identity;
	long long pid_namespace;
	long long defaults; /* as in an attach state; 0 until attach_read_defaults() */
	struct rdma_mover mover;
	struct patience patience;
	struct attach_item *items;
	size_t count;
	const struct record_device *culprit;
	bool waited;      /* The locks have been let go in between. */
	bool waits_again; /* for GIDs and gateways only */
	bool lacking;     /* Something is still to come. */

	struct attach_verdict *verdict; /* of interface.verify, after the first wait; or NULL */
};

/* resume.c: chooses the task by what earlier runs have left, and takes back what cannot be built on. */
int attach_resume_or_detach(const struct attach_pass *pass, struct attach_item *item, struct error *err);

/* attach_early.c: returns 1 if nothing speaks against moving the link ahead of the hook, or else 0. */
int attach_can_move_alone(const struct attach_pass *pass, const struct attach_item *item, struct error *err);

/* A link takes its sysctls from the pod's defaults as it arrives, and containerd sets a pod's own sysctls
 * after its network is up. */
int attach_read_defaults(struct attach_pass *pass, struct error *err);

/* Of a link that was moved early, makes the pin on the node too, if the daemon's does not show there. */
int attach_pin_early(const struct claimed_nic *nic, struct error *err);

/* attach_link.c: the phases that make a link as its claim says. The second gives -EAGAIN while the link's
 * driver is in a reset, and can be repeated. */
int attach_plan_link(struct attach_pass *pass, struct attach_item *item, struct error *err);
int attach_raise_link(struct attach_pass *pass, struct attach_item *item, struct error *err);
int attach_configure(struct attach_pass *pass, struct attach_item *item, struct error *err);

/* The part of that last phase which interface.verify puts off: addresses, routes, rules and neighbours. */
int attach_address(const struct attach_pass *pass, struct attach_item *item, struct error *err);

/* attach_upper.c: the phases for bonds and VLANs. The first also sets item->bond. */
int attach_check_uppers(struct attach_pass *pass, struct attach_item *item, struct error *err);
int attach_make_bond(struct attach_pass *pass, struct attach_item *item, struct error *err);
int attach_raise_uppers(struct attach_pass *pass, struct attach_item *item, struct error *err);
int attach_address_uppers(const struct attach_item *item, bool vlans_only, struct error *err);

/* Once the link has lost its tag, only the attach state says which it is. This does not save that. */
void attach_note_link(struct attach_item *item);

/* Adds the rules of all the item's links to its attach state, which must come before they are added. */
int attach_note_rules(struct attach_item *item, struct error *err);

/* Reads link and those above it again. */
int attach_read_links(const struct attach_pass *pass, struct attach_item *item, struct error *err);

/* The bond or VLAN above the device that has been raised and passes no traffic yet, or NULL. */
const struct link *attach_lagging_upper(const struct attach_item *item);

/* attach_wait.c: whether a carrier, an active RDMA port or a GID is still to come, or a path to verify. */
bool attach_pass_must_wait(struct attach_pass *pass);

/* What the container starts without, in words, or NULL. The caller frees it. */
char *attach_unmet(const struct attach_pass *pass, struct attach_item *item);

/* Whether it lacks its carrier or an active port, even if the pass does not wait for that. */
bool attach_is_down(const struct attach_item *item);

/* Fails in words if it does, or if its bond does. */
int attach_require_up(const struct attach_item *item, struct error *err);

/* Whether the link's neighbours must be told of its addresses. */
bool attach_must_announce(const struct attach_item *item);

/* attach_gid.c: looks once for the GID that the description names. Returns 1 if it is still to come. */
int attach_find_gid(const struct attach_pass *pass, struct attach_item *item, struct error *err);
