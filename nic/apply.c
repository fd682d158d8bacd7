/* nic_apply(). Like those of nic_restore(), each step can be repeated. */
#include "nic/apply.h"

#include "nic/binding.h"
#include "nic/find_link.h"
#include "nic/link_snapshot.h"
#include "nic/restore.h"
#include "nic/vf.h"

/* The PF's MAC for a VF is not yet its link's, and with the two apart spoof checking drops every packet. */
static int apply_link_mac(const struct claimed_nic *nic, struct error *err)
{
	const char *mac = nic->settings->vf.mac;
	struct link link;

	if (!mac || nic->mode->binds_vfio || !nic->original->link.name)
		return 0;

	int rc = nic_await_link(nic, &link, err);
	rc = rc ?: link_set_mac(nic->host->route, link.index, mac, err);
	return rc < 0 ? error_wrap(err, rc, "vf.mac") : 0;
}

/* After an unprepare that was cut short, the host's driver may have chosen another than the pod is told. */
static int keep_original_mac(const struct claimed_nic *nic, struct error *err)
{
	if (!nic->mode->binds_vfio || nic->settings->vf.mac)
		return 0;
	nic_offer_original_mac(nic);
	return nic_vf_restore_mac(nic, err);
}

static int apply(struct claimed_nic *nic, struct error *err)
{
	/* The PF's settings come first: an unprepare that was cut short may have undone them, and the link
	 * may refuse a MAC that its PF does not have. */
	int rc = nic_vf_apply(nic, err);

	/* A hook that was killed may have left the device where it cannot be described. */
	if (rc == 0 && nic->state.begun)
		rc = nic_detach(nic, err);
	rc = rc ?: keep_original_mac(nic, err);
	/* A repeated prepare, after the CNI plugin took the link. Binding the driver anew would destroy that.
	 */
	rc = rc ?: nic_cni_has_link(nic, err);
	if (rc != 0)
		return rc < 0 ? rc : 0;
	rc = binding_apply(nic, err);
	return rc ?: apply_link_mac(nic, err);
}

static bool lacks_guid(const struct claimed_nic *nic)
{
	struct error ignored;
	struct link link;

	return nic->settings->vf.guid && nic_find_link(nic, &link, &ignored) == 0 &&
	       !nic_gives_address(nic, link.mac);
}

int nic_apply_again(const struct claimed_nic *nic, bool in_pod, struct error *err)
{
	/* By now the settings of a CNI plugin lie over prepare's. */
	if (!nic->mode->owns || nic->mode->link == LINK_FROM_CNI)
		return 0;
	if (in_pod)
		return nic_vf_mend(nic, err);

	int rc = nic_vf_apply(nic, err);
	if (rc == 0 && (nic->mode->binds_vfio || lacks_guid(nic)))
		rc = binding_apply(nic, err);
	return rc ?: apply_link_mac(nic, err);
}

static int apply_all(const struct record *record, bool only_interrupted, struct error *err)
{
	AUTO(drop_netns) struct netns *host = NULL;
	struct patience patience = { 0 };

	for (size_t i = 0; i < record->device_count; i++) {
		AUTO(nic_close) struct claimed_nic nic = nic_of(record, &record->devices[i], NULL);
		bool changes = !only_interrupted && (nic.mode->binds_vfio || nic.settings->undo);
		int rc = nic.mode->owns ? nic_load_state(&nic, err) : 0;

		if (rc == 0 && (!nic.mode->owns || nic.state.finished || !(changes || nic.state.begun)))
			continue;
		if (rc == 0 && !host)
			rc = netns_open(NULL, &host, err);
		nic.host = host;
		nic.patience = &patience;
		rc = rc ?: apply(&nic, err);
		if (rc < 0 && only_interrupted)
			return error_wrap(err, rc, "undo the interrupted attach of %s", nic.device->offer);
		if (rc < 0)
			return error_wrap(err, rc, "device %s", nic.device->offer);
	}
	return 0;
}

int nic_apply(const struct record *record, struct error *err)
{
	return apply_all(record, false, err);
}

int nic_undo_interrupted(const struct record *record, struct error *err)
{
	return apply_all(record, true, err);
}
