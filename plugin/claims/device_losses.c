#include "plugin/claims/device_losses.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/background_task.h"
#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "base/thread.h"
#include "plugin/apiserver/advertised.h"
#include "plugin/claims/device_notes.h"
#include "plugin/model/offer.h"

#define CALL_TIME 5000
#define PUBLISH_TIME 200 /* for the slices to follow the inventory */
#define RETRY_LIMIT 30000

static const char *const part_names[] = { [PART_RDMA] = "RDMA device", [PART_LINK] = "link" };

struct device_losses {
	const struct claims_options *options;

	pthread_mutex_t mutex;
	struct device_list *noticed;  /* the last list that the file agreed with */
	atomic_bool failed;           /* to note a later one */
	struct background_task *task; /* from the first loss on: it asks when the slices showed it */
	struct error reported;
	msec_t backoff; /* the task's own */

	pthread_mutex_t horizons_mutex; /* may be taken with the file's lock */
	/* By device that has lost anything: the last second whose allocations that can concern. */
	struct string_set horizons;
};

/* Counts through the parts and then the stays. NULL past the last. */
static struct part_note *note_at(struct device_note *device, size_t index)
{
	if (index < PART_GROUP)
		return &device->parts[index];
	return index - PART_GROUP < device->stay_count ? &device->stays[index - PART_GROUP] : NULL;
}

static bool any_undated(const struct device_notes *notes)
{
	const struct part_note *note;

	for (size_t i = 0; i < notes->count; i++) {
		for (size_t j = 0; (note = note_at(&notes->devices[i], j)); j++)
			if (note->lost && !note->second)
				return true;
	}
	return false;
}

/* Call it after each change to the notes. */
static void set_horizons(struct device_losses *losses, const struct device_notes *notes)
{
	WITH_MUTEX(&losses->horizons_mutex);
	for (size_t i = 0; i < notes->count; i++) {
		const struct part_note *note;
		uintptr_t horizon = 0;

		for (size_t j = 0; (note = note_at(&notes->devices[i], j)); j++) {
			if (note->lost)
				horizon = MAX(horizon, note->second && !note->pod_count
							       ? (uintptr_t)note->second
							       : UINTPTR_MAX);
		}
		if (horizon)
			string_set_add(&losses->horizons, notes->devices[i].name ?: "")->value =
				(void *)horizon; // NOLINT(performance-no-int-to-ptr)
	}
}

struct slice_findings {
	struct device_list *list;
	struct advertised_device *devices; /* with the names in list */
	size_t count;
	struct string_set groups; /* owns theirs */
	struct advertised_times times;
};

static void add_finding(void *context, const struct advertised_device *advertised)
{
	struct slice_findings *findings = context;
	int slot;
	const struct device *device = offer_resolve(findings->list, advertised->name, &slot);

	if (!device)
		return;

	struct advertised_device *found = APPEND(findings->devices, findings->count);

	*found = *advertised;
	found->name = device->name;
	found->group = found->group ? string_set_add(&findings->groups, found->group)->text : NULL;
}

/* When the note at that index was published as lost; zero if it has not been yet. */
static struct api_moment published_at(struct device_note *device, size_t index,
				      const struct slice_findings *findings)
{
	const struct part_note *stay = index < PART_GROUP ? NULL : &device->stays[device->stay_count - 1];
	struct api_moment moment = { 0 };

	for (size_t i = 0; i < findings->count; i++) {
		const struct advertised_device *found = &findings->devices[i];

		if (!text_equal(found->name, device->name))
			continue;
		if (stay ? !text_equal(found->group, stay->crowded_out ? NULL : stay->group)
			 : (index == PART_RDMA ? found->has_rdma : found->has_link))
			return (struct api_moment){ 0 };
		if (api_moment_before(moment, found->written))
			moment = found->written;
	}
	/* What the slices cannot show need not change them, so their last change may be far older. */
	if (note_at(device, index)->crowded_out || (stay && stay->crowded_out))
		return findings->times.listed;
	return moment.second ? moment : findings->times.latest;
}

static void date_device(struct device_notes *notes, struct device_note *device,
			const struct slice_findings *findings)
{
	struct part_note *note;

	for (size_t i = 0; (note = note_at(device, i)); i++) {
		if (!note->lost || note->second)
			continue;

		struct api_moment moment = published_at(device, i, findings);

		note->second = moment.second;
		note->revision = moment.revision;
		notes->changed |= moment.second != 0;
	}
}

