#include "nic/pod_link.h"

#include "base/text.h"
#include "netlink/ethtool.h"
#include "netlink/ip.h"
#include "netlink/link.h"
#include "netlink/link_use.h"
#include "netlink/sysctl.h"
#include "nic/ip_config.h"
#include "nic/link_snapshot.h"

#define CARRIER_PATIENCE 2000

int pod_link_check_name(const struct job *job, const struct netns *pod, struct error *err)
{
	const char *name = json_text_at(job->interface, "name");
	json_auto_t *link = NULL;

	if (!name)
		return error_set(err, -EBADMSG, "the record has no interface.name");

	int rc = link_json_get_named(pod->route, name, &link, err);
	if (rc == 0)
		return error_set(err, -EEXIST,
				 "the pod already has a link named %s; give this one another interface.name",
				 name);
	return rc == -ENODEV ? 0 : rc;
}

static int make_child(const struct job *job, const struct netns *source, const json_t *parent,
		      const struct netns *pod, struct error *err)
{
	const struct link_child child = { .kind = job->device->share_mode ?: "ipoib",
					  .name = job->tag,
					  .parent = link_index(parent),
					  .netns_fd = pod->fd,
					  .pkey = json_int_at(job->interface, "pkey", -1) };
	int rc = 0;

	if (job->owner && !json_true_at(parent, "up"))
		rc = link_change(source->route, child.parent, json_pack("{s:b}", "up", true), err);
	if (rc == 0)
		rc = link_create_child(source->route, &child, err);
	return rc < 0 ? error_wrap(err, rc, "make a %s child of %s", child.kind, link_name(parent)) : 0;
}

static int move_in(const struct job *job, const struct netns *source, const json_t *link,
		   const struct netns *pod, struct error *err)
{
	/* Any of these could clash with a name that the pod has, or will want for its next link. */
	int rc = link_remove_alt_names(source->route, link, NULL, err);

	if (rc == 0)
		rc = link_move(source->route, link_index(link), pod->fd, job->tag, 0, err);
	return rc < 0 ? error_wrap(err, rc, "move %s into the pod", link_name(link)) : 0;
}

int pod_link_bring(const struct job *job, const struct netns *pod, struct error *err)
{
	const struct netns *source = job->host;
	json_auto_t *link = NULL;
	int rc = job->owner ? job_find_link(job, 0, &link, err) : job_find_parent(job, &link, err);

	/* Moving an InfiniBand device makes its IPoIB link anew, on the side that the kernel chooses. */
	if (rc == -ENODEV && json_true_at(job->note, "rdmaMoved")) {
		rc = job_find_link_in(job, pod, &link, err);
		source = rc == 0 ? pod : source;
	}
	if (rc == -ENODEV && job->owner)
		rc = job_find_link(job, LINK_PATIENCE, &link, err);
	if (rc < 0)
		return rc;
	return (job->way == WAY_CHILD ? make_child : move_in)(job, source, link, pod, err);
}

static int join_vrf(struct netlink *route, int index, const json_t *wanted, struct error *err)
{
	const char *name = json_text_at(wanted, "name");
	json_int_t table = json_int_at(wanted, "table", 0);
	json_auto_t *vrf = NULL;
	int rc = link_create_vrf(route, name, table, err);

	if (rc == 0 || rc == -EEXIST)
		rc = link_json_get_named(route, name, &vrf, err);
	if (rc == 0 && json_int_at(vrf, "vrfTable", -1) != table)
		rc = error_set(err, -EEXIST,
			       "the pod has a link of that name which is no VRF with table %lld", table);
	if (rc == 0)
		rc = link_change(route, link_index(vrf), json_pack("{s:b}", "up", true), err);
	if (rc == 0)
		rc = link_change(route, index, json_pack("{s:i}", "master", link_index(vrf)), err);
	return rc < 0 ? error_wrap(err, rc, "interface.vrf %s", name) : 0;
}

