#include "plugin/claims/bonds.h"

#include "base/json.h"
#include "base/text.h"
#include "settings/layers.h"

static json_t *interface_of(const struct record_device *device)
{
	return json_at(device->settings.json, "interface");
}

/* A key that only one has is a disagreement too, or one group's allow would speak for another's device. */
static const char *key_that_differs(json_t *one, const json_t *other)
{
	const char *key;
	json_t *value;

	json_object_foreach(one, key, value)
		if (!layers_key_is_only_on_port(key) && !json_equal(value, json_object_get(other, key)))
			return key;
	return NULL;
}

static int check_port(const struct record_device *first, const struct record_device *port, struct error *err)
{
	const char *key = key_that_differs(interface_of(first), interface_of(port))
				  ?: key_that_differs(interface_of(port), interface_of(first));

	if (port->facts.link_type == SYSFS_LINK_INFINIBAND)
		return error_set(err, -EINVAL, "its ports must be Ethernet, and device %s is InfiniBand",
				 port->offer);
	if (key)
		return error_set(err, -EINVAL,
				 "its devices %s and %s differ in interface.%s; let one config cover all the "
				 "bond's requests",
				 first->offer, port->offer, key);
	return 0;
}

static void make_port(struct record_device *device, int place)
{
	json_t *interface = interface_of(device), *value;
	const char *key;
	void *next;

	json_object_foreach_safe(interface, next, key, value)
		if (place > 0 && !layers_key_is_on_ports(key))
			json_object_del(interface, key);
	json_object_set_new(json_at(interface, "bond"), "port", json_integer(place));
	nic_settings_refresh(&device->settings);
}

static int form_bond(struct record *record, struct record_device *first, struct error *err)
{
	struct record_device *end = record->devices + record->device_count;
	int rc = 0, count = 0;

	for (const struct record_device *port = first; port < end; port++)
		if (rc == 0 && layers_share_bond(&first->settings, &port->settings))
			rc = check_port(first, port, err);
	for (struct record_device *port = first; rc == 0 && port < end; port++)
		if (layers_share_bond(&first->settings, &port->settings))
			make_port(port, count++);
	if (count == 1)
		return error_set(err, -EINVAL,
				 "a bond needs two devices or more, and this one has only %s; raise the "
				 "request's count, or let the config cover another request of this claim",
				 first->offer);
	return rc;
}

/* A bond that follows its active port ignores a MAC of its own. */
static json_t *defaults_for(const struct nic_settings *settings)
{
	return json_pack("{ss ss si ss*}", "name", "bond0", "mode", "active-backup", "miimon", 100,
			 "failOverMac", settings->interface.mac ? "none" : NULL);
}

int bonds_assign(struct record *record, struct error *err)
{
	struct record_device *end = record->devices + record->device_count;

	for (struct record_device *device = record->devices; device < end; device++)
		if (device->settings.interface.bond)
			json_object_update_missing_new(json_at(interface_of(device), "bond"),
						       defaults_for(&device->settings));
	for (struct record_device *device = record->devices; device < end; device++) {
		const json_t *bond = device->settings.interface.bond;
		int rc = bond && !json_at(bond, "port") ? form_bond(record, device, err) : 0;

		if (rc < 0)
			return error_wrap(err, rc, "interface.bond %s", json_text_at(bond, "name"));
	}
	return 0;
}
