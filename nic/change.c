/* nic_apply() and nic_restore(). Each step looks at the device as it is, and not at how far an earlier call
 * got, which is what lets any of them be repeated. */
#include "nic/change.h"

#include "base/log.h"
#include "netlink/link.h"
#include "nic/binding.h"
#include "nic/link_snapshot.h"
#include "nic/nic.h"
#include "nic/pod_link.h"
#include "nic/rdma.h"
#include "nic/vf.h"

static int empty_pod(const struct job *job, struct nic_rdma *rdma, const struct netns *pod, struct error *err)
{
	json_auto_t *link = NULL;
	int rc = 0;

	if (job->way != WAY_NODES) {
		rc = pod_link_find(job, pod, &link, err);
		if (rc == 0)
			rc = nic_rdma_end_software(job, rdma, pod, err);
		if (rc == 0 || rc == -ENODEV)
			rc = pod_link_remove(job, pod, err);
	}
	return rc < 0 ? rc : nic_rdma_leave_pod(job, rdma, pod, err);
}

/* Takes everything out of the pod and lets its namespace go. If that is dead, the kernel has done so. */
static int take_back(const struct job *job, struct nic_rdma *rdma, struct error *err)
{
	AUTO(drop_netns) struct netns *pod = NULL;
	int rc = job_open_pin(job, &pod, err);

	if (rc == 0 && pod)
		rc = empty_pod(job, rdma, pod, err);
	nic_rdma_unlock(rdma); /* Others must not wait while this link is being restored. */
	return rc < 0 ? rc : job_unpin(job, err);
}

static bool hook_changed_link(const struct job *job)
{
	/* An IPoIB link is made anew when its RDMA device moves. */
	bool remade = json_true_at(job->note, "rdmaMoved") && json_at(job->device->found, "link.type");

	return job->owner && job->note && (job->way == WAY_MOVE || job->way == WAY_CHILD || remade);
}

static int host_link_restore(const struct job *job, const char *mac, struct error *err)
{
	const struct link_snapshot snapshot = { job->host->route, job->device->found };
	const char *name = json_text_at(job->device->found, "link.name");
	json_auto_t *link = NULL;

	if (!name)
		return 0;

	int rc = job_find_link(job, LINK_PATIENCE, &link, err);
	if (rc == -ENOENT) {
		log_warn("nothing to restore: %s", err->text);
		return 0;
	}
	if (rc == -ENODEV)
		return error_wrap(err, rc, "%s has not come back from the pod's network namespace yet", name);
	rc = rc ?: link_snapshot_restore(&snapshot, link_index(link), mac, err);
	return rc < 0 ? error_wrap(err, rc, "restore %s", name) : 0;
}

static int restore_link(const struct job *job, struct nic_rdma *rdma, const char *mac, struct error *err)
{
	int rc = host_link_restore(job, mac, err);

	return rc < 0 ? rc : nic_rdma_enter_host(job, rdma, err);
}

int change_detach(struct job *job, struct error *err)
{
	const char *mac = json_text_at(job->vf, "mac") ?: json_text_at(job->device->found, "link.mac");
	AUTO(nic_rdma_close) struct nic_rdma rdma = NIC_RDMA_CLOSED;
	int rc = job_mark_unfinished(job, err) ?: nic_rdma_open(job, &rdma, err);

	if (rc == 0)
		rc = job->way == WAY_CNI ? job_unpin(job, err) : take_back(job, &rdma, err);
	if (rc == 0 && hook_changed_link(job))
		rc = restore_link(job, &rdma, mac, err);
	return rc < 0 ? rc : job_remove_note(job, err);
}

/* The PF's MAC for a VF is not yet its link's, and with the two apart spoof checking drops every packet. */
static int apply_link_mac(const struct job *job, struct error *err)
{
	const char *mac = json_text_at(job->vf, "mac");
	json_auto_t *link = NULL;

	if (!mac || job->vfio || !json_at(job->device->found, "link"))
		return 0;

	int rc = job_find_link(job, job->way == WAY_CNI ? 0 : LINK_PATIENCE, &link, err);
	if (rc == -ENODEV && job->way == WAY_CNI)
		return 0; /* A repeated prepare, after the CNI plugin took it. */
	if (rc == 0)
		rc = link_set_mac(job->host->route, link_index(link), mac, err);
	return rc < 0 ? error_wrap(err, rc, "vf.mac") : 0;
}