/* What the kernel takes only from inside the namespace. */
static int tune(const struct job *job, const struct netns *pod, int index, const json_t *plan,
		struct error *err)
{
	const json_t *features = json_at(job->interface, "ethtool.features");
	AUTO(netns_leave) int outside = netns_enter(pod, err);

	if (outside < 0)
		return outside;

	int rc = sysctl_apply(json_text_at(job->interface, "name"), json_at(plan, "sysctls"), err);
	if (rc < 0 || json_object_size(features) == 0)
		return rc;
	rc = ethtool_set_features(index, features, err);
	return rc < 0 ? error_wrap(err, rc, "interface.ethtool") : 0;
}

static int change_one(struct netlink *route, int index, const char *key, json_t *value, struct error *err)
{
	int rc = value ? link_change(route, index, json_pack("{s:O}", key, value), err) : 0;

	if (rc == 0)
		return 0;

	AUTO_FREE char *text = json_dumps(value, JSON_ENCODE_ANY);
	return error_wrap(err, rc, "set the link's %s to %s", key, text);
}

static int add_all(struct netlink *route, enum ip_kind kind, int index, const json_t *plan, struct error *err)
{
	json_t *listed = json_at(plan, ip_kind_key(kind));
	json_auto_t *entries = kind == IP_ROUTES ? routes_in_order(listed) : json_incref(listed);
	const json_t *entry;
	size_t i;

	json_array_foreach(entries, i, entry) {
		int rc = ip_entry_add(route, kind, index, entry, err);

		if (rc < 0)
			return rc;
	}
	return 0;
}

/* Neighbours may remember these addresses at another MAC. With arp_notify and ndisc_notify, the kernel
 * tells them whenever a link-layer address is set, and setting the broadcast address to what it is has no
 * other effect than emptying the link's neighbour table. A packet socket would take longer to close than
 * the rest of the hook takes to run. */
static int announce(struct netlink *route, int index, struct error *err)
{
	for (msec_t deadline = clock_now() + CARRIER_PATIENCE;; clock_sleep(POLL_INTERVAL)) {
		json_auto_t *link = NULL;
		int rc = link_json_get(route, index, &link, err);

		if (rc < 0)
			return rc;
		if (json_true_at(link, "running"))
			return change_one(route, index, "broadcast", json_at(link, "broadcast"), err);
		if (clock_now() >= deadline)
			return 0;
	}
}

static const char *kind_of(const json_t *link)
{
	return json_text_at(link, "kind") ?: "";
}

int pod_link_configure(const struct job *job, const struct netns *pod, struct error *err)
{
	struct netlink *route = pod->route;
	json_auto_t *link = NULL;
	int rc = link_json_get_named(route, job->tag, &link, err);

	if (rc < 0)
		return error_wrap(err, rc, "find the link in the pod");

	int index = link_index(link);
	json_auto_t *plan = ip_config_make(job->interface, job->device->found, index);

	/* Once the link has lost its tag, only the note says which it is. */
	json_object_set_new(job->note, "index", json_integer(index));
	json_set_text(job->note, "kind", kind_of(link));
	json_object_set(job->note, "rules", json_at(plan, "rules"));
	rc = job_save_note(job, err);
	if (rc == 0)
		rc = change_one(route, index, "name", json_at(job->interface, "name"), err);
	if (rc == 0)
		rc = change_one(route, index, "mtu", json_at(plan, "mtu"), err);
	if (rc == 0 && json_at(plan, "vrf"))
		rc = join_vrf(route, index, json_at(plan, "vrf"), err);
	if (rc == 0)
		rc = tune(job, pod, index, plan, err);
	if (rc == 0)
		rc = change_one(route, index, "up", json_true(), err);
	if (rc == 0)
		rc = add_all(route, IP_ADDRESSES, index, plan, err);
	if (rc == 0 && json_array_size(json_at(plan, "addresses")))
		rc = announce(route, index, err);
	for (enum ip_kind kind = IP_ROUTES; rc == 0 && kind < IP_KIND_COUNT; kind++)
		rc = add_all(route, kind, index, plan, err);
	return rc;
}

