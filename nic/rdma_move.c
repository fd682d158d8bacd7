#include "nic/rdma_move.h"

#include "base/log.h"
#include "base/workers.h"
#include "netlink/rdma_device.h"
#include "nic/find_link.h"
#include "sysfs/nodes.h"

#define LOCK_PATIENCE 30000
#define NAME_PATIENCE 2000
#define MOVE_TRIES 3

/* NOLINTBEGIN(bugprone-macro-parentheses): found is the name of a new variable. */
#define FOR_EACH_FOUND(found, rdma)                                                                          \
	for (const struct found_rdma *found = (rdma)->devices;                                               \
	     found && found < (rdma)->devices + (rdma)->count; found++)
/* NOLINTEND(bugprone-macro-parentheses) */

static int ask_mode(struct rdma_mover *mover, struct error *err)
{
	if (mover->opened)
		return 0;

	int rc = mover->host ? 0 : netlink_open(NETLINK_RDMA, &mover->host, err);
	rc = rc ?: rdma_is_exclusive(mover->host, &mover->exclusive, err);
	mover->opened = rc == 0 || rc == -EPROTONOSUPPORT;
	return mover->opened ? 0 : rc;
}

int rdma_mover_open(struct rdma_mover *mover, const struct nic_rdma *rdma, struct error *err)
{
	return rdma->count ? ask_mode(mover, err) : 0;
}

void rdma_mover_unlock(struct rdma_mover *mover)
{
	drop_fd(&mover->lock);
	mover->lock = -1;
}

void rdma_mover_close(struct rdma_mover *mover)
{
	rdma_mover_unlock(mover);
	netlink_close(mover->host);
}

static int take_lock(struct rdma_mover *mover, const struct claimed_nic *nic, struct error *err)
{
	if (mover->lock < 0)
		mover->lock = state_lock(nic->record->state_dir, LOCK_RDMA_MOVE, NULL,
					 clock_now() + LOCK_PATIENCE, err);
	return mover->lock < 0 ? mover->lock : 0;
}

/* Whether the device's link changes namespace and takes its life with it. */
static bool is_remade(const struct rdma_mover *mover, const struct claimed_nic *nic,
		      const struct found_rdma *found)
{
	return mover->host && found->entry.software &&
	       (nic->mode->link == LINK_MOVED || nic->mode->link == LINK_FROM_CNI);
}

/* The name is still taken while the kernel is destroying the device that last had it. */
static int create(struct rdma_mover *mover, const struct claimed_nic *nic, struct netlink *socket,
		  const struct rdma_entry *entry, const char *ifname, struct error *err)
{
	for (msec_t deadline = clock_now() + NAME_PATIENCE;; workers_sleep(POLL_INTERVAL)) {
		int rc = take_lock(mover, nic, err);

		rc = rc ?: rdma_create(socket, entry->name, entry->software, ifname, err);
		if (rc != -ENFILE || clock_now() >= deadline)
			return rc == -EEXIST ? 0 : rc;
		rdma_mover_unlock(mover);
	}
}

static int move_to_pod(struct rdma_mover *mover, const struct claimed_nic *nic, const char *name,
		       struct error *err)
{
	int rc = take_lock(mover, nic, err);

	rc = rc ?: rdma_move(mover->host, name, nic->pod->fd, err);
	if (rc == -EOPNOTSUPP)
		return error_wrap(
			err, rc,
			"its driver cannot give an RDMA device to a pod while the node's RDMA namespace "
			"mode is exclusive; use `rdma system set netns shared`, or attach: none with "
			"hostNetwork");
	return rc;
}

static int create_in_pod(struct rdma_mover *mover, const struct claimed_nic *nic,
			 const struct rdma_entry *entry, const char *ifname, struct error *err)
{
	AUTO(drop_netlink) struct netlink *inside = NULL;
	int rc = netns_socket(nic->pod, NETLINK_RDMA, &inside, err);

	rc = rc ?: create(mover, nic, inside, entry, ifname, err);
	if (rc < 0 || !mover->exclusive)
		return rc;
	/* Wherever it is made, it starts out as the host's. Should a kernel do better, it is not there. */
	rc = move_to_pod(mover, nic, entry->name, err);
	return rc == -ENODEV ? 0 : rc;
}

