/* What a container's start makes of the attach state that earlier starts have left. */
#include "base/text.h"
#include "nic/attach_item.h"
#include "nic/find_link.h"
#include "nic/pod_liveness.h"
#include "nic/restore.h"

/* Someone removed the pin, or an attempt to take the device back did. The namespace's inode may then be a
 * later one's, so only the link itself can say that this is the pod which has it. */
static int pin_again(struct claimed_nic *nic, struct error *err)
{
	struct link link;
	int rc = nic->state.index ? nic_find_attached(nic, nic->pod, &link, err) : -ENODEV;

	if (rc == 0 && !text_equal(link.mac, nic->state.seen.mac))
		rc = -ENODEV;
	if (rc == -ENODEV && nic->mode->link == LINK_MOVED)
		rc = nic_search_pod(nic, nic->pod, &link, err);
	if (rc < 0)
		return rc == -ENODEV ? 0 : rc;
	rc = nic_pin(nic, nic->pod, err);
	return rc ?: 1;
}

/* Returns 1 if the attach state is about this very sandbox, else 0. */
static int is_same_sandbox(const struct attach_pass *pass, struct claimed_nic *nic, struct error *err)
{
	AUTO(drop_netns) struct netns *pinned = NULL;

	if (nic->state.pod.namespace != pass->identity.namespace)
		return 0;
	if (pass->identity.host_network)
		return 1;

	int rc = nic_open_pin(nic, &pinned, err);
	if (rc < 0)
		return rc;
	return pinned ? 1 : pin_again(nic, err);
}

/* The link is not where the last start left it. If it is in neither the pod nor on the host, nothing is
 * undone, since it may well come back to the pod. */
static int check_within_reach(const struct claimed_nic *nic, struct error *err)
{
	struct link link;

	if (nic->mode->link != LINK_MOVED)
		return 0;

	int rc = nic_search_pod(nic, nic->pod, &link, err);
	if (rc == -ENODEV)
		rc = nic_find_link(nic, &link, err);
	if (rc != -ENODEV && rc != -ENOENT)
		return rc;
	return error_set(err, -ENODEV,
			 "its link %s is neither in the pod nor on the host; if a container has moved it to "
			 "another namespace, move it back",
			 nic->settings->interface.name);
}

static bool is_same_pod(const struct attach_pass *pass, const struct attach_state *state)
{
	const char *uid = pass->container->pod_uid;

	return (uid && text_equal(uid, state->pod_uid)) || state->pod.namespace == pass->identity.namespace;
}

/* An earlier container of the pod may have changed it, or a reset its MAC. */
static int take_over_early(struct attach_item *item, struct error *err)
{
	const struct claimed_nic *nic = &item->nic;
	const struct link *link = &item->link;
	int rc = nic_find_attached(nic, nic->pod, &item->link, err);

	item->brought = item->touched = rc == 0 && text_equal(link->name, nic->tag) && !link->up &&
					!link->master && link->mtu == nic->original->link.mtu &&
					nic_gives_address(nic, link->mac);
	return rc == -ENODEV ? 0 : rc;
}

/* Leaves the task at TASK_ATTACH if the device must first be taken back. */
static int choose_task(const struct attach_pass *pass, struct attach_item *item, struct error *err)
{
	struct claimed_nic *nic = &item->nic;
	int rc = is_same_sandbox(pass, nic, err);

	if (rc > 0 && nic->state.early)
		return nic->state.defaults == pass->defaults ? take_over_early(item, err) : 0;
	if (rc < 0 || !nic->state.finished)
		return rc < 0 ? rc : 0;
	if (rc > 0) {
		rc = nic->state.index ? nic_find_attached(nic, nic->pod, &item->link, err) : 0;
		item->task = rc == 0 ? TASK_MEND : TASK_ATTACH;
		return rc == -ENODEV ? check_within_reach(nic, err) : rc;
	}

	bool serves_many = nic->mode->link == LINK_NOT_GIVEN &&
			   !(pass->mover.exclusive && nic->mode->moves_rdma && item->rdma.count);
	if (serves_many && nic_pod_lives(nic))
		item->task = TASK_JOIN;
	if (!serves_many && !is_same_pod(pass, &nic->state) && nic_pod_lives(nic))
		return error_set(
			err, -EBUSY,
			"pod %s has it, and a NIC can be in one pod only; give each pod a claim of its "
			"own, from a ResourceClaimTemplate",
			nic->state.pod_name ?: "(unnamed)");
	return 0;
}

int attach_resume_or_detach(const struct attach_pass *pass, struct attach_item *item, struct error *err)
{
	int rc = choose_task(pass, item, err);

	if (rc < 0 || item->task != TASK_ATTACH || item->brought)
		return rc;
	item->link = (struct link){ 0 };
	rc = nic_detach(&item->nic, err);
	return rc < 0 ? error_wrap(err, rc, "take it back from an earlier sandbox") : 0;
}
