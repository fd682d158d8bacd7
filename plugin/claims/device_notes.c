#include "plugin/claims/device_notes.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/json.h"
#include "base/json_struct.h"
#include "base/log.h"
#include "base/text.h"
#include "state/paths.h"

#define FILE_LIMIT (16 * 1024 * 1024)
#define LOCK_WAIT 5000
#define STAYS_MAX 8

static const struct json_member pod_members[] = { JSON_MEMBER(struct waiting_pod, uid, "uid"), { 0 } };

static const struct json_member stay_members[] = {
	JSON_MEMBER(struct part_note, group, "name"),
	JSON_MEMBER(struct part_note, lost, "left"),
	JSON_MEMBER(struct part_note, crowded_out, "crowdedOut"),
	JSON_MEMBER(struct part_note, second, "leftAt"),
	JSON_MEMBER(struct part_note, revision, "leftAtVersion"),
	JSON_LIST(struct part_note, pods, pod_count, "waitingPods", pod_members),
	{ 0 },
};

#define PART_MEMBERS(part, key)                                                                              \
	JSON_MEMBER(struct device_note, parts[part].published, key "Published"),                             \
		JSON_MEMBER(struct device_note, parts[part].lost, key "Lost"),                               \
		JSON_MEMBER(struct device_note, parts[part].second, key "LostAt"),                           \
		JSON_MEMBER(struct device_note, parts[part].revision, key "LostAtVersion"),                  \
		JSON_LIST(struct device_note, parts[part].pods, parts[part].pod_count, key "WaitingPods",    \
			  pod_members)

static const struct json_member device_members[] = {
	JSON_MEMBER(struct device_note, name, "name"),
	PART_MEMBERS(PART_RDMA, "rdma"),
	PART_MEMBERS(PART_LINK, "link"),
	JSON_MEMBER(struct device_note, parts[PART_LINK].crowded_out, "linkCrowdedOut"),
	JSON_LIST(struct device_note, stays, stay_count, "groups", stay_members),
	{ 0 },
};

static const struct json_member file_members[] = {
	JSON_LIST(struct device_notes, devices, count, "devices", device_members),
	{ 0 },
};

void device_notes_clear(struct device_notes *notes)
{
	json_struct_clear(file_members, notes);
	string_set_clear(&notes->places);
	drop_fd(&notes->lock_fd);
}

static void index_note(struct device_notes *notes, size_t place)
{
	string_set_add(&notes->places, notes->devices[place].name ?: "")->value =
		(void *)(place + 1); // NOLINT(performance-no-int-to-ptr)
}

struct device_note *device_notes_find(const struct device_notes *notes, const char *name)
{
	size_t place = (size_t)string_set_value(&notes->places, name);

	return place ? &notes->devices[place - 1] : NULL;
}

