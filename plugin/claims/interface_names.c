#include "plugin/claims/interface_names.h"

#include <ctype.h>
#include <limits.h>
#include <string.h>

#include "base/json.h"
#include "base/string_set.h"
#include "base/text.h"
#include "settings/layers.h"

/* Whether one of the first count devices has the name. */
static bool is_taken(const struct record *record, size_t count, const char *name)
{
	for (size_t i = 0; i < count; i++) {
		if (text_equal(record->devices[i].settings.interface.name, name))
			return true;
	}
	return false;
}

static char *next_free(const struct record *record, const char *name)
{
	size_t stem = strlen(name);
	long long number = 0;

	while (stem > 0 && isdigit((unsigned char)name[stem - 1]))
		stem--;
	text_to_int(name + stem, 10, 0, INT_MAX, &number);
	for (;;) {
		AUTO_FREE char *next = xasprintf("%.*s%lld", (int)stem, name, ++number);

		if (!is_taken(record, record->device_count, next))
			return TAKE(next);
	}
}

static char *default_name(const struct record *record, const struct record_device *device)
{
	const char *on_host = device->facts.ifname;

	/* eth0 is the pod's own. The other claims of the pod are unknown here, hence a hash. */
	if (text_is_ifname(on_host) && !device->share_mode && !text_equal(on_host, "eth0") &&
	    !is_taken(record, record->device_count, on_host))
		return xstrdup(on_host);

	AUTO_FREE char *seed = xasprintf("%s/%s", device->key, record->uid);
	return xasprintf("nic%08x", (unsigned)(text_hash(seed) >> 32));
}

static int name_devices(struct record *record, struct error *err)
{
	for (size_t i = 0; i < record->device_count; i++) {
		struct record_device *device = &record->devices[i];
		const char *asked = device->settings.interface.name;

		if (asked ? interface_name_is_pattern(asked) || !is_taken(record, i, asked)
			  : device->settings.attach != ATTACH_POD)
			continue;

		AUTO_FREE char *name = asked ? next_free(record, asked) : default_name(record, device);
		if (!text_is_ifname(name))
			return error_set(
				err, -EINVAL,
				"interface.name \"%s\" is for several devices, and too long to be numbered",
				asked ?: name);
		nic_settings_set_interface_name(&device->settings, name);
	}
	return 0;
}

static void name_vlans(const struct nic_settings *settings)
{
	const char *parent = json_text_at(settings->interface.bond, "name") ?: settings->interface.name;
	json_t *vlan;
	size_t i;

	json_array_foreach(settings->interface.vlans, i, vlan) {
		int id = (int)json_int_at(vlan, "id", 0);
		AUTO_FREE char *usual = xasprintf("%s.%d", parent, id);
		AUTO_FREE char *hashed = xasprintf("vlan%06x.%d", (unsigned)text_hash(parent) & 0xffffff, id);

		if (!json_at(vlan, "name"))
			json_set_text(vlan, "name", text_is_ifname(usual) ? usual : hashed);
	}
}

int interface_names_assign(struct record *record, struct error *err)
{
	AUTO(string_set_clear) struct string_set taken = { 0 };
	struct layer_name link;
	int rc = name_devices(record, err);

	for (size_t i = 0; rc == 0 && i < record->device_count; i++) {
		const struct record_device *device = &record->devices[i];

		if (interface_name_is_pattern(device->settings.interface.name))
			continue;
		name_vlans(&device->settings);
		for (size_t j = 0; (link = layers_name(&device->settings, j)).name; j++) {
			if (string_set_has(&taken, link.name))
				return error_set(err, -EINVAL,
						 "device %s: %s: two links of the claim would be called %s",
						 device->offer, link.field, link.name);
			string_set_add(&taken, link.name);
		}
	}
	return rc;
}
