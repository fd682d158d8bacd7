#include "plugin/inventory/host.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "netlink/socket.h"
#include "plugin/inventory/policy.h"
#include "plugin/inventory/probe.h"
#include "sysfs/scan.h"

int host_open(struct host *host, struct error *err)
{
	host->owners = json_object();
	host->watched = json_object();
	host->unreadable = json_object();
	host->touched = json_object();
	host->stale = json_object();
	host->verbs = verbs_new();
	return netlink_open(NETLINK_ROUTE, &host->route, err);
}

void host_close(struct host *host)
{
	json_t *sets[] = { host->labels,     host->foreign, host->owners, host->watched,
			   host->unreadable, host->touched, host->stale };

	while (host->entries)
		host_remove(host, host->entries);
	for (size_t i = 0; i < ARRAY_SIZE(sets); i++)
		json_decref(sets[i]);
	node_config_unref(host->config);
	link_table_free(host->links);
	netlink_close(host->route);
	pci_gpus_clear(&host->gpus);
	verbs_free(host->verbs);
}

struct entry *host_find(const struct host *host, const char *id)
{
	struct entry *entry = NULL;

	HASH_FIND_STR(host->entries, id, entry);
	return entry;
}

struct entry *host_pf_of(const struct host *host, const struct entry *entry)
{
	struct entry *pf = entry->sysfs && entry->sysfs->pf_id ? host_find(host, entry->sysfs->pf_id) : NULL;

	return pf && pf->sysfs ? pf : NULL;
}

static struct entry *add_entry(struct host *host, const char *id)
{
	struct entry *entry = xcalloc(1, sizeof(*entry));

	entry->id = xstrdup(id);
	entry->speed_mbps = entry->odp = -1;
	HASH_ADD_KEYPTR(hh, host->entries, entry->id, strlen(entry->id), entry);
	return entry;
}

static void index_place(struct host *host, const char *id, const char *folder, const char *name, bool owns)
{
	AUTO_FREE char *place = xasprintf("%s%s", folder, name);

	if (owns)
		json_object_set_new_nocheck(host->owners, place, json_string_nocheck(id));
	else if (text_equal(json_string_value(json_object_get(host->owners, place)), id))
		json_object_del(host->owners, place);
}

static void index_places(struct host *host, const struct sysfs_device *sysfs, bool owns)
{
	for (size_t i = 0; sysfs && i < sysfs->netdev_count; i++)
		index_place(host, sysfs->id, SYSFS_NET, sysfs->netdevs[i].name, owns);
	for (size_t i = 0; sysfs && i < sysfs->rdma_count; i++)
		index_place(host, sysfs->id, SYSFS_RDMA, sysfs->rdma[i].name, owns);
}

void host_remove(struct host *host, struct entry *entry)
{
	HASH_DEL(host->entries, entry);
	index_places(host, entry->sysfs, false);
	sysfs_device_free(entry->sysfs);
	device_unref(entry->held);
	device_unref(entry->device);
	free(entry->id);
	free(entry->firmware);
	free(entry->slots);
	free(entry->health.fault);
	free(entry->vf_fault);
	free(entry->setup_complaint);
	free(entry);
}

void host_mark(struct host *host, const char *id)
{
	if (id)
		set_add(host->stale, id);
}

static void mark_found(const char *id, void *host)
{
	host_mark(host, id);
}

void host_touch(struct host *host, const char *folder, const char *name)
{
	AUTO_FREE char *place = xasprintf("%s%s", folder, name);

	set_add(host->touched, place);
}

int host_mark_all(struct host *host, struct error *err)
{
	struct link_table *links = NULL;
	int rc = link_table_load(host->route, &links, err);

	if (rc < 0)
		return rc;
	link_table_free(host->links);
	host->links = links;
	rc = sysfs_scan(host->root, mark_found, host, err);
	if (rc < 0)
		return rc;

	pci_gpus_clear(&host->gpus);
	host->gpus = pci_gpus_read(host->root);
	host->rdma_exclusive = -1;
	json_object_clear(host->watched);
	for (struct entry *entry = host->entries; entry; entry = entry->hh.next) {
		host_mark(host, entry->id);
		entry->setup_due = true;
	}
	host->dirty = true;
	return 0;
}

