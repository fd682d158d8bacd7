/* What each way of giving a device to a pod does. docs/attach.md has the same table in words. */
#pragma once

#include "state/record.h"

/* How the pod comes by a link. */
enum link_delivery {
	LINK_NOT_GIVEN,
	LINK_MOVED,
	LINK_CHILD,    /* A new one is made on top of the device's. */
	LINK_FROM_CNI, /* A CNI plugin moves it, before the hook runs. */
};

struct nic_mode {
	enum link_delivery link;
	bool owns; /* The claim has the device to itself, and may change it. */
	bool link_leaves_host;
	bool binds_vfio;
	bool moves_rdma; /* where RDMA devices belong to one namespace only */

	/* Sets of enum undo: what must be put back in any case, and what once the hook has begun. */
	unsigned undo, undo_attached;
};

const struct nic_mode *nic_mode_of(const struct record_device *device);

/* Whether the hook puts a link in the pod, and configures it. */
bool nic_mode_brings_link(const struct nic_mode *mode);
