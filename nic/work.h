/* Taking several devices through a list of steps in turns, so that all the slow ones are waited for together.
 *
 * A step never sleeps. If a driver is not ready it returns -EINPROGRESS, with words for what has yet to
 * happen, and is called again at the device's next turn. */
#pragma once

#include "nic/claimed_nic.h"

/* What a step may return to skip the device's later ones. */
#define WORK_DONE 1

/* Set the first three members, and leave the rest zero. */
struct nic_work {
	struct claimed_nic *nic;
	void *context;   /* for the steps */
	const char *mac; /* that its link is to end up with, or NULL */

	/* What earlier steps have done. */
	bool rebound;     /* A driver has started anew. */
	bool mac_sent;    /* The PF has been given that MAC. */
	bool mac_set;     /* The link has been asked to take it. */
	struct link link; /* see nic_work_find_link() */

	/* Of the present step. */
	size_t step;
	bool repeated;
	msec_t since;
	unsigned sent; /* a bit for each of vf_settings */

	int rc; /* the outcome, which err explains */
	struct error err;
};

typedef int nic_step(struct nic_work *work, struct error *err);

/* The steps end in NULL, and the devices have one patience. A device that fails stops, and with all_or_none
 * so do the others. Returns the last that failed, or NULL. */
struct nic_work *nic_work_all(struct nic_work *works, size_t count, nic_step *const *steps, bool all_or_none);
int nic_work_one(struct nic_work *work, nic_step *const *steps, struct error *err);

/* For a wait that ends in something other than failure: whether the step may go on with it. */
bool nic_work_may_wait(struct nic_work *work, msec_t limit);

/* Fills in work->link, unless a step has just done so. -EINPROGRESS: it is not on the host yet. -ENOENT: it
 * has gone. */
int nic_work_find_link(struct nic_work *work, struct error *err);
