/* nic_attach(), which runs for every start of every container that names the claim. */
#include "base/log.h"
#include "base/text.h"
#include "netlink/ip.h"
#include "netlink/link.h"
#include "nic/change.h"
#include "nic/nic.h"
#include "nic/pod_link.h"
#include "nic/rdma.h"
#include "sysfs/nodes.h"

#include <sys/socket.h>

#define GID_PATIENCE 3000

struct visit {
	const struct nic_container *container;
	struct netns *pod;
	bool host_network;
	ino_t namespace; /* what tells this pod from others; see the note in nic/job.h */
	struct nic_rdma rdma;
};

static void visit_close(struct visit *visit)
{
	nic_rdma_close(&visit->rdma);
	netns_close(visit->pod);
}

static bool same_pod_uid(const struct job *job, const struct visit *visit)
{
	const char *uid = visit->container->pod_uid;

	return uid && text_equal(uid, json_text_at(job->note, "podUid"));
}

/* Returns 1 if an earlier run finished for this very sandbox and its work is still there. */
static int is_attached(const struct job *job, const struct visit *visit, struct error *err)
{
	AUTO(drop_netns) struct netns *pinned = NULL;
	json_auto_t *link = NULL;

	if (!json_true_at(job->note, "finished") ||
	    (ino_t)json_int_at(job->note, "namespace", 0) != visit->namespace)
		return 0;
	if (visit->host_network)
		return 1;

	int rc = job_open_pin(job, &pinned, err);
	if (rc == 0 && json_at(job->note, "index"))
		rc = pod_link_find(job, visit->pod, &link, err);
	if (rc < 0)
		return rc == -ENODEV ? 0 : rc;
	if (pinned)
		return 1;
	/* Someone removed the pin, so the inode may be a later namespace's. */
	if (!link || !text_equal(json_text_at(link, "mac"), json_text_at(job->note, "seen.mac")))
		return 0;
	rc = job_pin(job, visit->pod, err);
	return rc < 0 ? rc : 1;
}

/* Deals with what an earlier run left. Returns 1 if there is nothing more to do. */
static int settle(struct job *job, const struct visit *visit, struct error *err)
{
	int rc = is_attached(job, visit, err);

	if (rc != 0)
		return rc;

	bool finished = json_true_at(job->note, "finished");
	bool serves_many = job->way == WAY_NODES && !(visit->rdma.exclusive && job->owner);

	if (finished && serves_many && job_pod_lives(job))
		return job_add_pod(job, visit->namespace, visit->host_network, err) ?: 1;
	if (finished && !serves_many && !same_pod_uid(job, visit) &&
	    (ino_t)json_int_at(job->note, "namespace", 0) != visit->namespace && job_pod_lives(job))
		return error_set(
			err, -EBUSY,
			"pod %s has it, and a NIC can be in one pod only; give each pod a claim of its "
			"own, from a ResourceClaimTemplate",
			json_text_at(job->note, "podName") ?: "(unnamed)");
	rc = change_detach(job, err);
	return rc < 0 ? error_wrap(err, rc, "take it back from an earlier sandbox") : 0;
}

static int check(const struct job *job, const struct visit *visit, json_t **ret_link, struct error *err)
{
	AUTO(drop_sysfs_device) struct sysfs_device *device = NULL;
	int rc = 0;

	if (job->way == WAY_CNI) /* A function on a userspace driver has no link to look for. */
		return json_at(job->device->found, "link") ? pod_link_verify(job, visit->pod, ret_link, err)
							   : 0;
	if (job->way != WAY_NODES)
		rc = pod_link_check_name(job, visit->pod, err);
	if (rc < 0 || !job->owner)
		return rc;
	rc = job_read_device(job, &device, err);
	return rc < 0 ? rc : job_check_unused(job, device, err);
}

static int begin(struct job *job, const struct visit *visit, const json_t *cni_link, struct error *err)
{
	job->note = json_pack("{s:I, s:I}", "namespace", (json_int_t)visit->namespace, "pidNamespace",
			      (json_int_t)namespace_of(0, "pid"));
	json_set_text(job->note, "podUid", visit->container->pod_uid);
	json_set_text(job->note, "podName", visit->container->pod_name);
	json_object_set(job->note, "index", json_at(cni_link, "index"));
	if (json_array_size(visit->rdma.devices) && job->owner)
		json_object_set(job->note, "rdma", visit->rdma.devices);
	if (visit->host_network)
		json_object_set_new(job->note, "hostNetwork", json_true());
	else if (visit->rdma.exclusive && job->owner && !job->vfio && job->way != WAY_CNI)
		json_object_set_new(job->note, "rdmaMoved", json_true());

	int rc = job_save_note(job, err);
	return rc < 0 || visit->host_network ? rc : job_pin(job, visit->pod, err);
}

