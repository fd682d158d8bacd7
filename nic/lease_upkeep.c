#include "nic/lease_upkeep.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "netlink/autoconf.h"
#include "nic/attach_gid.h"
#include "nic/dhcp_client.h"
#include "nic/pod_bond.h"
#include "nic/pod_lease.h"

#define LONGEST_PAUSE 16000
#define GID_POLL 100

struct lease_upkeep {
	ino_t namespace; /* the one that the sockets are in, or 0 */
	struct dhcp_client client;
	int events; /* see autoconf_watch(); or -1 */
	msec_t due;
	msec_t gid_until; /* A new address's GID is looked for until then; or 0. */
	json_t *applied;  /* the lease that the link was last made to agree with, or NULL */
};

static void start_over(struct lease_upkeep *upkeep, ino_t namespace)
{
	dhcp_client_close(&upkeep->client);
	drop_fd(&upkeep->events);
	json_decref(upkeep->applied);
	*upkeep = (struct lease_upkeep){ namespace, { .longest_pause = LONGEST_PAUSE }, -1, .due = NEVER };
}

struct lease_upkeep *lease_upkeep_new(void)
{
	struct lease_upkeep *upkeep = xcalloc(1, sizeof(*upkeep));

	upkeep->events = -1;
	return upkeep;
}

void lease_upkeep_free(struct lease_upkeep *upkeep)
{
	start_over(upkeep, 0);
	free(upkeep);
}

bool lease_upkeep_is_for(const struct record *record, const struct record_device *device)
{
	return nic_has_lease(device) && record_is_of_this_boot(record);
}

msec_t lease_upkeep_next(const struct lease_upkeep *upkeep, int ret_fds[static LEASE_UPKEEP_FDS])
{
	ret_fds[0] = upkeep->client.socket.index ? upkeep->client.socket.fd : -1;
	ret_fds[1] = upkeep->events;
	return upkeep->due;
}

void lease_news_clear(struct lease_news *news)
{
	free(news->loss);
	free(news->pod_name);
	free(news->pod_uid);
}

static const char *slaac_loss(const struct record_device *device, const struct lease *lease)
{
	return device->settings.interface.slaac && !lease->slaac.addresses
		       ? "the link has lost its IPv6 address, and gets one again when a router advertises a "
			 "prefix"
		       : NULL;
}

/* Only the hook can hear which routers are default ones. Any other serves while that one does not answer. */
static int choose_router(const struct claimed_nic *nic, const struct link *link, struct lease *lease,
			 struct error *err)
{
	json_auto_t *routers = NULL;
	int rc = lease->slaac.router ? autoconf_routers(nic->pod->route, link->index, &routers, err) : 0;

	if (json_array_size(routers) == 0 || (json_array_has_text(routers, lease->slaac.stand_in) &&
					      !json_array_has_text(routers, lease->slaac.router)))
		return rc;
	free(TAKE(lease->slaac.stand_in));
	if (!json_array_has_text(routers, lease->slaac.router))
		lease->slaac.stand_in = xstrdup(json_string_value(json_array_get(routers, 0)));
	return 0;
}

static int follow_slaac(struct lease_upkeep *upkeep, const struct claimed_nic *nic, const struct link *link,
			struct lease *lease, struct error *err)
{
	if (upkeep->events < 0) {
		AUTO(netns_leave) int outside = netns_enter(nic->pod, err);

		upkeep->events = outside < 0 ? outside : autoconf_watch(err);
		if (upkeep->events < 0)
			return TAKE_FD(upkeep->events);
	}

	int rc = pod_lease_read_slaac(nic, link, lease, err);
	return rc < 0 ? rc : choose_router(nic, link, lease, err);
}

static int find_gid(struct lease_upkeep *upkeep, struct claimed_nic *nic, const struct link *link,
		    struct error *err)
{
	AUTO(nic_rdma_clear) struct nic_rdma rdma = NIC_RDMA_EMPTY;
	int index = -1, rc = nic_rdma_find_given(nic, &rdma, err);

	rc = rc ?: nic_find_gid(nic, &rdma, link, &index, err);
	if (rc > 0 && clock_until(upkeep->gid_until) > 0) {
		upkeep->due = MIN(upkeep->due, clock_now() + GID_POLL);
		return 0;
	}
	upkeep->gid_until = 0;
	nic->state.seen.gid_index = index;
	return rc < 0 ? rc : nic_save_state(nic, err);
}

static int settle_link(struct lease_upkeep *upkeep, struct claimed_nic *nic, const struct link *link,
		       struct lease *lease, struct error *err)
{
	struct error later;
	int rc = pod_lease_apply(nic, link, lease, false, err);

	upkeep->gid_until = 0;
	free(lease->obstacle);
	lease->obstacle = rc < 0 ? xstrdup(err->text) : NULL;

	int saved = lease_save(nic->record, nic->device, lease, rc < 0 ? &later : err);
	if (rc < 0 || saved < 0)
		return rc ?: saved;
	upkeep->gid_until = clock_now() + GID_PATIENCE;
	return find_gid(upkeep, nic, link, err);
}

static void tell(const struct claimed_nic *nic, const struct lease *before, const struct lease *lease,
		 struct lease_news *news)
{
	const struct dhcp_lease *old = &before->dhcp, *new = &lease->dhcp;

