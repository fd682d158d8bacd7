#include "plugin/claims/health_events.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "state/attach_state.h"

#define TOLD_SIZE_MAX (4 << 20)
#define NAMES_SHOWN 3
#define REASONS_SHOWN 8 /* The devices with further ones, each naming its own link, share the last Event. */
#define OTHER_REASONS "various reasons"

/* A file that is damaged costs only a repeat. The caller releases *ret. */
static int load_told(const char *path, json_t **ret, struct error *err)
{
	int rc = json_read_file(path, TOLD_SIZE_MAX, 0, ret, err);

	if (rc < 0 && rc != -ENOENT && rc != -EBADMSG && rc != -EFBIG)
		return rc;
	if (!json_is_object(*ret)) {
		json_decref(*ret);
		*ret = json_object();
	}
	return 0;
}

/* This comes before the Events, which would otherwise be repeated for as long as the disk is full. */
static int save_told(const char *path, const json_t *before, const json_t *after, struct error *err)
{
	if (json_equal(before, after))
		return 0;
	return json_object_size(after) ? json_write_file(path, after, 0600, FILE_VOLATILE, err)
				       : file_remove(path, FILE_VOLATILE, err);
}

/* Takes over the section, and leaves an empty one out. */
static void set_section(json_t *told, const char *key, json_t *section)
{
	if (json_object_size(section))
		json_object_set(told, key, section);
	json_decref(section);
}

/* The unhealthy devices. One of which reasons says nothing stays as it was told. */
static json_t *unhealthy_after(const json_t *before, json_t *reasons)
{
	json_t *after = json_is_object(before) ? json_deep_copy(before) : json_object(), *reason;
	const char *name;

	json_object_foreach(reasons, name, reason) {
		if (json_is_string(reason))
			json_object_set(after, name, reason);
		else
			json_object_del(after, name);
	}
	return after;
}

/* For each reason, the names that have it in these and not in those. With absent, those must lack the name.
 */
static json_t *names_by_reason(json_t *these, const json_t *those, bool absent)
{
	json_t *groups = json_object(), *reason;
	const char *name;

	json_object_foreach(these, name, reason) {
		const json_t *other = json_object_get(those, name);
		const char *text = json_string_value(reason);

		if (!text || (absent ? other != NULL : json_equal(other, reason)))
			continue;
		if (!json_object_get(groups, text) && json_object_size(groups) >= REASONS_SHOWN)
			text = OTHER_REASONS;
		json_array_append_new(json_ensure_array(groups, text), json_text(name));
	}
	return groups;
}

static char *joined(const json_t *names, size_t limit, const char *separator)
{
	char *text = NULL;

	for (size_t i = 0; i < json_array_size(names) && i < limit; i++)
		text_append(&text, separator, "%s", json_string_value(json_array_get(names, i)));
	if (json_array_size(names) > limit)
		text_append(&text, " ", "and %zu more", json_array_size(names) - limit);
	return text;
}

static void tell_changes(struct status_writer *writer, const struct event_pod *pod, const char *prefix,
			 json_t *before, json_t *after)
{
	for (int healthy = 0; healthy <= 1; healthy++) {
		json_auto_t *groups = healthy ? names_by_reason(before, after, true)
					      : names_by_reason(after, before, false);
		const char *reason;
		json_t *names;

		json_object_foreach(groups, reason, names) {
			AUTO_FREE char *all = joined(names, SIZE_MAX, ",");
			AUTO_FREE char *some = joined(names, NAMES_SHOWN, ", ");
			AUTO_FREE char *message = xasprintf(
				healthy ? "%sdevice%s %s: healthy again (was: %s)" : "%sdevice%s %s: %s",
				prefix, json_array_size(names) > 1 ? "s" : "", some, reason);

			status_writer_tell(writer,
					   &(struct event){ pod, healthy,
							    healthy ? "DeviceHealthy" : "DeviceUnhealthy",
							    message, .devices = all });
		}
	}
}

/* A fault of a device that is not on offer is no news. */
static json_t *reasons_of(const struct device_list *devices)
{
	json_t *reasons = json_object();

	for (size_t i = 0; i < devices->count; i++) {
		const struct device *device = devices->devices[i];

		if (!device->withheld || !device->unhealthy)
			json_object_set_new(reasons, device->name,
					    json_text(device->unhealthy) ?: json_null());
	}
	return reasons;
}

