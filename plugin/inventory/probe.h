/* What only the driver can tell. A device that does not answer merely lacks the attribute. */
#pragma once

/* The firmware version that the netdev's driver reports, if the netdev is that PCI function's. The caller
 * frees it. NULL if unknown. */
char *probe_firmware(const char *ifname, const char *pci_address);

/* libibverbs, which is loaded with its providers only once there is an RDMA device to ask about. */
struct verbs;

struct verbs *verbs_new(void);
void verbs_free(struct verbs *verbs);

/* Whether the RDMA device has on-demand paging: 1, 0, or -1 if it cannot be opened. */
int verbs_has_odp(struct verbs *verbs, const char *rdma_name);

/* Ends a run of questions, so that the next sees the devices that have come since. */
void verbs_forget_devices(struct verbs *verbs);
