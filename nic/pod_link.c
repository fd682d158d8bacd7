#include "nic/pod_link.h"

#include "netlink/ip.h"
#include "nic/find_link.h"
#include "nic/link_retry.h"

int pod_link_refuse_name(const char *name, struct error *err)
{
	return error_set(err, -EEXIST,
			 "the pod already has a link named %s; give this one another interface.name", name);
}

int pod_link_check_name(const struct claimed_nic *nic, struct error *err)
{
	const char *name = nic->settings->interface.name;
	struct link link;
	int rc = link_get_named(nic->pod->route, name, &link, err);

	if (rc == 0)
		return pod_link_refuse_name(name, err);
	return rc == -ENODEV ? 0 : rc;
}

static int make_child(const struct claimed_nic *nic, const struct netns *source, const struct link *parent,
		      struct error *err)
{
	const struct link_child child = { .kind = nic->device->share_mode ?: "ipoib",
					  .name = nic->tag,
					  .parent = parent->index,
					  .netns_fd = nic->pod->fd,
					  .pkey = nic->settings->interface.pkey };
	int rc = nic->mode->owns && !parent->up
			 ? link_bring_up(source->route, parent->index, nic->patience, err)
			 : 0;

	rc = rc ?: link_create_child(source->route, &child, err);
	return rc < 0 ? error_wrap(err, rc, "make a %s child of %s", child.kind, parent->name) : 0;
}

static int move_in(const struct claimed_nic *nic, const struct netns *source, const struct link *link,
		   struct error *err)
{
	/* Any of these could clash with a name that the pod has, or will want for its next link. */
	int rc = link_clear_alt_names(source->route, link, err);

	rc = rc ?: link_move(source->route, link->index, nic->pod->fd, nic->tag, 0, err);
	return rc < 0 ? error_wrap(err, rc, "move %s into the pod", link->name) : 0;
}

int pod_link_bring(const struct claimed_nic *nic, struct link *ret, struct error *err)
{
	const struct netns *source = nic->host;
	struct link link;
	int rc = nic->mode->owns ? nic_find_link(nic, &link, err) : nic_find_parent(nic, &link, err);

	/* Moving an InfiniBand device makes its IPoIB link anew, on the side that the kernel chooses. */
	if (rc == -ENODEV && nic->state.rdma_moved) {
		rc = nic_search_pod(nic, nic->pod, &link, err);
		source = rc == 0 ? nic->pod : source;
	}
	if (rc == -ENODEV && nic->mode->owns)
		rc = nic_await_link(nic, &link, err);
	rc = rc ?: (nic->mode->link == LINK_CHILD ? make_child : move_in)(nic, source, &link, err);
	if (rc < 0)
		return rc;
	rc = link_get_named(nic->pod->route, nic->tag, ret, err);
	return rc < 0 ? error_wrap(err, rc, "find the link in the pod") : 0;
}

int pod_link_verify(const struct claimed_nic *nic, struct link *ret, struct error *err)
{
	int rc = nic_search_pod(nic, nic->pod, ret, err);

	if (rc != -ENODEV)
		return rc;
	return error_set(err, rc,
			 "attach is cni, but no CNI plugin has put %s in the pod; check the pod's "
			 "k8s.v1.cni.cncf.io/networks annotation and that network's resourceName",
			 nic->original->link.name);
}

int pod_link_remove_rules(const struct claimed_nic *nic, const struct netns *pod, struct error *err)
{
	const json_t *rule;
	size_t i;

	json_array_foreach(nic->state.rules, i, rule) {
		int rc = ip_entry_remove(pod->route, IP_RULES, 0, rule, err);

		/* A rule that the kernel finds wrong was never added. */
		if (rc < 0 && rc != -EINVAL && rc != -EOPNOTSUPP && rc != -EAFNOSUPPORT)
			return rc;
	}
	return 0;
}

/* A workload's VLANs and macvlans would stay on the NIC, and hear its next owner, for as long as anyone holds
 * the pod's namespace. */
static int delete_uppers(struct netlink *route, int index, struct error *err)
{
	AUTO_FREE struct link *links = NULL;
	size_t count = 0;
	int rc = link_list(route, &links, &count, err);

	for (size_t i = 0; rc == 0 && i < count; i++) {
		rc = links[i].lower == index ? link_delete(route, links[i].index, err) : 0;
		/* It went with another, or is the driver's own. */
		if (rc == -ENODEV || rc == -EOPNOTSUPP)
			rc = 0;
	}
	return rc;
}

static int move_out(const struct claimed_nic *nic, const struct netns *pod, const struct link *link,
		    struct error *err)
{
	int rc = delete_uppers(pod->route, link->index, err);

	rc = rc ?: link_clear_alt_names(pod->route, link, err);
	return rc
		       ?: link_move(pod->route, link->index, nic->host->fd, nic->tag,
				    nic->original->link.index, err);
}

int pod_link_remove(const struct claimed_nic *nic, const struct netns *pod, const struct link *link,
		    struct error *err)
{
	int rc = nic->mode->link == LINK_CHILD ? link_delete(pod->route, link->index, err)
					       : move_out(nic, pod, link, err);

	return rc < 0 ? error_wrap(err, rc, "take %s out of the pod", link->name) : 0;
}
