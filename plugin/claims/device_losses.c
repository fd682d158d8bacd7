#include "plugin/claims/device_losses.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>

#include "base/background_task.h"
#include "base/json.h"
#include "base/json_struct.h"
#include "base/log.h"
#include "base/string_set.h"
#include "base/text.h"
#include "base/thread.h"
#include "plugin/apiserver/advertised.h"
#include "plugin/apiserver/claim.h"
#include "plugin/model/offer.h"

#define FILE_LIMIT (16 * 1024 * 1024)
#define CALL_TIME 5000
#define PUBLISH_TIME 200 /* for the slices to follow the inventory */
#define RETRY_LIMIT 30000

enum device_part { PART_RDMA, PART_LINK, PART_COUNT };

static const char *const part_names[] = { [PART_RDMA] = "RDMA device", [PART_LINK] = "link" };

struct waiting_pod {
	char *uid;
};

/* One part of one device. */
struct part_note {
	bool published, lost;
	long long second, revision; /* when the slices stopped showing it; 0 until that has been seen */
	/* Those that it has been refused for. A further pod on their claim moves the allocation's time on. */
	struct waiting_pod *pods;
	size_t pod_count;
};

struct device_note {
	char *name;
	struct part_note parts[PART_COUNT];
};

struct device_notes {
	struct device_note *devices;
	size_t count;
};

static const struct json_member pod_members[] = { JSON_MEMBER(struct waiting_pod, uid, "uid"), { 0 } };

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
	{ 0 },
};

static const struct json_member file_members[] = {
	JSON_LIST(struct device_notes, devices, count, "devices", device_members),
	{ 0 },
};

struct device_losses {
	const struct claims_options *options;

	pthread_mutex_t mutex;
	struct device_list *noticed;  /* the last list that the file agrees with */
	bool any_lost;                /* in the file, as of then */
	struct background_task *task; /* from the first loss on: it asks when the slices showed it */
	struct error reported;
	msec_t backoff; /* the task's own */
};

/* The notes, with the file to oneself. */
struct notes_edit {
	struct device_notes notes;
	struct string_set places; /* by name; a value is the place in notes, plus one */
	bool changed;
	int lock_fd;
};

#define NOTES_EDIT(name) AUTO(edit_clear) struct notes_edit name = { .lock_fd = -1 }

static void edit_clear(struct notes_edit *edit)
{
	json_struct_clear(file_members, &edit->notes);
	string_set_clear(&edit->places);
	drop_fd(&edit->lock_fd);
}

static void index_note(struct notes_edit *edit, size_t place)
{
	string_set_add(&edit->places, edit->notes.devices[place].name ?: "")->value =
		(void *)(place + 1); // NOLINT(performance-no-int-to-ptr)
}

static struct device_note *find_note(const struct notes_edit *edit, const char *name)
{
	size_t place = (size_t)string_set_value(&edit->places, name);

	return place ? &edit->notes.devices[place - 1] : NULL;
}

