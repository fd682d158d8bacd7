#include "plugin/claims/numbered_names.h"

#include <string.h>

#include "base/file.h"
#include "base/json.h"
#include "base/string_set.h"
#include "base/text.h"
#include "base/thread.h"
#include "cdi/spec.h"
#include "plugin/apiserver/claim.h"
#include "plugin/claims/interface_names.h"
#include "plugin/model/pod_request.h"
#include "settings/layers.h"
#include "sysfs/reader.h"

/* One claim of the request. */
struct member {
	const char *uid;
	struct record *saved;       /* its record on disk, if that is of the present allocation */
	const struct record *draft; /* what prepare will make of it; NULL if it is prepared already */
	struct record *own_draft;
};

struct numbering {
	const struct claims_options *options;
	const struct resolve_input *input;
	msec_t deadline;

	struct member *members;
	size_t count;
	json_t *pods; /* those that have all the request's claims, as in struct allocation; usually one */
	struct string_set stems; /* of the drafts' patterns */
	struct string_set taken;
	json_t *names;
};

static void numbering_clear(struct numbering *work)
{
	for (size_t i = 0; i < work->count; i++) {
		record_free(work->members[i].saved);
		record_free(work->members[i].own_draft);
	}
	free(work->members);
	json_decref(work->pods);
	string_set_clear(&work->stems);
	string_set_clear(&work->taken);
	json_decref(work->names);
}

/* NULL unless the device's name is a pattern. */
static char *stem_of(const struct record_device *device)
{
	const char *name = device->settings.interface.name;

	return interface_name_is_pattern(name) ? xstrndup(name, strlen(name) - strlen(NAME_NUMBER)) : NULL;
}

static bool names_the_pod(const struct numbering *work, const struct record *record)
{
	for (size_t i = 0; i < record->pod_count; i++)
		if (json_array_find(work->pods, "uid", record->pods[i].uid))
			return true;
	return false;
}

static json_t *common_pods(const json_t *pods, const json_t *others)
{
	json_t *common = json_array(), *pod;
	size_t i;

	json_array_foreach(pods, i, pod)
		if (json_array_find(others, "uid", json_text_at(pod, "uid")))
			json_array_append(common, pod);
	return common;
}

/* A PodGroup's claim names no pod. */
static void narrow_pods(struct numbering *work, const json_t *pods)
{
	if (json_array_size(pods) == 0)
		return;

	json_auto_t *before = work->pods;
	work->pods = common_pods(pods, before ?: pods);
}

static void take_names(struct numbering *work, const struct record *record)
{
	for (const struct record_device *device = record->devices;
	     device < record->devices + record->device_count; device++) {
		const struct nic_settings *settings = &device->settings;
		const char *others[] = { settings->interface.name,
					 json_text_at(settings->interface.bond, "name"),
					 json_text_at(settings->interface.vrf, "name") };
		AUTO_FREE char *stem = stem_of(device);

		if (stem)
			string_set_add(&work->stems, stem);
		for (size_t i = 0; i < ARRAY_SIZE(others); i++)
			string_set_add(&work->taken, others[i] ?: "");
		for (size_t i = 0; i < json_array_size(settings->interface.vlans); i++)
			string_set_add(&work->taken,
				       json_text_at(json_array_get(settings->interface.vlans, i), "name")
					       ?: "");
	}
}

/* Returns 1 if the claim is prepared, and 0 if not. */
static int load_saved(const struct numbering *work, struct member *member,
		      const struct allocation *allocation, struct error *err)
{
	int rc = record_load(work->options->state_dir, member->uid, &member->saved, err);

	if (rc < 0)
		return rc == -ENOENT ? 0 : rc;
	if (!record_matches_allocation(member->saved, allocation))
		record_free(TAKE(member->saved));
	if (!member->saved || !record_is_of_this_boot(member->saved))
		return 0;
	return cdi_exists(member->saved->host.cdi_dir, member->saved->host.driver, member->uid, err);
}

