#include "plugin/inventory/health.h"

#include <net/if_arp.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/text.h"
#include "plugin/inventory/claim_work.h"
#include "plugin/inventory/expect.h"
#include "plugin/inventory/policy.h"
#include "plugin/inventory/working_port.h"

#define HOLD_DOWN_MS 3000
#define DOUBLINGS_MAX 5
#define PROMPT_REWORDINGS 2        /* enough for a slow link whose cable is pulled and put back */
#define FORGIVE_MS (5 * 60 * 1000) /* After this long in good health, the hold-down starts over. */
#define RDMA_LOST_MS 400 /* Handing a device to a pod or taking it back hides its RDMA device briefly. */
#define LINK_UP_MS 15000 /* what a port may need to come up again in a pod */
#define MANAGER_MS 30000 /* three of a subnet manager's usual sweeps */
#define RDMA_LOST "its RDMA device has gone"

static enum link_condition condition_of(struct link link)
{
	return !link.up ? LINK_DOWN : link.carrier ? LINK_WORKS : LINK_NO_CARRIER;
}

/* Netlink has all but the speed, so a failure to read sysfs matters only for a link that netlink lacks. */
static struct via_link read_via(struct host *host, const struct host_device *nic, const char *given,
				bool *ret_bond)
{
	const char *name = link_table_resolve(host->links, given);
	AUTO_FREE char *id = xasprintf(SYSFS_NET "%s", name);
	AUTO(drop_sysfs_device) struct sysfs_device *sysfs = NULL;
	struct via_link via = { .condition = LINK_MISSING, .mtu = -1, .speed_mbps = -1 };
	struct link link = { 0 };
	struct error ignored;
	int rc = sysfs_device_read(host->root, id, &sysfs, &ignored);
	bool failed = rc < 0 && rc != -ENOENT;
	bool exists = link_table_get(host->links, name, &link) || sysfs;

	if (failed || (sysfs && sysfs->gap))
		string_set_add(&host->unread_ids, nic->id);
	if (failed && !exists && text_equal(name, nic->via.name)) {
		*ret_bond = true;
		return nic->via;
	}
	text_copy(via.name, sizeof(via.name), name);
	if (sysfs) {
		link = host_link(host, sysfs->netdevs);
		via.speed_mbps = sysfs->netdevs->speed_mbps;
		via.link_type = sysfs->netdevs->link_type;
	}
	if (!via.link_type && (link.type == ARPHRD_ETHER || link.type == ARPHRD_INFINIBAND))
		via.link_type = link.type == ARPHRD_ETHER ? SYSFS_LINK_ETHERNET : SYSFS_LINK_INFINIBAND;
	if (exists) {
		via.index = link.index;
		via.condition = condition_of(link);
		via.mtu = link.mtu ?: -1;
	}
	*ret_bond = (sysfs && sysfs->netdevs->bond) || text_equal(link.kind, "bond");
	return via;
}

/* The present name of the link that a device was found to send through. */
static const char *via_name_now(const struct host *host, const struct via_link *via, struct link *link)
{
	struct error ignored;

	if (!via->index || (link_table_get(host->links, via->name, link) && link->index == via->index))
		return via->name;
	return link_get(host->route, via->index, link, &ignored) == 0 ? link->name : via->name;
}

void health_follow(struct host *host, struct host_device *nic)
{
	const struct sysfs_device *sysfs = nic->sysfs;
	bool shares = nic->group && nic->group->share_claims && (!nic->held || nic->held->share_claims);
	const char *parent = shares ? nic->group->share_parent : NULL;
	struct link renamed;

	/* Where its holders' group no longer shares it, they still send through the same link. */
	if (!shares && nic->held && nic->held->share_claims && *nic->via.name)
		parent = via_name_now(host, &nic->via, &renamed);

	/* In switchdev mode a bond of PFs carries their VFs' traffic too. In legacy mode it does not. */
	const char *master =
		sysfs->netdev_count && (shares || sysfs->switchdev) ? sysfs_device_link(sysfs)->master : NULL;
	struct via_link via = { 0 };
	bool bond = false;

	if (parent || master)
		via = read_via(host, nic, parent ?: master, &bond);
	if (!parent && !bond) {
		nic->via = (struct via_link){ 0 };
		return;
	}
	/* A bond slows down with each member that fails, so its best speed is kept. A link that was made
	 * again under the name starts afresh. */
	if (text_equal(via.name, nic->via.name) && (!via.index || via.index == nic->via.index) &&
	    nic->via.speed_mbps > via.speed_mbps)
		via.speed_mbps = nic->via.speed_mbps;
	nic->via = via;
	string_set_add(&host->via_names, via.name);
}

