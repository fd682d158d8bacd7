#include "state/paths.h"

#include "base/file.h"

static const struct {
	const char *name;
	bool folder;
	enum file_sync sync;
} parts[] = {
	[STATE_RECORDS] = { "claims", .folder = true, FILE_DURABLE },
	[STATE_OWNERS] = { "owners", .folder = true },
	[STATE_RUN] = { "run", .folder = true },
	[STATE_STATUS_MARKERS] = { "attached", .folder = true },
	[STATE_GROUP_CLAIMS] = { .name = "group-claims" },
	[STATE_ADDRESSES] = { "addresses", .folder = true },
	[STATE_PUBLISHED] = { .name = "published.json" },
	[STATE_DEVICE_PLUGINS] = { .name = "device-plugins.json" },
	[STATE_WAITING_ROUTES] = { .name = "waiting-routes.json" },
	[STATE_PF_ORIGINALS] = { .name = "pf-originals.json" },
	[STATE_TOLD_HEALTH] = { .name = "told-health.json" },
	[STATE_UNSENT_EVENTS] = { .name = "unsent-events" },
	[STATE_SWITCHES] = { .name = "switches.json" },
	[STATE_LOCKS] = { .name = "lock" },
};

char *state_path(const char *state_dir, enum state_part part, const char *name)
{
	return xasprintf("%s/%s%s%s", state_dir, parts[part].name, name ? "/" : "", name ?: "");
}

char *state_stamp_path(const char *state_dir, const char *uid)
{
	AUTO_FREE char *name = xasprintf("%s/container", uid);

	return state_path(state_dir, STATE_RUN, name);
}

char *state_told_path(const char *state_dir, const char *uid)
{
	AUTO_FREE char *name = xasprintf("%s/told-health.json", uid);

	return state_path(state_dir, STATE_RUN, name);
}

bool state_is_whole(const char *state_dir)
{
	for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
		AUTO_FREE char *path = state_path(state_dir, i, NULL);

		if (parts[i].folder && !file_exists(path) && errno == ENOENT)
			return false;
	}
	return true;
}

int state_create(const char *state_dir, struct error *err)
{
	int rc = 0;

	for (size_t i = 0; rc == 0 && i < ARRAY_SIZE(parts); i++) {
		AUTO_FREE char *path = state_path(state_dir, i, NULL);

		if (parts[i].folder)
			rc = dir_make(path, 0700, parts[i].sync, err);
	}
	return rc;
}
