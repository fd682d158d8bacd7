/* Keeps the node's ResourceSlices equal to the inventory, and follows the Node's labels, on a thread of its
 * own. It outlasts any outage, and writes nothing while nothing differs. On 1.30, where the kubelet writes
 * the slices, it only follows the Node and waits for an upgrade. */
#pragma once

#include <jansson.h>

#include "plugin/apiserver/client.h"
#include "plugin/config/node_config.h"
#include "plugin/model/device.h"

struct publisher;

struct publisher_options {
	const char *driver, *node;
	/* Of two daemons that overlap, only the one with this folder's LOCK_PUBLISHER writes. */
	const char *state_dir;
	/* For how long, at most, a node that has no slices gets none before publisher_set_registered(). */
	msec_t registration_wait;

	/* Called on the publisher's thread, first and at each change, with a borrowed object. */
	void *context;
	void (*labels_changed)(void *context, const json_t *labels);
	/* Called there once, when this daemon gets that lock. May be NULL. */
	void (*took_lock)(void *context);
};

/* The options' strings must outlive the publisher. */
int publisher_start(struct api *api, const struct publisher_options *options, struct publisher **ret,
		    struct error *err);

/* Any thread: takes a reference. No slice is touched before the first list. */
void publisher_set_devices(struct publisher *publisher, struct device_list *list);

/* Any thread: takes a reference. Its address pools go into the node report. */
void publisher_set_config(struct publisher *publisher, struct node_config *config);

/* Any thread: the kubelet has registered the driver, and so can prepare what the scheduler allocates. */
void publisher_set_registered(struct publisher *publisher);

/* Any thread: a reference to the list that was written last, if the slices offer a closed device of it
 * without a taint. Otherwise NULL. */
struct device_list *publisher_closed_offers(struct publisher *publisher);

/* Leaves the slices in place, for a successor to find. Accepts NULL. It waits for a request that is under
 * way, so call api_cancel() first. */
void publisher_stop(struct publisher *publisher);