/* The lock is on the folder, since the file is replaced. */
int device_notes_open(const char *state_dir, struct device_notes *notes, struct error *err)
{
	AUTO_FREE char *path = state_path(state_dir, STATE_PUBLISHED, NULL);
	AUTO_FREE char *text = NULL;
	msec_t deadline = clock_now() + LOCK_WAIT;
	size_t size = 0;

	notes->lock_fd = open(state_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	while (notes->lock_fd < 0 || flock(notes->lock_fd, LOCK_EX | LOCK_NB) < 0) {
		if (errno != EWOULDBLOCK || clock_until(deadline) == 0)
			return error_sys(err, -errno, "lock %s", state_dir);
		clock_sleep(2);
	}

	int rc = file_read(path, FILE_LIMIT, &text, &size, err);
	if (rc < 0)
		return rc == -ENOENT ? 0 : rc;

	json_auto_t *json = json_loadb(text, size, 0, NULL);
	if (!json_is_object(json)) {
		log_warn("%s is damaged; starting it anew from the devices as they are", path);
		notes->changed = true;
		return 0;
	}
	json_struct_read(file_members, json, notes);
	for (size_t i = 0; i < notes->count; i++)
		index_note(notes, i);
	return 0;
}

int device_notes_save(const char *state_dir, const struct device_notes *notes, struct error *err)
{
	if (!notes->changed)
		return 0;

	AUTO_FREE char *path = state_path(state_dir, STATE_PUBLISHED, NULL);
	json_auto_t *json = json_struct_write(file_members, notes, json_object());

	return json_write_file(path, json, 0600, FILE_DURABLE, err);
}

bool device_has_part(const struct device_facts *facts, enum device_part part)
{
	return part == PART_RDMA ? *facts->rdma_device : *facts->ifname;
}

/* Of a part that the device has. Every device has room for the attribute rdma. */
static bool is_crowded_out(const struct device *device, enum device_part part)
{
	if (part == PART_GROUP)
		return device->group && !device_attribute(device, "group");
	return part == PART_LINK && *device->facts.ifname && !device_attribute(device, "ifName");
}

static void note_crowding(struct device_notes *notes, struct part_note *note, bool crowded_out)
{
	notes->changed |= note->crowded_out != crowded_out;
	note->crowded_out = crowded_out;
}

static void note_part(struct device_notes *notes, struct part_note *note, const struct device *device,
		      enum device_part part)
{
	bool present = device_has_part(&device->facts, part);

	if (present && (!note->published || note->lost)) {
		json_struct_clear(stay_members, note);
		*note = (struct part_note){ .published = true };
		notes->changed = true;
	}
	if (present)
		note_crowding(notes, note, is_crowded_out(device, part));
	else if (note->published && !note->lost)
		note->lost = notes->changed = true;
}

static void note_group(struct device_notes *notes, struct device_note *note, const struct device *device)
{
	struct part_note *last = note->stay_count ? &note->stays[note->stay_count - 1] : NULL;

	if (!last || !text_equal(last->group, device->group)) {
		if (last)
			last->lost = true;
		if (last && note->stay_count >= STAYS_MAX) {
			json_struct_clear(stay_members, note->stays);
			memmove(note->stays, note->stays + 1, --note->stay_count * sizeof(*note->stays));
		}
		last = APPEND(note->stays, note->stay_count);
		last->group = xstrdup(device->group);
		notes->changed = true;
	}
	note_crowding(notes, last, is_crowded_out(device, PART_GROUP));
}

void device_notes_take(struct device_notes *notes, const struct device_list *list)
{
	for (size_t i = 0; i < list->count; i++) {
		const struct device *device = list->devices[i];

		if (device->withheld)
			continue;
		if (!device_notes_find(notes, device->name)) {
			APPEND(notes->devices, notes->count)->name = xstrdup(device->name);
			index_note(notes, notes->count - 1);
		}

		struct device_note *note = device_notes_find(notes, device->name);

		for (enum device_part part = 0; part < PART_GROUP; part++)
			note_part(notes, &note->parts[part], device, part);
		note_group(notes, note, device);
	}
}

static bool noted_alike(const struct device *a, const struct device *b)
{
	return text_equal(a->name, b->name) && !a->withheld == !b->withheld &&
	       text_equal(a->group, b->group) &&
	       device_has_part(&a->facts, PART_RDMA) == device_has_part(&b->facts, PART_RDMA) &&
	       device_has_part(&a->facts, PART_LINK) == device_has_part(&b->facts, PART_LINK) &&
	       is_crowded_out(a, PART_LINK) == is_crowded_out(b, PART_LINK) &&
	       is_crowded_out(a, PART_GROUP) == is_crowded_out(b, PART_GROUP);
}

bool device_notes_alike(const struct device_list *a, const struct device_list *b)
{
	for (size_t i = 0; a != b && a->count == b->count && i < a->count; i++) {
		if (a->devices[i] != b->devices[i] && !noted_alike(a->devices[i], b->devices[i]))
			return false;
	}
	return a->count == b->count;
}
