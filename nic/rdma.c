#include "nic/rdma.h"

#include "base/text.h"
#include "netlink/link.h"
#include "netlink/rdma_device.h"
#include "sysfs/nodes.h"

#define LOCK_PATIENCE 30000
#define NAME_PATIENCE 2000

json_t *nic_rdma_list(const struct sysfs_device *device)
{
	int first_port = device->netdev_count ? device->netdevs[0].port : 0;
	json_t *list = json_array();

	for (size_t i = 0; i < device->rdma_count; i++) {
		const struct sysfs_rdma *rdma = &device->rdma[i];
		json_t *item = json_pack("{s:o}", "name", json_text(rdma->name));
		size_t port = first_port > 0 && (size_t)first_port < rdma->port_count ? first_port : 0;

		if (rdma->port_count)
			json_object_set_new(item, "port", json_integer(rdma->ports[port].number));
		if (text_equal(rdma->protocol, "roce"))
			json_object_set_new(item, "roce", json_true());
		/* A hardware device of the same function has no parent. One on a second port is not moved. */
		if (rdma->parent && device->netdev_count && text_equal(rdma->parent, device->netdevs[0].name))
			json_set_text(item, "software", text_equal(rdma->protocol, "iwarp") ? "siw" : "rxe");
		json_array_append_new(list, item);
	}
	return list;
}

json_t *nic_rdma_current(const struct job *job)
{
	AUTO(drop_sysfs_device) struct sysfs_device *device = NULL;
	json_t *known = json_at(job->note, "rdma");
	struct error ignored;

	/* Names can change when the driver is bound again, so what was found is the last resort. */
	if (!known && job_read_device(job, &device, &ignored) == 0 && device->rdma_count)
		return nic_rdma_list(device);
	known = known ?: json_at(job->device->found, "rdma");
	return json_is_array(known) ? json_incref(known) : json_array();
}

int nic_rdma_open(const struct job *job, struct nic_rdma *rdma, struct error *err)
{
	rdma->devices = nic_rdma_current(job);
	if (json_array_size(rdma->devices) == 0 || job->device->admin)
		return 0;

	int rc = netlink_open(NETLINK_RDMA, &rdma->host, err);
	if (rc < 0)
		return rc == -EPROTONOSUPPORT ? 0 : rc;
	return rdma_is_exclusive(rdma->host, &rdma->exclusive, err);
}

void nic_rdma_unlock(struct nic_rdma *rdma)
{
	drop_fd(&rdma->lock);
	rdma->lock = -1;
}

void nic_rdma_close(struct nic_rdma *rdma)
{
	nic_rdma_unlock(rdma);
	netlink_close(rdma->host);
	json_decref(rdma->devices);
}

static int take_lock(const struct job *job, struct nic_rdma *rdma, struct error *err)
{
	if (rdma->lock >= 0)
		return 0;

	rdma->lock =
		state_lock(job->record->state_dir, LOCK_RDMA_MOVE, NULL, clock_now() + LOCK_PATIENCE, err);
	return rdma->lock < 0 ? rdma->lock : 0;
}

static const char *name_of(const json_t *item)
{
	return json_text_at(item, "name") ?: "";
}

/* Whether the device's link changes namespace and takes its life with it. */
static bool is_remade(const struct job *job, const json_t *item)
{
	return json_text_at(item, "software") && (job->way == WAY_MOVE || job->way == WAY_CNI);
}

/* The name is still taken while the kernel is destroying the device that last had it. */
static int create(struct netlink *socket, const json_t *item, const char *ifname, struct error *err)
{
	msec_t deadline = clock_now() + NAME_PATIENCE;
	int rc;

	while ((rc = rdma_create(socket, name_of(item), json_text_at(item, "software"), ifname, err)) ==
		       -ENFILE &&
	       clock_now() < deadline)
		clock_sleep(POLL_INTERVAL);
	return rc == -EEXIST ? 0 : rc;
}

int nic_rdma_leave_host(const struct job *job, struct nic_rdma *rdma, const struct netns *pod,
			struct error *err)
{
	const json_t *item;
	size_t i;

