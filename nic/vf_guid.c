#include "nic/vf_guid.h"

#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "nic/find_link.h"
#include "nic/vf.h"
#include "sysfs/guids.h"

static int read_guids(const struct claimed_nic *nic, struct sysfs_guids *ret, struct error *err)
{
	return sysfs_guids_read(nic->record->host.sysfs_root, nic->device->id, ret, err);
}

static bool lacks_guid(const struct sysfs_guids *guids)
{
	return guid_is_unset(*guids->port.text ? guids->port.text : guids->node.text);
}

static int go_without(const struct claimed_nic *nic, const char *reason)
{
	log_warn("%s has no node GUID, so rdma_cm will not work on it, and %s", nic->device->offer, reason);
	return 0;
}

static int inspect_roce(const struct claimed_nic *nic, struct nic_original *original, struct error *err)
{
	if (!original->vf || !original->link.mac)
		return go_without(nic, "its PF cannot be asked to give it one");

	int rc = nic->device->take_from_host && !nic->mode->link_leaves_host ? nic_link_is_used(nic, err) : 0;
	if (rc != 0)
		return rc < 0 ? rc
			      : go_without(nic, "giving it one would cut off the host, which uses its link");
	nic_vf_choose_mac(nic, original);
	original->lacked_guid = true;
	return 0;
}

static int inspect_infiniband(const struct claimed_nic *nic, struct nic_original *original, struct error *err)
{
	const char *waiting = json_text_at(original->vf, "guid");

	/* A CNI plugin may bring one. */
	if (nic->settings->vf.guid || nic->mode->link == LINK_FROM_CNI)
		return 0;
	if (!waiting || guid_is_unset(waiting))
		return error_set(
			err, -EADDRNOTAVAIL,
			"it has no GUID, so it cannot join the InfiniBand fabric; set vf.guid, or let "
			"pf.numVfs make the VFs, or give it one with `ip link set PF vf N node_guid "
			"GUID port_guid GUID`");
	original->lacked_guid = !nic->mode->binds_vfio;
	return 0;
}

int vf_guid_inspect(const struct claimed_nic *nic, const struct sysfs_device *device,
		    struct nic_original *original, struct error *err)
{
	struct sysfs_guids guids;

	if (device->type != SYSFS_VF || !device->rdma_count || device->rdma[0].parent)
		return 0;

	int rc = read_guids(nic, &guids, err);
	if (rc < 0)
		return rc;
	if (!*guids.rdma)
		return error_set(err, -EINPROGRESS, "its RDMA device is being renamed or made again");
	if (!*guids.port.text)
		return lacks_guid(&guids) && !nic->mode->binds_vfio && !nic->settings->rdma.no_verbs
			       ? inspect_roce(nic, original, err)
			       : 0;
	original->node_guid = *guids.node.text ? xstrdup(guids.node.text) : NULL;
	original->port_guid = xstrdup(guids.port.text);
	return lacks_guid(&guids) ? inspect_infiniband(nic, original, err) : 0;
}

/* A GUID that no claim asked for is no reason to cut off the host, should that have begun to use the link. */
static int unless_used(const struct claimed_nic *nic, struct error *err)
{
	int rc = nic_link_is_used(nic, err);

	return rc < 0 ? rc : !rc;
}

int vf_guid_is_due(const struct claimed_nic *nic, bool when_unseen, struct error *err)
{
	const char *guid = nic->settings->vf.guid;
	struct sysfs_guids now;

	if (!(guid || nic->original->lacked_guid) || !text_starts_with(nic->device->id, SYSFS_PCI))
		return 0;

	int rc = read_guids(nic, &now, err);
	if (rc < 0 || !*now.rdma)
		return rc ?: when_unseen;
	if (guid)
		return !text_equal(now.node.text, guid) || !text_equal(now.port.text, guid);
	if (!lacks_guid(&now))
		return 0;
	return nic->device->take_from_host && nic->mode->link_leaves_host ? 1 : unless_used(nic, err);
}

int vf_guid_lingers(const struct claimed_nic *nic, struct error *err)
{
	const struct nic_original *original = nic->original;
	const char *guid = nic->settings->vf.guid, *mac = nic_given_mac(nic);
	bool derived = original->lacked_guid && mac && !text_equal(mac, json_text_at(original->vf, "mac"));
	struct sysfs_guids now;

	if (!(guid || derived) || !text_starts_with(nic->device->id, SYSFS_PCI))
		return 0;

	int rc = read_guids(nic, &now, err);
	if (rc < 0 || !*now.rdma)
		return rc ?: guid != NULL;
	if (guid)
		return text_equal(now.node.text, guid) || text_equal(now.port.text, guid);
	return lacks_guid(&now) ? 0 : unless_used(nic, err);
}
