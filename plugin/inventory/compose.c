#include "plugin/inventory/compose.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/text.h"
#include "plugin/inventory/attributes.h"
#include "plugin/inventory/claim_work.h"
#include "plugin/inventory/health.h"
#include "plugin/inventory/lower_links.h"
#include "plugin/inventory/misfit.h"
#include "plugin/inventory/nearest_gpu.h"
#include "plugin/inventory/probe.h"
#include "plugin/inventory/switches.h"
#include "plugin/inventory/working_port.h"

#define CORDON_LABEL "nic.dra/cordon"

static bool is_cordoned(const struct host *host)
{
	const json_t *value = json_object_get(host->labels, CORDON_LABEL);

	return value && !text_equal(json_string_value(value), "false");
}

static void find_group(struct host *host, struct host_device *nic)
{
	nic->group = NULL;
	if (!nic->sysfs)
		return;
	working_port_choose(host, nic);
	health_follow(host, nic);
}

/* Listed, so that its absence from the slices has a reason. */
static struct device *unread_device(const struct host_device *nic)
{
	AUTO_FREE char *name = sysfs_device_name(nic->id);
	struct device *device = device_new(name, nic->id);

	device->withheld = xasprintf("cannot be read: %s", nic->failure);
	return device;
}

/* The device as the host and the config have it now. NULL if it is gone, or one claim has it to itself. */
static struct device *present_device(struct host *host, struct host_device *nic)
{
	if (!nic->sysfs)
		return nic->failure ? unread_device(nic) : NULL;
	nic->occupied = policy_carries_a_claim(host, nic);
	if (nic->held && !nic->held->share_claims)
		return NULL;

	AUTO(subject_clear) struct selector_subject subject = subject_of(host, nic);

	if (nic->sysfs->type == SYSFS_VF) {
		AUTO_FREE char *use = policy_other_use(host, nic, &subject, nic->group);

		use = use ?: lower_links_reason(host, nic);
		use = use ?: policy_host_use(host, nic->sysfs);
		nic->occupied |= use != NULL;
	}

	struct device *device = attributes_make_device(host, nic, &subject);

	if (!device->withheld && nic->group) {
		device->withheld = misfit_bar(host, nic);
		device->misfit = xstrdup(device->withheld) ?: misfit_doubt(host, nic);
		if (device->misfit)
			text_sanitize(device->misfit);
	}
	return device;
}

static bool is_anothers(const struct string_set *owners, const char *name, const struct host_device *nic)
{
	const struct host_device *owner = name && *name ? string_set_value(owners, name) : NULL;

	return owner && owner != nic;
}

/* Whether another device has a name that the held one was published with. */
static bool has_lost_a_name(const struct host *host, const struct host_device *nic)
{
	return nic->held && (is_anothers(&host->link_owners, nic->held->facts.ifname, nic) ||
			     is_anothers(&host->rdma_owners, nic->held->facts.rdma_device, nic));
}

/* What to publish in place of a recorded name: the same while owner has it; else owner's present one, if it
 * shows any; else nothing, if another device has it by now. */
static const char *true_name(const struct string_set *owners, const char *recorded,
			     const struct host_device *owner, const char *present)
{
	if (!recorded || !*recorded)
		return NULL;
	if (owner && string_set_value(owners, recorded) == owner)
		return recorded;
	if (present && !is_anothers(owners, present, owner))
		return present;
	return is_anothers(owners, recorded, owner) ? NULL : recorded;
}

/* Of that very port. Another is still on the host while this one is in a pod. */
static const char *link_name_of(const struct host_device *nic, int port)
{
	const struct sysfs_netdev *link = nic->sysfs ? sysfs_device_link_at(nic->sysfs, port) : NULL;

	return link ? link->name : NULL;
}

/* A driver that starts again gives names that udev then changes, mostly back. */
static const char *settled_name(const struct host *host, struct host_device *nic,
				const struct string_set *owners, const char *listed, const char *name)
{
	if (!name || !listed || !*listed || text_equal(listed, name) || is_anothers(owners, listed, nic))
		return name;
	return claim_work_excuses(host, nic, clock_now()) ? listed : name;
}

