#include "plugin/inventory/misfit.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/config/nic_config.h"
#include "plugin/inventory/policy.h"

#define SHARING "cannot be shared"
#define DEFAULTS "cannot have its group's default "

/* As prepare would settle it, or NULL where that depends on the device. */
static const char *attach_of(const struct group *group)
{
	const char *attach = json_text_at(group->defaults, "attach");

	if (!attach && nic_config_wants_link(group->defaults))
		return "pod";
	if (attach || !group->share_claims)
		return attach;
	return text_equal(group_share_mode(group), "none") ? "none" : "pod";
}

/* A link hands what it receives to one taker only: its master, or its children of one of these kinds. */
static const char *taker_of(const char *kind)
{
	if (text_equal(kind, "macvlan") || text_equal(kind, "macvtap"))
		return "macvlan";
	if (text_equal(kind, "ipvlan") || text_equal(kind, "ipvtap"))
		return "ipvlan";
	return text_equal(kind, "macsec") ? kind : NULL;
}

static bool is_rival(const char *kind, const void *mode)
{
	return taker_of(kind) && !text_equal(taker_of(kind), mode);
}

static char *rival_children(struct host *host, const struct host_device *nic, const struct link *parent)
{
	const char *mode = group_share_mode(nic->group);
	struct link upper;
	struct error err;

	if (link_table_find_upper(host->links, parent->index, is_rival, mode, &upper))
		return xasprintf(SHARING " by %s: %s has the %s link %s on top of it", mode, parent->name,
				 upper.kind, upper.name);
	if (host_guests(host, &err) < 0) {
		string_set_add(&host->unread_ids, nic->id);
		return nic->had_rivals
			       ? xasprintf(SHARING " by %s: %s had links of another kind on top of it", mode,
					   parent->name)
			       : NULL;
	}
	for (const struct guest_link *guest = host->guests; guest < host->guests + host->guest_count;
	     guest++) {
		if (guest->lower == parent->index && is_rival(guest->kind, mode))
			return xasprintf(SHARING " by %s: %s has %s links in other namespaces", mode,
					 parent->name, guest->kind);
	}
	return NULL;
}

/* A VRF takes nothing from its ports in that way. */
static char *rival_master(const struct host *host, const struct host_device *nic, const struct link *parent)
{
	const struct sysfs_netdev *own = sysfs_device_link(nic->sysfs);
	struct link master = { 0 };

	if (parent->master)
		link_table_get_at(host->links, parent->master, &master);
	else if (own && own->master && text_equal(own->name, parent->name) &&
		 !link_table_get(host->links, own->master, &master))
		text_copy(master.name, sizeof(master.name), own->master);
	if (!*master.name || text_equal(master.kind, "vrf"))
		return NULL;
	if (text_equal(master.name, OVS_DATAPATH))
		return xasprintf(SHARING
				 " by %s: %s is a port of Open vSwitch; set share.parent to an internal "
				 "port of its bridge",
				 group_share_mode(nic->group), parent->name);
	return xasprintf(SHARING " by %s: %s is a port of %s; set share.parent to that",
			 group_share_mode(nic->group), parent->name, master.name);
}

/* What a link of that type, with that much room, cannot be given. An IPoIB link's MTU follows its broadcast
 * group. */
static char *link_settings(const json_t *defaults, const char *name, enum sysfs_link_type type, int mtu_limit)
{
	json_int_t mtu = json_int_at(defaults, "interface.mtu", 0);

	if (type == SYSFS_LINK_ETHERNET && json_at(defaults, "interface.pkey"))
		return xasprintf(DEFAULTS "interface.pkey: %s is not an InfiniBand link", name);
	if (type == SYSFS_LINK_INFINIBAND && json_array_size(json_at(defaults, "interface.vlans")))
		return xasprintf(DEFAULTS "interface.vlans: %s is not an Ethernet link", name);
	if (type == SYSFS_LINK_ETHERNET && mtu_limit > 0 && mtu > mtu_limit)
		return xasprintf(DEFAULTS "interface.mtu: %lld is above the %d that %s allows", mtu,
				 mtu_limit, name);
	return NULL;
}

/* A command changes no PF, but the daemon would. */
static int mtu_to_come(const struct host *host, const struct host_device *pf, int mtu)
{
	if (host->live || pf->sysfs->type != SYSFS_PF)
		return mtu;

	AUTO(subject_clear) struct selector_subject subject = subject_of(host, pf);
	const struct group *setup = node_config_group_for_pf(host->config, &subject, host->labels);

	return setup && setup->pf_mtu > mtu ? setup->pf_mtu : mtu;
}

