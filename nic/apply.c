/* nic_apply(). Like those of nic_restore(), each step can be repeated. */
#include "nic/apply.h"

#include "netlink/link.h"
#include "nic/binding.h"
#include "nic/find_link.h"
#include "nic/restore.h"
#include "nic/traffic_class.h"
#include "nic/vf.h"
#include "nic/vf_mac.h"

/* A hook that was killed may have left the device where it cannot be described. */
static int detach(struct nic_work *work, struct error *err)
{
	work->link.index = 0;
	return work->nic->state.begun ? nic_detach(work->nic, err) : 0;
}

/* After an unprepare that was cut short, the host's driver may have chosen another than the pod is told. */
static int keep_original_mac(struct nic_work *work, struct error *err)
{
	if (!work->nic->mode->binds_vfio || work->mac)
		return 0;

	int rc = vf_mac_offer_original(work, err);
	return rc ?: nic_vf_restore_mac(work, err);
}

/* A repeated prepare, after the CNI plugin took the link. Binding the driver anew would destroy that. */
static int stop_if_cni_has_link(struct nic_work *work, struct error *err)
{
	int rc = nic_cni_has_link(work->nic, err);

	return rc > 0 ? WORK_DONE : rc;
}

/* The PF's MAC for a VF is not yet its link's, and with the two apart spoof checking drops every packet. */
static int set_link_mac(struct nic_work *work, struct error *err)
{
	if (!work->mac || work->nic->mode->binds_vfio || !work->nic->original->link.name)
		return 0;

	int rc = vf_mac_set(work, err);
	return rc < 0 ? error_wrap(err, rc, "vf.mac") : 0;
}

/* No claim has asked for this new link, so it is made to be like the old one. */
static int renew_link(struct nic_work *work, struct error *err)
{
	return work->rebound && work->nic->original->lacked_guid ? nic_restore_link(work, err) : 0;
}

/* A CNI plugin takes the link as it finds it. */
static int set_mtu_for_cni(struct nic_work *work, struct error *err)
{
	const struct claimed_nic *nic = work->nic;
	int mtu = nic->settings->interface.mtu;

	if (nic->mode->link != LINK_FROM_CNI || mtu < 0 || !nic->original->link.name)
		return 0;

	int rc = nic_work_find_link(work, err);
	rc = rc ?: link_set_mtu(nic->host->route, work->link.index, mtu, err);
	return rc < 0 ? error_wrap(err, rc, "interface.mtu") : 0;
}

/* A CNI plugin may move the RDMA device before the hook runs. */
static int set_class(struct nic_work *work, struct error *err)
{
	AUTO(nic_rdma_clear) struct nic_rdma rdma = NIC_RDMA_EMPTY;

	if (!(nic_changed_by_prepare(work->nic) & UNDO_CLASS))
		return 0;

	int rc = nic_rdma_find(work->nic, &rdma, err);
	return rc ?: traffic_class_before_move(work->nic, &rdma, err);
}

static int mend_if_in_pod(struct nic_work *work, struct error *err)
{
	/* By now the settings of a CNI plugin lie over prepare's. */
	if (!work->nic->mode->owns || work->nic->mode->link == LINK_FROM_CNI)
		return WORK_DONE;
	work->mac = nic_given_mac(work->nic);
	if (!work->nic->state.begun)
		return 0;

	int rc = (work->nic->state.early ? nic_vf_apply : nic_vf_mend)(work, err);
	return rc ?: WORK_DONE;
}

const struct nic_work *nic_apply_again(struct nic_work *works, size_t count)
{
	static nic_step *const steps[] = {
		mend_if_in_pod, nic_vf_apply, binding_apply_again, binding_await, set_link_mac,
		renew_link,     NULL,
	};

	return nic_work_all(works, count, steps, true);
}

/* The PF's settings come early: an unprepare that was cut short may have undone them, and the link may refuse
 * a MAC that its PF does not have. */
static nic_step *const prepare_steps[] = {
	vf_mac_learn_origin,  nic_vf_apply,    detach,        keep_original_mac,
	stop_if_cni_has_link, binding_apply,   binding_await, set_link_mac,
	renew_link,           set_mtu_for_cni, set_class,     NULL,
};

/* Returns 1 or 0, or a negative errno. */
static int needs_steps(struct claimed_nic *nic, bool only_interrupted, struct error *err)
{
	bool changes = !only_interrupted && (nic->mode->binds_vfio || nic_changed_by_prepare(nic));
	int rc = nic->mode->owns ? nic_load_state(nic, err) : 0;

	if (rc < 0 || !nic->mode->owns)
		return rc;
	return nic->state.begun ? attach_state_is_interrupted(&nic->state) : changes;
}

/* writable is the record again, or NULL to do only what undoes an interrupted attach. */
static int apply_all(const struct record *record, struct record *writable, struct patience *patience,
		     struct error *err)
{
	AUTO(drop_netns) struct netns *host = NULL;
	AUTO_FREE struct claimed_nic *nics = xcalloc(record->device_count + 1, sizeof(*nics));
	AUTO_FREE struct nic_work *works = NULL;
	const struct record_device *culprit = NULL;
	size_t opened = 0, count = 0;
	int rc = 0;

	while (rc >= 0 && opened < record->device_count) {
		struct claimed_nic *nic = &nics[opened];

		culprit = &record->devices[opened++];
		*nic = nic_of(record, culprit, NULL);
		rc = needs_steps(nic, !writable, err);
		if (rc <= 0)
			continue;
		rc = host ? 0 : netns_open(NULL, &host, err);
		nic->host = host;
		nic->patience = patience;
		*APPEND(works, count) = (struct nic_work){ nic, writable, .mac = nic_given_mac(nic) };
	}

	const struct nic_work *failed = rc < 0 ? NULL : nic_work_all(works, count, prepare_steps, true);
	if (failed) {
		culprit = failed->nic->device;
		rc = error_set(err, failed->rc, "%s", failed->err.text);
	}
	while (opened > 0)
		nic_close(&nics[--opened]);
	if (rc < 0 && !writable)
		return error_wrap(err, rc, "undo the interrupted attach of %s", culprit->offer);
	return rc < 0 ? error_wrap(err, rc, "device %s", culprit->offer) : 0;
}

int nic_apply_within(struct record *record, struct patience *patience, struct error *err)
{
	return apply_all(record, record, patience, err);
}

int nic_apply(struct record *record, struct error *err)
{
	return nic_apply_within(record, &(struct patience){ 0 }, err);
}

int nic_undo_interrupted(const struct record *record, struct patience *patience, struct error *err)
{
	return apply_all(record, NULL, patience, err);
}