/* For a link that has no device behind it, or a kernel that cannot mount the pod's sysfs. */
static int find_by_mac(const struct job *job, const struct netns *pod, json_t **ret, struct error *err)
{
	json_auto_t *links = NULL;
	json_t *link;
	size_t i;
	int rc = link_json_list(pod->route, &links, err);

	json_array_foreach(links, i, link) {
		if (job_gives_address(job, json_text_at(link, "mac"))) {
			*ret = json_incref(link);
			return 0;
		}
	}
	return rc < 0 ? rc : -ENODEV;
}

int pod_link_verify(const struct job *job, const struct netns *pod, json_t **ret, struct error *err)
{
	int rc = job_find_link_in(job, pod, ret, err);

	if (rc == -ENODEV)
		rc = find_by_mac(job, pod, ret, err);
	if (rc != -ENODEV)
		return rc;
	return error_set(err, rc,
			 "attach is cni, but no CNI plugin has put %s in the pod; check the pod's "
			 "k8s.v1.cni.cncf.io/networks annotation and that network's resourceName",
			 json_text_at(job->device->found, "link.name"));
}

int pod_link_find(const struct job *job, const struct netns *pod, json_t **ret, struct error *err)
{
	const char *kind = json_text_at(job->note, "kind");
	int index = json_int_at(job->note, "index", 0);
	json_auto_t *link = NULL;
	int rc = index ? link_json_get(pod->route, index, &link, err)
		       : link_json_get_named(pod->route, job->tag, &link, err);

	if (rc < 0)
		return rc;
	/* The host must not get a tunnel that the workload has put in the NIC's place. */
	if (kind && !text_equal(kind, kind_of(link)))
		return error_set(err, -ENODEV, "another link has taken its index in the pod");
	*ret = TAKE(link);
	return 0;
}

struct uppers {
	int lower;
	json_t *indexes;
};

static void note_upper(const struct link_state *link, void *context)
{
	const struct uppers *uppers = context;

	if (link->lower == uppers->lower)
		json_array_append_new(uppers->indexes, json_integer(link->index));
}

/* A workload's VLANs and macvlans would stay on the NIC, and hear its next owner, for as long as anyone holds
 * the pod's namespace. */
static int delete_uppers(struct netlink *route, int index, struct error *err)
{
	json_auto_t *indexes = json_array();
	int rc = link_states_dump(route, note_upper, &(struct uppers){ index, indexes }, err);

	for (size_t i = 0; rc == 0 && i < json_array_size(indexes); i++) {
		rc = link_delete(route, json_integer_value(json_array_get(indexes, i)), err);
		/* It went with another, or is the driver's own. */
		if (rc == -ENODEV || rc == -EOPNOTSUPP)
			rc = 0;
	}
	return rc;
}

int pod_link_remove(const struct job *job, const struct netns *pod, struct error *err)
{
	json_auto_t *link = NULL;
	const json_t *rule;
	size_t i;

	json_array_foreach(json_at(job->note, "rules"), i, rule) {
		int rc = ip_entry_remove(pod->route, IP_RULES, 0, rule, err);

		/* A rule that the kernel finds wrong was never added. */
		if (rc < 0 && rc != -EINVAL && rc != -EOPNOTSUPP && rc != -EAFNOSUPPORT)
			return rc;
	}

	int rc = pod_link_find(job, pod, &link, err);
	if (rc < 0)
		return rc == -ENODEV ? 0 : rc;
	if (job->way == WAY_CHILD) {
		rc = link_delete(pod->route, link_index(link), err);
	} else {
		rc = delete_uppers(pod->route, link_index(link), err)
			     ?: link_remove_alt_names(pod->route, link, NULL, err);
		if (rc == 0)
			rc = link_move(pod->route, link_index(link), job->host->fd, job->tag,
				       json_int_at(job->device->found, "link.index", 0), err);
	}
	return rc < 0 ? error_wrap(err, rc, "take %s out of the pod", link_name(link)) : 0;
}
