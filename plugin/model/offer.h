/* What a cluster is offered, given what it can express.
 *
 * A shared NIC is one device where the cluster has consumable capacity, and numbered slots where it has
 * not. A device that must get no new pods is tainted where the cluster has taints, and withdrawn where it
 * has not, unless a claim holds it. */
#pragma once

#include "plugin/model/device.h"

struct cluster_features {
	bool taints, consumable_capacity, shared_counters;
};

struct offer {
	char name[64];
	const struct device *device; /* borrowed from the list */
	int slot;                    /* -1 for the device itself */
	int claims;                  /* for a shared NIC that is offered whole, its capacity */
	bool tainted;                /* for its health or its cordon, as the device says */
};

/* Returns the number of offers, in the list's order. The caller frees *ret. */
size_t offers_make(const struct device_list *list, struct cluster_features features, struct offer **ret);

/* Whether the device is closed, and without taints stays on offer only because a claim holds it. */
bool offer_is_for_holders(const struct device *device);

/* True only if the two lists give the same offers and report on every cluster, as when a claim has come or
 * gone. */
bool offers_unchanged(const struct device_list *old, const struct device_list *now);

/* The device behind an offer's name, borrowed, or NULL. */
struct device *offer_resolve(const struct device_list *list, const char *name, int *ret_slot);

/* The offer for one slot of a device, or for the device itself if slot is -1. */
struct offer offer_for(const struct device *device, int slot);