/* False if it is missing, which is a matter of health. */
static bool find_parent(const struct host *host, const struct host_device *nic, struct link *ret,
			enum sysfs_link_type *ret_type)
{
	const struct sysfs_netdev *own = sysfs_device_link(nic->sysfs);

	if (!nic->group->share_parent) {
		*ret = host_link(host, own);
		*ret_type = own->link_type;
		return true;
	}
	*ret_type = nic->via.link_type;
	if (!link_table_get(host->links, nic->via.name, ret)) {
		*ret = (struct link){ .mtu = nic->via.mtu };
		text_copy(ret->name, sizeof(ret->name), nic->via.name);
	}
	return nic->via.condition != LINK_MISSING;
}

static char *unsuited_mode(const struct group *group, const struct link *parent, enum sysfs_link_type type)
{
	bool ipoib = text_equal(group_share_mode(group), "ipoib");

	if ((type || parent->index) && type != (ipoib ? SYSFS_LINK_INFINIBAND : SYSFS_LINK_ETHERNET))
		return xasprintf(SHARING " by %s: that does not suit the link type of %s%s",
				 group_share_mode(group), parent->name,
				 type == SYSFS_LINK_INFINIBAND ? "; set share.mode: ipoib"
				 : type                        ? "; set share.mode: macvlan"
							       : "");
	if (ipoib && (parent->lower || text_equal(parent->kind, "bond")))
		return xasprintf(SHARING " by ipoib: %s is not the link of a port; set share.parent to one",
				 parent->name);
	return NULL;
}

/* Why the kernel would refuse every child. macvlan is the default mode, so on InfiniBand it need not mean
 * that any child is wanted. */
static char *barren_parent(struct host *host, struct host_device *nic)
{
	const struct group *group = nic->group;
	enum sysfs_link_type type;
	struct link parent;

	if (!find_parent(host, nic, &parent, &type) ||
	    (type == SYSFS_LINK_INFINIBAND && text_equal(group_share_mode(group), "macvlan")))
		return NULL;

	char *reason = unsuited_mode(group, &parent, type);

	/* A child of a child becomes its sibling. */
	if (reason || !taker_of(group_share_mode(group)) ||
	    text_equal(taker_of(parent.kind), group_share_mode(group)))
		return reason;
	reason = rival_master(host, nic, &parent);
	if (reason || !parent.index)
		return reason;
	reason = rival_children(host, nic, &parent);
	nic->had_rivals = reason != NULL;
	return reason;
}

static char *bar_shared(struct host *host, struct host_device *nic, const char *attach)
{
	if (text_equal(attach, "cni"))
		return xstrdup(SHARING
			       " with its group's default attach: cni, which would take it from its other "
			       "users; remove that default, or share");
	if (!text_equal(attach, "pod") || text_equal(group_share_mode(nic->group), "none"))
		return NULL;

	char *reason = barren_parent(host, nic);

	if (reason)
		text_append(&reason, "; ", "if its pods need no link, set share.mode: none");
	return reason;
}

static char *doubt_shared(const struct host *host, const struct host_device *nic, const char *attach)
{
	const struct group *group = nic->group;
	enum sysfs_link_type type;
	struct link parent;

	if (!text_equal(attach, "pod"))
		return NULL;
	if (text_equal(group_share_mode(group), "none"))
		return xstrdup(DEFAULTS "attach: pod or interface, since share.mode: none gives no link");
	if (!find_parent(host, nic, &parent, &type))
		return NULL;
	return unsuited_mode(group, &parent, type)
		       ?: link_settings(group->defaults, parent.name, type,
					mtu_to_come(host, nic, parent.mtu));
}

static char *unfit_vf_settings(const struct host *host, const struct host_device *nic)
{
	const struct sysfs_device *sysfs = nic->sysfs;
	const struct host_device *pf = host_pf_of(host, nic);

	if (!json_object_size(json_at(nic->group->defaults, "vf")))
		return NULL;
	if (sysfs->type != SYSFS_VF)
		return xstrdup(DEFAULTS "vf settings: it is not a VF");
	if (!sysfs->pf_id)
		return xstrdup(DEFAULTS "vf settings: its PF is not on this node, as in a virtual machine");
	if (pf && !pf->sysfs->netdev_count)
		return xstrdup(DEFAULTS "vf settings: its PF has no link on the host");
	if (json_at(nic->group->defaults, "vf.guid") &&
	    policy_link_type(sysfs, pf ? pf->sysfs : NULL) == SYSFS_LINK_ETHERNET)
		return xstrdup(DEFAULTS "vf.guid: that is for InfiniBand, and this VF is Ethernet");
	return NULL;
}

