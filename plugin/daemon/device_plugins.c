#include "plugin/daemon/device_plugins.h"

#include <stdlib.h>

#include "base/json.h"
#include "base/log.h"
#include "state/paths.h"

#define FILE_SIZE_MAX (4 << 20)

void device_plugins_init(struct device_plugins *known, const char *state_dir)
{
	json_auto_t *saved = NULL;
	struct error err;

	known->file = state_path(state_dir, STATE_DEVICE_PLUGINS, NULL);
	known->devices = json_object();
	known->missing = json_object();

	int rc = json_read_file(known->file, FILE_SIZE_MAX, 0, &saved, &err);
	if (rc < 0 && rc != -ENOENT)
		log_warn("%s", err.text);
	json_object_update(known->devices, saved);
}

void device_plugins_clear(struct device_plugins *known)
{
	free(known->file);
	json_decref(known->devices);
	json_decref(known->missing);
}

void device_plugins_update(struct device_plugins *known, json_t *listed, msec_t now)
{
	bool forget = atomic_exchange(&known->forget, false);
	json_t *devices = json_copy(listed), *missing = json_object(), *resource;
	struct error err;
	const char *id;

	json_object_foreach(known->devices, id, resource) {
		const json_t *noted = json_object_get(known->missing, id);
		msec_t since = noted ? json_integer_value(noted) : now;

		if (forget || json_object_get(listed, id) || now - since >= DEVICE_PLUGIN_GRACE)
			continue;
		json_object_set(devices, id, resource);
		json_object_set_new(missing, id, json_integer(since));
	}
	if (!json_equal(devices, known->devices) &&
	    json_write_file(known->file, devices, 0600, FILE_DURABLE, &err) < 0)
		log_warn("%s", err.text);
	json_decref(known->devices);
	json_decref(known->missing);
	known->devices = devices;
	known->missing = missing;
}