/* Dates the losses that the slices show by now. Returns 1 if there are others. */
static int date_losses(struct device_losses *losses, msec_t deadline, struct error *err)
{
	const struct claims_options *options = losses->options;
	AUTO(drop_device_list) struct device_list *list = inventory_list(options->inventory, NULL);
	struct slice_findings findings = { .list = list };
	DEVICE_NOTES(notes);
	int rc = api_advertised_list(options->api, options->host.driver, options->host.node, deadline,
				     add_finding, &findings, &findings.times, err);

	rc = rc ?: device_notes_open(options->state_dir, &notes, err);
	for (size_t i = 0; i < notes.count; i++)
		date_device(&notes, &notes.devices[i], &findings);
	free(findings.devices);
	string_set_clear(&findings.groups);
	rc = rc ?: device_notes_save(options->state_dir, &notes, err);
	if (rc == 0)
		set_horizons(losses, &notes);
	return rc ?: any_undated(&notes);
}

/* This cannot be left to a prepare: each later write to a slice hides when the loss was published. */
static int date_in_background(void *context, struct error *err)
{
	struct device_losses *losses = context;
	int undated = date_losses(losses, clock_now() + CALL_TIME, err);

	if (undated < 0)
		return error_wrap(err, undated, "note when a device lost its link, RDMA device or group");
	if (undated == 0)
		losses->backoff = 0;
	else
		background_task_request(losses->task,
					clock_backoff(&losses->backoff, PUBLISH_TIME, RETRY_LIMIT));
	return 0;
}

void device_losses_notice(struct device_losses *losses)
{
	WITH_MUTEX(&losses->mutex);
	AUTO(drop_device_list) struct device_list *list = inventory_list(losses->options->inventory, NULL);
	DEVICE_NOTES(notes);
	struct error err;
	int rc = 0;

	if (!list)
		return;
	if (losses->failed || !losses->noticed || !device_notes_alike(losses->noticed, list)) {
		rc = device_notes_open(losses->options->state_dir, &notes, &err);
		if (losses->noticed && notes.count == 0) /* The file has been lost. */
			device_notes_take(&notes, losses->noticed);
		device_notes_take(&notes, list);
		rc = rc ?: device_notes_save(losses->options->state_dir, &notes, &err);
	}
	set_horizons(losses, &notes);
	if (rc == 0 && any_undated(&notes)) {
		if (!losses->task)
			rc = background_task_start("losses", date_in_background, losses, NEVER / 2,
						   &losses->task, &err);
		background_task_request(losses->task, PUBLISH_TIME);
	}
	if (rc < 0 && !text_equal(err.text, losses->reported.text)) {
		log_warn("cannot note what the devices are published with: %s", err.text);
		losses->reported = err;
	}
	losses->failed = rc < 0;
	if (rc == 0) {
		device_list_unref(losses->noticed);
		losses->noticed = TAKE(list);
	}
}

/* If not, the file need not be read. While it is failing, a missing part is cause for doubt, but a group is
 * not. */
