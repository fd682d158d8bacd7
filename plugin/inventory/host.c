#include "plugin/inventory/host.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "netlink/rdma_device.h"
#include "plugin/inventory/expect.h"
#include "plugin/inventory/lower_links.h"
#include "plugin/inventory/policy.h"
#include "plugin/inventory/probe.h"
#include "sysfs/scan.h"

/* A detail that stays unreadable is tried at each of the first retries, and then at every tenth. */
#define EAGER_RETRIES 30
#define LATER_RETRY_STEP 10

int host_open(struct host *host, struct error *err)
{
	host->verbs = verbs_new();
	host->rdma_exclusive = -1;
	return netlink_open(NETLINK_ROUTE, &host->route, err);
}

void host_close(struct host *host)
{
	struct string_set *sets[] = { &host->link_owners,       &host->rdma_owners,
				      &host->via_names,         &host->unreadable_holds,
				      &host->touched,           &host->stale,
				      &host->unread_ids,        &host->unread_class_paths,
				      &host->representor_owners };

	while (host->devices)
		host_remove(host, host->devices);
	for (size_t i = 0; i < ARRAY_SIZE(sets); i++)
		string_set_clear(sets[i]);
	string_set_free_values(&host->upper_holds);
	string_set_free_values(&host->stacked_holds);
	string_set_free_values(&host->claimed_links);
	string_set_free_values(&host->shared_links);
	string_set_free_values(&host->lower_links);
	free(host->shortfalls);
	json_decref(host->labels);
	json_decref(host->foreign);
	json_decref(host->pod_faults);
	json_decref(host->last_faults);
	node_config_unref(host->config);
	link_table_free(host->links);
	netlink_close(host->route);
	pci_gpus_clear(&host->gpus);
	host_forget_guests(host);
	verbs_free(host->verbs);
}

struct host_device *host_find(const struct host *host, const char *id)
{
	struct host_device *nic = NULL;

	HASH_FIND_STR(host->devices, id, nic);
	return nic;
}

struct host_device *host_pf_of(const struct host *host, const struct host_device *nic)
{
	struct host_device *pf = nic->sysfs && nic->sysfs->pf_id ? host_find(host, nic->sysfs->pf_id) : NULL;

	return pf && pf->sysfs ? pf : NULL;
}

struct host_device *host_add(struct host *host, const char *id)
{
	struct host_device *nic = xcalloc(1, sizeof(*nic) + strlen(id) + 1);

	memcpy(nic->id, id, strlen(id) + 1);
	nic->speed_mbps = nic->odp = -1;
	nic->ports = ~0U;
	HASH_ADD_KEYPTR(hh, host->devices, nic->id, strlen(nic->id), nic);
	return nic;
}

static void index_name(struct string_set *owners, const char *name, struct host_device *nic, bool owns)
{
	if (owns)
		string_set_add(owners, name)->value = nic;
	else if (string_set_value(owners, name) == nic)
		string_set_remove(owners, name);
}

static void index_names(struct host *host, struct host_device *nic, bool owns)
{
	for (size_t i = 0; nic->sysfs && i < nic->sysfs->netdev_count; i++)
		index_name(&host->link_owners, nic->sysfs->netdevs[i].name, nic, owns);
	for (size_t i = 0; nic->sysfs && i < nic->sysfs->rdma_count; i++)
		index_name(&host->rdma_owners, nic->sysfs->rdma[i].name, nic, owns);
	for (size_t i = 0; nic->sysfs && i < nic->sysfs->representor_count; i++)
		index_name(&host->representor_owners, nic->sysfs->representors[i].name, nic, owns);
}

void host_remove(struct host *host, struct host_device *nic)
{
	HASH_DEL(host->devices, nic);
	index_names(host, nic, false);
	sysfs_device_free(nic->sysfs);
	device_unref(nic->held);
	device_unref(nic->listed);
	free(nic->failure);
	free(nic->firmware);
	free(nic->slots);
	free(nic->health.fault);
	free(nic->health.next_fault);
	expect_forget(nic);
	free(nic->vf_fault);
	free(nic->setup_complaint);
	json_decref(nic->unaddressed);
	free(nic);
}

