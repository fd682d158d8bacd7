#include "plugin/inventory/holds.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

static int compare_holds(const void *left, const void *right)
{
	const struct hold *a = left, *b = right;

	return strcmp(a->device->id, b->device->id) ?: (a->slot > b->slot) - (a->slot < b->slot);
}

/* holds are all of one device's, by slot. */
static void set_holders(struct host *host, const struct hold *holds, size_t count)
{
	const char *id = holds->device->id;
	struct host_device *nic = host_find(host, id) ?: host_add(host, id);
	AUTO_FREE int *slots = NULL;
	size_t slot_count = 0;
	bool this_boot = false;

	for (size_t i = 0; i < count; i++) {
		this_boot |= !holds[i].earlier_boot;
		if (holds[i].slot >= 0 && (!slot_count || slots[slot_count - 1] != holds[i].slot))
			*APPEND(slots, slot_count) = holds[i].slot;
	}
	if (nic->held && device_equal(nic->held, holds->device) && slot_count == nic->slot_count &&
	    nic->holders == (int)count && nic->held_in_this_boot == this_boot &&
	    (!slot_count || memcmp(slots, nic->slots, slot_count * sizeof(*slots)) == 0))
		return;

	if (!nic->sysfs)
		host_mark(host, id); /* It may be there, and merely not have been listed. */
	device_unref(nic->held);
	nic->held = device_ref(holds->device);
	free(nic->slots);
	nic->slots = TAKE(slots);
	nic->slot_count = slot_count;
	nic->holders = (int)count;
	nic->held_in_this_boot = this_boot;
	host_make_dirty(host, nic);
}

/* Of several above one device, the first by name, so that the reason does not depend on their order. */
static void add_upper_hold(struct string_set *set, const struct hold *hold)
{
	struct string_member *member = string_set_add(set, hold->name);
	AUTO_FREE struct upper_hold *old = member->value;
	const char *upper = old && strcmp(old->upper, hold->upper) < 0 ? old->upper : hold->upper;
	struct upper_hold *now = xcalloc(1, sizeof(*now));

	text_copy(now->upper, sizeof(now->upper), upper);
	member->value = now;
}

static bool upper_holds_equal(const struct upper_hold *a, const struct upper_hold *b)
{
	return a && b ? text_equal(a->upper, b->upper) : a == b;
}

/* A function's own link has nothing beneath it, but what a record that cannot be read holds may have. */
static bool is_stacked(const struct hold *hold)
{
	return !hold->upper && !hold->earlier_boot &&
	       (!hold->device || hold->parent || hold->device->facts.type == SYSFS_VIRTUAL);
}

static void set_stacked_holds(struct host *host, const struct hold *holds, size_t count)
{
	struct string_set stacked = { 0 };
	bool same = true;

	for (const struct hold *hold = holds; hold < holds + count; hold++) {
		if (!is_stacked(hold) || string_set_has(&stacked, hold->name))
			continue;

		const struct stacked_hold *old = string_set_value(&host->stacked_holds, hold->name);
		struct stacked_hold *now = string_set_add(&stacked, hold->name)->value =
			xcalloc(1, sizeof(*now));

		now->link_index = hold->link_index;
		text_copy(now->parent, sizeof(now->parent), hold->parent ?: "");
		same &= old && old->link_index == now->link_index && text_equal(old->parent, now->parent);
	}
	if (!same || string_set_count(&stacked) != string_set_count(&host->stacked_holds))
		host->lower_links_stale = host->dirty = true;
	string_set_free_values(&host->stacked_holds);
	host->stacked_holds = stacked;
}

void holds_apply(struct host *host, const struct hold *holds, size_t count)
{
	AUTO_FREE struct hold *known = xcalloc(count + 1, sizeof(*known));
	AUTO(string_set_clear) struct string_set ids = { 0 };
	struct string_set unreadable = { 0 }, uppers = { 0 };
	size_t known_count = 0;

	for (size_t i = 0; i < count; i++) {
		if (holds[i].upper)
			add_upper_hold(&uppers, &holds[i]);
		else if (holds[i].device)
			known[known_count++] = holds[i];
		else
			string_set_add(&unreadable, holds[i].name);
	}
	qsort(known, known_count, sizeof(*known), compare_holds);
	for (size_t first = 0, end = 0; first < known_count; first = end) {
		while (end < known_count && text_equal(known[end].device->id, known[first].device->id))
			end++;
		set_holders(host, known + first, end - first);
		string_set_add(&ids, known[first].device->id);
	}

	for (struct host_device *nic = host->devices; nic; nic = nic->hh.next) {
		const char *name = nic->sysfs ? nic->sysfs->name : nic->held ? nic->held->name : "";

		if (string_set_has(&unreadable, name) != string_set_has(&host->unreadable_holds, name) ||
		    !upper_holds_equal(string_set_value(&uppers, name),
				       string_set_value(&host->upper_holds, name)))
			host_mark(host, nic->id);
		if (nic->held && !string_set_has(&ids, nic->id)) {
			device_unref(TAKE(nic->held));
			nic->slot_count = 0;
			host_make_dirty(host, nic);
			host_mark(host, nic->id);
		}
	}
	string_set_clear(&host->unreadable_holds);
	string_set_free_values(&host->upper_holds);
	host->unreadable_holds = unreadable;
	host->upper_holds = uppers;
	set_stacked_holds(host, holds, count);
}