bool host_has_marks(const struct host *host)
{
	return json_object_size(host->stale) || json_object_size(host->touched);
}

void host_make_dirty(struct host *host, struct entry *entry)
{
	entry->dirty = host->dirty = true;
}

/* An event about a name concerns the device that had it, the one that has it, and those that send through it.
 */
static void mark_touched(struct host *host, const char *place)
{
	AUTO_FREE char *owner = sysfs_owner(host->root, place);
	const char *link = text_starts_with(place, SYSFS_NET) ? place + strlen(SYSFS_NET) : NULL;

	host_mark(host, json_string_value(json_object_get(host->owners, place)));
	host_mark(host, owner);
	if (!link || !json_object_get(host->watched, link))
		return;
	for (struct entry *entry = host->entries; entry; entry = entry->hh.next) {
		if (text_equal(entry->via.name, link))
			host_make_dirty(host, entry);
	}
}

/* VFs come and go with little or no word of their own, so a change to one side marks the other. */
static void mark_family(struct host *host, const struct sysfs_device *old, const struct sysfs_device *now)
{
	if (!old != !now)
		host_mark(host, (old ?: now)->pf_id);
	if (old && now && old->vf_count == now->vf_count && old->netdev_count == now->netdev_count)
		return;
	if (now)
		sysfs_scan_vfs(host->root, now, mark_found, host);
	if (!old || old->type != SYSFS_PF)
		return;
	for (struct entry *entry = host->entries; entry; entry = entry->hh.next) {
		if (entry->sysfs && text_equal(entry->sysfs->pf_id, old->id))
			host_mark(host, entry->id);
	}
}

/* Whether a device that no claim holds gets an entry. */
static bool is_listed(const struct host *host, const struct sysfs_device *sysfs)
{
	/* A port is known by its netdev alone. */
	if (sysfs_device_is_part(sysfs) && sysfs->type == SYSFS_PF)
		return sysfs->netdev_count > 0;
	/* Every pod brings a link to the host. The daemon does not follow those that nobody asks for. */
	return !host->live || sysfs->type != SYSFS_VIRTUAL || sysfs->rdma_count ||
	       policy_selects(host, sysfs);
}

static void remember(struct entry *entry)
{
	const struct sysfs_device *sysfs = entry->sysfs;
	int speed = -1;

	if (sysfs->pf_id)
		return;
	for (size_t i = 0; i < sysfs->netdev_count && speed < 0; i++) {
		if (sysfs->netdevs[i].carrier != 0 || entry->speed_mbps < 0)
			speed = sysfs->netdevs[i].speed_mbps;
	}
	if (speed < 0 && sysfs->rdma_count && sysfs->rdma[0].port_count && !sysfs->rdma[0].parent)
		speed = sysfs->rdma[0].ports[0].speed_mbps;
	/* A virtual link such as a bond slows down with each member that fails. */
	if (speed > 0 && (sysfs->type != SYSFS_VIRTUAL || speed > entry->speed_mbps))
		entry->speed_mbps = speed;
	if (sysfs->netdev_count && sysfs->pci_address) {
		free(entry->firmware);
		entry->firmware = probe_firmware(sysfs->netdevs[0].name, sysfs->pci_address);
	}
}

static void touch_link(void *host, const char *name)
{
	host_touch(host, SYSFS_NET, name);
}

static void read_entry(struct host *host, const char *id)
{
	struct entry *entry = host_find(host, id);
	AUTO(drop_sysfs_device) struct sysfs_device *sysfs = NULL;
	struct error err;

	if (entry && entry->round == host->round)
		return;

	int rc = sysfs_device_read(host->root, id, &sysfs, &err);

	if (rc < 0 && rc != -ENOENT) {
		log_warn("cannot read a device: %s", err.text);
		return;
	}
	if (sysfs && !(entry && entry->held) && !is_listed(host, sysfs))
		sysfs_device_free(TAKE(sysfs));
	if (!sysfs && !entry)
		return;

	entry = entry ?: add_entry(host, id);
	entry->round = host->round;
	mark_family(host, entry->sysfs, sysfs);
	if (sysfs && (!entry->sysfs || entry->sysfs->netdev_count < sysfs->netdev_count))
		entry->setup_due = true;
	index_places(host, entry->sysfs, false);
	sysfs_device_free(entry->sysfs);
	entry->sysfs = TAKE(sysfs);
	index_places(host, entry->sysfs, true);
	for (size_t i = 0; entry->sysfs && i < entry->sysfs->netdev_count; i++)
		link_table_expect(host->links, entry->sysfs->netdevs[i].name, touch_link, host);
	if (entry->sysfs)
		remember(entry);
	host_make_dirty(host, entry);
}

