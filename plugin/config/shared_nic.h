/* What would take a shared NIC from the host or from its other users, and is refused whoever asks. Private
 * to this folder. */
#pragma once

#include "plugin/config/schema.h"

/* Each takes a NicConfig in normal form, and the node to blame. */
int shared_nic_check_defaults(const struct config_node *at, const json_t *defaults, struct error *err);
int shared_nic_check_merged(const struct config_node *at, const json_t *config, struct error *err);