void host_mark(struct host *host, const char *id)
{
	if (id)
		string_set_add(&host->stale, id);
}

static void mark_found(const char *id, void *host)
{
	host_mark(host, id);
}

static void touch_found(const char *class_path, void *context)
{
	struct host *host = context;

	string_set_add(&host->touched, class_path);
}

void host_touch(struct host *host, const char *folder, const char *name)
{
	AUTO_FREE char *class_path = xasprintf("%s%s", folder, name);

	touch_found(class_path, host);
}

/* Returns whether the failure is a shortage, which concerns no one device and is logged once for all. */
static bool note_shortage(struct host *host, int rc, const struct error *err)
{
	if (!errno_is_shortage(rc))
		return false;
	if (!host->shortage_logged && host->live)
		log_warn("devices stay as they were last read, until they can be read again: %s", err->text);
	host->shortage = rc;
	host->shortage_logged = true;
	return true;
}

static void update_gpus(struct host *host)
{
	struct error err;
	int rc = pci_gpus_update(host->root, &host->gpus, &err);

	if (rc < 0 && !note_shortage(host, rc, &err) && !host->gpus_failed)
		log_warn("a GPU may be missed: %s", err.text);
	host->gpus_failed = rc < 0;
	if (rc == 0 || errno_is_shortage(rc))
		host->gpu_retries = 0;
	if (rc == 0)
		host_make_all_dirty(host);
}

int host_mark_all(struct host *host, struct error *err)
{
	struct link_table *links = NULL;

	/* First, since a new config applies to the known devices even if no others can be found. */
	for (struct host_device *nic = host->devices; nic; nic = nic->hh.next) {
		host_mark(host, nic->id);
		nic->setup_due = true;
		nic->vpd_given_up = false;
	}
	host->names_links = host->config && node_config_names_links(host->config);
	host->rdma_mode_stale = host->lower_links_stale = host->dirty = true;
	string_set_clear(&host->via_names);

	int rc = link_table_load(host->route, &links, err);

	if (rc < 0)
		return rc;
	link_table_free(host->links);
	host->links = links;
	host->scan_round = host->round + 1;
	update_gpus(host);
	return sysfs_scan(host->root, mark_found, touch_found, host, err);
}

bool host_has_marks(const struct host *host)
{
	return string_set_count(&host->stale) || string_set_count(&host->touched);
}

void host_make_dirty(struct host *host, struct host_device *nic)
{
	nic->dirty = host->dirty = true;
}

void host_make_all_dirty(struct host *host)
{
	for (struct host_device *nic = host->devices; nic; nic = nic->hh.next)
		host_make_dirty(host, nic);
}

static void mark_senders(struct host *host, const char *link_name)
{
	bool is_ovs = text_equal(link_name, OVS_DATAPATH);

	if (!is_ovs && !string_set_has(&host->via_names, link_name))
		return;
	for (struct host_device *nic = host->devices; nic; nic = nic->hh.next) {
		if (text_equal(nic->via.name, link_name) || (is_ovs && nic->sysfs && nic->sysfs->switchdev))
			host_make_dirty(host, nic);
	}
}

static void mark_dependents(struct host *host, const char *link_name)
{
	const struct host_device *pf = string_set_value(&host->representor_owners, link_name);

	host_mark(host, pf ? pf->id : NULL);
	lower_links_touch(host, link_name);
	mark_senders(host, link_name);
	for (const char *const *name = link_table_alt_names(host->links, link_name); *name; name++)
		mark_senders(host, *name);
}

/* An event about a name concerns the device that had it, the one that has it, and those that send through it.
 */
