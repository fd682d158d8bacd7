/* The links that one device's settings make in a pod: its own, a bond above that, and VLANs above either.
 *
 * Prepare completes interface.bond with all its keys and "port", the device's place in the bond from 0, and
 * gives each VLAN a name. Only port 0 has the settings that go on the bond. */
#pragma once

#include "settings/settings.h"

/* Of a key of interface: whether every port of a bond has it, and whether it is for the port alone. */
bool layers_key_is_on_ports(const char *key);
bool layers_key_is_only_on_port(const char *key);

/* Whether two devices of one claim are ports of one bond. */
bool layers_share_bond(const struct nic_settings *a, const struct nic_settings *b);
bool layers_is_first_port(const struct nic_settings *settings);

/* What the bond's mode does with its ports' MACs. */
enum bond_macs { MACS_KEPT, MACS_ALL_THE_FIRST, MACS_TRADED };
enum bond_macs layers_bond_macs(const struct nic_settings *settings);

/* Each link's part of the settings, as if it were a device's own link. Call nic_settings_clear() on them. */
struct nic_settings layers_port(const struct nic_settings *settings);
struct nic_settings layers_bond(const struct nic_settings *settings);
struct nic_settings layers_vlan(const struct nic_settings *settings, size_t index);

/* Counts through the parts of an interface that may have addresses, a pool and routes: 0 is the interface,
 * and its VLANs follow. NULL past the last. */
json_t *layers_addressed(const json_t *interface, size_t index);

struct layer_name {
	const char *name;
	const char *field; /* the one that would give it another */
};

/* Counts through the links, from the device's own. The name is NULL past the last. */
struct layer_name layers_name(const struct nic_settings *settings, size_t index);
bool layers_have_name(const struct nic_settings *settings, const char *name);
