/* nic_restore(). Each step looks at the device as it is, and not at how far an earlier call got, which is
 * what lets any of them be repeated. */
#include "nic/restore.h"

#include "base/log.h"
#include "base/text.h"
#include "netlink/link_use.h"
#include "nic/binding.h"
#include "nic/find_link.h"
#include "nic/link_snapshot.h"
#include "nic/pod_bond.h"
#include "nic/pod_lease.h"
#include "nic/pod_link.h"
#include "nic/rdma_move.h"
#include "nic/traffic_class.h"
#include "nic/vf.h"
#include "nic/vf_mac.h"

struct restoration {
	struct claimed_nic *nic;
	struct nic_rdma rdma; /* as they were before the first step */
	struct rdma_mover mover;
	unsigned parts; /* a set of enum undo */
};

#define RESTORATION(of)                                                                                      \
	{                                                                                                    \
		(of), NIC_RDMA_EMPTY, RDMA_MOVER_CLOSED, 0                                                   \
	}

static void restoration_close(struct restoration *work)
{
	nic_rdma_clear(&work->rdma);
	rdma_mover_close(&work->mover);
}

static int mark_unfinished(struct claimed_nic *nic, struct error *err)
{
	return attach_state_mark_unfinished(nic->record, nic->device, &nic->state, err);
}

static int find_rdma(struct restoration *work, struct error *err)
{
	if (!work->nic->mode->owns)
		return 0;

	int rc = nic_rdma_find(work->nic, &work->rdma, err);
	return rc ?: rdma_mover_open(&work->mover, &work->rdma, err);
}

/* No device leads to a child link, so only its name, kind and address together tell it. */
static int search_child(const struct claimed_nic *nic, const struct netns *pod, struct link *ret,
			struct error *err)
{
	int rc = link_get_named(pod->route, nic->settings->interface.name, ret, err);

	if (rc == 0 && !(text_equal(ret->kind, nic->state.kind) && text_equal(ret->mac, nic->state.seen.mac)))
		return error_set(err, -ENODEV, "its link is not in the pod");
	return rc;
}

static int take_link_out(struct restoration *work, const struct netns *pod, struct error *err)
{
	const struct claimed_nic *nic = work->nic;
	struct link link;
	int rc = pod_lease_end(nic, pod, err);

	rc = rc ?: pod_link_remove_rules(nic->state.rules, pod, err);
	rc = rc ?: pod_bond_remove(nic, pod, err);
	rc = rc ?: nic_find_attached(nic, pod, &link, err);
	/* A link that has been to another namespace and back may have another index. */
	if (rc == -ENODEV && nic->state.index)
		rc = (nic->mode->link == LINK_CHILD ? search_child : nic_search_pod)(nic, pod, &link, err);
	if (rc < 0)
		return rc == -ENODEV ? pod_link_delete_stray(nic, false, err) : rc;
	rc = rdma_end_software(&work->mover, nic, &work->rdma, pod, err);
	return rc ?: pod_link_remove(nic, pod, &link, err);
}

/* Takes everything out of the pod and lets its namespace go. If that is dead, the kernel has done so. */
static int take_back(struct restoration *work, struct error *err)
{
	const struct claimed_nic *nic = work->nic;
	AUTO(drop_netns) struct netns *pod = NULL;
	int rc = nic_open_pin(nic, &pod, err);

	if (rc == 0 && !pod)
		rc = pod_link_delete_stray(nic, true, err);
	if (rc == 0 && pod && nic->mode->link != LINK_NOT_GIVEN)
		rc = take_link_out(work, pod, err);
	if (rc == 0 && pod)
		rc = rdma_leave_pod(&work->mover, nic, &work->rdma, pod, err);
	rdma_mover_unlock(&work->mover);
	return rc ?: nic_unpin(nic, err);
}

/* A set of enum undo. */
static unsigned changed_by_hook(const struct claimed_nic *nic)
{
	/* An IPoIB link is made anew when its RDMA device moves. */
	bool remade = nic->state.rdma_moved && nic->original->link.other_type;

	return nic->state.begun ? nic->mode->undo_attached | (remade ? UNDO_LINK : 0) : 0;
}

