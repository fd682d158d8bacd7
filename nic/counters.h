/* What a claimed device has carried, wherever its link is now. */
#pragma once

#include "state/record.h"

/* A new object with those of these that can be read. It changes nothing and needs no lock.
 *
 *   link   {"rx_bytes": 1500, ...}: bytes, packets, errors and dropped, each way
 *   rdma   [{"device", "port", "counters": {"port_rcv_data": 375, ...}}], under the kernel's names
 *
 * A shared NIC has only its child link's, since its RDMA counters are those of all its users. */
json_t *nic_counters(const struct record *record, const struct record_device *device);
