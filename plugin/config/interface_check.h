/* Which settings of an interface go together. The values are in normal form. Private to this folder. */
#pragma once

#include "plugin/config/schema.h"

/* For one entry's interface, or the merged one; and for an item of its vlans. */
int interface_check(const struct config_node *at, json_t *interface, struct error *err);
int interface_check_vlan(const struct config_node *at, json_t *vlan, struct error *err);

/* What only the merged interface must have, since another entry may supply it. */
int interface_check_complete(const struct config_node *at, const json_t *interface, struct error *err);

/* Whether it says where its addresses come from: addresses, pool, inherit: true or dhcp: true. */
bool interface_chooses_addresses(const json_t *interface);

/* Whether it or one of its VLANs names a pool. */
bool interface_has_pool(const json_t *interface);

/* Whether it is false or an empty list, with which one layer cancels what an earlier one set. */
bool interface_value_cancels(const json_t *value);

/* Whether the setting has an effect in that attach mode, which is NULL if it is still open. */
bool interface_suits_attach(const char *key, const char *attach);
