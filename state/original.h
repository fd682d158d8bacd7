/* A device as prepare found it: what unprepare must make of it again. It is true of one boot only. */
#pragma once

#include "base/json_struct.h"

/* One of a device's RDMA devices, as it was called when this was written. The kernel gives a name out again,
 * so nic/rdma.h looks each up anew. */
struct rdma_entry {
	char *name;
	int port; /* that of the device's link, or 0 if unknown */
	bool roce;
	/* Soft-RoCE and soft iWARP devices sit on a link rather than on a bus, so only name and GUID tell
	 * them. */
	bool on_link;
	char *node_guid; /* or NULL if unknown */
	char *software;  /* "rxe" or "siw", if that link is the one that the claim may move; else NULL */
};

extern const struct json_member rdma_entry_members[];

struct nic_original {
	char *driver, *driver_override;
	json_t *vf; /* see netlink/vf_settings.h; NULL if there is no PF to ask */

	char *given_mac;  /* that the PF and the link must both have although the claim has no vf.mac; or NULL
			   */
	bool chose_mac;   /* The MAC in vf is known to be the VF's own choice, and not set on the PF. */
	bool lacked_guid; /* Its driver gets one by starting again: see nic/vf_guid.h. */
	char *node_guid, *port_guid; /* as an InfiniBand VF's driver had them; else NULL */

	struct rdma_entry *rdma;
	size_t rdma_count;
	json_t *traffic_classes; /* one for each of those, or NULL: see nic/traffic_class.h */

	int port;            /* the dev_port of its link, if it has several; else -1 */
	char *parent_device; /* of its link; NULL if the kernel does not say */
	json_t *snapshot;    /* see nic/link_snapshot.h */

	/* From the snapshot. The name is NULL if the device had no link. */
	struct {
		char *name, *mac;
		int index, mtu;
		int other_type; /* its ARPHRD_*, or 0 for Ethernet */
	} link;
};

/* json may be NULL, which gives an empty one. */
void nic_original_read(struct nic_original *original, json_t *json);
json_t *nic_original_to_json(const struct nic_original *original);
void nic_original_clear(struct nic_original *original);

/* Fills in link, once the snapshot has been taken. */
void nic_original_read_link(struct nic_original *original);