/* The facts keep a name that is lost, since they also say that the device had a link or an RDMA device. */
static void correct_names(const struct host *host, struct host_device *nic, struct device *device)
{
	const struct device_facts *recorded = &nic->held->facts;
	const struct host_device *pf = host_pf_of(host, nic);
	const char *ifname =
		true_name(&host->link_owners, recorded->ifname, nic, link_name_of(nic, recorded->port));
	const char *rdma = true_name(
		&host->rdma_owners, recorded->rdma_device, nic,
		nic->sysfs && nic->sysfs->rdma_count ? nic->sysfs->rdma[nic->sysfs->chosen_rdma].name : NULL);

	if (nic->listed) {
		ifname = settled_name(host, nic, &host->link_owners, nic->listed->facts.ifname, ifname);
		rdma = settled_name(host, nic, &host->rdma_owners, nic->listed->facts.rdma_device, rdma);
	}
	device_replace_string(device, "ifName", ifname);
	device_replace_string(device, "rdmaDevice", rdma);
	if (pf)
		device_replace_string(device, "pfName",
				      true_name(&host->link_owners, device_known_string(nic->held, "pfName"),
						pf, link_name_of(pf, 0)));
	if (ifname)
		text_copy(device->facts.ifname, sizeof(device->facts.ifname), ifname);
	if (rdma)
		text_copy(device->facts.rdma_device, sizeof(device->facts.rdma_device), rdma);
}

/* Nothing takes a device from its holders. A shared one that is no longer on offer admits no more. */
static struct device *held_device(const struct host *host, struct host_device *nic, struct device *present)
{
	bool on_offer = present && present->share_claims && !present->withheld;
	struct device *device = device_copy(on_offer ? present : nic->held);

	if (!on_offer)
		correct_names(host, nic, device);
	if (nic->sysfs && !device->share_claims) {
		AUTO(subject_clear) struct selector_subject subject = subject_of(host, nic);

		device->contested = policy_contests(host, nic, &subject);
	}
	if (present && present->misfit && present->withheld) {
		device->contested = text_sanitize(xstrdup(present->withheld));
		device->misfit = xstrdup(present->misfit);
	}
	free(TAKE(device->held_slots));
	device->held_slot_count = 0;
	device->held = true;
	device->holders = device->share_claims ? nic->holders : 0;
	device->retired = device->cordoned = device->share_claims && !on_offer;
	for (size_t i = 0; i < nic->slot_count; i++) {
		*APPEND(device->held_slots, device->held_slot_count) = nic->slots[i];
		if (device->share_claims <= nic->slots[i])
			device->share_claims = nic->slots[i] + 1;
	}
	return device;
}

static void log_change(const struct device *old, const struct device *now)
{
	LOG_SCOPE(.device = now->name);
	const char *was_unhealthy = old && !old->withheld ? old->unhealthy : NULL;

	if (now->withheld) {
		if (!old || !text_equal(old->withheld, now->withheld))
			log_write(now->misfit ? LOG_LEVEL_WARN : LOG_LEVEL_INFO, "%s is not published: it %s",
				  now->name, now->withheld);
		return;
	}
	if (now->misfit && !(old && text_equal(old->misfit, now->misfit)))
		log_warn("%s %s: it %s", now->name,
			 now->retired ? "admits no more claims"
				      : "is only for claims that override its group",
			 now->misfit);
	if (old && old->withheld)
		log_info("%s is published now", now->name);
	if (device_known(now, "needsGuid") && !now->held && !(old && device_known(old, "needsGuid")))
		log_warn("%s has no GUID, so only a claim that brings one can use it; set pf.numVfs or the "
			 "default "
			 "vf.guid in its group",
			 now->name);
	if (now->unhealthy && !text_equal(was_unhealthy, now->unhealthy))
		log_warn("%s is unhealthy: %s", now->name, now->unhealthy);
	if (!now->unhealthy && was_unhealthy)
		log_info("%s is healthy again", now->name);
}

/* By name, since a device that is in a pod or has vanished matches no selector. */
static bool group_evicts(const struct host *host, const struct device *device)
{
	const struct group *group = device->group ? node_config_group(host->config, device->group) : NULL;

	return group && group->evicts;
}

/* Returns whether the listed figure was the lower one. */
static bool keep_lower(const struct device *listed, struct device *device, const char *name)
{
	const struct attribute *old = device_known(listed, name), *now = device_attribute(device, name);

	if (!old || !now || old->type != ATTRIBUTE_INT || now->type != ATTRIBUTE_INT ||
	    old->number >= now->number)
		return false;
	device_set_int(device, name, old->number);
	return true;
}

