#include "plugin/kubelet/health_stream.h"

#include "base/text.h"
#include "plugin/model/offer.h"

/* Every name under which a claim may hold a device. These are more than the cluster is offered now: a pod
 * keeps a device that was withdrawn, and a shared NIC goes by its own name or by its slots'. */
static size_t claimable_names(const struct device_list *list, struct offer **ret)
{
	struct offer *offers = NULL;
	size_t count = 0;

	for (size_t i = 0; i < list->count; i++) {
		const struct device *device = list->devices[i];

		if (device->withheld && !device->held && device->held_slot_count == 0)
			continue;
		for (int slot = -1; slot < device->share_claims; slot++)
			*APPEND(offers, count) = offer_for(device, slot);
		for (size_t j = 0; j < device->held_slot_count; j++) {
			if (device->held_slots[j] >= device->share_claims) /* The limit was lowered since. */
				*APPEND(offers, count) = offer_for(device, device->held_slots[j]);
		}
	}
	*ret = offers;
	return count;
}

Health__Report *health_report(struct arena *arena, const struct device_list *list, const char *pool,
			      time_t now)
{
	AUTO_FREE struct offer *offers = NULL;
	size_t count = claimable_names(list, &offers);
	Health__Report *report = message_new(arena, &health__report__descriptor);

	MESSAGE_RESERVE(arena, report->devices, count);
	for (size_t i = 0; i < count; i++) {
		const char *problem = offers[i].device->unhealthy;
		Health__Device *entry = message_new(arena, &health__device__descriptor);

		entry->identity = message_new(arena, &health__identity__descriptor);
		entry->identity->pool = (char *)pool;
		entry->identity->name = arena_text(arena, offers[i].name);
		entry->state = problem ? HEALTH__STATE__UNHEALTHY : HEALTH__STATE__HEALTHY;
		entry->checked_at = now;
		if (problem) /* It may quote a link's name, which need not be UTF-8. */
			entry->message = text_sanitize(arena_text(arena, problem));
		report->devices[report->n_devices++] = entry;
	}
	return report;
}