static json_t *shortfalls_of(const struct device_list *devices)
{
	json_t *messages = json_object();

	for (size_t i = 0; i < devices->shortfall_count; i++) {
		const struct shortfall *each = &devices->shortfalls[i];

		json_object_set_new(messages, each->group,
				    json_sprintf("group %s has %d of %d devices", each->group, each->found,
						 each->expected));
	}
	return messages;
}

int health_events_for_node(struct status_writer *writer, const char *state_dir,
			   const struct device_list *devices, struct error *err)
{
	AUTO_FREE char *path = state_path(state_dir, STATE_TOLD_HEALTH, NULL);
	json_auto_t *reasons = reasons_of(devices), *before = NULL, *after = json_object();
	int rc = load_told(path, &before, err);
	const char *group;
	json_t *message;

	set_section(after, "devices", unhealthy_after(json_at(before, "devices"), reasons));
	set_section(after, "groups", shortfalls_of(devices));
	rc = rc ?: save_told(path, before, after, err);
	if (rc < 0)
		return error_wrap(err, rc, "tell of the devices' health");
	tell_changes(writer, NULL, "", json_at(before, "devices"), json_at(after, "devices"));
	json_object_foreach(json_at(after, "groups"), group, message) {
		if (!json_equal(message, json_object_get(json_at(before, "groups"), group)))
			status_writer_tell(writer, &(struct event){ .reason = "DevicesMissing",
								    .message = json_string_value(message),
								    .topic = group });
	}
	return 0;
}

/* name is an attach state's, with the namespace. Either it or the UID may be NULL. */
static void add_pod(json_t *pods, const struct record *record, const char *uid, const char *name)
{
	AUTO_FREE char *prefix = xasprintf("%s/", record->namespace);

	if (uid && name && text_starts_with(name, prefix))
		json_set_text(pods, uid, name + strlen(prefix));
}

/* Names by UID: the pods that the claim was prepared for, and those that the hook has given a device since.
 */
static int list_pods(const struct record *record, json_t *pods, struct error *err)
{
	AUTO(attach_state_clear) struct attach_state state = { 0 };
	int rc = 0;

	for (size_t i = 0; i < record->pod_count; i++)
		json_set_text(pods, record->pods[i].uid, record->pods[i].name);
	for (size_t i = 0; rc == 0 && i < record->device_count; i++) {
		rc = attach_state_load(record, &record->devices[i], &state, err);
		add_pod(pods, record, state.pod_uid, state.pod_name);
		for (size_t k = 0; k < state.other_count; k++)
			add_pod(pods, record, state.others[k].uid, state.others[k].name);
	}
	return rc;
}

int health_events_for_claim(struct status_writer *writer, const struct record *record, json_t *unhealthy,
			    struct error *err)
{
	AUTO_FREE char *path = state_told_path(record->state_dir, record->uid);
	AUTO_FREE char *prefix = xasprintf("claim %s/%s, ", record->namespace, record->name);
	json_auto_t *pods = json_object(), *before = NULL, *after = json_object();
	int rc = load_told(path, &before, err);
	const char *uid;
	json_t *name;

	if (rc == 0 && (json_object_size(before) || json_object_size(unhealthy)))
		rc = list_pods(record, pods, err);
	json_object_foreach(pods, uid, name)
		set_section(after, uid, json_incref(unhealthy));
	rc = rc ?: save_told(path, before, after, err);
	if (rc < 0)
		return error_wrap(err, rc, "tell of the devices' health");
	json_object_foreach(pods, uid, name)
		tell_changes(writer, &(struct event_pod){ record->namespace, json_string_value(name), uid },
			     prefix, json_object_get(before, uid), unhealthy);
	return 0;
}

json_t *health_events_last_faults(const char *state_dir)
{
	AUTO_FREE char *path = state_path(state_dir, STATE_TOLD_HEALTH, NULL);
	json_auto_t *told = NULL;
	struct error ignored;

	return load_told(path, &told, &ignored) < 0 ? NULL : json_incref(json_at(told, "devices"));
}
