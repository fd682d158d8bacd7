#include "nic/pod_link.h"

#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "netlink/ip.h"
#include "netlink/link_kind.h"
#include "nic/find_link.h"
#include "nic/pod_child.h"
#include "nic/pod_routes.h"

#define STRAY_POLL 50
#define STRAY_POLLS 40

int pod_link_refuse_name(const char *name, const char *field, struct error *err)
{
	return error_set(err, -EEXIST, "the pod already has a link named %s; give this one another %s", name,
			 field);
}

int pod_link_check_name(const struct claimed_nic *nic, const char *name, const char *field, struct error *err)
{
	struct link link;
	int rc = link_get_named(nic->pod->route, name, &link, err);

	if (rc == 0)
		return pod_link_refuse_name(name, field, err);
	return rc == -ENODEV ? 0 : rc;
}

static int move_in(const struct claimed_nic *nic, const struct netns *source, const struct link *link,
		   struct error *err)
{
	/* Any of these could clash with a name that the pod has, or will want for its next link. */
	int rc = link_clear_alt_names(source->route, link, err);

	rc = rc ?: link_move(source->route, link->index, nic->pod->fd, nic->tag, 0, err);
	return rc < 0 ? error_wrap(err, rc, "move %s into the pod", link->name) : 0;
}

/* Moving an InfiniBand device makes its IPoIB link anew: on the host, or with a recent kernel in the pod. */
static int find_source(const struct claimed_nic *nic, const struct netns **ret_source, struct link *ret,
		       struct error *err)
{
	int rc = nic->mode->owns ? nic_find_link(nic, ret, err) : nic_find_parent(nic, ret, err);
	struct error in_pod;

	*ret_source = nic->host;
	if (rc != -ENODEV || !nic->state.rdma_moved)
		return rc;
	rc = nic_search_pod(nic, nic->pod, ret, &in_pod);
	*ret_source = nic->pod;
	return rc == 0 || rc == -ENODEV ? rc : error_set(err, rc, "%s", in_pod.text);
}

/* A link that has only moved keeps its mode and its MTU, and so must one that was made anew. */
static int keep_as_found(const struct claimed_nic *nic, const struct netns *source, const struct link *link,
			 struct error *err)
{
	const json_t *found = json_at(nic->original->snapshot, "link");
	json_auto_t *now = NULL;
	int rc = link_json_get(source->route, link->index, &now, err);

	rc = rc ?: link_kind_restore(source->route, now, found, err);
	rc = rc ?: link_set_mtu(source->route, link->index, nic->original->link.mtu, err);
	return rc < 0 ? error_wrap(err, rc, "give the new link %s the settings of the old", link->name) : 0;
}

int pod_link_bring(const struct claimed_nic *nic, struct link *ret, struct error *err)
{
	const struct netns *source;
	struct link link;
	int rc;

	while ((rc = find_source(nic, &source, &link, err)) == -ENODEV && nic->mode->owns &&
	       patience_pause(nic->patience, POLL_INTERVAL))
		;
	if (rc == 0 && nic->state.rdma_moved && nic->original->link.other_type)
		rc = keep_as_found(nic, source, &link, err);
	rc = rc ?: (nic->mode->link == LINK_CHILD ? pod_child_make : move_in)(nic, source, &link, err);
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

int pod_link_remove_rules(const json_t *rules, const struct netns *pod, struct error *err)
{
	const json_t *rule;
	size_t i;

	json_array_foreach(rules, i, rule) {
		int rc = ip_entry_remove(pod->route, IP_RULES, 0, rule, err);

		/* A rule that the kernel finds wrong was never added. */
		if (rc < 0 && rc != -EINVAL && rc != -EOPNOTSUPP && rc != -EAFNOSUPPORT)
			return rc;
	}
	return pod_routes_remove(pod->route, rules, err);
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

/* A link arrives down. An ipvlan has no address of its own to be told by, and the first byte of an IPoIB
 * address follows the link's mode. */
static bool is_stray(const struct claimed_nic *nic, const struct link *parent, const struct link *link)
{
	const char *mac = nic->state.seen.mac;
	size_t skip = text_equal(link->kind, "ipoib") ? strlen("00") : 0;

	if (link->lower != parent->index || link->up)
		return false;
	return text_equal(link->name, nic->tag) ||
	       (text_equal(link->kind, nic->state.kind) && mac && strlen(mac) > skip &&
		!text_equal(mac, parent->mac) && text_equal(link->mac + skip, mac + skip));
}

/* Returns 1 if there was one, or can be none. */
static int delete_stray(const struct claimed_nic *nic, struct error *err)
{
	AUTO_FREE struct link *links = NULL;
	struct link parent;
	size_t count = 0;
	int rc = nic_find_parent(nic, &parent, err);

	if (rc < 0)
		return rc == -ENODEV || rc == -ENOENT ? 1 : rc;
	rc = link_list(nic->host->route, &links, &count, err);
	for (size_t i = 0; rc == 0 && i < count; i++) {
		if (!is_stray(nic, &parent, &links[i]))
			continue;
		rc = link_delete(nic->host->route, links[i].index, err);
		if (rc < 0 && rc != -ENODEV)
			return error_wrap(err, rc, "delete %s, which has come back from the pod",
					  links[i].name);
		return 1;
	}
	return rc;
}

int pod_link_delete_stray(const struct claimed_nic *nic, bool pod_is_gone, struct error *err)
{
	/* It may have been deleted already, so this wait is short, and nothing follows from its end. */
	int polls = pod_is_gone && text_equal(nic->state.kind, "ipoib") ? STRAY_POLLS : 0, rc;

	if (nic->mode->link != LINK_CHILD || !nic->state.begun)
		return 0;
	while ((rc = delete_stray(nic, err)) == 0 && polls-- > 0 && patience_pause(nic->patience, STRAY_POLL))
		;
	return rc < 0 ? rc : 0;
}
