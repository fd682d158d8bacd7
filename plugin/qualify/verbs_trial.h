/* Using an RDMA device through libibverbs, as a workload does. These are for a process that ends afterwards:
 * they release nothing. */
#pragma once

#include "plugin/qualify/step.h"

enum step_verdict verbs_try_memory(const struct nic_description *nic, struct error *words);

/* An RDMA write between two queue pairs of one port, which never reaches the wire. */
enum step_verdict verbs_try_loopback(const struct nic_description *nic, struct error *words);