static bool is_infiniband(const struct sysfs_device *sysfs)
{
	const struct sysfs_rdma_port *port = sysfs_device_port(sysfs);

	return port && port->link_type == SYSFS_LINK_INFINIBAND;
}

static bool has_infiniband_port(const struct sysfs_device *sysfs)
{
	for (size_t i = 0; i < sysfs->rdma_count; i++) {
		for (size_t p = 0; p < sysfs->rdma[i].port_count; p++) {
			if (sysfs->rdma[i].ports[p].link_type == SYSFS_LINK_INFINIBAND)
				return true;
		}
	}
	return false;
}

/* Whether the host has no link of those ports. */
static bool lacks_links(const struct sysfs_device *sysfs, unsigned ports)
{
	for (size_t i = 0; i < sysfs->netdev_count; i++) {
		if (ports_have(ports, sysfs->netdevs[i].port))
			return false;
	}
	return true;
}

/* One working port is enough. A link that is merely down is at fault only if others depend on it. */
static char *link_fault(const struct host *host, const struct sysfs_device *sysfs, unsigned ports,
			const struct via_link *via, bool depended_on)
{
	/* IPoIB is only a guest on its port, which works without it. */
	size_t count = via ? 1 : is_infiniband(sysfs) ? 0 : sysfs->netdev_count;
	AUTO_FREE char *no_carrier = NULL, *down = NULL;

	for (size_t i = 0; i < count; i++) {
		if (!via && !ports_have(ports, sysfs->netdevs[i].port))
			continue;

		const char *name = via ? via->name : sysfs->netdevs[i].name;
		enum link_condition condition =
			via ? via->condition : condition_of(host_link(host, &sysfs->netdevs[i]));

		if (condition == LINK_MISSING)
			return xasprintf("link %s does not exist", name);
		if (condition == LINK_WORKS)
			return NULL;
		if (condition == LINK_NO_CARRIER && !no_carrier)
			no_carrier = xasprintf("link %s has no carrier", name);
		if (condition == LINK_DOWN && !down && depended_on)
			down = xasprintf("link %s is down", name);
	}
	return no_carrier ? TAKE(no_carrier) : TAKE(down);
}

/* The port of a driver that has just started waits for the subnet manager. A VF's is down at first, and its
 * PF tells of the cable. A free VF's may stay down until a claim gives it a GUID or a link state. */
static bool infiniband_port_counts(const struct host_device *nic, const struct sysfs_rdma_port *port,
				   msec_t now)
{
	bool is_vf = nic->sysfs->pf_id, shared = nic->group && nic->group->share_claims;

	if (shared && port->lacks_guid)
		return true;
	if (now < nic->health.port_due && !nic->health.port_failed && (is_vf || port->awaits_manager))
		return false;
	return !is_vf || shared || (nic->held && nic->held_in_this_boot) ||
	       (port->awaits_manager && !port->lacks_guid);
}