/* The lock is on the folder, since the file is replaced. Nobody holds it through a request. */
static int edit_begin(const struct device_losses *losses, struct notes_edit *edit, struct error *err)
{
	const char *state_dir = losses->options->state_dir;
	AUTO_FREE char *path = state_path(state_dir, STATE_PUBLISHED, NULL);
	AUTO_FREE char *text = NULL;
	msec_t deadline = clock_now() + CALL_TIME;
	size_t size = 0;

	edit->lock_fd = open(state_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	while (edit->lock_fd < 0 || flock(edit->lock_fd, LOCK_EX | LOCK_NB) < 0) {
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
		edit->changed = true;
		return 0;
	}
	json_struct_read(file_members, json, &edit->notes);
	for (size_t i = 0; i < edit->notes.count; i++)
		index_note(edit, i);
	return 0;
}

static int edit_save(const struct device_losses *losses, const struct notes_edit *edit, struct error *err)
{
	if (!edit->changed)
		return 0;

	AUTO_FREE char *path = state_path(losses->options->state_dir, STATE_PUBLISHED, NULL);
	json_auto_t *json = json_struct_write(file_members, &edit->notes, json_object());

	return json_write_file(path, json, 0600, FILE_DURABLE, err);
}

static bool has_part(const struct device_facts *facts, enum device_part part)
{
	return part == PART_RDMA ? *facts->rdma_device : *facts->ifname;
}

static void note_part(struct notes_edit *edit, struct part_note *note, bool present)
{
	if (present ? note->published && !note->lost : !note->published || note->lost)
		return;
	while (note->pod_count)
		free(note->pods[--note->pod_count].uid);
	free(note->pods);
	*note = (struct part_note){ .published = true, .lost = !present };
	edit->changed = true;
}

/* A device that is away or withheld keeps its note: claims that were allocated it may still come. */
static void note_list(struct notes_edit *edit, const struct device_list *list)
{
	for (size_t i = 0; i < list->count; i++) {
		const struct device *device = list->devices[i];

		if (device->withheld)
			continue;
		if (!find_note(edit, device->name)) {
			APPEND(edit->notes.devices, edit->notes.count)->name = xstrdup(device->name);
			index_note(edit, edit->notes.count - 1);
		}
		for (enum device_part part = 0; part < PART_COUNT; part++)
			note_part(edit, &find_note(edit, device->name)->parts[part],
				  has_part(&device->facts, part));
	}
}

static size_t count_losses(const struct notes_edit *edit, bool only_undated)
{
	size_t count = 0;

	for (size_t i = 0; i < edit->notes.count; i++) {
		for (enum device_part part = 0; part < PART_COUNT; part++) {
			const struct part_note *note = &edit->notes.devices[i].parts[part];

			count += note->lost && !(only_undated && note->second);
		}
	}
	return count;
}

struct slice_findings {
	struct device_list *list;
	struct advertised_device *devices; /* with the names in list */
	size_t count;
};

static void add_finding(void *context, const struct advertised_device *advertised)
{
	struct slice_findings *findings = context;
	int slot;
	const struct device *device = offer_resolve(findings->list, advertised->name, &slot);

	if (device) {
		*APPEND(findings->devices, findings->count) = *advertised;
		findings->devices[findings->count - 1].name = device->name;
	}
}

static void date_loss(struct notes_edit *edit, struct device_note *device, enum device_part part,
		      const struct slice_findings *findings, struct api_moment latest)
{
	struct part_note *note = &device->parts[part];
	struct api_moment moment = { 0 };

	if (!note->lost || note->second)
		return;
	for (size_t i = 0; i < findings->count; i++) {
		const struct advertised_device *found = &findings->devices[i];

		if (!text_equal(found->name, device->name))
			continue;
		if (part == PART_RDMA ? found->has_rdma : found->has_link)
			return;
		if (api_moment_before(moment, found->written))
			moment = found->written;
	}
	moment = moment.second ? moment : latest;
	note->second = moment.second;
	note->revision = moment.revision;
	edit->changed = true;
}

/* Dates the losses that the slices show by now. Returns how many others there are. */
static int date_losses(struct device_losses *losses, msec_t deadline, struct error *err)
{
	const struct claims_options *options = losses->options;
	AUTO(drop_device_list) struct device_list *list = inventory_list(options->inventory, NULL);
	struct slice_findings findings = { .list = list };
	struct api_moment latest = { 0 };
	NOTES_EDIT(edit);
	int rc = api_advertised_list(options->api, options->host.driver, options->host.node, deadline,
				     add_finding, &findings, &latest, err);

	rc = rc ?: edit_begin(losses, &edit, err);
	for (size_t i = 0; i < edit.notes.count; i++) {
		for (enum device_part part = 0; part < PART_COUNT; part++)
			date_loss(&edit, &edit.notes.devices[i], part, &findings, latest);
	}
	free(findings.devices);
	rc = rc ?: edit_save(losses, &edit, err);
	return rc ?: (int)count_losses(&edit, true);
}

/* This cannot be left to a prepare: each later write to a slice hides when the loss was published. */
static int date_in_background(void *context, struct error *err)
{
	struct device_losses *losses = context;
	int undated = date_losses(losses, clock_now() + CALL_TIME, err);

	if (undated < 0)
		return error_wrap(err, undated, "note when a device lost its link or RDMA device");
	if (undated == 0)
		losses->backoff = 0;
	else
		background_task_request(losses->task,
					clock_backoff(&losses->backoff, PUBLISH_TIME, RETRY_LIMIT));
	return 0;
}

static bool have_same_parts(const struct device_list *a, const struct device_list *b)
{
	for (size_t i = 0; a != b && a->count == b->count && i < a->count; i++) {
		const struct device *one = a->devices[i], *other = b->devices[i];

		if (one != other &&
		    (strcmp(one->name, other->name) != 0 || !one->withheld != !other->withheld ||
		     has_part(&one->facts, PART_RDMA) != has_part(&other->facts, PART_RDMA) ||
		     has_part(&one->facts, PART_LINK) != has_part(&other->facts, PART_LINK)))
			return false;
	}
	return a->count == b->count;
}

/* Returns whether any device may have lost a part. */
static bool notice(struct device_losses *losses)
{
	WITH_MUTEX(&losses->mutex);
	AUTO(drop_device_list) struct device_list *list = inventory_list(losses->options->inventory, NULL);
	NOTES_EDIT(edit);
	struct error err;
	int rc = 0;

	if (list && !(losses->noticed && have_same_parts(losses->noticed, list))) {
		rc = edit_begin(losses, &edit, &err);
		if (losses->noticed && edit.notes.count == 0) /* The file has been lost. */
			note_list(&edit, losses->noticed);
		note_list(&edit, list);
		rc = rc ?: edit_save(losses, &edit, &err);
		losses->any_lost = rc < 0 || count_losses(&edit, false) > 0;
	}
	if (rc == 0 && count_losses(&edit, true) > 0) {
		if (!losses->task)
			rc = background_task_start("losses", date_in_background, losses, NEVER / 2,
						   &losses->task, &err);
		background_task_request(losses->task, PUBLISH_TIME);
	}
	if (rc < 0 && !text_equal(err.text, losses->reported.text)) {
		log_warn("cannot note what the devices are published with: %s", err.text);
		losses->reported = err;
	}
	device_list_unref(losses->noticed);
	losses->noticed = rc < 0 ? NULL : TAKE(list);
	return losses->any_lost;
}

void device_losses_notice(struct device_losses *losses)
{
	notice(losses);
}

static bool any_sets_attach(const json_t *configs)
{
	for (size_t i = 0; i < json_array_size(configs); i++) {
		if (json_at(json_array_get(configs, i), "attach"))
			return true;
	}
	return false;
}

/* Whether the container would get the part, if the device had it. */
static bool would_get(const struct record_device *device, const struct allocation_result *result,
		      const struct node_config *config, enum device_part part)
{
	if (device->settings.attach == ATTACH_VFIO || part == PART_RDMA)
		return device->settings.attach != ATTACH_VFIO;
	if (device->settings.attach != ATTACH_NONE)
		return true;

	/* It may be none only because there is no link. */
	const char *group_name = json_text_at(device->published, "group");
	const struct group *group = group_name ? node_config_group(config, group_name) : NULL;
	bool whole_infiniband =
		device->facts.type == SYSFS_PF && device->facts.link_type == SYSFS_LINK_INFINIBAND;

	return !device->admin && !device->share_claims && !whole_infiniband &&
	       !(group && json_at(group->defaults, "attach")) && !any_sets_attach(result->class_config) &&
	       !any_sets_attach(result->claim_config);
}

/* The shipped classes that select by the attribute rdma. */
static bool class_needs_rdma(const char *class_name, const char *driver)
{
	const char *dot = class_name ? strchr(class_name, '.') : NULL;

	return dot && text_equal(dot + 1, driver) &&
	       (text_starts_with(class_name, "rdma.") || text_starts_with(class_name, "rdma-vf."));
}

static bool is_waiting(const struct part_note *note, const char *pod_uid)
{
	for (size_t i = 0; i < note->pod_count; i++) {
		if (text_equal(note->pods[i].uid, pod_uid))
			return true;
	}
	return false;
}

enum loss_verdict { LOSS_HARMLESS, LOSS_AFTER_ALLOCATION, LOSS_NEEDS_TIMES };

/* allocated is NULL while the API server has not been asked. */
static int judge(struct device_losses *losses, const struct record *record, const char *name,
		 enum device_part part, const struct api_moment *allocated, struct error *err)
{
	NOTES_EDIT(edit);
	int rc = edit_begin(losses, &edit, err);
	struct device_note *device = find_note(&edit, name);
	struct part_note *note = device ? &device->parts[part] : NULL;

	/* The record lacks the part, so if the note has it, that is a loss which is not noted yet. */
	if (rc < 0 || !note || !note->published)
		return rc ?: LOSS_HARMLESS;
	for (size_t i = 0; i < record->pod_count; i++) {
		if (is_waiting(note, record->pods[i].uid))
			return LOSS_AFTER_ALLOCATION;
	}
	if (!allocated)
		return LOSS_NEEDS_TIMES;
	if (note->second &&
	    !api_moment_before(*allocated, (struct api_moment){ note->second, note->revision }))
		return LOSS_HARMLESS;

	for (size_t i = 0; note->lost && i < record->pod_count; i++) {
		APPEND(note->pods, note->pod_count)->uid = xstrdup(record->pods[i].uid);
		edit.changed = true;
	}
	rc = edit_save(losses, &edit, err);
	return rc ?: LOSS_AFTER_ALLOCATION;
}

/* Returns 1 if the slices showed the part when the claim was allocated, and 0 if not. */
static int was_scheduled_with(struct device_losses *losses, const struct record *record, const char *name,
			      enum device_part part, msec_t deadline, struct error *err)
{
	const struct claim_ref claim = record_claim(record);
	struct api_moment allocated;
	int rc = notice(losses) ? judge(losses, record, name, part, NULL, err) : LOSS_HARMLESS;

	if (rc == LOSS_NEEDS_TIMES) {
		rc = date_losses(losses, deadline, err);
		rc = rc < 0 ? rc
			    : api_claim_allocated_at(losses->options->api, &claim, deadline, &allocated, err);
		rc = rc ?: judge(losses, record, name, part, &allocated, err);
	}
	return rc < 0 ? rc : rc == LOSS_AFTER_ALLOCATION;
}

int device_losses_check(struct device_losses *losses, const struct record *record,
			const struct allocation *allocation, const struct node_config *config,
			const struct record *earlier, msec_t deadline, struct error *err)
{
	for (size_t i = 0; i < record->device_count; i++) {
		const struct record_device *device = &record->devices[i];
		const struct allocation_result *result = &allocation->results[i];

		for (enum device_part part = 0; part < PART_COUNT; part++) {
			int rc;

			if (has_part(&device->facts, part) || !would_get(device, result, config, part))
				continue;
			if (part == PART_RDMA &&
			    class_needs_rdma(result->class_name ?: device->class_name, record->host.driver))
				rc = 1;
			else if (earlier && i < earlier->device_count)
				rc = has_part(&earlier->devices[i].facts, part);
			else
				rc = was_scheduled_with(losses, record, device->name, part, deadline, err);
			if (rc < 0)
				return error_wrap(
					err, rc,
					"device %s has no %s; cannot tell whether it was scheduled with one",
					device->offer, part_names[part]);
			if (rc > 0)
				return error_set(err, -EAGAIN,
						 "device %s: waiting for its %s, which it had when the claim "
						 "was allocated and "
						 "lacks now; load its driver, or delete the pod to have it "
						 "rescheduled",
						 device->offer, part_names[part]);
		}
	}
	return 0;
}

struct device_losses *device_losses_new(const struct claims_options *options)
{
	struct device_losses *losses = xcalloc(1, sizeof(*losses));

	losses->options = options;
	pthread_mutex_init(&losses->mutex, NULL);
	return losses;
}

void device_losses_free(struct device_losses *losses)
{
	background_task_stop(losses->task);
	device_list_unref(losses->noticed);
	free(losses);
}