static void mark_touched(struct host *host, const char *class_path)
{
	bool is_link = text_starts_with(class_path, SYSFS_NET);
	const char *name = class_path + strlen(is_link ? SYSFS_NET : SYSFS_RDMA);
	const struct host_device *before =
		string_set_value(is_link ? &host->link_owners : &host->rdma_owners, name);
	AUTO_FREE char *owner = NULL;
	struct error err;
	int rc = sysfs_find_owner(host->root, class_path, &owner, &err);

	if (rc < 0 && !note_shortage(host, rc, &err) &&
	    !string_set_has(&host->unread_class_paths, class_path))
		log_warn("cannot tell which device has %s: %s", name, err.text);
	if (rc < 0)
		string_set_add(&host->unread_class_paths, class_path);
	else
		string_set_remove(&host->unread_class_paths, class_path);
	host_mark(host, before ? before->id : NULL);
	host_mark(host, owner);
	if (is_link)
		mark_dependents(host, name);
}

/* VFs come and go with little or no word of their own, so a change to one side marks the other. */
static void mark_family(struct host *host, struct host_device *changed, const struct sysfs_device *now)
{
	const struct sysfs_device *old = changed->sysfs;
	struct error err;

	if (!old != !now)
		host_mark(host, (old ?: now)->pf_id);
	if (old && now && old->vf_count == now->vf_count && old->netdev_count == now->netdev_count &&
	    !changed->vfs_unlisted)
		return;

	int rc = now ? sysfs_scan_vfs(host->root, now, mark_found, host, &err) : 0;

	changed->vfs_unlisted = rc < 0;
	note_shortage(host, rc, &err);
	if (!old || old->type != SYSFS_PF)
		return;
	for (struct host_device *nic = host->devices; nic; nic = nic->hh.next) {
		if (nic->sysfs && text_equal(nic->sysfs->pf_id, old->id))
			host_mark(host, nic->id);
	}
}

/* Whether a device that no claim holds is kept. */
static bool is_listed(const struct host *host, const struct sysfs_device *sysfs)
{
	/* A port is known by its netdev alone. */
	if (sysfs_device_is_part(sysfs) && sysfs->type == SYSFS_PF)
		return sysfs->netdev_count > 0;
	/* Every pod brings a link to the host. The daemon does not follow those that nobody asks for. */
	return !host->live || sysfs->type != SYSFS_VIRTUAL || sysfs->rdma_count ||
	       policy_selects(host, sysfs);
}

static void remember_speed(const struct host *host, struct host_device *nic)
{
	const struct sysfs_device *sysfs = nic->sysfs;
	int speed = -1;

	/* A virtual link that was made again under its name is another link. */
	if (sysfs->type == SYSFS_VIRTUAL && sysfs->netdev_count) {
		int index = host_link(host, sysfs->netdevs).index;

		if (index != nic->link_index)
			nic->speed_mbps = -1;
		nic->link_index = index;
	}
	for (size_t i = 0; i < sysfs->netdev_count && speed < 0; i++) {
		if (sysfs->netdevs[i].carrier != 0 || nic->speed_mbps < 0)
			speed = sysfs->netdevs[i].speed_mbps;
	}
	if (speed < 0 && sysfs->rdma_count && sysfs->rdma[0].port_count && !sysfs->rdma[0].parent)
		speed = sysfs->rdma[0].ports[0].speed_mbps;
	/* A virtual link such as a bond slows down with each member that fails. */
	if (speed > 0 && (sysfs->type != SYSFS_VIRTUAL || speed > nic->speed_mbps))
		nic->speed_mbps = speed;
}

static void touch_link(void *host, const char *name)
{
	host_touch(host, SYSFS_NET, name);
}

/* A link's or an RDMA device's name is an id only for as long as no other device has that name. */
static int read_sysfs(const struct host *host, const char *id, const struct sysfs_device *last,
		      struct sysfs_device **ret, struct error *err)
{
	AUTO_FREE char *owner = NULL;
	bool is_name = text_starts_with(id, "class/");
	int rc = is_name ? sysfs_find_owner(host->root, id, &owner, err) : 0;

	if (rc == 0 && is_name && !text_equal(owner, id))
		return 0;
	rc = rc
		     ?: last ? sysfs_device_read_again(host->root, last, ret, err)
			     : sysfs_device_read(host->root, id, ret, err);
	return rc == -ENOENT ? 0 : rc;
}

