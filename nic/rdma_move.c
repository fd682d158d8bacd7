#include "nic/rdma_move.h"

#include "base/log.h"
#include "base/workers.h"
#include "netlink/rdma_device.h"
#include "nic/find_link.h"

#define LOCK_PATIENCE 30000
#define NAME_PATIENCE 2000

/* NOLINTBEGIN(bugprone-macro-parentheses): found is the name of a new variable. */
#define FOR_EACH_FOUND(found, rdma)                                                                          \
	for (const struct found_rdma *found = (rdma)->devices;                                               \
	     found && found < (rdma)->devices + (rdma)->count; found++)
/* NOLINTEND(bugprone-macro-parentheses) */

int rdma_mover_open(struct rdma_mover *mover, const struct nic_rdma *rdma, struct error *err)
{
	if (mover->opened || rdma->count == 0)
		return 0;

	int rc = mover->host ? 0 : netlink_open(NETLINK_RDMA, &mover->host, err);
	rc = rc ?: rdma_is_exclusive(mover->host, &mover->exclusive, err);
	mover->opened = rc == 0 || rc == -EPROTONOSUPPORT;
	return mover->opened ? 0 : rc;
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

	return rc ?: rdma_move(mover->host, name, nic->pod->fd, err);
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

int rdma_leave_host(struct rdma_mover *mover, const struct claimed_nic *nic, const struct nic_rdma *rdma,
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

int rdma_enter_pod(struct rdma_mover *mover, const struct claimed_nic *nic, const struct nic_rdma *rdma,
		   const char *ifname, struct error *err)
{
	int rc = 0;

	FOR_EACH_FOUND(found, rdma)
		if (rc == 0 && is_remade(mover, nic, found))
			rc = create_in_pod(mover, nic, &found->entry, ifname, err);
	return rc;
}

int rdma_mend(struct rdma_mover *mover, const struct claimed_nic *nic, const struct nic_rdma *rdma,
	      const char *ifname, struct error *err)
{
	int rc = 0;

	FOR_EACH_FOUND(found, rdma) {
		if (rc == 0 && found->location == RDMA_MISSING && is_remade(mover, nic, found))
			rc = create_in_pod(mover, nic, &found->entry, ifname, err);
		if (rc == 0 && found->location == RDMA_ON_HOST && nic->state.rdma_moved && mover->exclusive)
			rc = move_to_pod(mover, nic, found->entry.name, err);
	}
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

int rdma_leave_pod(struct rdma_mover *mover, const struct claimed_nic *nic, const struct nic_rdma *rdma,
		   const struct netns *pod, struct error *err)
{
	FOR_EACH_FOUND(found, rdma) {
		AUTO(drop_netlink) struct netlink *inside = NULL;

		if (found->location != RDMA_IN_POD || !mover->exclusive || !nic->mode->owns)
			continue;

		int rc = take_lock(mover, nic, err);
		rc = rc ?: netns_socket(pod, NETLINK_RDMA, &inside, err);
		rc = rc ?: rdma_move(inside, found->entry.name, nic->host->fd, err);
		if (rc < 0 && rc != -ENODEV)
			return rc;
	}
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
