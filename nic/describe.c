/* The three questions of nic/nic.h that change nothing. */
#include "base/text.h"
#include "nic/binding.h"
#include "nic/ip_config.h"
#include "nic/nic.h"
#include "nic/rdma.h"
#include "sysfs/nodes.h"

struct nic_state nic_state(const struct record *record, const struct record_device *device, bool ask_in_use)
{
	AUTO(job_close) struct job job = job_of(record, device);
	struct error ignored;

	if (!record_is_of_this_boot(record))
		return (struct nic_state){ 0 };
	if (job_load_note(&job, &ignored) < 0)
		return (struct nic_state){ .in_use = ask_in_use };
	return (struct nic_state){ .attached = json_true_at(job.note, "finished"),
				   .cut_short = job.note && !json_true_at(job.note, "finished"),
				   .in_use = ask_in_use &&
					     (job.note ? job_pod_lives(&job) : job_cni_has_link(&job)) };
}

static int add_vfio_nodes(const struct job *job, json_t *list, struct error *err)
{
	const struct node_search search = { job->record->host.sysfs_root, job->record->host.dev_root, list };
	AUTO(drop_sysfs_device) struct sysfs_device *device = NULL;
	int rc = job_read_device(job, &device, err);

	return rc < 0 ? rc : sysfs_vfio_nodes(&search, device->iommu_group, err);
}

static int add_rdma_nodes(const struct job *job, const json_t *devices, json_t *list, struct error *err)
{
	const json_t *config = job->device->config, *item;
	size_t i;

	json_array_foreach(devices, i, item) {
		const char *name = json_text_at(item, "name") ?: "";
		AUTO_FD int mount = -1;
		AUTO_FREE char *root = nic_rdma_sysfs(job, name, &mount);
		const struct node_search search = { root, job->record->host.dev_root, list };

		/* In exclusive mode, a device that another pod has cannot be opened from outside it. */
		if (job->device->admin && !sysfs_has_rdma(root, name))
			continue;

		int rc = sysfs_rdma_nodes(&search, name, json_true_at(config, "rdma.umad"),
					  json_true_at(config, "rdma.issm"), err);
		if (rc < 0)
			return rc;
	}
	return 0;
}

static int add_nodes(const struct job *job, const json_t *rdma, json_t *list, struct error *err)
{
	const struct record_host *host = &job->record->host;
	int rc = binding_gives_vfio(job) ? add_vfio_nodes(job, list, err)
					 : add_rdma_nodes(job, rdma, list, err);

	if (rc < 0 || !json_true_at(job->device->config, "vhostNet"))
		return rc;
	return sysfs_vhost_nodes(&(struct node_search){ host->sysfs_root, host->dev_root, list }, err);
}

/* Until the hook has seen the link in the pod. */
static void describe_expected(const struct job *job, json_t *description)
{
	const json_t *found = job->device->found, *entry;
	size_t i;

	/* An IPoIB address follows from the GUID, so a new one outdates what was found. */
	if (job->way != WAY_CHILD && !json_at(job->vf, "guid"))
		json_object_set(description, "mac", json_at(job->vf, "mac") ?: json_at(found, "link.mac"));
	if (job->way == WAY_CNI || job->vfio)
		return;
	json_object_set(description, "mtu", json_at(found, "link.mtu"));
	if (job->way == WAY_NODES) {
		json_object_set(description, "ifName",
				json_at(found, "link.name") ?: json_at(job->device->attributes, "ifName"));
		return;
	}

	json_auto_t *plan = ip_config_make(job->interface, found, 0);
	json_object_set(description, "ifName", json_at(job->interface, "name"));
	json_object_set(description, "mtu", json_at(plan, "mtu"));
	json_array_foreach(json_at(plan, "addresses"), i, entry)
		if (!json_at(entry, "scope"))
			json_array_append(json_ensure_array(description, "addresses"),
					  json_at(entry, "local") ?: json_at(entry, "address"));
}

static json_t *describe(const struct job *job, const json_t *rdma)
{
	const struct record_device *device = job->device;
	json_t *vlan = json_at(job->vf, "vlan") ?: json_at(device->found, "vf.vlan");
	const json_t *first = job->vfio ? NULL : json_array_get(rdma, 0);
	json_auto_t *description = json_object();

	json_object_set(description, "pciAddress", json_at(device->attributes, "pciAddress"));
	json_object_set(description, "guid", json_at(job->vf, "guid"));
	describe_expected(job, description);
	if (json_integer_value(vlan) > 0)
		json_object_set(description, "vlan", vlan);
	json_object_set(description, "rdmaDevice", json_at(first, "name"));
	json_object_set(description, "rdmaPort", json_at(first, "port"));
	json_object_update(description, json_at(job->note, "seen"));
	return json_deep_copy(description);
}

json_t *nic_describe(const struct record *record, const struct record_device *device)
{
	AUTO(job_close) struct job job = job_of(record, device);
	struct error ignored;

	job_load_note(&job, &ignored);

	json_auto_t *rdma = nic_rdma_current(&job);
	return describe(&job, rdma);
}

int nic_examine(const struct record *record, const struct record_device *device, json_t **ret_description,
		json_t **ret_nodes, struct error *err)
{
	AUTO(job_close) struct job job = job_of(record, device);
	int rc = job_load_note(&job, err);

	if (rc < 0)
		return rc;

	json_auto_t *rdma = nic_rdma_current(&job), *nodes = json_array();
	rc = add_nodes(&job, rdma, nodes, err);
	if (rc < 0)
		return rc;
	*ret_description = describe(&job, rdma);
	*ret_nodes = TAKE(nodes);
	return 0;
}
