#include "settings/layers.h"

#include "base/json.h"
#include "base/text.h"

enum { ON_PORT = 1, ON_BOND = 2, ON_VLANS = 4 };

/* Any other key goes on the bond alone. */
static const struct {
	const char *key;
	unsigned links;
} places[] = {
	{ "name", ON_PORT },
	{ "ethtool", ON_PORT },
	{ "bond", ON_PORT | ON_BOND },
	{ "promiscuous", ON_PORT | ON_BOND },
	{ "allMulticast", ON_PORT | ON_BOND },
	{ "mtu", ON_PORT | ON_BOND | ON_VLANS },
	{ "gsoMaxSize", ON_PORT | ON_BOND | ON_VLANS },
	{ "groMaxSize", ON_PORT | ON_BOND | ON_VLANS },
	{ "vrf", ON_BOND | ON_VLANS },
};

static unsigned links_of(const char *key)
{
	for (size_t i = 0; i < ARRAY_SIZE(places); i++)
		if (text_equal(places[i].key, key))
			return places[i].links;
	return ON_BOND;
}

bool layers_key_is_on_ports(const char *key)
{
	return links_of(key) & ON_PORT;
}

bool layers_key_is_only_on_port(const char *key)
{
	return links_of(key) == ON_PORT;
}

bool layers_share_bond(const struct nic_settings *a, const struct nic_settings *b)
{
	return a->interface.bond &&
	       text_equal(json_text_at(a->interface.bond, "name"), json_text_at(b->interface.bond, "name"));
}

bool layers_is_first_port(const struct nic_settings *settings)
{
	return json_int_at(settings->interface.bond, "port", -1) == 0;
}

enum bond_macs layers_bond_macs(const struct nic_settings *settings)
{
	const char *mode = json_text_at(settings->interface.bond, "mode");
	const char *fail_over = json_text_at(settings->interface.bond, "failOverMac") ?: "active";

	if (!mode || text_equal(mode, "active-backup"))
		return text_equal(fail_over, "active") ? MACS_KEPT
		       : text_equal(fail_over, "none") ? MACS_ALL_THE_FIRST
						       : MACS_TRADED;
	return text_equal(mode, "balance-tlb") || text_equal(mode, "balance-alb") ? MACS_TRADED
										  : MACS_ALL_THE_FIRST;
}

/* Takes over json and interface, and adds the keys that go on that link, unless it has its own. */
static struct nic_settings part_for(const struct nic_settings *settings, unsigned link, json_t *json,
				    json_t *interface)
{
	struct nic_settings part;
	const char *key;
	json_t *value;

	json_object_foreach(json_at(settings->json, "interface"), key, value)
		if ((links_of(key) & link) && !json_object_get(interface, key))
			json_object_set(interface, key, value);
	json_object_set_new(json, "interface", interface);
	nic_settings_read(&part, json);
	json_decref(json);
	return part;
}

struct nic_settings layers_port(const struct nic_settings *settings)
{
	return part_for(settings, ON_PORT, json_copy(settings->json), json_object());
}

struct nic_settings layers_bond(const struct nic_settings *settings)
{
	return part_for(settings, ON_BOND, json_object(),
			json_pack("{ss?}", "name", json_text_at(settings->interface.bond, "name")));
}

struct nic_settings layers_vlan(const struct nic_settings *settings, size_t index)
{
	return part_for(settings, ON_VLANS, json_object(),
			json_copy(json_array_get(settings->interface.vlans, index)) ?: json_object());
}

json_t *layers_addressed(const json_t *interface, size_t index)
{
	return index ? json_array_get(json_at(interface, "vlans"), index - 1) : (json_t *)interface;
}

struct layer_name layers_name(const struct nic_settings *settings, size_t index)
{
	if (index-- == 0)
		return (struct layer_name){ settings->interface.name, "interface.name" };
	if (layers_is_first_port(settings) && index-- == 0)
		return (struct layer_name){ json_text_at(settings->interface.bond, "name"),
					    "interface.bond.name" };
	return (struct layer_name){ json_text_at(json_array_get(settings->interface.vlans, index), "name"),
				    "interface.vlans[].name" };
}

bool layers_have_name(const struct nic_settings *settings, const char *name)
{
	const char *own;

	for (size_t i = 0; (own = layers_name(settings, i).name); i++)
		if (text_equal(own, name))
			return true;
	return false;
}