static int remove_device(struct rdma_mover *mover, const struct claimed_nic *nic, struct netlink *socket,
			 const char *name, struct error *err)
{
	int rc = take_lock(mover, nic, err);

	rc = rc ?: rdma_delete(socket, name, err);
	return rc == -ENODEV ? 0 : rc;
}

typedef int move_fn(struct rdma_mover *mover, const struct claimed_nic *nic, const struct nic_rdma *rdma,
		    struct error *err);

/* udev or a container may rename a device between a look and a move. A name that has gone therefore says
 * nothing: only a new look, which starts from the function, tells whether there is still something to move.
 */
static int move_by_any_name(move_fn *move, struct rdma_mover *mover, const struct claimed_nic *nic,
			    const struct nic_rdma *rdma, struct error *err)
{
	AUTO(nic_rdma_clear) struct nic_rdma again = NIC_RDMA_EMPTY;
	int rc = move(mover, nic, rdma, err);

	for (int tries = 1; rc == -ENODEV && tries < MOVE_TRIES; tries++) {
		rc = nic_rdma_find(nic, &again, err);
		rc = rc ?: move(mover, nic, &again, err);
	}
	return rc;
}

static int leave_host(struct rdma_mover *mover, const struct claimed_nic *nic, const struct nic_rdma *rdma,
		      struct error *err)
{
	int rc = 0;

	FOR_EACH_FOUND(found, rdma) {
		if (rc < 0 || found->location != RDMA_ON_HOST)
			continue;
		if (is_remade(mover, nic, found))
			rc = remove_device(mover, nic, mover->host, found->entry.name, err);
		else if (nic->state.rdma_moved)
			rc = move_to_pod(mover, nic, found->entry.name, err);
	}
	return rc;
}

int rdma_leave_host(struct rdma_mover *mover, const struct claimed_nic *nic, const struct nic_rdma *rdma,
		    struct error *err)
{
	return move_by_any_name(leave_host, mover, nic, rdma, err);
}

int rdma_enter_pod(struct rdma_mover *mover, const struct claimed_nic *nic, const struct nic_rdma *rdma,
		   const char *ifname, struct error *err)
{
	int rc = 0;

	FOR_EACH_FOUND(found, rdma)
		if (rc == 0 && is_remade(mover, nic, found))
			rc = create_in_pod(mover, nic, &found->entry, ifname, err);
	return rc;
}

static int follow_into_pod(struct rdma_mover *mover, const struct claimed_nic *nic,
			   const struct nic_rdma *rdma, struct error *err)
{
	int rc = 0;

	FOR_EACH_FOUND(found, rdma)
		if (rc == 0 && found->location == RDMA_ON_HOST)
			rc = move_to_pod(mover, nic, found->entry.name, err);
	return rc;
}

int rdma_mend(struct rdma_mover *mover, const struct claimed_nic *nic, const struct nic_rdma *rdma,
	      const char *ifname, struct error *err)
{
	int rc = 0;

	FOR_EACH_FOUND(found, rdma)
		if (rc == 0 && found->location == RDMA_MISSING && is_remade(mover, nic, found))
			rc = create_in_pod(mover, nic, &found->entry, ifname, err);
	if (rc == 0 && nic->state.rdma_moved && mover->exclusive)
		rc = move_by_any_name(follow_into_pod, mover, nic, rdma, err);
	return rc;
}

int rdma_end_software(struct rdma_mover *mover, const struct claimed_nic *nic, const struct nic_rdma *rdma,
		      const struct netns *pod, struct error *err)
{
	int rc = 0;

	FOR_EACH_FOUND(found, rdma) {
		AUTO(drop_netlink) struct netlink *inside = NULL;

		if (rc < 0 || !found->sysfs_root || !is_remade(mover, nic, found))
			continue;
		if (found->location == RDMA_IN_POD)
			rc = netns_socket(pod, NETLINK_RDMA, &inside, err);
		rc = rc ?: remove_device(mover, nic, inside ?: mover->host, found->entry.name, err);
	}
	return rc;
}

/* The kernel finds the device through the socket, but moves it only out of the calling thread's namespace. */
static int move_to_host(const struct claimed_nic *nic, const char *name, struct error *err)
{
	AUTO(netns_leave) int outside = netns_enter(nic->pod, err);
	AUTO(drop_netlink) struct netlink *inside = NULL;
	int rc = outside < 0 ? outside : netlink_open(NETLINK_RDMA, &inside, err);

	rc = rc ?: rdma_move(inside, name, nic->host->fd, err);
	if (rc != -EEXIST)
		return rc;
	log_warn("not restored: the name of RDMA device %s, which another on the host now has", name);
	rc = rdma_rename(inside, name, nic->tag, err);
	return rc ?: rdma_move(inside, nic->tag, nic->host->fd, err);
}