/* An Ethernet port is down whenever its netdev is, so it says something only while that is up. */
static bool port_counts(const struct host *host, const struct host_device *nic, const struct sysfs_rdma *rdma,
			size_t index, msec_t now)
{
	const struct sysfs_device *sysfs = nic->sysfs;

	if (rdma->ports[index].link_type == SYSFS_LINK_INFINIBAND)
		return infiniband_port_counts(nic, &rdma->ports[index], now);
	if (lacks_links(sysfs, nic->ports)) {
		msec_t away = nic->health.away_since;

		return !sysfs->pf_id && (!away || now >= away + LINK_UP_MS);
	}

	const struct sysfs_netdev *link = sysfs_device_link_at(sysfs, (int)index);

	return condition_of(host_link(
		       host, link ?: &sysfs->netdevs[index < sysfs->netdev_count ? index : 0])) == LINK_WORKS;
}

static const char *port_complaint(const struct sysfs_rdma_port *port)
{
	if (port->lacks_guid)
		return "has no GUID";
	return port->awaits_manager ? "is waiting for a subnet manager" : "is down";
}

static char *port_fault(const struct host *host, const struct host_device *nic, unsigned ports, msec_t now)
{
	AUTO_FREE char *fault = NULL;

	for (size_t i = 0; i < nic->sysfs->rdma_count; i++) {
		const struct sysfs_rdma *rdma = &nic->sysfs->rdma[i];

		for (size_t p = 0; p < rdma->port_count; p++) {
			if (!rdma->parent && !ports_have(ports, (int)p))
				continue;
			if (rdma->ports[p].active == 1)
				return NULL;
			if (!fault && rdma->ports[p].active == 0 && port_counts(host, nic, rdma, p, now))
				fault = xasprintf("port %d of %s %s", rdma->ports[p].number, rdma->name,
						  port_complaint(&rdma->ports[p]));
		}
	}
	return TAKE(fault);
}

/* Whether a held device that was published with RDMA shows none, although the host would see it. The host
 * does not see one that has moved into the pod, one under vfio, or a software device whose link is in the
 * pod. */
static bool has_lost_rdma(struct host *host, const struct host_device *nic)
{
	const struct sysfs_device *sysfs = nic->sysfs;
	const struct host_device *pf = host_pf_of(host, nic);

	if (!nic->held || !*nic->held->facts.rdma_device || !sysfs || sysfs_device_usable_rdma(sysfs) ||
	    sysfs_device_in_userspace(sysfs))
		return false;
	return (sysfs->netdev_count || nic->had_hardware_rdma || (pf && pf->had_hardware_rdma)) &&
	       host_rdma_is_exclusive(host) == 0;
}

/* The name of the device's representor if that is down, else NULL. */
static const char *down_representor(const struct host *host, const struct host_device *nic)
{
	const struct host_device *pf = host_pf_of(host, nic);
	const char *down = NULL;

	for (size_t i = 0; pf && i < pf->sysfs->representor_count; i++) {
		const struct sysfs_representor *representor = &pf->sysfs->representors[i];
		struct link link;

		if (representor->type != nic->sysfs->type || representor->index != nic->sysfs->index)
			continue;
		if (link_table_get(host->links, representor->name, &link) ? link.up : representor->up)
			return NULL;
		down = representor->name;
	}
	return down;
}

/* A CNI plugin or a controller of Open vSwitch brings a representor up only for a pod, and down again after
 * it. Where there may be one, it counts only while a pod has the link, and has had the time. */
static bool representor_counts(const struct host *host, const struct host_device *nic, bool shared,
			       msec_t now)
{
	const struct health *health = &nic->health;
	struct link ovs;
	bool managed = (nic->group && nic->group->resource_name) || policy_attaches(nic->group, "cni") ||
		       link_table_get(host->links, OVS_DATAPATH, &ovs);

	return shared || !managed ||
	       (health->away_since && (health->was_switched || now >= health->away_since + LINK_UP_MS));
}

/* A port that was well until now may have been taken down on purpose. */
static char *own_port_fault(struct host *host, struct host_device *nic, msec_t now)
{
	AUTO_FREE char *fault = port_fault(host, nic, nic->ports, now);

	nic->polled |= fault != NULL;
	if (fault && !nic->health.port_failed && claim_work_excuses(host, nic, now))
		return NULL;
	nic->health.port_failed |= fault != NULL;
	return TAKE(fault);
}