static int read_other(struct numbering *work, const struct requested_claim *claim, struct member *member,
		      struct error *err)
{
	AUTO(drop_allocation) struct allocation *fetched = NULL;
	struct resolve_input input = *work->input;
	int rc = claim_ref_check(&claim->ref, err);

	if (rc < 0)
		return rc;
	rc = api_claim_read(work->options->api, input.host->driver, &claim->ref, work->deadline, &fetched,
			    err);
	if (rc < 0)
		return rc;
	narrow_pods(work, fetched->pods);
	input.claim = &claim->ref;
	input.metadata = fetched;
	input.allocation = claim->sent ?: fetched;
	rc = load_saved(work, member, input.allocation, err);
	rc = rc ?: resolve_record(&input, &member->own_draft, err);
	member->draft = member->own_draft;
	return rc;
}

static int read_members(struct numbering *work, const struct record *own, struct error *err)
{
	const struct pod_request *request = work->input->claim->request;

	narrow_pods(work, work->input->metadata->pods);
	for (const struct requested_claim *claim = request->claims; claim < request->claims + request->count;
	     claim++) {
		struct member *member = APPEND(work->members, work->count);
		bool is_own = text_equal(claim->ref.uid, own->uid);

		*member = (struct member){ .uid = claim->ref.uid, .draft = is_own ? own : NULL };

		int rc = is_own ? load_saved(work, member, work->input->allocation, err)
				: read_other(work, claim, member, err);
		if (rc < 0)
			return error_wrap(err, rc, "the pod's claim %.253s", claim->ref.name);
		if (member->draft)
			take_names(work, member->draft);
		else if (member->saved)
			take_names(work, member->saved);
	}
	return 0;
}

static bool is_member(const struct numbering *work, const char *uid)
{
	for (size_t i = 0; i < work->count; i++)
		if (text_equal(work->members[i].uid, uid))
			return true;
	return false;
}

static bool has_rival_name(const struct numbering *work, const struct record *record)
{
	const char *name;

	for (size_t i = 0; i < record->device_count; i++)
		for (size_t j = 0; (name = layers_name(&record->devices[i].settings, j).name); j++)
			STRING_SET_FOREACH(stem, &work->stems)
				if (text_starts_with(name, stem->text))
					return true;
	return false;
}

/* Returns 1 or 0. A claim that passes from one pod to the next without a pause is not prepared again, so its
 * record names only the first. */
static int is_of_the_pod(const struct numbering *work, const struct record *record, struct error *err)
{
	const struct claim_ref claim = record_claim(record);
	AUTO(drop_allocation) struct allocation *now = NULL;

	if (!text_equal(record->namespace, work->input->claim->namespace) || !has_rival_name(work, record))
		return 0;
	if (names_the_pod(work, record) || record->from_template)
		return names_the_pod(work, record);

	int rc = api_claim_read(work->options->api, record->host.driver, &claim, work->deadline, &now, err);
	if (rc < 0)
		return rc == -ENOENT || rc == -ESTALE || rc == -ENODATA ? 0 : rc;

	json_auto_t *common = common_pods(work->pods, now->pods);
	return json_array_size(common) > 0;
}

/* The pod's claims that the kubelet has left out of the request keep their names. */
static int take_names_of_prepared(struct numbering *work, struct error *err)
{
	AUTO(drop_names) char **uids = NULL;
	int rc = json_array_size(work->pods) ? record_list(work->options->state_dir, &uids, err) : 0;

	for (char **uid = uids; rc >= 0 && uid && *uid; uid++) {
		AUTO(drop_record) struct record *record = NULL;

		if (is_member(work, *uid))
			continue;

		int loaded = record_load(work->options->state_dir, *uid, &record, err);
		/* A record that stays unreadable must not keep every other pod from starting. */
		if (loaded < 0 && errno_is_shortage(loaded))
			return loaded;
		if (loaded < 0)
			continue;
		rc = is_of_the_pod(work, record, err);
		if (rc > 0)
			take_names(work, record);
	}
	return rc < 0 ? rc : 0;
}