static int deliver(const struct job *job, struct visit *visit, const json_t *cni_link, struct error *err)
{
	bool brings_link = job->way == WAY_MOVE || job->way == WAY_CHILD;
	int rc = nic_rdma_leave_host(job, &visit->rdma, visit->pod, err);

	if (rc == 0 && brings_link)
		rc = pod_link_bring(job, visit->pod, err);
	if (rc == 0)
		rc = nic_rdma_enter_pod(job, &visit->rdma, visit->pod, link_name(cni_link) ?: job->tag, err);
	nic_rdma_unlock(&visit->rdma);
	return rc == 0 && brings_link ? pod_link_configure(job, visit->pod, err) : rc;
}

/* RoCE peers mostly speak IPv4, so that is preferred. */
static bool choose_address(const json_t *addresses, struct ip *ret)
{
	const json_t *entry;
	struct ip address;
	bool chosen = false;
	size_t i;

	json_array_foreach(addresses, i, entry) {
		if (!ip_own_address(entry, &address) || json_at(entry, "scope"))
			continue;
		if (!chosen || (address.family == AF_INET && ret->family != AF_INET))
			*ret = address;
		chosen = true;
	}
	return chosen;
}

/* The kernel fills the GID table a moment after an address is added to a link that is up. */
static void note_gid_index(const struct job *job, const struct visit *visit, const json_t *addresses,
			   bool wait, json_t *seen)
{
	const json_t *first = json_array_get(visit->rdma.devices, 0);
	const char *name = json_text_at(first, "name");
	msec_t deadline = clock_now() + (wait && visit->rdma.host ? GID_PATIENCE : 0);
	struct ip address;
	int index;

	if (!name || !json_true_at(first, "roce") || !choose_address(addresses, &address))
		return;

	AUTO_FD int mount = -1;
	AUTO_FREE char *root = nic_rdma_sysfs(job, name, &mount);
	while ((index = sysfs_gid_index(root, name, json_int_at(first, "port", 1), &address)) < 0 &&
	       clock_now() < deadline)
		clock_sleep(POLL_INTERVAL);
	if (index >= 0)
		json_object_set_new(seen, "gidIndex", json_integer(index));
}

static int finish(const struct job *job, const struct visit *visit, struct error *err)
{
	json_t *seen = json_ensure_object(job->note, "seen");
	json_auto_t *link = NULL, *addresses = NULL;
	const json_t *entry;
	size_t i;

	if (json_at(job->note, "index")) {
		int rc = pod_link_find(job, visit->pod, &link, err);

		if (rc == 0)
			rc = ip_list(visit->pod->route, IP_ADDRESSES, link_index(link), &addresses, err);
		if (rc < 0)
			return rc;
		json_object_set(seen, "ifName", json_at(link, "name"));
		json_object_set(seen, "mac", json_at(link, "mac"));
		json_object_set(seen, "mtu", json_at(link, "mtu"));
	} else if (visit->host_network) {
		addresses = json_incref(json_at(job->device->found, "addresses"));
	}
	json_array_foreach(addresses, i, entry)
		if (!json_at(entry, "scope"))
			json_array_append(json_ensure_array(seen, "addresses"),
					  json_at(entry, "local") ?: json_at(entry, "address"));
	note_gid_index(job, visit, addresses, json_true_at(link, "up"), seen);
	json_object_set_new(job->note, "finished", json_true());
	return job_save_note(job, err);
}

static int attach(struct job *job, struct visit *visit, struct error *err)
{
	json_auto_t *cni_link = NULL;
	struct error undo_err;
	int rc = check(job, visit, &cni_link, err);

	if (rc < 0)
		return rc;
	rc = begin(job, visit, cni_link, err);
	if (rc == 0)
		rc = deliver(job, visit, cni_link, err);
	if (rc == 0)
		rc = finish(job, visit, err);
	if (rc == 0)
		return 0;
	/* If this fails too, the note stays unfinished, and the next run or unprepare goes on from there. */
	json_object_del(job->note, "finished");
	if (change_detach(job, &undo_err) < 0)
		log_debug("undo the failed attach: %s", undo_err.text);
	return rc;
}

int nic_attach(const struct record *record, const struct record_device *device,
	       const struct nic_container *container, struct error *err)
{
	AUTO_FREE char *path = xasprintf("/proc/%d/ns/net", container->pid);
	AUTO(job_close) struct job job = job_of(record, device);
	AUTO(visit_close) struct visit visit = { .container = container, .rdma = NIC_RDMA_CLOSED };
	int rc = job_open(&job, err);

	if (rc < 0)
		return rc;
	rc = netns_open(path, &visit.pod, err);
	if (rc < 0)
		return rc;
	visit.host_network = visit.pod->inode == job.host->inode;
	visit.namespace = visit.host_network ? namespace_of(container->pid, "ipc") : visit.pod->inode;
	if (visit.host_network && job.way != WAY_NODES)
		return error_set(err, -EINVAL,
				 "a hostNetwork pod has no network namespace of its own to put a link in; "
				 "use attach: none, or drop hostNetwork");
	rc = nic_rdma_open(&job, &visit.rdma, err);
	if (rc == 0 && job.note)
		rc = settle(&job, &visit, err);
	return rc == 0 ? attach(&job, &visit, err) : rc < 0 ? rc : 0;
}
