#include "plugin/inventory/health.h"

#include <stdlib.h>

#include "base/text.h"

#define HOLD_DOWN_MS 3000
#define DOUBLINGS_MAX 5
#define FORGIVE_MS (5 * 60 * 1000) /* After this long in good health, the hold-down starts over. */
#define LINK_UP_MS 15000           /* what a port may need to come up again in a pod */

static struct link_view view_by_name(const struct host *host, const char *name, bool *ret_bond)
{
	AUTO_FREE char *id = xasprintf(SYSFS_NET "%s", name);
	AUTO(drop_sysfs_device) struct sysfs_device *sysfs = NULL;
	const struct link_state *link = link_table_find(host->links, name);
	struct sysfs_netdev unknown = { .carrier = -1, .mtu = -1, .speed_mbps = -1 };
	struct error ignored;

	text_copy(unknown.name, sizeof(unknown.name), name);

	bool in_sysfs = sysfs_device_read(host->root, id, &sysfs, &ignored) == 0;
	struct link_view view = host_link(host, in_sysfs ? sysfs->netdevs : &unknown);

	view.exists = in_sysfs || link;
	*ret_bond = (in_sysfs && sysfs->netdevs->bond) || (link && text_equal(link->kind, "bond"));
	return view;
}

void health_follow(struct host *host, struct entry *entry, const struct group *sharing)
{
	const struct sysfs_device *sysfs = entry->sysfs;
	const char *parent = sharing ? sharing->share_parent : NULL;
	/* In switchdev mode a bond of PFs carries their VFs' traffic too. In legacy mode it does not. */
	const char *master =
		sysfs->netdev_count && (sharing || sysfs->switchdev) ? sysfs->netdevs[0].master : NULL;
	struct link_view via = { 0 };
	bool bond = false;

	if (parent || master)
		via = view_by_name(host, parent ?: master, &bond);
	if (!parent && !bond) {
		entry->via = (struct link_view){ 0 };
		return;
	}
	/* A bond slows down with each member that fails, so its best speed is kept. */
	if (text_equal(via.name, entry->via.name) && entry->via.speed_mbps > via.speed_mbps)
		via.speed_mbps = entry->via.speed_mbps;
	entry->via = via;
	set_add(host->watched, via.name);
}

static bool is_infiniband(const struct sysfs_device *sysfs)
{
	return sysfs->rdma_count && sysfs->rdma[0].port_count &&
	       sysfs->rdma[0].ports[0].link_type == SYSFS_LINK_INFINIBAND;
}

/* One working port is enough. A link that is merely down is at fault only if others depend on it. */
static char *link_fault(const struct host *host, const struct sysfs_device *sysfs,
			const struct link_view *via, bool depended_on)
{
	/* IPoIB is only a guest on its port, which works without it. */
	size_t count = via ? 1 : is_infiniband(sysfs) ? 0 : sysfs->netdev_count;
	AUTO_FREE char *no_carrier = NULL, *down = NULL;

	for (size_t i = 0; i < count; i++) {
		struct link_view link = via ? *via : host_link(host, &sysfs->netdevs[i]);

		if (!link.exists)
			return xasprintf("link %s does not exist", link.name);
		if (link.up && link.carrier != 0)
			return NULL;
		if (link.up && !no_carrier)
			no_carrier = xasprintf("link %s has no carrier", link.name);
		if (!link.up && !down && depended_on)
			down = xasprintf("link %s is down", link.name);
	}
	return no_carrier ? TAKE(no_carrier) : TAKE(down);
}

/* An Ethernet port is down whenever its netdev is, so it says something only while that is up. */
static bool port_counts(const struct host *host, const struct entry *entry, const struct sysfs_rdma *rdma,
			size_t index, msec_t now)
{
	const struct sysfs_device *sysfs = entry->sysfs;

	/* An InfiniBand VF's port stays down until a claim gives it a GUID and a link state. */
	if (rdma->ports[index].link_type == SYSFS_LINK_INFINIBAND)
		return !sysfs->pf_id || entry->held;
	if (!sysfs->netdev_count) {
		msec_t away = entry->health.away_since;

		return !sysfs->pf_id && (!away || now >= away + LINK_UP_MS);
	}

	struct link_view link = host_link(host, &sysfs->netdevs[index < sysfs->netdev_count ? index : 0]);

	return link.up && link.carrier != 0;
}