/* A link that flaps may train to another speed or width each time. Until it is healthy, the lowest stay. */
static void keep_lowest_figures(const struct device *listed, struct device *device)
{
	keep_lower(listed, device, "pcieWidth");
	if (!keep_lower(listed, device, "speedMbps"))
		return;
	if (device->share_claims && listed->share_claims)
		device->bandwidth_mbps = listed->bandwidth_mbps;
	if (device->uplink && listed->uplink)
		device->uplink_mbps = listed->uplink_mbps;
}

static bool compose(struct host *host, struct host_device *nic, msec_t now)
{
	AUTO(drop_device) struct device *present = present_device(host, nic);
	AUTO(drop_device) struct device *device = nic->held ? held_device(host, nic, present) : TAKE(present);

	if (!device)
		return false;

	const char *last_fault = json_string_value(json_object_get(host->last_faults, device->name));
	bool recovering = nic->health.recover_at;

	if (last_fault)
		health_resume(&nic->health, last_fault, now);
	health_judge(host, nic, device->share_claims > 0, now);
	if (!string_set_has(&host->unread_ids, nic->id))
		nic->retries = 0;
	if (!recovering && nic->health.recover_at)
		log_debug("%s will count as healthy after %d s without a fault", device->name,
			  (int)((nic->health.recover_at - now) / 1000));
	free(device->unhealthy);
	device->unhealthy = nic->health.fault ? text_sanitize(xstrdup(nic->health.fault)) : NULL;
	if (device->unhealthy && health_is_unsteady(&nic->health) && nic->listed && nic->listed->unhealthy)
		keep_lowest_figures(nic->listed, device);
	device->evicts = device->unhealthy && group_evicts(host, device);
	if (device->withheld)
		text_sanitize(device->withheld);
	device->cordoned |= is_cordoned(host);
	nic->occupied |= device->held && nic->held_in_this_boot;
	if (nic->listed && device_equal(nic->listed, device))
		return false;

	if (host->live)
		log_change(nic->listed, device);
	device_unref(nic->listed);
	device_compact(device);
	nic->listed = TAKE(device);
	return true;
}

static bool remove_gone(struct host *host)
{
	bool removed = false;

	for (struct host_device *nic = host->devices, *next; nic; nic = next) {
		next = nic->hh.next;
		nic->has_vfs = nic->has_sfs = false;
		if (nic->sysfs || nic->held || nic->failure)
			continue;
		if (host->live && nic->listed)
			log_info("%s has gone", nic->listed->name);
		removed |= nic->listed != NULL;
		host_remove(host, nic);
	}
	return removed;
}

bool compose_devices(struct host *host)
{
	bool changed = remove_gone(host);
	msec_t now = clock_now();

	nearest_gpus_assign(host);
	for (struct host_device *nic = host->devices; nic; nic = nic->hh.next) {
		struct host_device *pf = host_pf_of(host, nic);

		if (pf) {
			pf->has_vfs |= nic->sysfs->type == SYSFS_VF;
			pf->has_sfs |= nic->sysfs->type == SYSFS_SF;
			nic->dirty |= pf->dirty;
		}

		bool name_taken = has_lost_a_name(host, nic);

		nic->dirty |= name_taken || nic->name_taken;
		nic->name_taken = name_taken;
		if (nic->dirty)
			find_group(host, nic);
	}
	lower_links_update(host);
	switches_follow(host);
	/* PFs first, since their VFs draw on them. */
	for (int children = 0; children <= 1; children++) {
		for (struct host_device *nic = host->devices; nic; nic = nic->hh.next) {
			if (!nic->dirty || (!children && nic->sysfs && nic->sysfs->pf_id))
				continue;
			nic->dirty = nic->occupied = false;
			changed |= compose(host, nic, now);
		}
	}
	host->dirty = false;
	json_decref(TAKE(host->last_faults));
	host_forget_guests(host);
	verbs_forget_devices(host->verbs);
	return changed;
}

struct device_list *compose_list(const struct host *host)
{
	struct device **devices = xcalloc(HASH_COUNT(host->devices) + 1, sizeof(*devices));
	size_t count = 0;

	for (struct host_device *nic = host->devices; nic; nic = nic->hh.next)
		devices[count++] = device_ref(nic->listed);

	struct device_list *list = device_list_new(devices, count);

	for (size_t i = 0; i < host->shortfall_count; i++)
		*APPEND(list->shortfalls, list->shortfall_count) = host->shortfalls[i];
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