/* The host may have begun to use a link that no container ever had. Then only the MAC is not its own. */
static int put_back(const struct claimed_nic *nic, const struct link *link, const char *mac,
		    struct error *err)
{
	/* VFs come in numbers, so they take turns instead. */
	struct patience *patience = nic->device->facts.type == SYSFS_VF ? NULL : nic->patience;
	const struct link_snapshot snapshot = { .route = nic->host->route,
						.patience = patience,
						.saved = nic->original->snapshot,
						.state_dir = nic->record->state_dir };
	struct link_use use = { 0 };
	int rc = nic->state.begun || nic->device->take_from_host || !link->up
			 ? 0
			 : link_use_get(snapshot.route, link->name, &use, err);

	if (rc < 0 || !use.used)
		return rc ?: link_snapshot_restore(&snapshot, link->index, mac, err);
	log_warn("%s is left as it is, since the host has begun to use it: it %s", link->name, use.reason);
	return nic_given_mac(nic) ? link_give_mac(snapshot.route, link->index, mac, NULL, err) : 0;
}

int nic_restore_link(struct nic_work *work, struct error *err)
{
	const char *name = work->nic->original->link.name;
	int rc = name ? nic_work_find_link(work, err) : -ENOENT;

	rc = rc ?: put_back(work->nic, &work->link, work->mac, err);
	/* iavf will not come up, or take a MAC, until it has come out of a reset. */
	if (rc == -EAGAIN)
		rc = -EINPROGRESS;
	return rc < 0 && work->link.index ? error_wrap(err, rc, "restore %s", name) : rc == -ENOENT ? 0 : rc;
}

static bool is_due(const struct nic_work *work, enum undo part)
{
	return ((const struct restoration *)work->context)->parts & part;
}

static int await_rdma(struct nic_work *work, struct error *err)
{
	return rdma_check_returned(&((struct restoration *)work->context)->mover, work->nic, err);
}

static int unpin_mac(struct nic_work *work, struct error *err)
{
	return is_due(work, UNDO_VF) ? nic_vf_unpin_mac(work, err) : 0;
}

/* A driver reads its GUID and its MAC as it starts, and iavf pauses if its PF resets it meanwhile. */
static int restore_for_driver(struct nic_work *work, struct error *err)
{
	return is_due(work, UNDO_DRIVER) ? nic_vf_restore_for_driver(work, err) : 0;
}

static int restore_driver(struct nic_work *work, struct error *err)
{
	return is_due(work, UNDO_DRIVER) ? binding_restore(work, err) : 0;
}

static int await_link(struct nic_work *work, struct error *err)
{
	struct restoration *restoration = work->context;
	const char *name = work->nic->original->link.name;
	int rc = name && is_due(work, UNDO_LINK) ? nic_work_find_link(work, err) : -ENOENT;

	if (rc == -EINPROGRESS)
		return error_wrap(err, rc, "%s has not come back from the pod's network namespace yet", name);
	if (rc != -ENOENT)
		return rc;
	if (name && is_due(work, UNDO_LINK))
		log_warn("nothing to restore: %s", err->text);
	restoration->parts &= ~UNDO_LINK;
	return 0;
}

/* The link's own MAC goes back while the VF is still as trusted as when the workload changed it, and
 * before the PF's, which on some NICs follows it. If that fails, the PF's is set all the same. */
static int offer_mac(struct nic_work *work, struct error *err)
{
	return is_due(work, UNDO_LINK) ? vf_mac_offer_original(work, err) : 0;
}

static int restore_vf(struct nic_work *work, struct error *err)
{
	return is_due(work, UNDO_VF) ? nic_vf_restore(work, err) : 0;
}

static int restore_mac(struct nic_work *work, struct error *err)
{
	int rc = is_due(work, UNDO_LINK) && work->nic->original->vf ? vf_mac_set(work, err) : 0;

	return rc < 0 ? error_wrap(err, rc, "restore %s", work->nic->original->link.name) : 0;
}

static int restore_link(struct nic_work *work, struct error *err)
{
	struct restoration *restoration = work->context;

	if (!is_due(work, UNDO_LINK))
		return 0;

	int rc = nic_restore_link(work, err);
	rc = rc ?: rdma_enter_host(&restoration->mover, work->nic, &restoration->rdma, err);
	rdma_mover_unlock(&restoration->mover);
	return rc;
}

/* On some NICs, setting the link's MAC has changed the PF's entry for the VF once more. */
static int restore_vf_again(struct nic_work *work, struct error *err)
{
	return work->mac_set ? nic_vf_restore(work, err) : 0;
}

