/* What only the driver can tell. A device that has no answer merely lacks the attribute. A call that fails
 * returns a negative errno, leaves the last answer as it was, and is worth another try. */
#pragma once

/* Replaces *version with the firmware version that the netdev's driver reports, or with NULL if it has none.
 * If the netdev is not that PCI function's any more, *version stays. */
int probe_firmware(const char *ifname, const char *pci_address, char **version);

/* libibverbs, which is loaded with its providers only once there is an RDMA device to ask about. */
struct verbs;

struct verbs *verbs_new(void);
void verbs_free(struct verbs *verbs);

/* Sets *odp to whether the RDMA device has on-demand paging, unless this process may not open it. */
int verbs_ask_odp(struct verbs *verbs, const char *rdma_name, int *odp);

/* Ends a run of questions, so that the next sees the devices that have come since. */
void verbs_forget_devices(struct verbs *verbs);