void host_read(struct host *host)
{
	const char *key;
	json_t *unused;

	host->round++;
	json_object_foreach(host->touched, key, unused)
		mark_touched(host, key);
	json_object_clear(host->touched);

	while (json_object_size(host->stale)) {
		json_auto_t *ids = host->stale;

		host->stale = json_object();
		json_object_foreach(ids, key, unused)
			read_entry(host, key);
	}
}

static int compare_holds(const void *left, const void *right)
{
	const struct hold *a = left, *b = right;

	return strcmp(a->device->id, b->device->id) ?: (a->slot > b->slot) - (a->slot < b->slot);
}

/* holds are all of one device's, by slot. */
static void set_holders(struct host *host, const struct hold *holds, size_t count)
{
	const char *id = holds->device->id;
	struct entry *entry = host_find(host, id) ?: add_entry(host, id);
	AUTO_FREE int *slots = NULL;
	size_t slot_count = 0;
	bool this_boot = false;

	for (size_t i = 0; i < count; i++) {
		this_boot |= !holds[i].earlier_boot;
		if (holds[i].slot >= 0 && (!slot_count || slots[slot_count - 1] != holds[i].slot))
			*APPEND(slots, slot_count) = holds[i].slot;
	}
	if (entry->held && device_equal(entry->held, holds->device) && slot_count == entry->slot_count &&
	    entry->holders == (int)count && entry->held_in_this_boot == this_boot &&
	    (!slot_count || memcmp(slots, entry->slots, slot_count * sizeof(*slots)) == 0))
		return;

	if (!entry->sysfs)
		host_mark(host, id); /* It may be there, and merely not have been listed. */
	device_unref(entry->held);
	entry->held = device_ref(holds->device);
	free(entry->slots);
	entry->slots = TAKE(slots);
	entry->slot_count = slot_count;
	entry->holders = (int)count;
	entry->held_in_this_boot = this_boot;
	host_make_dirty(host, entry);
}

void host_set_holds(struct host *host, const struct hold *holds, size_t count)
{
	AUTO_FREE struct hold *known = xcalloc(count + 1, sizeof(*known));
	json_auto_t *unreadable = json_object(), *ids = json_object();
	size_t known_count = 0;

	for (size_t i = 0; i < count; i++) {
		if (holds[i].device)
			known[known_count++] = holds[i];
		else
			set_add(unreadable, holds[i].name);
	}
	qsort(known, known_count, sizeof(*known), compare_holds);
	for (size_t first = 0, end = 0; first < known_count; first = end) {
		while (end < known_count && text_equal(known[end].device->id, known[first].device->id))
			end++;
		set_holders(host, known + first, end - first);
		set_add(ids, known[first].device->id);
	}

	for (struct entry *entry = host->entries; entry; entry = entry->hh.next) {
		const char *name = entry->sysfs ? entry->sysfs->name : entry->held ? entry->held->name : "";

		if (!json_object_get(unreadable, name) != !json_object_get(host->unreadable, name))
			host_mark(host, entry->id);
		if (entry->held && !json_object_get(ids, entry->id)) {
			device_unref(TAKE(entry->held));
			entry->slot_count = 0;
			host_make_dirty(host, entry);
			host_mark(host, entry->id);
		}
	}
	json_decref(host->unreadable);
	host->unreadable = TAKE(unreadable);
}

struct link_view host_link(const struct host *host, const struct sysfs_netdev *netdev)
{
	const struct link_state *link = link_table_find(host->links, netdev->name);
	struct link_view view = {
		.exists = true,
		.up = link ? link->up : netdev->up,
		.carrier = link ? link->carrier : netdev->carrier,
		.mtu = link ? link->mtu : netdev->mtu,
		.max_mtu = link && link->max_mtu > 0 ? link->max_mtu : -1,
		.speed_mbps = netdev->speed_mbps,
	};

	text_copy(view.name, sizeof(view.name), netdev->name);
	return view;
}