int nic_detach(struct claimed_nic *nic, struct error *err)
{
	static nic_step *const steps[] = { await_rdma, await_link, restore_mac, restore_link, NULL };
	AUTO(restoration_close) struct restoration restoration = RESTORATION(nic);
	struct nic_work work = { nic, &restoration, .mac = nic_prepared_mac(nic) };
	/* The hook checks an early link before it builds on it, and needs the state's path to find it. */
	int rc = nic->state.early ? 0 : mark_unfinished(nic, err);

	rc = rc ?: find_rdma(&restoration, err);
	restoration.parts = changed_by_hook(nic);
	/* What a CNI plugin has put in a pod is that plugin's to take out, until unprepare. */
	if (nic->mode->link == LINK_FROM_CNI) {
		rc = rc ?: nic_unpin(nic, err);
	} else {
		rc = rc ?: take_back(&restoration, err);
		rc = rc ?: nic_work_one(&work, steps, err);
	}
	return rc ?: attach_state_remove(nic->record, nic->device, &nic->state, err);
}

/* Returns 1 if there is more to do, 0 if not, or a negative errno. */
static int start(struct restoration *work, struct netns **host, struct error *err)
{
	struct claimed_nic *nic = work->nic;
	int rc = nic_load_state(nic, err);

	if (nic->mode->owns)
		work->parts = nic->mode->undo | nic_changed_by_prepare(nic) | changed_by_hook(nic);
	if (rc < 0 || !(work->parts || nic->state.begun || nic_may_be_pinned(nic)))
		return rc;
	rc = *host ? 0 : netns_open(NULL, host, err);
	nic->host = *host;
	rc = rc ?: mark_unfinished(nic, err);
	rc = rc ?: find_rdma(work, err);
	rc = rc ?: take_back(work, err);
	return rc ?: 1;
}

static int restore_traffic_class(struct nic_work *work, struct error *err)
{
	return traffic_class_restore(work->nic, err);
}

static int forget(struct nic_work *work, struct error *err)
{
	return attach_state_remove(work->nic->record, work->nic->device, &work->nic->state, err);
}

static int stays_held(const struct claimed_nic *nic, int rc, const struct error *cause, struct error *err)
{
	return error_set(err, rc, "device %s stays held, since it could not be restored: %s",
			 nic->device->offer, cause->text);
}

int nic_restore(const struct record *record, struct error *err)
{
	static nic_step *const steps[] = {
		await_rdma,    unpin_mac,    restore_for_driver, restore_driver,
		binding_await, await_link,   offer_mac,          restore_vf,
		restore_mac,   restore_link, restore_vf_again,   restore_traffic_class,
		forget,        NULL,
	};
	AUTO(drop_netns) struct netns *host = NULL;
	AUTO_FREE struct claimed_nic *nics = xcalloc(record->device_count + 1, sizeof(*nics));
	AUTO_FREE struct restoration *restorations = xcalloc(record->device_count + 1, sizeof(*restorations));
	AUTO_FREE struct nic_work *works = NULL;
	struct patience patience = { 0 };
	size_t count = 0;
	const char *boot_id;
	int result = record_boot_id(&boot_id, err); /* Not knowing the boot must not pass for another boot. */

	if (result < 0)
		return result;
	for (size_t i = record->device_count; i-- > 0;) {
		struct claimed_nic *nic = &nics[i];
		struct error cause;

		*nic = nic_of(record, &record->devices[i], NULL);
		nic->patience = &patience;
		restorations[i] = (struct restoration)RESTORATION(nic);

		int rc = record_is_of_this_boot(record) ? start(&restorations[i], &host, &cause)
							: nic_unpin(nic, &cause);
		rc = rc ?: attach_state_remove(record, nic->device, &nic->state, &cause);
		if (rc < 0)
			result = stays_held(nic, rc, &cause, err);
		if (rc > 0)
			*APPEND(works, count) =
				(struct nic_work){ nic, &restorations[i], .mac = nic->original->link.mac };
	}

	const struct nic_work *failed = nic_work_all(works, count, steps, false);
	if (failed)
		result = stays_held(failed->nic, failed->rc, &failed->err, err);
	for (size_t i = 0; i < record->device_count; i++) {
		restoration_close(&restorations[i]);
		nic_close(&nics[i]);
	}
	return result;
}
