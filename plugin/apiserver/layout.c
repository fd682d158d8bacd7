#include "plugin/apiserver/layout.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/json.h"
#include "base/text.h"

/* Before 1.35 the scheduler looks for a counter set, and for what consumes it, within one slice only. So
 * the VFs that draw on an uplink get slices of their own, as few as possible. */
struct uplink_group {
	const char *uplink; /* NULL for all the other devices */
	int64_t mbps;
	size_t offer_count, slice_count;
};

struct planner {
	const struct slice_form *form;
	const struct offer *offers;
	size_t offer_count;
	json_t *index; /* an offer's name: its place in offers */
	bool *placed;  /* by that place */

	struct uplink_group *groups;
	size_t group_count;

	struct layout layout;
	bool moved; /* Something leaves a slice of the newest generation for another. */
};

static struct uplink_group *group_of(struct planner *planner, const struct offer *offer)
{
	const char *uplink = planner->form->features & SLICE_COUNTERS ? slice_uplink(offer->device) : NULL;

	for (size_t i = 0; i < planner->group_count; i++) {
		if (text_equal(planner->groups[i].uplink, uplink))
			return &planner->groups[i];
	}

	struct uplink_group *group = APPEND(planner->groups, planner->group_count);
	*group = (struct uplink_group){ uplink, offer->device->uplink_mbps, 0, 0 };
	return group;
}

static bool has_room(struct planner *planner, const struct slice_content *content,
		     const struct uplink_group *group)
{
	return content->offer_count < SLICE_DEVICES && group_of(planner, content->offers[0]) == group;
}

static void place(struct planner *planner, struct slice_content *content, const struct offer *offer)
{
	if (content->offer_count == 0)
		group_of(planner, offer)->slice_count++;
	content->offers[content->offer_count++] = offer;
	planner->placed[offer - planner->offers] = true;
}

static struct planned_slice *add_slice(struct planner *planner, const struct slice *current)
{
	struct planned_slice *slice = APPEND(planner->layout.slices, planner->layout.count);

	slice->current = current;
	return slice;
}

static void keep_devices(struct planner *planner, const struct slice *current)
{
	struct slice_content content = { 0 };
	json_t *name;
	size_t i;

	json_array_foreach(current->devices, i, name) {
		const json_t *index = json_object_get(planner->index, json_string_value(name));

		if (!index || planner->placed[json_integer_value(index)])
			continue;

		const struct offer *offer = &planner->offers[json_integer_value(index)];
		const struct uplink_group *group = group_of(planner, offer);
		bool may_open = !group->uplink || group->slice_count * SLICE_DEVICES < group->offer_count;

		if (content.offer_count ? has_room(planner, &content, group) : may_open)
			place(planner, &content, offer);
		else if (current->generation == planner->layout.generation)
			planner->moved = true;
	}
	if (content.offer_count)
		add_slice(planner, current)->content = content;
}

/* With refill, slices are missing, and their devices go to new ones so that the others stay as they are. */
static void place_the_rest(struct planner *planner, bool refill)
{
	struct layout *layout = &planner->layout;
	size_t first_new = layout->count;

	for (size_t i = 0; i < planner->offer_count; i++) {
		const struct uplink_group *group = group_of(planner, &planner->offers[i]);
		size_t at = refill && !group->uplink ? first_new : 0;

		if (planner->placed[i])
			continue;
		while (at < layout->count && !has_room(planner, &layout->slices[at].content, group))
			at++;
		if (at == layout->count)
			add_slice(planner, NULL);
		place(planner, &layout->slices[at].content, &planner->offers[i]);
	}
}

/* An uplink with more VFs than fit in a slice is divided among its slices, so the sum stays within it. */
static void add_counters_beside_devices(struct planner *planner)
{
	for (size_t i = 0; i < planner->layout.count; i++) {
		struct slice_content *content = &planner->layout.slices[i].content;
		const struct uplink_group *group = group_of(planner, content->offers[0]);

		if (!group->uplink || !group->offer_count)
			continue;

		int64_t share = group->mbps * (int64_t)content->offer_count / (int64_t)group->offer_count;
		content->sets[content->set_count++] = (struct counter_set){ group->uplink, share };
	}
}

