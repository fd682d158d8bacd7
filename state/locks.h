/* The locks of the state folder. They exclude threads, the hook and a second daemon alike. */
#pragma once

#include "base/clock.h"
#include "base/error.h"

/* Whoever needs several takes them in this order, and those of one kind in the order of their names. */
enum state_lock {
	LOCK_TRIAL,     /* named by a trial's UID; tells a run of `nicdra qualify` from one that tidies up */
	LOCK_CLAIM,     /* named by the claim's UID */
	LOCK_VF_COUNT,  /* Prepares share it, and a change to a PF's VFs has it alone. */
	LOCK_DEVICE,    /* named by the device */
	LOCK_RDMA_MOVE, /* keeps two RDMA devices from trading their uverbs numbers */
	LOCK_ROUTES,    /* guards STATE_WAITING_ROUTES */
	LOCK_SWITCHES,  /* guards STATE_SWITCHES */
	LOCK_PUBLISHER, /* held by the daemon that writes the slices, which takes no other on that thread */
	LOCK_HOOK_FILE, /* held while the hook is installed */
};

/* Each returns a descriptor that holds the lock until it is closed, as lock_take() does. name is NULL for a
 * kind that has only one lock. */
int state_lock(const char *state_dir, enum state_lock kind, const char *name, msec_t deadline,
	       struct error *err);
int state_lock_shared(const char *state_dir, enum state_lock kind, const char *name, msec_t deadline,
		      struct error *err);

/* Several locks of one kind. AUTO(lock_set_clear) struct lock_set locks = { 0 }; */
struct lock_set {
	const char **names; /* borrowed */
	int *fds;
	size_t name_count, fd_count;
};

void lock_set_add(struct lock_set *set, const char *name); /* A name may be added twice. */
int lock_set_take(struct lock_set *set, const char *state_dir, enum state_lock kind, msec_t deadline,
		  struct error *err);
void lock_set_clear(struct lock_set *set); /* Releases and forgets them. */
