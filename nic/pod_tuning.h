/* The settings that tune a link: its offload sizes, what it listens to, and its driver's rings, channels and
 * private flags. Many drivers reset the NIC for these, so each is set only if it differs. */
#pragma once

#include "nic/pod_setup.h"

/* At prepare: refuses what the device's link on the host, or a child of it, is known not to take. */
int pod_tuning_check(const struct claimed_nic *nic, const struct link *link, struct error *err);

/* The steps that settings/setting_table.h names. */
int pod_tuning_tx_queue_length(const struct pod_setup *setup, struct error *err);
int pod_tuning_gso(const struct pod_setup *setup, struct error *err);
int pod_tuning_gro(const struct pod_setup *setup, struct error *err);
int pod_tuning_promiscuous(const struct pod_setup *setup, struct error *err);
int pod_tuning_all_multicast(const struct pod_setup *setup, struct error *err);
int pod_tuning_private_flags(const struct pod_setup *setup, struct error *err);
int pod_tuning_channels(const struct pod_setup *setup, struct error *err);
int pod_tuning_rings(const struct pod_setup *setup, struct error *err);
