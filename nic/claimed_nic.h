/* One call's view of one claimed device. Private to nic/. */
#pragma once

#include "netlink/link.h"
#include "netlink/netns.h"
#include "nic/modes.h"
#include "nic/nic.h"
#include "nic/patience.h"
#include "state/attach_state.h"

#define POLL_INTERVAL 5

struct claimed_nic {
	const struct record *record;
	const struct record_device *device;
	const struct nic_settings *settings;
	const struct nic_original *original;
	const struct nic_mode *mode;

	/* The link's name while it is between namespaces. Nothing else has it, so a link that an interrupted
	 * call left on either side can be recognised. */
	char tag[IFNAMSIZ];

	struct attach_state state; /* after nic_load_state() */
	struct patience *patience; /* borrowed from the call; NULL if that waits for nothing */

	/* Borrowed, or NULL where the call has no need of it. pod is the one whose container is starting. */
	const struct netns *host, *pod;
};

/* AUTO(nic_close) struct claimed_nic nic = nic_of(record, device, host); */
struct claimed_nic nic_of(const struct record *record, const struct record_device *device,
			  const struct netns *host);
void nic_close(struct claimed_nic *nic);

int nic_load_state(struct claimed_nic *nic, struct error *err);
int nic_save_state(struct claimed_nic *nic, struct error *err);

/* The pin keeps the pod's namespace alive until the device has been taken out of it. */
int nic_pin(const struct claimed_nic *nic, const struct netns *pod, struct error *err);
int nic_unpin(const struct claimed_nic *nic, struct error *err);
bool nic_may_be_pinned(const struct claimed_nic *nic);
int nic_open_pin(const struct claimed_nic *nic, struct netns **ret,
		 struct error *err); /* gives NULL if none */

/* The device as the host's sysfs has it now. -ENOENT: it has gone. */
int nic_read_device(const struct claimed_nic *nic, struct sysfs_device **ret, struct error *err);

/* Fails if the host uses any of the device's links, unless the claim may take it anyway. */
int nic_check_unused(const struct claimed_nic *nic, const struct sysfs_device *device, struct error *err);

/* The indexes of the links that the claim takes from the host. Returns their number; the caller frees *ret.
 */
size_t nic_leaving_links(const struct record *record, int **ret);

/* The MAC that prepare gives its PF and its link, and the one that it leaves its link with. Each may be NULL.
 */
const char *nic_given_mac(const struct claimed_nic *nic);
const char *nic_prepared_mac(const struct claimed_nic *nic);
/* The one that the pod's link starts with, or NULL for a child that the claim gives none. */
const char *nic_mac_in_pod(const struct claimed_nic *nic);

/* A set of enum undo, less what follows from the mode. */
unsigned nic_changed_by_prepare(const struct claimed_nic *nic);