static void add_counter_slices(struct planner *planner, const struct slice **sorted)
{
	struct slice_content *content = NULL;

	for (size_t i = 0; i < planner->group_count; i++) {
		const struct uplink_group *group = &planner->groups[i];

		if (!group->uplink)
			continue;
		if (!content || content->set_count == SLICE_COUNTER_SETS) {
			while (*sorted && !((*sorted)->features & SLICE_COUNTERS_APART))
				sorted++;
			content = &add_slice(planner, *sorted ? *sorted++ : NULL)->content;
		}
		content->sets[content->set_count++] = (struct counter_set){ group->uplink, group->mbps };
	}
}

static void compare(struct planner *planner, struct planned_slice *planned)
{
	const struct slice *current = planned->current;
	json_auto_t *object = slice_render(planner->form, &planned->content, 0, 0);
	struct slice wanted;

	slice_read(object, &wanted);
	planned->differs = wanted.digest != current->digest && wanted.digest != current->sent_digest;
	if (planned->differs && (wanted.features & SLICE_COUNTERS_APART) &&
	    wanted.set_names != current->set_names)
		planner->moved = true;
	slice_clear(&wanted);
}

static bool generation_can_stay(const struct planner *planner, const struct slice **sorted)
{
	const struct layout *layout = &planner->layout;
	size_t newest = 0, kept = 0;

	for (; sorted[newest] && sorted[newest]->generation == layout->generation; newest++) {
		if (sorted[newest]->slice_count != (int64_t)layout->count)
			return false;
	}
	for (size_t i = 0; i < layout->count; i++)
		kept += layout->slices[i].current &&
			layout->slices[i].current->generation == layout->generation;
	return newest > 0 && kept == newest && !planner->moved;
}

static int newest_first(const void *a, const void *b)
{
	const struct slice *first = *(const struct slice *const *)a,
			   *second = *(const struct slice *const *)b;

	if (first->generation != second->generation)
		return first->generation > second->generation ? -1 : 1;
	return strcmp(first->name, second->name);
}

struct layout layout_make(const struct slice_form *form, const struct offer *offers, size_t offer_count,
			  const struct slice *current, size_t current_count, bool has_report)
{
	AUTO_FREE const struct slice **sorted =
		xcalloc(current_count + 1, sizeof(*sorted)); /* ends in NULL */
	AUTO_FREE bool *placed = xcalloc(offer_count + 1, sizeof(*placed));
	json_auto_t *index = json_object();
	struct planner planner = { form, offers, offer_count, index, .placed = placed };
	struct layout *layout = &planner.layout;

	for (size_t i = 0; i < offer_count; i++) {
		json_object_set_new(index, offers[i].name, json_integer((json_int_t)i));
		group_of(&planner, &offers[i])->offer_count++;
	}
	for (size_t i = 0; i < current_count; i++) {
		sorted[i] = &current[i];
		layout->generation = MAX(layout->generation, current[i].generation);
	}
	qsort(sorted, current_count, sizeof(*sorted), newest_first);

	for (size_t i = 0; i < current_count; i++)
		keep_devices(&planner, sorted[i]);
	place_the_rest(&planner, current_count && sorted[0]->slice_count > (int64_t)current_count);
	if (form->features & SLICE_COUNTERS_APART)
		add_counter_slices(&planner, sorted);
	else
		add_counters_beside_devices(&planner);
	if (has_report && !layout->count)
		add_slice(&planner, sorted[0]);

	for (size_t i = 0; i < layout->count; i++) {
		if (layout->slices[i].current)
			compare(&planner, &layout->slices[i]);
	}
	if (!generation_can_stay(&planner, sorted))
		layout->generation++;
	free(planner.groups);
	return *layout;
}
