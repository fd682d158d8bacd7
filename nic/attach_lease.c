#include "nic/attach_lease.h"

#include <stdlib.h>

#include "base/json.h"
#include "nic/pod_lease.h"

#define LONGEST_PAUSE 4000

static bool is_running(const struct dhcp_lease *lease)
{
	return dhcp_lease_is_held(lease) && clock_until(lease->expires_at) > 0;
}

void attach_lease_free(struct attach_lease *lease)
{
	if (!lease)
		return;
	dhcp_client_close(&lease->client);
	drop_fd(&lease->router_socket);
	nic_settings_clear(&lease->settings);
	lease_clear(&lease->lease);
	free(lease);
}

int attach_lease_plan(struct attach_pass *pass, struct attach_item *item, struct error *err)
{
	struct claimed_nic *nic = &item->nic;

	(void)pass;
	if (!nic_has_lease(nic->device))
		return 0;

	struct attach_lease *own = item->lease = xcalloc(1, sizeof(*own));
	own->client.longest_pause = LONGEST_PAUSE;
	own->router_socket = -1;

	/* One may be left from a sandbox whose namespace was lost. */
	int rc = item->task == TASK_ATTACH ? lease_remove(nic->record, nic->device, err)
					   : lease_load(nic->record, nic->device, &own->lease, err);
	own->asks = nic->settings->interface.dhcp && !is_running(&own->lease.dhcp);
	/* The link may have lost SLAAC's addresses, or be about to. */
	own->settings = pod_lease_settings(nic->device, &(struct lease){ .dhcp = own->lease.dhcp },
					   &(struct link){ .mtu = item->link.mtu });
	nic->settings = &own->settings;
	return rc;
}

bool attach_lease_lacks(struct attach_item *item)
{
	struct attach_lease *own = item->lease;

	if (!own)
		return false;
	if (own->asks && !own->answered && item->addressed->running) {
		dhcp_client_step(&own->client, &item->nic, item->addressed, &own->lease.dhcp);
		own->answered = is_running(&own->lease.dhcp);
	}
	return attach_slaac_lacks(item) || (own->asks && !own->answered);
}

void attach_lease_decline(struct attach_item *item, const struct ip *taken)
{
	struct attach_lease *own = item->lease;
	struct error ignored;

	if (!own || !own->answered ||
	    dhcp_address(own->lease.dhcp.address) != dhcp_address(ip_text(taken).text))
		return;
	dhcp_decline(&item->nic, item->addressed, &own->lease.dhcp, &ignored);
	dhcp_lease_clear(&own->lease.dhcp);
}

int attach_lease_keep(struct attach_pass *pass, struct attach_item *item, struct error *err)
{
	struct attach_lease *own = item->lease;
	const struct claimed_nic *nic = &item->nic;
	AUTO(lease_clear) struct lease saved = { 0 };
	struct error ignored;

	if (!own)
		return 0;

	/* The daemon, or another container's hook, may have been at work during the wait. */
	int rc = lease_load(nic->record, nic->device, &saved, err);
	if (rc == 0 && (!own->asks || is_running(&saved.dhcp)))
		dhcp_lease_copy(&own->lease.dhcp, &saved.dhcp);
	json_decref(own->lease.stored);
	own->lease.stored = json_incref(saved.stored);
	if (rc == 0 && nic->settings->interface.slaac)
		rc = pod_lease_read_slaac(nic, item->addressed, &own->lease, err);
	if (rc >= 0)
		rc = pod_lease_note(nic, item->addressed, &saved, &own->lease, err);
	if (rc < 0 && item->touched && dhcp_lease_is_held(&own->lease.dhcp) && !saved.stored)
		dhcp_release(nic, pass->pod, item->addressed, &own->lease.dhcp, &ignored);
	return rc;
}

static int require_dhcp(const struct attach_item *item, struct error *err)
{
	const struct attach_lease *own = item->lease;
	const struct dhcp_lease *lease = &own->lease.dhcp;
	const struct link *link = item->addressed;

	if (!item->nic.settings->interface.dhcp ||
	    (own->asks && !own->answered ? is_running(lease) : dhcp_lease_is_held(lease)))
		return 0;
	if (!link->carrier)
		error_format(err, 0, "it had no carrier; check the cable and the switch's port");
	else if (!own->asks) /* It was lost during the wait. */
		error_format(err, 0, "%s", lease->lost ?: "the one that it had has gone");
	else if (*own->client.problem.text)
		*err = own->client.problem;
	else
		error_format(err, 0,
			     "no DHCP server answered; check that its network has a server or a relay, and "
			     "that the server has a free address");
	return error_wrap(err, -ETIMEDOUT, "interface.dhcp: %s got no lease in %d s", link->name,
			  ATTACH_PATIENCE / 1000);
}

int attach_lease_use(struct attach_pass *pass, struct attach_item *item, struct error *err)
{
	struct attach_lease *own = item->lease;
	struct claimed_nic *nic = &item->nic;

	(void)pass;
	if (!own)
		return 0;
	if (own->lease.unsettled) {
		own->is_new = true;
		item->gid_index = -1;
	}

	int rc = pod_lease_apply(nic, item->addressed, &own->lease, item->task == TASK_MEND, err);
	rc = rc ?: require_dhcp(item, err);
	rc = rc ?: attach_slaac_require(item, err);
	own->asks = own->lease.unsettled = false;
	free(TAKE(own->lease.obstacle));
	return rc ?: lease_save(nic->record, nic->device, &own->lease, err);
}

bool attach_lease_is_new(const struct attach_item *item)
{
	return item->lease && item->lease->is_new;
}