/* The host's sysfs cannot show a virtual device that is inside a pod. */
static bool has_vanished(struct host *host, const struct host_device *nic, bool shared)
{
	if (nic->sysfs || nic->failure)
		return false;
	return shared || text_starts_with(nic->id, "bus/") ||
	       (text_starts_with(nic->id, SYSFS_RDMA) && host_rdma_is_exclusive(host) == 0);
}

static char *find_fault(struct host *host, struct host_device *nic, bool shared, msec_t now)
{
	const struct sysfs_device *sysfs = nic->sysfs;
	const struct host_device *pf = host_pf_of(host, nic);
	const char *in_pod = nic->held ? json_string_value(json_object_get(host->pod_faults, nic->id)) : NULL;

	if (!sysfs && nic->failure)
		return nic->health.recover_at ? NULL : xstrdup(nic->health.fault);
	if (!sysfs)
		return xstrdup(nic->health.vanished ? "the device has vanished" : in_pod);
	if (nic->health.rdma_lost_since && now >= nic->health.rdma_lost_since + RDMA_LOST_MS &&
	    (text_equal(nic->health.fault, RDMA_LOST) || !claim_work_excuses(host, nic, now)))
		return xstrdup(RDMA_LOST);
	if (pf && pf->vf_fault)
		return xasprintf("its PF's %s", pf->vf_fault);

	const char *representor = down_representor(host, nic);

	if (representor && representor_counts(host, nic, shared, now))
		return xasprintf("its representor %s is down", representor);

	/* A VF's own carrier lags behind its PF's, and on some NICs never follows it. */
	char *fault = pf && !shared ? NULL
				    : link_fault(host, sysfs, nic->ports, *nic->via.name ? &nic->via : NULL,
						 shared);

	/* IPoIB loses its carrier while it joins its groups again, and RDMA goes on. */
	if (is_infiniband(sysfs) && sysfs_device_port(sysfs)->active == 1)
		in_pod = NULL;
	return fault ?: xstrdup(in_pod) ?: own_port_fault(host, nic, now);
}

/* The kernel tells of a port only through its netdev, and never of VFs that have no functions. */
static bool needs_polling(const struct host_device *nic, bool shared, msec_t now)
{
	const struct sysfs_device *sysfs = nic->sysfs;

	if (!sysfs)
		return false;
	/* The event for a uverbs node does not say whose it is. */
	if (sysfs->rdma_count && !sysfs_device_usable_rdma(sysfs))
		return true;
	if (sysfs->pf_id)
		return is_infiniband(sysfs) && (nic->held || shared || now < nic->health.port_due ||
						sysfs_device_port(sysfs)->awaits_manager);
	return (sysfs_device_is_part(sysfs) && sysfs->vf_count >= 0) || has_infiniband_port(sysfs) ||
	       (sysfs->rdma_count && !sysfs->netdev_count);
}

static bool has_active_port(const struct sysfs_device *sysfs)
{
	for (size_t i = 0; sysfs && i < sysfs->rdma_count; i++) {
		for (size_t p = 0; p < sysfs->rdma[i].port_count; p++) {
			if (sysfs->rdma[i].ports[p].active == 1)
				return true;
		}
	}
	return false;
}

/* A port gets time to come up after its driver has started, and after a claim has taken it. */
static void follow_port(const struct host *host, struct host_device *nic, msec_t now)
{
	struct health *health = &nic->health;
	bool held = nic->held && nic->held_in_this_boot;
	bool starts = nic->rdma_is_new || (held && !health->was_held && nic->listed && host->live);

	if (has_active_port(nic->sysfs)) {
		health->port_due = 0;
		health->port_failed = false;
	} else if (starts && nic->sysfs && is_infiniband(nic->sysfs)) {
		health->port_due = now + MANAGER_MS;
	}
	/* The next claim has its own chance. */
	health->port_failed &= held || !health->was_held;
	health->was_held = held;
	nic->rdma_is_new = false;
}

