/* What sysfs measures of a device: its port's counters and speed, and its PCIe link. The kernel sends no
 * event when these change, and most reads are a call to the NIC's firmware, so they are no part of a device's
 * read.
 *
 * port counts from 0. Where a figure cannot be read now, the last one stands. */
#pragma once

#include <stdint.h>

#include "sysfs/sysfs_device.h"

enum counter_kind { COUNTS_ERRORS, COUNTS_CONGESTION, COUNTS_LINK_LOSSES };

struct port_counter {
	enum counter_kind kind;
	bool of_rdma;     /* in the RDMA port's folder, and otherwise in the netdev's */
	const char *path; /* Its last part is the counter's name. */
	int64_t ceiling;  /* where it stops counting, or 0 */
};

/* Ends in a row without a path. The first ERROR_COUNTERS rows are those of errors. */
extern const struct port_counter port_counters[];
#define ERROR_COUNTERS 7

#define COUNTER_ABSENT (-1)
#define COUNTER_UNREAD (-2) /* It is there, but could not be read. */

int gauge_port_count(const struct sysfs_device *device);
const struct sysfs_netdev *gauge_netdev(const struct sysfs_device *device, int port); /* or NULL */
int64_t gauge_counter(const char *root, const struct sysfs_device *device, int port,
		      const struct port_counter *counter);

/* In Mb/s, or -1: of the port, and of any link of the host. */
int gauge_port_speed(const char *root, const struct sysfs_device *device, int port, int last);
int gauge_link_speed(const char *root, const char *name, int last);

/* Widths are in lanes and speeds in MT/s; 0 is unknown. */
struct pcie_link {
	char address[20]; /* of the function at its lower end */
	int width, full_width, slot_width;
	int speed, full_speed;
};

/* Finds a link between the function and its PCIe root that is narrower or slower than it should be. *link is
 * the last answer, and all zeros if there is none.
 *
 * A card should have all its lanes, whatever its slot has. Speeds, and the links of switches on the way,
 * are held only to what both ends can do. */
void gauge_pcie(const char *root, const struct sysfs_device *device, struct pcie_link *link);