/* What the same pod called the device before a reboot, or in a prepare that was cut short; or NULL. */
static char *earlier_name(const struct numbering *work, const struct member *member, size_t position,
			  const char *stem)
{
	const struct record *saved = member->saved;
	const char *name = saved ? saved->devices[position].settings.interface.name : NULL;

	if (!name || !text_starts_with(name, stem) || string_set_has(&work->taken, name) ||
	    (saved->pod_count && !names_the_pod(work, saved)))
		return NULL;
	return xstrdup(name);
}

static char *lowest_free(const struct numbering *work, const struct member *member, size_t position,
			 const char *stem)
{
	(void)member;
	(void)position;
	for (unsigned number = 1;; number++) {
		AUTO_FREE char *name = xasprintf("%s%u", stem, number);

		if (!string_set_has(&work->taken, name))
			return TAKE(name);
	}
}

/* Offers choose each device that has no number yet, in the pod's order. */
static void hand_out(struct numbering *work, __typeof__(earlier_name) choose)
{
	for (const struct member *member = work->members; member < work->members + work->count; member++) {
		json_t *names = json_ensure_object(work->names, member->uid);

		for (size_t i = 0; member->draft && i < member->draft->device_count; i++) {
			const struct record_device *device = &member->draft->devices[i];
			AUTO_FREE char *stem = json_object_get(names, device->key) ? NULL : stem_of(device);
			AUTO_FREE char *name = stem ? choose(work, member, i, stem) : NULL;

			if (name) {
				string_set_add(&work->taken, name);
				json_set_text(names, device->key, name);
			}
		}
	}
}

static int number_request(struct numbering *work, const struct record *own, json_t **ret, struct error *err)
{
	int rc = read_members(work, own, err);

	rc = rc ?: take_names_of_prepared(work, err);
	if (rc < 0)
		return error_wrap(err, rc, "interface.name: cannot tell which numbers are free");
	hand_out(work, earlier_name);
	hand_out(work, lowest_free);
	*ret = TAKE(work->names);
	return 0;
}

static int set_names(struct record *record, const json_t *names, struct error *err)
{
	for (struct record_device *device = record->devices; device < record->devices + record->device_count;
	     device++) {
		const char *pattern = device->settings.interface.name;
		const char *name = json_string_value(json_object_get(names, device->key));

		if (!interface_name_is_pattern(pattern))
			continue;
		if (!name)
			return error_set(err, -EAGAIN,
					 "interface.name: the claim changed while its pod's links were being "
					 "numbered; the kubelet will try again");
		if (!text_is_ifname(name))
			return error_set(err, -EINVAL, "interface.name \"%s\" is too long to be numbered",
					 pattern);
		nic_settings_set_interface_name(&device->settings, name);
	}
	return interface_names_assign(record, err);
}

int numbered_names_assign(const struct claims *claims, const struct resolve_input *input,
			  struct record *record, msec_t deadline, struct error *err)
{
	struct pod_request *request = input->claim->request;
	bool any = false;

	for (size_t i = 0; i < record->device_count; i++)
		any |= interface_name_is_pattern(record->devices[i].settings.interface.name);
	if (!any)
		return 0;

	AUTO(numbering_clear)
	struct numbering work = { &claims->options, input, deadline, .names = json_object() };

	WITH_MUTEX(&request->mutex);
	if (!request->link_names && request->failure.rc == 0)
		request->failure.rc =
			number_request(&work, record, &request->link_names, &request->failure.err);
	if (request->failure.rc < 0) {
		*err = request->failure.err;
		return request->failure.rc;
	}
	return set_names(record, json_object_get(request->link_names, record->uid), err);
}
