#include "plugin/model/offer.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "base/text.h"

#define SLOT_MARK "-share-"

struct offer offer_for(const struct device *device, int slot)
{
	struct offer offer = { .device = device, .slot = slot, .claims = device->share_claims };

	if (slot < 0)
		text_copy(offer.name, sizeof(offer.name), device->name);
	else
		snprintf(offer.name, sizeof(offer.name), "%s" SLOT_MARK "%d", device->name, slot);
	return offer;
}

static bool is_held(const struct device *device, int slot)
{
	for (size_t i = 0; i < device->held_slot_count; i++) {
		if (device->held_slots[i] == slot)
			return true;
	}
	return slot < 0 && device->held;
}

size_t offers_make(const struct device_list *list, struct cluster_features features, struct offer **ret)
{
	struct offer *offers = NULL;
	size_t count = 0;

	for (size_t i = 0; i < list->count; i++) {
		const struct device *device = list->devices[i];
		bool closed = device->unhealthy || device->cordoned;
		/* Slots in use outlast an upgrade: the scheduler counts their claims under those names. */
		bool slotted = device->share_claims &&
			       (!features.consumable_capacity || device->held_slot_count > 0);
		int first = slotted ? 0 : -1, end = slotted ? device->share_claims : 0;

		for (int slot = first; slot < end && !device->withheld; slot++) {
			if (closed && !features.taints && !is_held(device, slot))
				continue;

			struct offer offer = offer_for(device, slot);

			offer.tainted = closed && features.taints;
			if (closed && !features.taints) /* no room but for those that it stays for */
				offer.claims = MAX(device->holders, 1);
			*APPEND(offers, count) = offer;
		}
	}
	*ret = offers;
	return count;
}

bool offer_is_for_holders(const struct device *device)
{
	return device->held && !device->withheld && (device->unhealthy || device->cordoned);
}

static bool offered_alike(const struct device *old, const struct device *now)
{
	/* Only a closed device's offers depend on whether it is held. */
	if (old == now || now->unhealthy || now->cordoned)
		return device_equal(old, now);

	AUTO(drop_device) struct device *twin = device_copy(now);

	twin->held = old->held;
	twin->holders = old->holders;
	return device_equal(old, twin);
}

bool offers_unchanged(const struct device_list *old, const struct device_list *now)
{
	bool same = old->count == now->count && device_lists_fall_short_alike(old, now);

	for (size_t i = 0; same && i < now->count; i++)
		same = offered_alike(old->devices[i], now->devices[i]);
	return same;
}

struct device *offer_resolve(const struct device_list *list, const char *name, int *ret_slot)
{
	struct device *device = device_list_find(list, name);
	const char *dash = strrchr(name, '-');
	long long slot = -1;

	if (!device && dash && text_to_int(dash + 1, 10, 0, INT_MAX, &slot) == 0) {
		AUTO_FREE char *stem = xstrndup(name, dash + 1 - name);

		if (!text_ends_with(stem, SLOT_MARK))
			return NULL;
		stem[strlen(stem) - strlen(SLOT_MARK)] = '\0';
		device = device_list_find(list, stem);
		if (!device || slot >= device->share_claims ||
		    !text_equal(offer_for(device, (int)slot).name, name))
			return NULL;
	}
	if (device)
		*ret_slot = (int)slot;
	return device;
}