	json_array_foreach(rdma->host ? rdma->devices : NULL, i, item) {
		bool remade = is_remade(job, item);

		if (!remade && !json_true_at(job->note, "rdmaMoved"))
			continue;

		int rc = take_lock(job, rdma, err);
		if (rc == 0)
			rc = remade ? rdma_delete(rdma->host, name_of(item), err)
				    : rdma_move(rdma->host, name_of(item), pod->fd, err);
		if (rc < 0 && !(remade && rc == -ENODEV))
			return rc;
	}
	return 0;
}

int nic_rdma_enter_pod(const struct job *job, struct nic_rdma *rdma, const struct netns *pod,
		       const char *ifname, struct error *err)
{
	const json_t *item;
	size_t i;

	json_array_foreach(rdma->host ? rdma->devices : NULL, i, item) {
		AUTO(drop_netlink) struct netlink *inside = NULL;

		if (!is_remade(job, item))
			continue;

		int rc = take_lock(job, rdma, err);
		if (rc == 0)
			rc = netns_socket(pod, NETLINK_RDMA, &inside, err);
		if (rc == 0)
			rc = create(inside, item, ifname, err);
		if (rc < 0)
			return rc;
		/* Wherever it is made, it starts out as the host's. Should a kernel do better, it is not
		 * there. */
		rc = rdma->exclusive ? rdma_move(rdma->host, name_of(item), pod->fd, err) : 0;
		if (rc < 0 && rc != -ENODEV)
			return rc;
	}
	return 0;
}

int nic_rdma_end_software(const struct job *job, struct nic_rdma *rdma, const struct netns *pod,
			  struct error *err)
{
	const json_t *item;
	size_t i;

	json_array_foreach(rdma->host ? rdma->devices : NULL, i, item) {
		AUTO(drop_netlink) struct netlink *inside = NULL;

		if (!is_remade(job, item))
			continue;

		int rc = take_lock(job, rdma, err);
		if (rc == 0)
			rc = netns_socket(pod, NETLINK_RDMA, &inside, err);
		if (rc == 0)
			rc = rdma_delete(inside, name_of(item), err);
		if (rc == -ENODEV) /* The hook may have died between making it and moving it. */
			rc = rdma_delete(rdma->host, name_of(item), err);
		if (rc < 0 && rc != -ENODEV)
			return rc;
	}
	return 0;
}

int nic_rdma_leave_pod(const struct job *job, struct nic_rdma *rdma, const struct netns *pod,
		       struct error *err)
{
	const json_t *item;
	size_t i;

	json_array_foreach(rdma->exclusive && job->owner ? rdma->devices : NULL, i, item) {
		AUTO(drop_netlink) struct netlink *inside = NULL;
		int rc = take_lock(job, rdma, err);

		if (rc == 0)
			rc = netns_socket(pod, NETLINK_RDMA, &inside, err);
		if (rc == 0)
			rc = rdma_move(inside, name_of(item), job->host->fd, err);
		if (rc < 0 && rc != -ENODEV)
			return rc;
	}
	return 0;
}

int nic_rdma_enter_host(const struct job *job, struct nic_rdma *rdma, struct error *err)
{
	const json_t *item;
	size_t i;

	json_array_foreach(rdma->host ? rdma->devices : NULL, i, item) {
		json_auto_t *link = NULL;

		if (!json_text_at(item, "software"))
			continue;

		int rc = job_find_link(job, 0, &link, err);
		if (rc == -ENOENT)
			return 0;
		if (rc == 0)
			rc = take_lock(job, rdma, err);
		if (rc == 0)
			rc = create(rdma->host, item, link_name(link), err);
		if (rc < 0)
			return rc;
	}
	return 0;
}

char *nic_rdma_sysfs(const struct job *job, const char *name, int *ret_mount)
{
	const char *host_root = job->record->host.sysfs_root;
	AUTO(drop_netns) struct netns *pod = NULL;
	struct error ignored;
	char *root = NULL;

	*ret_mount = -1;
	if (!sysfs_has_rdma(host_root, name) && job_open_pin(job, &pod, &ignored) == 0 && pod)
		*ret_mount = netns_sysfs(pod, &root, &ignored);
	return root ?: xstrdup(host_root);
}