/* Its links' state and use still follow netlink, and its ports' state is read by itself. */
static void keep_last_read(struct host *host, const char *id, int rc, const struct error *err)
{
	bool shortage = note_shortage(host, rc, err);
	struct host_device *nic = host_find(host, id) ?: shortage ? NULL : host_add(host, id);

	string_set_add(&host->unread_ids, id);
	if (!nic)
		return;
	if (nic->sysfs && !shortage && !text_equal(nic->failure, err->text))
		log_warn("%s stays as it was last read: %s", nic->sysfs->name, err->text);
	free(nic->failure);
	nic->failure = xstrdup(err->text);
	nic->round = host->round;
	if (nic->sysfs)
		sysfs_device_poll(host->root, nic->sysfs);
	host_make_dirty(host, nic);
}

static const char *first_rdma_name(const struct sysfs_device *sysfs)
{
	return sysfs && sysfs->rdma_count ? sysfs->rdma[0].name : NULL;
}

/* Takes over sysfs, which is NULL if the device has gone. */
static void take_read(struct host *host, struct host_device *nic, struct sysfs_device *sysfs)
{
	AUTO(drop_sysfs_device) struct sysfs_device *old = nic->sysfs;
	int rc = 0;

	mark_family(host, nic, sysfs);
	index_names(host, nic, false);
	nic->sysfs = sysfs;
	index_names(host, nic, true);
	if (!sysfs) {
		nic->vpd = VPD_UNREAD;
		return;
	}

	nic->setup_due |= !old || old->netdev_count < sysfs->netdev_count;
	nic->odp_due |= !text_equal(first_rdma_name(old), first_rdma_name(sysfs));
	nic->rdma_is_new |= host->round > 1 && sysfs->rdma_count &&
			    !(old && old->rdma_count && old->rdma[0].instance == sysfs->rdma[0].instance);
	if (sysfs->rdma_count)
		nic->had_hardware_rdma = !sysfs->rdma[0].parent;
	for (size_t i = 0; i < sysfs->netdev_count; i++)
		link_table_expect(host->links, sysfs->netdevs[i].name, touch_link, host);
	if (!sysfs->pf_id)
		remember_speed(host, nic);
	if (!sysfs->pf_id && sysfs->netdev_count && sysfs->pci_address)
		rc = probe_firmware(sysfs->netdevs[0].name, sysfs->pci_address, &nic->firmware);
	if (sysfs->gap && host->live && !(old && text_equal(old->gap, sysfs->gap)))
		log_warn("a detail of %s is unknown, or stays as it was last read: %s", sysfs->name,
			 sysfs->gap);
	if (rc < 0 || sysfs->gap || nic->vfs_unlisted)
		string_set_add(&host->unread_ids, nic->id);
}

/* udev, and unprepare too, give a link its alternative names while it is down. */
static int reread_alt_names(struct host *host, const struct sysfs_device *sysfs, struct error *err)
{
	bool due = sysfs && host->names_links && host->round != host->scan_round;
	int rc = 0;

	for (size_t i = 0; rc == 0 && due && i < sysfs->netdev_count; i++)
		rc = link_table_reread_alt_names(host->links, sysfs->netdevs[i].name, err);
	return rc;
}

static void read_device(struct host *host, const char *id)
{
	struct host_device *nic = host_find(host, id);
	struct sysfs_device *sysfs = NULL;
	struct error err;

	if (nic && nic->round == host->round)
		return;
	if (nic && nic->changing) { /* Its links' state still follows netlink. */
		host_make_dirty(host, nic);
		return;
	}

	int rc = read_sysfs(host, id, nic ? nic->sysfs : NULL, &sysfs, &err);

	rc = rc ?: reread_alt_names(host, sysfs, &err);
	if (rc < 0) {
		sysfs_device_free(sysfs);
		keep_last_read(host, id, rc, &err);
		return;
	}
	string_set_remove(&host->unread_ids, id);
	if (sysfs && !(nic && nic->held) && !is_listed(host, sysfs))
		sysfs_device_free(TAKE(sysfs));
	if (!sysfs && !nic)
		return;

	nic = nic ?: host_add(host, id);
	nic->round = host->round;
	free(TAKE(nic->failure));
	take_read(host, nic, sysfs);
	host_make_dirty(host, nic);
}

