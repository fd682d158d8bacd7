/* nic_survey(): everything that can be refused is refused here, before anything is changed. */
#include "base/text.h"
#include "netlink/link.h"
#include "nic/binding.h"
#include "nic/link_snapshot.h"
#include "nic/nic.h"
#include "nic/rdma.h"
#include "nic/vf.h"

#include <net/if_arp.h>

static int check_child(const struct job *job, const json_t *parent, struct error *err)
{
	bool infiniband = json_int_at(parent, "type", ARPHRD_ETHER) == ARPHRD_INFINIBAND;
	const char *kind = job->device->share_mode ?: "ipoib";
	json_int_t mtu = json_int_at(job->interface, "mtu", 0), limit = json_int_at(parent, "mtu", 0);

	if (json_at(job->interface, "pkey") && !infiniband)
		return error_set(err, -EINVAL, "interface.pkey needs an InfiniBand link, and %s is none",
				 link_name(parent));
	if (text_equal(kind, "ipoib") != infiniband)
		return error_set(err, -EINVAL, "share mode %s does not suit the link type of %s", kind,
				 link_name(parent));
	if (!infiniband && mtu > limit)
		return error_set(err, -ERANGE, "interface.mtu %lld is above the %lld of the shared link %s",
				 mtu, limit, link_name(parent));
	return 0;
}

static int survey_shared(const struct job *job, struct error *err)
{
	AUTO(nic_rdma_close) struct nic_rdma rdma = NIC_RDMA_CLOSED;
	json_auto_t *parent = NULL;

	if (json_object_size(job->vf))
		return error_set(err, -EINVAL, "vf.%s would change a NIC that is shared with other pods",
				 json_object_iter_key(json_object_iter((json_t *)job->vf)));
	if (json_true_at(job->interface, "inherit"))
		return error_set(err, -EINVAL,
				 "interface.inherit would take the addresses of a shared NIC from the host");
	if (record_device_attaches(job->device, "vfio"))
		return error_set(err, -EINVAL, "attach: vfio would take a shared NIC from its other users");
	if (record_device_attaches(job->device, "cni"))
		return error_set(err, -EINVAL, "attach: cni would take a shared NIC from its other users");
	if (job->way == WAY_NODES && record_device_attaches(job->device, "pod"))
		return error_set(err, -EINVAL,
				 "its group shares only the device nodes (share.mode: none), so it has no "
				 "link for attach: pod or interface");

	int rc = nic_rdma_open(job, &rdma, err);
	if (rc == 0 && rdma.exclusive)
		return error_set(
			err, -EBUSY,
			"an RDMA device cannot be shared while the node's RDMA namespace mode is exclusive; "
			"use VFs, or `rdma system set netns shared`");
	if (rc < 0 || job->way != WAY_CHILD)
		return rc;
	rc = job_find_parent(job, &parent, err);
	return rc < 0 ? rc : check_child(job, parent, err);
}

/* Many VF drivers accept a larger MTU than their PF's, and then lose the large packets. */
static int check_mtu(const struct job *job, const struct sysfs_device *device, struct error *err)
{
	json_int_t mtu = json_int_at(job->interface, "mtu", 0);
	AUTO(drop_sysfs_device) struct sysfs_device *pf = NULL;

	if (!mtu || device->type != SYSFS_VF || !device->pf_id)
		return 0;

	int rc = sysfs_device_read_brief(job->record->host.sysfs_root, device->pf_id, &pf, err);
	if (rc < 0)
		return rc == -ENOENT ? 0 : rc;
	if (pf->netdev_count && pf->netdevs[0].mtu > 0 && mtu > pf->netdevs[0].mtu)
		return error_set(err, -ERANGE,
				 "interface.mtu %lld is above the %d of its PF %s; raise that with pf.mtu in "
				 "the node config",
				 mtu, pf->netdevs[0].mtu, pf->netdevs[0].name);
	return 0;
}

static int check_losses(const struct job *job, const struct link_snapshot *snapshot, struct error *err)
{
	AUTO_FREE int *leaving = NULL;
	size_t count = 0;

	for (size_t i = 0; i < job->record->device_count; i++) {
		const struct record_device *device = &job->record->devices[i];
		const char *name = json_text_at(device->attributes, "ifName");
		json_auto_t *link = NULL;

		if (name && job_of(job->record, device).way == WAY_MOVE &&
		    link_json_get_named(job->host->route, name, &link, err) == 0)
			*APPEND(leaving, count) = link_index(link);
	}
	return link_snapshot_check(snapshot, leaving, count, err);
}

static int survey_link(const struct job *job, const struct sysfs_device *device, struct error *err)
{
	bool needed = job->way == WAY_MOVE || job->way == WAY_CHILD;
	json_auto_t *link = NULL;
	/* A VF that was just made has its driver a moment before its link. */
	bool expected = needed && device->driver && !sysfs_device_in_userspace(device);
	int rc = job_first_link(job, device, expected ? LINK_PATIENCE : 0, &link, err);

	if (rc == -ENODEV || rc == -ENOENT) {
		if (needed)
			return error_wrap(err, rc, "attach: pod needs a link");
		if (job->way == WAY_CNI && device->netdev_count)
			return error_wrap(err, rc, "attach: cni needs a link");
		return 0;
	}
	if (rc == 0 && job->way == WAY_CHILD)
		rc = check_child(job, link, err);
	if (rc < 0)
		return rc;
	if (device->netdev_count > 1)
		json_object_set_new(job->device->found, "port", json_integer(device->netdevs[0].port));

	const struct link_snapshot snapshot = { job->host->route, job->device->found };
	rc = link_snapshot_take(&snapshot, link_index(link), err);
	return rc == 0 && (job->way == WAY_MOVE || job->way == WAY_CNI || job->vfio)
		       ? check_losses(job, &snapshot, err)
		       : rc;
}

static int survey_owned(const struct job *job, const struct sysfs_device *device, struct error *err)
{
	int rc = job_check_unused(job, device, err);

	if (rc == 0)
		rc = check_mtu(job, device, err);
	if (rc == 0)
		rc = binding_survey(job, device, err);
	if (rc == 0)
		rc = nic_vf_survey(job, device, err);
	return rc < 0 ? rc : survey_link(job, device, err);
}

static void survey_rdma(const struct job *job, const struct sysfs_device *device)
{
	const char *published = json_text_at(job->device->attributes, "rdmaDevice");

	if (device && device->rdma_count)
		json_object_set_new(job->device->found, "rdma", nic_rdma_list(device));
	else if (published && job->device->admin)
		json_object_set_new(job->device->found, "rdma", json_pack("[{s:s}]", "name", published));
}

int nic_survey(const struct record *record, struct record_device *device, struct error *err)
{
	AUTO(job_close) struct job job = job_of(record, device);
	AUTO(drop_sysfs_device) struct sysfs_device *now = NULL;

	device->found = json_ensure_object(device->json, "found");
	json_object_clear(device->found);

	int rc = job_read_device(&job, &now, err);
	/* A link with no device behind it is not in the host's sysfs while a pod has it. */
	if (rc < 0 && !(rc == -ENOENT && device->admin && text_starts_with(device->id, "class/")))
		return rc;
	survey_rdma(&job, now);
	if (device->admin)
		return 0;
	rc = netns_open(NULL, &job.host, err);
	if (rc < 0)
		return rc;
	return job.owner ? survey_owned(&job, now, err) : survey_shared(&job, err);
}