static void wake_at(struct host_device *nic, msec_t when, msec_t now)
{
	if (when > now && (!nic->wake || when < nic->wake))
		nic->wake = when;
}

void health_resume(struct health *health, const char *fault, msec_t now)
{
	health->fault = xstrdup(fault);
	health->away_since = now - LINK_UP_MS; /* If its link is in a pod, it has had its time. */
}

void health_judge(struct host *host, struct host_device *nic, bool shared, msec_t now)
{
	struct health *health = &nic->health;
	bool away = nic->held && !shared && nic->sysfs && lacks_links(nic->sysfs, nic->ports);

	health->vanished = has_vanished(host, nic, shared);
	health->away_since = away ? health->away_since ?: now : 0;
	health->was_switched = away && (health->was_switched || !down_representor(host, nic));
	health->rdma_lost_since = has_lost_rdma(host, nic) ? health->rdma_lost_since ?: now : 0;
	/* A free device is published as it is, with RDMA or without. */
	if (!nic->held && text_equal(health->fault, RDMA_LOST)) {
		free(TAKE(health->fault));
		health->recover_at = 0;
	}
	follow_port(host, nic, now);
	nic->polled = needs_polling(nic, shared, now);
	free(TAKE(nic->vf_fault));
	if (nic->sysfs && nic->sysfs->type == SYSFS_PF) {
		bool bonded = nic->sysfs->switchdev && *nic->via.name;

		nic->vf_fault = link_fault(host, nic->sysfs, ~0U, bonded ? &nic->via : NULL, true)
					?: port_fault(host, nic, ~0U, now);
	}

	AUTO_FREE char *falls_short = expect_fault(host, nic, now);

	nic->wake = health_damp(health, find_fault(host, nic, shared, now) ?: TAKE(falls_short), now);
	if (away && (nic->polled || !health->was_switched))
		wake_at(nic, health->away_since + LINK_UP_MS, now);
	if (health->rdma_lost_since)
		wake_at(nic, health->rdma_lost_since + RDMA_LOST_MS, now);
	wake_at(nic, health->port_due, now);
	wake_at(nic, claim_work_end_round(nic, now), now);
}

/* Owns the fault. Returns when to ask again, or 0. */
static msec_t reword(struct health *health, char *fault, msec_t now)
{
	int doublings = MIN(health->rewordings - PROMPT_REWORDINGS, DOUBLINGS_MAX);

	if (!text_equal(fault, health->next_fault))
		health->reword_at = now + (doublings < 0 ? 0 : (msec_t)HOLD_DOWN_MS << doublings);
	free(health->next_fault);
	health->next_fault = fault;
	if (now < health->reword_at)
		return health->reword_at;
	free(health->fault);
	health->fault = TAKE(health->next_fault);
	health->rewordings += doublings < DOUBLINGS_MAX;
	return 0;
}

msec_t health_damp(struct health *health, char *fault, msec_t now)
{
	bool differs = fault && health->fault && !text_equal(fault, health->fault);

	if (!differs)
		free(TAKE(health->next_fault));
	if (fault) {
		bool relapse = health->fault ? health->recover_at != 0
					     : health->recovered && now - health->recovered < FORGIVE_MS;

		if (relapse)
			health->flaps += health->flaps < DOUBLINGS_MAX;
		else if (!health->fault)
			health->flaps = 0;
		health->recover_at = 0;
		if (differs)
			return reword(health, fault, now);
		health->rewordings = health->fault ? health->rewordings : 0;
		free(health->fault);
		health->fault = fault;
	} else if (health->fault && !health->recover_at) {
		health->recover_at = now + ((msec_t)HOLD_DOWN_MS << health->flaps);
	} else if (health->fault && now >= health->recover_at) {
		free(TAKE(health->fault));
		health->recover_at = 0;
		health->recovered = now;
	}
	return health->recover_at;
}

bool health_is_unsteady(const struct health *health)
{
	return health->flaps || health->rewordings >= PROMPT_REWORDINGS;
}