void host_read(struct host *host)
{
	host->round++;
	STRING_SET_FOREACH(class_path, &host->touched)
		mark_touched(host, class_path->text);
	string_set_clear(&host->touched);

	STRING_SET_FOREACH(id, &host->stale)
		read_device(host, id->text);
	string_set_clear(&host->stale);
}

bool host_needs_retry(const struct host *host)
{
	return string_set_count(&host->unread_ids) || string_set_count(&host->unread_class_paths) ||
	       host->gpus_failed || host->rdma_mode_failed || host->lower_links_failed ||
	       host->shortage_logged;
}

static bool is_due(unsigned *retries)
{
	return ++*retries <= EAGER_RETRIES || *retries % LATER_RETRY_STEP == 0;
}

void host_retry(struct host *host)
{
	host->shortage_logged = host->shortage < 0;
	host->shortage = 0;
	STRING_SET_FOREACH(id, &host->unread_ids) {
		struct host_device *nic = host_find(host, id->text);

		if (!nic || nic->failure || is_due(&nic->retries))
			host_mark(host, id->text);
	}
	STRING_SET_FOREACH(class_path, &host->unread_class_paths)
		touch_found(class_path->text, host);
	if (host->gpus_failed && is_due(&host->gpu_retries))
		update_gpus(host);
	if (host->lower_links_failed)
		host->lower_links_stale = host->dirty = true;
	if (host->rdma_mode_failed)
		host_check_rdma_mode(host);
}

bool host_failed_to_read(const struct host *host, const char *id)
{
	const struct host_device *nic = host_find(host, id);

	return nic ? nic->failure != NULL : string_set_has(&host->unread_ids, id);
}

int host_rdma_is_exclusive(struct host *host)
{
	AUTO(drop_netlink) struct netlink *rdma = NULL;
	bool exclusive = false;
	struct error err;

	if (!host->rdma_mode_stale)
		return host->rdma_exclusive;

	int rc = netlink_open(NETLINK_RDMA, &rdma, &err);

	rc = rc ?: rdma_is_exclusive(rdma, &exclusive, &err);
	/* A kernel without RDMA netlink has only the shared mode. */
	if (rc == 0 || rc == -EPROTONOSUPPORT)
		host->rdma_exclusive = exclusive;
	else if (!host->rdma_mode_failed)
		log_warn("cannot tell the RDMA namespace mode: %s", err.text);
	host->rdma_mode_failed = rc < 0 && rc != -EPROTONOSUPPORT;
	host->rdma_mode_stale = false;
	return host->rdma_exclusive;
}

bool host_minds_rdma_mode(const struct host *host, const struct host_device *nic)
{
	if (!nic->sysfs || !nic->sysfs->rdma_count || !nic->listed)
		return false;
	return sysfs_device_rdma_fixed_by(nic->sysfs) ||
	       (nic->listed->share_claims && host->rdma_exclusive > 0);
}

void host_check_rdma_mode(struct host *host)
{
	int before = host->rdma_exclusive;

	host->rdma_mode_stale = true;
	if (host_rdma_is_exclusive(host) != before)
		host_make_all_dirty(host);
}

struct link host_link(const struct host *host, const struct sysfs_netdev *netdev)
{
	struct link link;

	if (link_table_get(host->links, netdev->name, &link))
		return link;
	link = (struct link){ .up = netdev->up,
			      .carrier = netdev->carrier != 0,
			      .mtu = netdev->mtu > 0 ? netdev->mtu : 0 };
	text_copy(link.name, sizeof(link.name), netdev->name);
	return link;
}

int host_guests(struct host *host, struct error *err)
{
	if (host->guests_listed)
		return 0;
	host_forget_guests(host);

	int rc = guest_links_list(host->route, &host->guests, &host->guest_count, err);

	host->guests_listed = rc == 0;
	return rc;
}

void host_forget_guests(struct host *host)
{
	free(TAKE(host->guests));
	host->guest_count = 0;
	host->guests_listed = false;
}
