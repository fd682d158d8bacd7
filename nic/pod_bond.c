#include "nic/pod_bond.h"

#include <limits.h>
#include <stdio.h>
#include <sys/param.h>

#include "base/json.h"
#include "base/text.h"
#include "netlink/bonding.h"
#include "settings/layers.h"

const struct record_device *pod_bond_next_port(const struct record *record,
					       const struct record_device *device,
					       const struct record_device *port)
{
	for (port = port ? port + 1 : record->devices; port < record->devices + record->device_count; port++)
		if (layers_share_bond(&device->settings, &port->settings))
			return port;
	return NULL;
}

bool pod_bond_has_one_mac(const struct record *record, const struct record_device *device)
{
	const struct record_device *port = NULL;

	while ((port = pod_bond_next_port(record, device, port)))
		if (!port->settings.vf.mac || !text_equal(port->settings.vf.mac, device->settings.vf.mac))
			return false;
	return true;
}

/* Like the NIC's own tag, it tells a bond whose index a killed hook had yet to note. */
static struct link tagged(const struct claimed_nic *nic)
{
	struct link link = { 0 };

	snprintf(link.name, sizeof(link.name), "bnd%s", nic->tag + sizeof("nic") - 1);
	return link;
}

static int find(const struct claimed_nic *nic, const struct netns *pod, struct link *ret, struct error *err)
{
	int rc = link_get(pod->route, nic->state.bond_index, ret, err);

	if (rc == -ENODEV || (rc == 0 && !text_equal(ret->kind, "bond")))
		rc = link_get_named(pod->route, tagged(nic).name, ret, err);
	return rc == 0 && !text_equal(ret->kind, "bond") ? error_set(err, -ENODEV, "it is no bond") : rc;
}

/* A bond gives each port its own MTU. */
static int first_mtu(const struct claimed_nic *nic)
{
	const struct record_device *port = NULL;
	int least = INT_MAX;

	while ((port = pod_bond_next_port(nic->record, nic->device, port)))
		least = MIN(least, port->original.link.mtu);
	return nic->settings->interface.mtu > 0 ? nic->settings->interface.mtu : least;
}

/* A VF that is not trusted may be unable to take another MAC, or to send from one. */
static json_t *options_of(const struct claimed_nic *nic)
{
	json_t *options = json_deep_copy(nic->settings->interface.bond);
	bool follows = layers_bond_macs(nic->settings) == MACS_KEPT &&
		       !pod_bond_has_one_mac(nic->record, nic->device);

	json_object_update_missing_new(options,
				       json_pack("{ss}", "failOverMac", follows ? "active" : "none"));
	return options;
}

/* A container can give the bond a MAC from which its VFs may not send. */
static bool has_claimed_mac(const struct claimed_nic *nic, const struct link *bond)
{
	const struct record_device *port = NULL;

	if (nic->settings->interface.mac) /* which it is about to be given again */
		return true;
	while ((port = pod_bond_next_port(nic->record, nic->device, port)))
		if (!port->settings.vf.mac || text_equal(port->settings.vf.mac, bond->mac))
			return true;
	return false;
}

/* -ENODEV if there is none, or none that could be mended. */
static int find_and_mend(const struct claimed_nic *nic, const json_t *wanted, struct link *ret,
			 struct error *err)
{
	int rc = find(nic, nic->pod, ret, err);

	rc = rc ?: bonding_mend(nic->pod->route, ret->index, wanted, err);
	if (rc < 0 || (rc == 0 && has_claimed_mac(nic, ret)))
		return rc;
	rc = link_delete(nic->pod->route, ret->index, err);
	return rc ?: -ENODEV;
}

int pod_bond_provide(struct claimed_nic *nic, struct link *ret, struct error *err)
{
	json_auto_t *wanted = options_of(nic);
	const struct link fresh = tagged(nic);
	int rc = nic->state.finished ? find_and_mend(nic, wanted, ret, err) : -ENODEV;

	if (rc == -ENODEV) {
		rc = bonding_create(nic->pod->route, fresh.name, first_mtu(nic), wanted, err);
		rc = rc ?: link_get_named(nic->pod->route, fresh.name, ret, err);
	}
	if (rc < 0)
		return rc;
	nic->state.bond_index = ret->index;
	rc = nic_save_state(nic, err);
	return rc ?: text_equal(ret->name, fresh.name);
}

int pod_bond_remove(const struct claimed_nic *nic, const struct netns *pod, struct error *err)
{
	struct link bond;
	int rc = layers_is_first_port(nic->settings) ? find(nic, pod, &bond, err) : -ENODEV;

	rc = rc ?: link_delete(pod->route, bond.index, err);
	return rc < 0 && rc != -ENODEV ? error_wrap(err, rc, "delete its bond") : 0;
}
