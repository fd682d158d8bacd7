#include "nic/modes.h"

#include "base/text.h"

enum mode_name {
	MODE_MOVE,
	MODE_PARTITION,
	MODE_CNI,
	MODE_VFIO,
	MODE_NODES,
	MODE_SHARED_LINK,
	MODE_SHARED_NODES
};

static const struct nic_mode modes[] = {
	/* attach: pod */
	[MODE_MOVE] = { .owns = true,
			.link = LINK_MOVED,
			.link_leaves_host = true,
			.moves_rdma = true,
			.undo_attached = UNDO_VF | UNDO_LINK },
	/* attach: pod, with interface.pkey */
	[MODE_PARTITION] = { .owns = true,
			     .link = LINK_CHILD,
			     .moves_rdma = true,
			     .undo_attached = UNDO_VF | UNDO_LINK },
	/* attach: cni */
	[MODE_CNI] = { .owns = true,
		       .link = LINK_FROM_CNI,
		       .link_leaves_host = true,
		       .undo = UNDO_VF | UNDO_LINK },
	/* attach: vfio */
	[MODE_VFIO] = { .owns = true,
			.link_leaves_host = true,
			.binds_vfio = true,
			.undo = UNDO_VF | UNDO_DRIVER | UNDO_LINK },
	/* attach: none */
	[MODE_NODES] = { .owns = true, .moves_rdma = true, .undo_attached = UNDO_VF },
	/* attach: pod, on a shared NIC */
	[MODE_SHARED_LINK] = { .link = LINK_CHILD },
	/* attach: none on a shared NIC, and admin access */
	[MODE_SHARED_NODES] = { .link = LINK_NOT_GIVEN },
};

static enum mode_name name_of(const struct record_device *device)
{
	const struct nic_settings *settings = &device->settings;

	if (device->admin || (text_equal(device->share_mode, "none") && !settings->interface.child))
		return MODE_SHARED_NODES;
	if (device->share_mode)
		return settings->attach == ATTACH_POD ? MODE_SHARED_LINK : MODE_SHARED_NODES;
	switch (settings->attach) {
	case ATTACH_POD:
		return settings->interface.pkey >= 0 ? MODE_PARTITION : MODE_MOVE;
	case ATTACH_CNI:
		return MODE_CNI;
	case ATTACH_VFIO:
		return MODE_VFIO;
	default:
		return MODE_NODES;
	}
}

const struct nic_mode *nic_mode_of(const struct record_device *device)
{
	return &modes[name_of(device)];
}

bool nic_mode_brings_link(const struct nic_mode *mode)
{
	return mode->link == LINK_MOVED || mode->link == LINK_CHILD;
}
