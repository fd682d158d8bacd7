/* What the hook has done with one claimed device, in this boot, and the daemon ahead of it.
 *
 * It is written before the first change and removed after the last is undone, under the claim's lock.
 */
#pragma once

#include "state/record.h"

/* A pod that has been given the device. */
struct attached_pod {
	long long namespace; /* the inode of its network namespace, or with hostNetwork of its IPC namespace
			      */
	bool host_network;
	long long since;  /* in clock ticks after boot, as /proc has it; 0 if unknown */
	char *uid, *name; /* only in others, as pod_uid and pod_name are of the first */
};

struct attach_state {
	bool begun;    /* false if there is no such file */
	bool finished; /* The device is in the pod, and configured. */
	bool waiting;  /* But the hook has yet to see its carrier and GID, and to announce its addresses. */
	char *unmet;   /* what the last container started without, in words; or NULL */

	/* From when the daemon begins to move the link until it is back, a hook takes it over or unprepare
	 * begins: the path at which the runtime keeps the pod's namespace. Otherwise NULL. */
	char *early;
	long long defaults; /* with that: the hash of the namespace's default sysctls before the move */

	char *pod_uid, *pod_name; /* NULL if the runtime does not say */
	struct attached_pod pod;
	struct attached_pod *others; /* further pods that have its device nodes */
	size_t other_count;
	long long pid_namespace; /* the one in which the hook sees processes */

	struct rdma_entry *rdma;
	size_t rdma_count;
	bool rdma_moved; /* They leave the host. */

	/* The link in the pod, and what must be removed there with it. */
	int index;      /* or 0 */
	char *kind;     /* NULL if unknown */
	int bond_index; /* of the bond whose first port it is, or 0 */
	json_t *rules;  /* see netlink/ip.h */

	/* That link as the container is told of it. */
	struct {
		char *ifname, *mac;
		int mtu;
		json_t *addresses; /* with their prefix lengths */
		int gid_index;     /* or -1 */
	} seen;

	json_t *stored; /* the file's content */
};

/* Replaces what state held, which may be all zeros. */
int attach_state_load(const struct record *record, const struct record_device *device,
		      struct attach_state *state, struct error *err);
void attach_state_clear(struct attach_state *state);

/* An attach or its undoing was cut short, and must be undone before anything else. */
bool attach_state_is_interrupted(const struct attach_state *state);

/* Writes nothing if nothing has changed, so that a full disk does not keep a container from restarting. */
int attach_state_save(const struct record *record, const struct record_device *device,
		      struct attach_state *state, struct error *err);

/* Must succeed before anything but an early move is undone, or a later prepare would take the rest for a
 * whole attachment. Works on a full disk too. */
int attach_state_mark_unfinished(const struct record *record, const struct record_device *device,
				 struct attach_state *state, struct error *err);

int attach_state_remove(const struct record *record, const struct record_device *device,
			struct attach_state *state, struct error *err);
