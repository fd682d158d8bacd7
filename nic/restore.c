/* nic_restore(). Each step looks at the device as it is, and not at how far an earlier call got, which is
 * what lets any of them be repeated. */
#include "nic/restore.h"

#include "base/log.h"
#include "base/text.h"
#include "netlink/link_use.h"
#include "nic/binding.h"
#include "nic/find_link.h"
#include "nic/link_snapshot.h"
#include "nic/pod_link.h"
#include "nic/rdma_move.h"
#include "nic/vf.h"

struct restoration {
	struct claimed_nic *nic;
	struct nic_rdma rdma; /* as they were before the first step */
	struct rdma_mover mover;
};

#define RESTORATION(of)                                                                                      \
	{                                                                                                    \
		(of), NIC_RDMA_EMPTY, RDMA_MOVER_CLOSED                                                      \
	}

static void restoration_close(struct restoration *work)
{
	nic_rdma_clear(&work->rdma);
	rdma_mover_close(&work->mover);
}

static int begin(struct restoration *work, struct error *err)
{
	struct claimed_nic *nic = work->nic;
	int rc = attach_state_mark_unfinished(nic->record, nic->device, &nic->state, err);

	if (rc < 0 || !nic->mode->owns)
		return rc;
	rc = nic_rdma_find(nic, &work->rdma, err);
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
	int rc = pod_link_remove_rules(nic, pod, err);

	rc = rc ?: nic_find_attached(nic, pod, &link, err);
	/* A link that has been to another namespace and back may have another index. */
	if (rc == -ENODEV && nic->state.index)
		rc = (nic->mode->link == LINK_CHILD ? search_child : nic_search_pod)(nic, pod, &link, err);
	if (rc < 0)
		return rc == -ENODEV ? 0 : rc;
	rc = rdma_end_software(&work->mover, nic, &work->rdma, pod, err);
	return rc ?: pod_link_remove(nic, pod, &link, err);
}

/* Takes everything out of the pod and lets its namespace go. If that is dead, the kernel has done so. */
static int take_back(struct restoration *work, struct error *err)
{
	const struct claimed_nic *nic = work->nic;
	AUTO(drop_netns) struct netns *pod = NULL;
	int rc = nic_open_pin(nic, &pod, err);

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
	const struct link_snapshot snapshot = { .route = nic->host->route,
						.saved = nic->original->snapshot,
						.state_dir = nic->record->state_dir };
	struct link_use use = { 0 };
	int rc = nic->state.begun || nic->device->take_from_host || !link->up
			 ? 0
			 : link_use_get(snapshot.route, link->name, &use, err);

	if (rc < 0 || !use.used)
		return rc ?: link_snapshot_restore(&snapshot, link->index, mac, err);
	log_warn("%s is left as it is, since the host has begun to use it: it %s", link->name, use.reason);
	return nic->settings->vf.mac ? link_set_mac(snapshot.route, link->index, mac, err) : 0;
}

static int restore_link(struct restoration *work, const char *mac, struct error *err)
{
	const struct claimed_nic *nic = work->nic;
	const char *name = nic->original->link.name;
	struct link link;

	if (!name)
		return 0;

	int rc = nic_await_link(nic, &link, err);
	if (rc == -ENOENT) {
		log_warn("nothing to restore: %s", err->text);
		return 0;
	}
	if (rc == -ENODEV)
		return error_wrap(err, rc, "%s has not come back from the pod's network namespace yet", name);
	rc = rc ?: put_back(nic, &link, mac, err);
	if (rc < 0)
		return error_wrap(err, rc, "restore %s", name);
	rc = rdma_enter_host(&work->mover, nic, &work->rdma, err);
	rdma_mover_unlock(&work->mover);
	return rc;
}

int nic_detach(struct claimed_nic *nic, struct error *err)
{
	AUTO(restoration_close) struct restoration work = RESTORATION(nic);
	int rc = begin(&work, err);

	/* What a CNI plugin has put in a pod is that plugin's to take out, until unprepare. */
	rc = rc ?: nic->mode->link == LINK_FROM_CNI ? nic_unpin(nic, err) : take_back(&work, err);
	if (rc == 0 && changed_by_hook(nic) & UNDO_LINK)
		rc = restore_link(&work, nic_prepared_mac(nic), err);
	return rc ?: attach_state_remove(nic->record, nic->device, &nic->state, err);
}

/* The link's own MAC goes back while the VF is still as trusted as when the workload changed it, and
 * before the PF's, which on some NICs follows it. If that fails, the PF's is set all the same. */
void nic_offer_original_mac(const struct claimed_nic *nic)
{
	const char *mac = nic->original->link.mac;
	struct error ignored;
	struct link link;

	if (mac && nic->original->vf && nic_find_link(nic, &link, &ignored) == 0 &&
	    !text_equal(link.mac, mac))
		link_set_address(nic->host->route, link.index, mac, &ignored);
}

static int restore_parts(struct restoration *work, unsigned parts, struct error *err)
{
	const struct claimed_nic *nic = work->nic;
	/* A driver reads the GUID as it binds, so that goes back first. It may also choose a new MAC then. */
	int rc = nic->settings->vf.guid ? nic_vf_restore(nic, err) : 0;

	if (rc == 0 && parts & UNDO_DRIVER)
		rc = binding_restore(nic, err);
	if (rc == 0 && parts & UNDO_LINK)
		nic_offer_original_mac(nic);
	if (rc == 0 && parts & UNDO_VF)
		rc = nic_vf_restore(nic, err);
	if (rc < 0 || !(parts & UNDO_LINK))
		return rc;
	rc = restore_link(work, nic->original->link.mac, err);
	/* On some NICs, setting the link's MAC has changed the PF's entry for the VF once more. */
	return rc ?: nic_vf_restore(nic, err);
}

static int restore(struct claimed_nic *nic, struct netns **host, struct error *err)
{
	AUTO(restoration_close) struct restoration work = RESTORATION(nic);
	int rc = nic_load_state(nic, err);
	unsigned parts = nic->mode->owns ? nic->mode->undo | nic->settings->undo | changed_by_hook(nic) : 0;

	if (rc < 0 || !(parts || nic->state.begun || nic_may_be_pinned(nic)))
		return rc;
	rc = *host ? 0 : netns_open(NULL, host, err);
	nic->host = *host;
	rc = rc ?: begin(&work, err);
	rc = rc ?: take_back(&work, err);
	return rc ?: restore_parts(&work, parts, err);
}

int nic_restore(const struct record *record, struct error *err)
{
	AUTO(drop_netns) struct netns *host = NULL;
	struct patience patience = { 0 };
	const char *boot_id;
	int result = record_boot_id(&boot_id, err); /* Not knowing the boot must not pass for another boot. */

	if (result < 0)
		return result;
	for (size_t i = record->device_count; i-- > 0;) {
		AUTO(nic_close) struct claimed_nic nic = nic_of(record, &record->devices[i], NULL);
		struct error cause;

		nic.patience = &patience;

		int rc = record_is_of_this_boot(record) ? restore(&nic, &host, &cause)
							: nic_unpin(&nic, &cause);
		rc = rc ?: attach_state_remove(record, nic.device, &nic.state, &cause);
		if (rc < 0)
			result =
				error_set(err, rc, "device %s stays held, since it could not be restored: %s",
					  nic.device->offer, cause.text);
	}
	return result;
}