static char *unfit_link(const struct host *host, const struct host_device *nic, const char *attach)
{
	static const char *const rooted[] = { NULL, "bond", "bridge", "team", "vrf" };
	const struct sysfs_netdev *own = sysfs_device_link(nic->sysfs);
	const struct host_device *pf = nic->sysfs->type == SYSFS_VF ? host_pf_of(host, nic) : NULL;
	bool pod = text_equal(attach, "pod");

	/* On a function that is bound to vfio, interface settings alone await a class with attach: vfio. */
	if (!own && sysfs_device_in_userspace(nic->sysfs) && !json_at(nic->group->defaults, "attach"))
		return NULL;
	if (!own)
		return pod ? xstrdup(DEFAULTS "attach: pod or interface, since it has no link") : NULL;

	struct link link = host_link(host, own);

	if (text_position(link.kind, rooted, ARRAY_SIZE(rooted)) &&
	    !json_at(nic->group->defaults, "interface.pkey"))
		return xasprintf(
			DEFAULTS
			"attach: %s, since a %s cannot leave the host; share it, or use attach: none",
			attach, link.kind);
	if (!pod)
		return NULL;

	char *reason = link_settings(nic->group->defaults, link.name, own->link_type, link.max_mtu);

	if (reason || !pf || !pf->sysfs->netdev_count || !json_at(nic->group->defaults, "interface.mtu"))
		return reason;

	AUTO_FREE char *name = xasprintf("its PF %s", pf->sysfs->netdevs[0].name);

	return link_settings(nic->group->defaults, name, own->link_type,
			     mtu_to_come(host, pf, host_link(host, pf->sysfs->netdevs).mtu));
}

static char *doubt_exclusive(const struct host *host, const struct host_device *nic, const char *attach)
{
	const struct sysfs_device *sysfs = nic->sysfs;

	if (json_true_at(nic->group->defaults, "keepVfio") && sysfs->driver && strstr(sysfs->driver, "vfio"))
		return NULL;
	if (text_equal(attach, "vfio") && !sysfs->pci_address)
		return xstrdup(DEFAULTS "attach: vfio, since it is not a PCI function");
	if (text_equal(attach, "vfio") && sysfs->iommu_group < 0)
		return xstrdup(
			DEFAULTS
			"attach: vfio, which needs an IOMMU; turn it on in the firmware and the kernel");
	if (text_equal(attach, "none") && sysfs_device_in_userspace(sysfs))
		return xasprintf(DEFAULTS "attach: none, which gives nothing while it is bound to %s",
				 sysfs->driver);

	if (text_equal(attach, "pod") && json_at(nic->group->defaults, "interface.child"))
		return xstrdup(DEFAULTS "interface.child, since the group has no share");

	bool moves = text_equal(attach, "pod") || text_equal(attach, "cni");

	return moves ? unfit_link(host, nic, attach) : NULL;
}

/* Of the interface, or of one of its VLANs. */
static char *unfit_pools(const struct host *host, const json_t *link)
{
	const json_t *names = json_at(link, "pool");
	bool knows_labels = host->options && !host->options->lacks_labels;

	for (size_t i = 0; i < (json_is_string(names) ? 1 : json_array_size(names)); i++) {
		const char *name = json_string_value(json_array_get(names, i) ?: names);
		const struct address_pool *pool = node_config_pool(host->config, name);

		if (pool && knows_labels && !address_pool_is_for_node(pool, host->labels))
			return xasprintf(
				DEFAULTS
				"pool %s: its nodeSelector leaves this node out; give the group one too",
				name);
	}
	return NULL;
}

char *misfit_bar(struct host *host, struct host_device *nic)
{
	const struct group *group = nic->group;
	const json_t *interface = json_at(group->defaults, "interface"), *vlans = json_at(interface, "vlans");
	const char *attach = attach_of(group);
	bool pod = text_equal(attach, "pod");
	char *reason = group->share_claims ? bar_shared(host, nic, attach) : unfit_vf_settings(host, nic);

	if (!reason && (pod || text_equal(attach, "vfio")))
		reason = unfit_pools(host, interface);
	for (size_t i = 0; !reason && pod && i < json_array_size(vlans); i++)
		reason = unfit_pools(host, json_array_get(vlans, i));
	return reason;
}

char *misfit_doubt(const struct host *host, const struct host_device *nic)
{
	const char *attach = attach_of(nic->group);

	return nic->group->share_claims ? doubt_shared(host, nic, attach)
					: doubt_exclusive(host, nic, attach);
}