	if (dhcp_lease_is_held(new) && (old->lost || !text_equal(old->address, new->address)))
		log_info("the DHCP server %s has leased %s", new->server, new->address);
	if (new->lost && !old->lost)
		news->loss = xstrdup(new->lost);
	else if (dhcp_lease_is_held(old) && !text_equal(old->address, new->address))
		news->loss = xasprintf("the DHCP server %s replaced %s with %s", new->server, old->address,
				       new->address);
	else if (before->slaac.addresses)
		news->loss = xstrdup(slaac_loss(nic->device, lease));
	news->changed = lease->unsettled;
	news->pod_name = xstrdup(nic->state.pod_name);
	news->pod_uid = xstrdup(nic->state.pod_uid);
}

static int keep_up(struct lease_upkeep *upkeep, struct claimed_nic *nic, const struct lease *before,
		   struct lease_news *news, struct error *err)
{
	AUTO(lease_clear) struct lease lease = { 0 };
	struct link link;
	int rc = pod_lease_find_link(nic, nic->pod, &link, err);

	if (rc < 0) /* The pod's port 68 is not held for a link that may never come back. */
		dhcp_client_close(&upkeep->client);
	lease_copy(&lease, before);
	if (rc == 0 && nic->settings->interface.slaac)
		rc = follow_slaac(upkeep, nic, &link, &lease, err);
	if (rc < 0)
		return rc;
	if (nic->settings->interface.dhcp)
		upkeep->due = dhcp_client_step(&upkeep->client, nic, &link, &lease.dhcp);
	rc = pod_lease_note(nic, &link, before, &lease, err);
	if (rc < 0 || !lease.unsettled)
		return rc;
	if (upkeep->gid_until && json_equal(lease.stored, upkeep->applied)) {
		rc = find_gid(upkeep, nic, &link, err); /* All else is done, and has been told. */
		news->changed = !upkeep->gid_until;
		return rc;
	}
	tell(nic, before, &lease, news);
	rc = settle_link(upkeep, nic, &link, &lease, err);
	json_decref(upkeep->applied);
	upkeep->applied = json_incref(lease.stored);
	return rc;
}

int lease_upkeep_step(struct lease_upkeep *upkeep, const struct record *record,
		      const struct record_device *device, struct lease_news *news, struct error *err)
{
	AUTO(nic_close) struct claimed_nic nic = nic_of(record, device, NULL);
	AUTO(lease_clear) struct lease lease = { 0 };
	AUTO(drop_netns) struct netns *pod = NULL;
	int rc = nic_load_state(&nic, err);

	upkeep->due = NEVER;
	if (upkeep->events >= 0)
		autoconf_drain(upkeep->events);
	rc = rc ?: lease_load(record, device, &lease, err);
	if (rc == 0 && nic.state.finished && lease.stored)
		rc = nic_open_pin(&nic, &pod, err);
	if (rc < 0 || !pod)
		return rc ?: error_set(err, -ESRCH, "it has no lease");
	if (upkeep->namespace != pod->inode)
		start_over(upkeep, pod->inode);
	nic.pod = pod;
	return keep_up(upkeep, &nic, &lease, news, err);
}

int lease_upkeep_settle(struct lease_upkeep *upkeep, const struct record *record,
			const struct record_device *device, struct error *err)
{
	AUTO(lease_clear) struct lease lease = { 0 };
	int rc = lease_load(record, device, &lease, err);

	lease.unsettled = upkeep->gid_until != 0;
	return rc ?: lease_save(record, device, &lease, err);
}

static int end_lease(const struct record *record, const struct record_device *device, struct error *err)
{
	AUTO(nic_close) struct claimed_nic nic = nic_of(record, device, NULL);
	AUTO(drop_netns) struct netns *pod = NULL;
	int rc = nic_load_state(&nic, err);

	rc = rc ?: attach_state_mark_unfinished(record, device, &nic.state, err);
	rc = rc ?: nic_open_pin(&nic, &pod, err);
	return rc < 0 || !pod ? rc : pod_lease_end(&nic, pod, err);
}

void lease_upkeep_end_bonds(const struct record *record)
{
	struct error ignored;

	for (size_t i = 0; i < record->device_count; i++)
		if (record->devices[i].settings.interface.bond &&
		    lease_upkeep_is_for(record, &record->devices[i]))
			end_lease(record, &record->devices[i], &ignored);
}

int lease_trouble_read(const struct record *record, const struct record_device *device,
		       struct lease_trouble *ret, struct error *err)
{
	AUTO(lease_clear) struct lease lease = { 0 };

	device = pod_bond_next_port(record, device, NULL) ?: device;

	int rc = lease_upkeep_is_for(record, device) ? lease_load(record, device, &lease, err) : 0;
	if (rc < 0 || !lease.stored)
		return rc;
	ret->loss = lease.dhcp.lost ? xasprintf("%s; asking for a new lease", lease.dhcp.lost)
				    : xstrdup(slaac_loss(device, &lease));
	if (lease.obstacle)
		text_append(&ret->warning, "; ",
			    "the link could not be given all that goes with its lease: %s", lease.obstacle);
	if (lease.dhcp.unheard)
		text_append(
			&ret->warning, "; ",
			"a process of the pod has UDP port 68 to itself, so a daemon without NET_RAW cannot "
			"hear the DHCP server's answers");
	return 0;
}

void lease_trouble_clear(struct lease_trouble *trouble)
{
	free(trouble->loss);
	free(trouble->warning);
}
