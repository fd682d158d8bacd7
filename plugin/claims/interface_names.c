#include "plugin/claims/interface_names.h"

#include <ctype.h>
#include <limits.h>
#include <string.h>

#include "base/text.h"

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

int interface_names_assign(struct record *record, struct error *err)
{
	for (size_t i = 0; i < record->device_count; i++) {
		struct record_device *device = &record->devices[i];
		const char *asked = device->settings.interface.name;

		if (device->settings.attach != ATTACH_POD || (asked && !is_taken(record, i, asked)))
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