static char *port_fault(const struct host *host, const struct entry *entry, msec_t now)
{
	AUTO_FREE char *fault = NULL;

	for (size_t i = 0; i < entry->sysfs->rdma_count; i++) {
		const struct sysfs_rdma *rdma = &entry->sysfs->rdma[i];

		for (size_t p = 0; p < rdma->port_count; p++) {
			if (rdma->ports[p].active == 1)
				return NULL;
			if (!fault && rdma->ports[p].active == 0 && port_counts(host, entry, rdma, p, now))
				fault = xasprintf("port %d of %s is down", rdma->ports[p].number, rdma->name);
		}
	}
	return TAKE(fault);
}

static char *find_fault(const struct host *host, struct entry *entry, bool shared, msec_t now)
{
	const struct sysfs_device *sysfs = entry->sysfs;
	const struct entry *pf = host_pf_of(host, entry);

	/* The host's sysfs cannot show a virtual device that is inside a pod. */
	if (!sysfs)
		return shared || text_starts_with(entry->id, "bus/") ? xstrdup("the device has vanished")
								     : NULL;
	if (pf && pf->vf_fault)
		return xasprintf("its PF's %s", pf->vf_fault);

	/* A VF's own carrier lags behind its PF's, and on some NICs never follows it. */
	char *fault =
		pf && !shared ? NULL : link_fault(host, sysfs, *entry->via.name ? &entry->via : NULL, shared);

	if (fault)
		return fault;
	fault = port_fault(host, entry, now);
	entry->polled |= fault != NULL;
	return fault;
}

/* The kernel tells of a port only through its netdev, and never of VFs that have no functions. */
static bool needs_polling(const struct sysfs_device *sysfs)
{
	if (!sysfs || sysfs->pf_id)
		return false;
	return (sysfs_device_is_part(sysfs) && sysfs->vf_count >= 0) || is_infiniband(sysfs) ||
	       (sysfs->rdma_count && !sysfs->netdev_count);
}

void health_judge(const struct host *host, struct entry *entry, bool shared, msec_t now)
{
	struct health *health = &entry->health;
	bool away = entry->held && !shared && entry->sysfs && !entry->sysfs->netdev_count;

	health->away_since = away ? health->away_since ?: now : 0;
	entry->polled = needs_polling(entry->sysfs);
	free(TAKE(entry->vf_fault));
	if (entry->sysfs && entry->sysfs->type == SYSFS_PF) {
		bool bonded = entry->sysfs->switchdev && *entry->via.name;

		entry->vf_fault = link_fault(host, entry->sysfs, bonded ? &entry->via : NULL, true)
					  ?: port_fault(host, entry, now);
	}

	entry->wake = health_damp(health, find_fault(host, entry, shared, now), now);
	if (!entry->wake && away && entry->polled && now < health->away_since + LINK_UP_MS)
		entry->wake = health->away_since + LINK_UP_MS;
}

msec_t health_damp(struct health *health, char *fault, msec_t now)
{
	if (fault) {
		bool relapse = health->fault ? health->recover_at != 0
					     : health->recovered && now - health->recovered < FORGIVE_MS;

		if (relapse)
			health->flaps += health->flaps < DOUBLINGS_MAX;
		else if (!health->fault)
			health->flaps = 0;
		free(health->fault);
		health->fault = fault;
		health->recover_at = 0;
	} else if (health->fault && !health->recover_at) {
		health->recover_at = now + ((msec_t)HOLD_DOWN_MS << health->flaps);
	} else if (health->fault && now >= health->recover_at) {
		free(TAKE(health->fault));
		health->recover_at = 0;
		health->recovered = now;
	}
	return health->recover_at;
}
