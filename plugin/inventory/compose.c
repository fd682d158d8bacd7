#include "plugin/inventory/compose.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/text.h"
#include "plugin/inventory/attributes.h"
#include "plugin/inventory/health.h"
#include "plugin/inventory/probe.h"

#define CORDON_LABEL "nic.dra/cordon"

static bool is_cordoned(const struct host *host)
{
	const json_t *value = json_object_get(host->labels, CORDON_LABEL);

	return value && !text_equal(json_string_value(value), "false");
}

/* The device as the host and the config have it now, whoever holds it. */
static struct device *present_device(struct host *host, struct entry *entry)
{
	const struct entry *pf = host_pf_of(host, entry);
	AUTO(subject_clear) struct subject subject = subject_of(entry->sysfs, pf ? pf->sysfs : NULL);
	const struct group *group = node_config_group_for(host->config, &subject.is, host->labels);
	bool exclusive = entry->held && !entry->held->share_claims;

	/* Where its holders' group no longer shares it, they still send through the same link. */
	if (group && group->share_claims && !exclusive)
		health_follow(host, entry, group);
	else if (entry->held && !exclusive && *entry->via.name)
		health_follow(host, entry, &(struct group){ .share_parent = entry->via.name });
	else
		health_follow(host, entry, NULL);
	if (exclusive)
		return NULL;

	struct device *device = describe(host, entry, &subject, group);

	if (entry->sysfs->type == SYSFS_VF) {
		AUTO_FREE char *use =
			policy_other_use(host, entry, &subject, group) ?: policy_host_use(host, entry->sysfs);

		entry->occupied = use != NULL;
	}
	return device;
}

/* Nothing takes a device from its holders. A shared one that is no longer on offer admits no more. */
static struct device *held_device(const struct entry *entry, struct device *present)
{
	bool on_offer = present && present->share_claims && !present->withheld;
	struct device *device = device_copy(on_offer ? present : entry->held);

	free(TAKE(device->withheld));
	free(TAKE(device->held_slots));
	device->held_slot_count = 0;
	device->held = true;
	device->holders = device->share_claims ? entry->holders : 0;
	device->retired = device->cordoned = device->share_claims && !on_offer;
	for (size_t i = 0; i < entry->slot_count; i++) {
		*APPEND(device->held_slots, device->held_slot_count) = entry->slots[i];
		if (device->share_claims <= entry->slots[i])
			device->share_claims = entry->slots[i] + 1;
	}
	return device;
}

static void log_change(const struct device *old, const struct device *now)
{
	LOG_SCOPE(.device = now->name);
	const char *was_unhealthy = old && !old->withheld ? old->unhealthy : NULL;

	if (now->withheld) {
		if (!old || !text_equal(old->withheld, now->withheld))
			log_info("%s is not published: it %s", now->name, now->withheld);
		return;
	}
	if (old && old->withheld)
		log_info("%s is published now", now->name);
	if (now->unhealthy && !text_equal(was_unhealthy, now->unhealthy))
		log_warn("%s is unhealthy: %s", now->name, now->unhealthy);
	if (!now->unhealthy && was_unhealthy)
		log_info("%s is healthy again", now->name);
}

static bool compose(struct host *host, struct entry *entry, msec_t now)
{
	AUTO(drop_device) struct device *present = entry->sysfs ? present_device(host, entry) : NULL;
	AUTO(drop_device) struct device *device = entry->held ? held_device(entry, present) : TAKE(present);

	if (!device)
		return false;

	bool recovering = entry->health.recover_at;

	health_judge(host, entry, device->share_claims > 0, now);
	if (!recovering && entry->health.recover_at)
		log_debug("%s will count as healthy after %d s without a fault", device->name,
			  (int)((entry->health.recover_at - now) / 1000));
	free(device->unhealthy);
	device->unhealthy = entry->health.fault ? text_sanitize(xstrdup(entry->health.fault)) : NULL;
	if (device->withheld)
		text_sanitize(device->withheld);
	device->cordoned |= is_cordoned(host);
	entry->occupied |= device->held && entry->held_in_this_boot;
	if (entry->device && device_equal(entry->device, device))
		return false;

	if (host->live)
		log_change(entry->device, device);
	device_unref(entry->device);
	entry->device = TAKE(device);
	return true;
}

static bool remove_gone(struct host *host)
{
	bool removed = false;

	for (struct entry *entry = host->entries, *next; entry; entry = next) {
		next = entry->hh.next;
		entry->has_vfs = entry->has_sfs = false;
		if (entry->sysfs || entry->held)
			continue;
		if (host->live && entry->device)
			log_info("%s has gone", entry->device->name);
		removed |= entry->device != NULL;
		host_remove(host, entry);
	}
	return removed;
}

bool compose_devices(struct host *host)
{
	bool changed = remove_gone(host);
	msec_t now = clock_now();

	for (struct entry *entry = host->entries; entry; entry = entry->hh.next) {
		struct entry *pf = host_pf_of(host, entry);

		if (pf) {
			pf->has_vfs |= entry->sysfs->type == SYSFS_VF;
			pf->has_sfs |= entry->sysfs->type == SYSFS_SF;
			entry->dirty |= pf->dirty;
		}
	}
	/* PFs first, since their VFs draw on them. */
	for (int children = 0; children <= 1; children++) {
		for (struct entry *entry = host->entries; entry; entry = entry->hh.next) {
			if (!entry->dirty || (!children && entry->sysfs && entry->sysfs->pf_id))
				continue;
			entry->dirty = entry->occupied = false;
			changed |= compose(host, entry, now);
		}
	}
	host->dirty = false;
	verbs_forget_devices(host->verbs);
	return changed;
}

struct device_list *compose_list(const struct host *host)
{
	struct device **devices = xcalloc(HASH_COUNT(host->entries) + 1, sizeof(*devices));
	size_t count = 0;

	for (struct entry *entry = host->entries; entry; entry = entry->hh.next)
		devices[count++] = device_ref(entry->device);

	struct device_list *list = device_list_new(devices, count);

	/* Names all but never collide. If two did, the API server would refuse their whole slice. */
	list->count = 0;
	for (size_t i = 0; i < count; i++) {
		if (list->count && text_equal(devices[list->count - 1]->name, devices[i]->name))
			device_unref(devices[i]);
		else
			devices[list->count++] = devices[i];
	}
	return list;
}
