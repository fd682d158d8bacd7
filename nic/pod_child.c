#include "nic/pod_child.h"

#include <linux/if_link.h>
#include <net/if_arp.h>

#include "base/json.h"
#include "base/text.h"
#include "netlink/link_kind.h"
#include "netlink/link_use.h"
#include "nic/link_retry.h"

/* The first of each kind is its default. */
static const struct {
	const char *kind, *name;
	int number;
} child_modes[] = {
	{ "macvlan", "bridge", MACVLAN_MODE_BRIDGE }, { "macvlan", "private", MACVLAN_MODE_PRIVATE },
	{ "macvlan", "vepa", MACVLAN_MODE_VEPA },     { "macvlan", "passthru", MACVLAN_MODE_PASSTHRU },
	{ "ipvlan", "l2", IPVLAN_MODE_L2 },           { "ipvlan", "l3", IPVLAN_MODE_L3 },
	{ "ipvlan", "l3s", IPVLAN_MODE_L3S },
};

const char *pod_child_kind(const struct claimed_nic *nic)
{
	if (nic->mode->link != LINK_CHILD)
		return NULL;
	return json_text_at(nic->settings->interface.child, "type") ?: nic->device->share_mode ?: "ipoib";
}

/* Such a child receives all that comes to its parent. */
static int check_passthru(const struct claimed_nic *nic, const struct link *parent, struct error *err)
{
	struct link_use use;

	if (!text_equal(json_text_at(nic->settings->interface.child, "mode"), "passthru") ||
	    nic->device->take_from_host)
		return 0;

	int rc = link_use_get(nic->host->route, parent->name, &use, err);
	if (rc < 0 || !use.used)
		return rc;
	return error_set(err, -EBUSY,
			 "the host is using it: %s %s, and a macvlan in the mode passthru would take all its "
			 "traffic; free the link, choose another mode, or set takeFromHost on its group",
			 parent->name, use.reason);
}

int pod_child_check(const struct claimed_nic *nic, const struct link *parent, struct error *err)
{
	bool infiniband = parent->type == ARPHRD_INFINIBAND;
	const char *kind = pod_child_kind(nic);
	int mtu = nic->settings->interface.mtu;

	if (nic->settings->interface.pkey >= 0 && !infiniband)
		return error_set(err, -EINVAL, "interface.pkey needs an InfiniBand link, and %s is none",
				 parent->name);
	if (text_equal(kind, "ipoib") != infiniband)
		return error_set(err, -EINVAL, "%s %s does not suit the link type of %s",
				 nic->settings->interface.child ? "interface.child.type" : "share mode", kind,
				 parent->name);
	if (!infiniband && mtu > parent->mtu)
		return error_set(err, -ERANGE, "interface.mtu %d is above the %d of the shared link %s", mtu,
				 parent->mtu, parent->name);
	return check_passthru(nic, parent, err);
}

/* In the form of netlink/link_kind.h. */
static json_t *kind_settings(const struct claimed_nic *nic)
{
	const json_t *child = nic->settings->interface.child;
	const char *mode = json_text_at(child, "mode");
	json_t *settings = json_pack("{sO*}", "broadcastQueue", json_at(child, "broadcastQueueLength"));

	if (json_true_at(child, "umcast"))
		json_object_set_new(settings, "umcast", json_integer(1));
	for (size_t i = 0; i < ARRAY_SIZE(child_modes) && !json_at(settings, "mode"); i++)
		if (text_equal(child_modes[i].kind, pod_child_kind(nic)) &&
		    (!mode || text_equal(child_modes[i].name, mode)))
			json_object_set_new(settings, "mode", json_integer(child_modes[i].number));
	return settings;
}

/* Left to itself, the kernel makes it a datagram link, with that mode's small MTU. */
static int follow_ipoib_mode(const struct netns *source, const struct link *parent, json_t *settings,
			     struct error *err)
{
	json_auto_t *found = NULL;
	int rc = link_json_get(source->route, parent->index, &found, err);

	json_object_set(settings, "mode", json_at(found, "kindSettings.mode"));
	return rc;
}

int pod_child_make(const struct claimed_nic *nic, const struct netns *source, const struct link *parent,
		   struct error *err)
{
	const json_t *asked = nic->settings->interface.child;
	json_auto_t *settings = kind_settings(nic);
	const struct link_child child = { .kind = pod_child_kind(nic),
					  .name = nic->tag,
					  .parent = parent->index,
					  .netns_fd = nic->pod->fd,
					  .pkey = nic->settings->interface.pkey,
					  .vlan_id = (int)json_int_at(asked, "id", 0),
					  .settings = settings };
	int rc = nic->mode->owns && !parent->up
			 ? link_bring_up(source->route, parent->index, nic->patience, err)
			 : 0;

	rc = rc ?: check_passthru(nic, parent, err);
	if (rc == 0 && asked && text_equal(child.kind, "ipoib"))
		rc = follow_ipoib_mode(source, parent, settings, err);
	rc = rc ?: link_create_child(source->route, &child, err);
	if (rc == -EEXIST && text_equal(child.kind, "vlan"))
		return error_set(
			err, rc,
			"%s has a link in VLAN %d already, on the host or in another pod, and the kernel "
			"allows only one; for many pods, share a VLAN link of the host by macvlan",
			parent->name, child.vlan_id);
	return rc < 0 ? error_wrap(err, rc, "make a %s child of %s", child.kind, parent->name) : 0;
}

int pod_child_mend(const struct pod_setup *setup, struct error *err)
{
	struct netlink *route = setup->nic->pod->route;
	json_auto_t *now = NULL;
	int rc = setup->mending ? link_json_get(route, setup->link->index, &now, err) : 0;

	if (rc < 0 || !now)
		return rc;

	json_auto_t *wanted = json_deep_copy(now);

	json_object_update_new(json_at(wanted, "kindSettings"), kind_settings(setup->nic));
	return link_kind_restore(route, now, wanted, err);
}