static int leave_pod(struct rdma_mover *mover, const struct claimed_nic *nic, const struct nic_rdma *rdma,
		     struct error *err)
{
	int rc = 0;

	FOR_EACH_FOUND(found, rdma) {
		if (found->location != RDMA_IN_POD)
			continue;
		rc = rc ?: take_lock(mover, nic, err);
		rc = rc ?: move_to_host(nic, found->entry.name, err);
	}
	return rc;
}

int rdma_leave_pod(struct rdma_mover *mover, const struct claimed_nic *nic, const struct nic_rdma *rdma,
		   const struct netns *pod, struct error *err)
{
	struct claimed_nic leaving = *nic; /* borrows all */

	leaving.pod = pod;
	if (!mover->exclusive || !nic->mode->owns)
		return 0;
	return move_by_any_name(leave_pod, mover, &leaving, rdma, err);
}

/* One that goes with its link is not on its way back: rdma_enter_host() makes it anew. */
static bool comes_back(const struct claimed_nic *nic, const struct rdma_entry *entry)
{
	return !entry->software || (nic->mode->link != LINK_MOVED && nic->mode->link != LINK_FROM_CNI);
}

/* Gives one of the recorded devices, or NULL if the host shows as many as there were, or can have none. */
static int find_absent(const struct claimed_nic *nic, const struct rdma_entry **ret, struct error *err)
{
	const struct rdma_entry *known = nic->state.rdma_count ? nic->state.rdma : nic->original->rdma;
	size_t count = nic->state.rdma_count ?: nic->original->rdma_count, present = 0;
	AUTO(drop_sysfs_device) struct sysfs_device *device = NULL;
	AUTO(nic_rdma_clear) struct nic_rdma rdma = NIC_RDMA_EMPTY;
	int rc = nic_read_device(nic, &device, err);

	*ret = NULL;
	if (rc < 0 || (device->pci_address && !device->driver) || sysfs_device_in_userspace(device))
		return rc == -ENOENT ? 0 : rc;
	rc = nic_rdma_find_in(nic, device, &rdma, err);
	FOR_EACH_FOUND(found, &rdma)
		present += (found->location == RDMA_ON_HOST || found->location == RDMA_NAME_TAKEN) &&
			   comes_back(nic, &found->entry);
	for (size_t i = 0; i < count && !*ret; i++)
		if (comes_back(nic, &known[i]) && present-- == 0)
			*ret = &known[i];
	return rc;
}

int rdma_check_returned(struct rdma_mover *mover, const struct claimed_nic *nic, struct error *err)
{
	const struct rdma_entry *absent = NULL;
	bool by_cni = nic->mode->link == LINK_FROM_CNI && nic->original->rdma_count;
	int rc = by_cni ? ask_mode(mover, err) : 0;

	if (rc < 0 || !(nic->state.rdma_moved || (by_cni && mover->exclusive)))
		return rc;
	rc = find_absent(nic, &absent, err);
	if (rc < 0 || !absent)
		return rc;
	if (sysfs_rdma_is_elsewhere(nic->record->host.sysfs_root, nic->device->id, absent->name))
		return error_set(err, -EINPROGRESS,
				 "RDMA device %s has not come back from the pod's network namespace yet",
				 absent->name);
	/* No retry would bring it, and the device is published without it. */
	log_warn("not restored: RDMA device %s, which has gone", absent->name);
	return 0;
}

int rdma_enter_host(struct rdma_mover *mover, const struct claimed_nic *nic, const struct nic_rdma *rdma,
		    struct error *err)
{
	FOR_EACH_FOUND(found, rdma) {
		struct link link;

		if (!mover->host || !found->entry.software)
			continue;

		int rc = nic_find_link(nic, &link, err);
		if (rc == -ENOENT)
			return 0;
		rc = rc ?: create(mover, nic, mover->host, &found->entry, link.name, err);
		/* No retry would get the name back, and it is no reason to keep the device from its next
		 * owner. */
		if (rc == -ENFILE && found->location == RDMA_NAME_TAKEN)
			log_warn("not restored: %s", err->text);
		else if (rc < 0)
			return rc;
	}
	return 0;
}