static bool may_have_lost(struct device_losses *losses, const char *name, enum device_part part,
			  int64_t since)
{
	device_losses_notice(losses);

	WITH_MUTEX(&losses->horizons_mutex);
	uintptr_t horizon = (uintptr_t)string_set_value(&losses->horizons, name);

	return (horizon && (uintptr_t)since <= horizon) || (losses->failed && part != PART_GROUP);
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
	if (device->settings.attach == ATTACH_VFIO)
		return false;
	if (part == PART_RDMA)
		return !device->settings.rdma.no_verbs;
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

/* One first prepare. */
struct loss_check {
	struct device_losses *losses;
	const struct record *record, *earlier;
	const struct resolve_input *input;
	msec_t deadline;
	char group[64]; /* the one that it has to wait for */
};

static bool is_waiting(const struct part_note *note, const struct record *record)
{
	for (size_t i = 0; i < note->pod_count; i++) {
		for (size_t j = 0; j < record->pod_count; j++)
			if (text_equal(note->pods[i].uid, record->pods[j].uid))
				return true;
	}
	return false;
}

/* Of the notes, oldest first, the one that held when the claim was allocated; or NULL. */
static struct part_note *held_then(const struct loss_check *check, struct part_note *notes, size_t count)
{
	const struct api_moment allocated = { check->input->metadata->second,
					      check->input->metadata->revision };

	for (size_t i = 0; i < count; i++) {
		if (is_waiting(&notes[i], check->record))
			return &notes[i];
	}
	for (size_t i = 0; i < count; i++) {
		if (!notes[i].second ||
		    api_moment_before(allocated, (struct api_moment){ notes[i].second, notes[i].revision }))
			return &notes[i];
	}
	return NULL;
}

static const char *group_of(const struct record_device *device)
{
	return json_text_at(device->published, "group");
}

/* A device that has only joined a group has lost nothing. */
static bool has_left(struct loss_check *check, const struct record_device *device, const char *group)
{
	text_copy(check->group, sizeof(check->group), group ?: "");
	return group && !text_equal(group, group_of(device));
}

enum loss_verdict { LOSS_HARMLESS, LOSS_AFTER_ALLOCATION, LOSS_NEEDS_DATE };

/* asked says that the slices have just been looked at, so that a loss with no date is not published yet. */
static int judge(struct loss_check *check, const struct record_device *device, enum device_part part,
		 bool asked, struct error *err)
{
	const struct record *record = check->record;
	DEVICE_NOTES(notes);
	int rc = device_notes_open(record->state_dir, &notes, err);
	struct device_note *noted = device_notes_find(&notes, device->name);

	if (rc < 0 || !noted)
		return rc ?: LOSS_HARMLESS;

	struct part_note *note = part == PART_GROUP ? held_then(check, noted->stays, noted->stay_count)
						    : held_then(check, &noted->parts[part], 1);
	if (!note)
		return LOSS_HARMLESS;
	if (note->lost && !note->second && !asked && !is_waiting(note, record))
		return LOSS_NEEDS_DATE;
	if (part == PART_GROUP ? !has_left(check, device, note->group) : !note->published)
		return LOSS_HARMLESS;
	/* The record lacks the part, so if the note has it, that is a loss which is not noted yet. */
	if (!note->lost || is_waiting(note, record))
		return LOSS_AFTER_ALLOCATION;

	for (size_t i = 0; i < record->pod_count; i++)
		APPEND(note->pods, note->pod_count)->uid = xstrdup(record->pods[i].uid);
	notes.changed = record->pod_count > 0;
	set_horizons(check->losses, &notes);
	rc = device_notes_save(record->state_dir, &notes, err);
	return rc ?: LOSS_AFTER_ALLOCATION;
}

/* Returns 1 if the claim's device at that position was scheduled with a part that it lacks, and 0 if not. */
static int misses(struct loss_check *check, size_t position, enum device_part part, struct error *err)
{
	const struct record_device *device = &check->record->devices[position];
	const struct allocation_result *result = &check->input->allocation->results[position];
	const struct record *earlier = check->earlier;

	/* Admin access gets none of a group's settings. */
	if (part == PART_GROUP ? device->admin
			       : device_has_part(&device->facts, part) ||
					 !would_get(device, result, check->input->config, part))
		return 0;
	if (part == PART_RDMA &&
	    class_needs_rdma(result->class_name ?: device->class_name, check->record->host.driver))
		return 1;
	if (earlier && position < earlier->device_count)
		return part == PART_GROUP ? has_left(check, device, group_of(&earlier->devices[position]))
					  : device_has_part(&earlier->devices[position].facts, part);
	if (!may_have_lost(check->losses, device->name, part, check->input->metadata->second))
		return 0;

	int rc = judge(check, device, part, false, err);
	if (rc == LOSS_NEEDS_DATE) {
		rc = date_losses(check->losses, check->deadline, err);
		rc = rc < 0 ? rc : judge(check, device, part, true, err);
	}
	return rc < 0 ? rc : rc == LOSS_AFTER_ALLOCATION;
}

static int check_part(struct loss_check *check, size_t position, enum device_part part, struct error *err)
{
	const char *offer = check->record->devices[position].offer;
	const char *holder = check->record->pod_group ? "PodGroup" : "pod";
	int rc = misses(check, position, part, err);

	if (rc == 0)
		return 0;
	if (part == PART_GROUP && rc < 0)
		return error_wrap(err, rc, "device %s: cannot tell in which group it was scheduled", offer);
	if (part == PART_GROUP)
		return error_set(
			err, -EAGAIN,
			"device %s: it has left group \"%s\" since the claim was allocated; make a group "
			"of that name select it again, or delete the %s to have it rescheduled",
			offer, check->group, holder);
	if (rc < 0)
		return error_wrap(err, rc,
				  "device %s has no %s; cannot tell whether it was scheduled with one", offer,
				  part_names[part]);
	return error_set(err, -EAGAIN,
			 "device %s: waiting for its %s, which it had when the claim was allocated and lacks "
			 "now; load its driver, or delete the %s to have it rescheduled",
			 offer, part_names[part], holder);
}

int device_losses_check(struct device_losses *losses, const struct record *record,
			const struct resolve_input *input, const struct record *earlier, msec_t deadline,
			struct error *err)
{
	struct loss_check check = { losses, record, earlier, input, .deadline = deadline };
	int rc = 0;

	for (size_t i = 0; i < record->device_count; i++) {
		for (enum device_part part = 0; part <= PART_GROUP; part++)
			rc = rc ?: check_part(&check, i, part, err);
	}
	return rc;
}

struct device_losses *device_losses_new(const struct claims_options *options)
{
	struct device_losses *losses = xcalloc(1, sizeof(*losses));

	losses->options = options;
	pthread_mutex_init(&losses->mutex, NULL);
	pthread_mutex_init(&losses->horizons_mutex, NULL);
	return losses;
}

void device_losses_free(struct device_losses *losses)
{
	background_task_stop(losses->task);
	device_list_unref(losses->noticed);
	string_set_clear(&losses->horizons);
	free(losses);
}