/* The link's own MAC goes back while the VF is still as trusted as when the workload changed it, and
 * before the PF's, which on some NICs follows it. If that fails, the PF's is set all the same. */
static void offer_found_mac(const struct job *job)
{
	json_t *mac = json_at(job->device->found, "link.mac");
	json_auto_t *link = NULL;
	struct error ignored;

	if (mac && json_at(job->device->found, "vf") && job_find_link(job, 0, &link, &ignored) == 0 &&
	    !json_equal(json_at(link, "mac"), mac))
		link_change(job->host->route, link_index(link), json_pack("{s:O}", "mac", mac), &ignored);
}

/* After an unprepare that was cut short, the host's driver may have chosen another than the pod is told. */
static int keep_found_mac(const struct job *job, struct error *err)
{
	if (json_at(job->vf, "mac"))
		return 0;
	offer_found_mac(job);
	return nic_vf_restore_mac(job, err);
}

static bool prepare_changes(const struct job *job)
{
	return job->vfio || json_object_size(job->vf) > 0;
}

int nic_apply(const struct record *record, const struct record_device *device, struct error *err)
{
	AUTO(job_close) struct job job = job_of(record, device);

	if (!job.owner)
		return 0;

	int rc = job_load_note(&job, err);
	if (rc < 0 || json_true_at(job.note, "finished"))
		return rc;
	if (!job.note && !prepare_changes(&job))
		return 0;
	/* The PF's settings come first: an unprepare that was cut short may have undone them, and the link
	 * may refuse a MAC that its PF does not have. */
	rc = netns_open(NULL, &job.host, err) ?: nic_vf_apply(&job, err);
	/* A hook that was killed may have left the device where nic_examine() cannot see it. */
	if (rc == 0 && job.note)
		rc = change_detach(&job, err);
	if (rc == 0 && job.vfio)
		rc = keep_found_mac(&job, err);
	/* Binding the driver anew would destroy a link that a pod has. */
	if (rc == 0 && !job_cni_has_link(&job))
		rc = binding_apply(&job, err);
	return rc < 0 ? rc : apply_link_mac(&job, err);
}

static int restore_owned(const struct job *job, struct nic_rdma *rdma, struct error *err)
{
	bool guid = json_at(job->vf, "guid");
	bool given_away = job->vfio || job->way == WAY_CNI; /* also without the hook */
	bool link_changed = hook_changed_link(job) || given_away || guid || json_at(job->vf, "mac");

	if (!link_changed && !job->note && json_object_size(job->vf) == 0)
		return 0;

	/* A driver reads the GUID as it binds, so that goes back first. It may also choose a new MAC then. */
	int rc = guid ? nic_vf_restore(job, err) : 0;
	if (rc == 0)
		rc = binding_restore(job, err);
	if (rc == 0 && link_changed)
		offer_found_mac(job);
	if (rc == 0)
		rc = nic_vf_restore(job, err);
	if (rc < 0 || !link_changed)
		return rc;
	rc = restore_link(job, rdma, json_text_at(job->device->found, "link.mac"), err);
	return rc < 0 ? rc : nic_vf_restore(job, err);
}

int nic_restore(const struct record *record, const struct record_device *device, struct error *err)
{
	AUTO(job_close) struct job job = job_of(record, device);
	AUTO(nic_rdma_close) struct nic_rdma rdma = NIC_RDMA_CLOSED;
	const char *boot_id;
	int rc = record_boot_id(&boot_id, err); /* Not knowing the boot must not pass for another boot. */

	if (rc < 0)
		return rc;
	if (!record_is_of_this_boot(record)) {
		rc = job_unpin(&job, err);
		return rc < 0 ? rc : job_remove_note(&job, err);
	}
	rc = job_load_note(&job, err);
	if (rc == 0 && !job.note && !prepare_changes(&job) && job.way != WAY_CNI && !job_is_pinned(&job))
		return job_remove_note(&job, err); /* A killed hook may have begun one. */
	rc = rc ?: netns_open(NULL, &job.host, err);
	rc = rc ?: job_mark_unfinished(&job, err);
	rc = rc ?: nic_rdma_open(&job, &rdma, err);
	if (rc == 0)
		rc = take_back(&job, &rdma, err);
	if (rc == 0 && job.owner)
		rc = restore_owned(&job, &rdma, err);
	return rc < 0 ? rc : job_remove_note(&job, err);
}
