#include "plugin/inventory/policy.h"

#include <stdlib.h>

#include "base/text.h"
#include "netlink/rdma_device.h"
#include "sysfs/attr.h"

static const char *link_type_of(const struct sysfs_device *sysfs)
{
	static const char *const names[] = {
		[SYSFS_LINK_ETHERNET] = "ethernet", [SYSFS_LINK_INFINIBAND] = "infiniband"
	};

	if (sysfs && sysfs->netdev_count && sysfs->netdevs[0].link_type)
		return names[sysfs->netdevs[0].link_type];
	if (sysfs && sysfs->rdma_count && sysfs->rdma[0].port_count)
		return names[sysfs->rdma[0].ports[0].link_type];
	return NULL;
}

struct subject subject_of(const struct sysfs_device *sysfs, const struct sysfs_device *pf)
{
	static const char *const types[] = {
		[SYSFS_PF] = "pf", [SYSFS_VF] = "vf", [SYSFS_SF] = "sf", [SYSFS_VIRTUAL] = "virtual"
	};
	struct subject subject = {
		.if_names = xcalloc(sysfs->netdev_count + 1, sizeof(char *)),
		.rdma_devices = xcalloc(sysfs->rdma_count + 1, sizeof(char *)),
	};

	for (size_t i = 0; i < sysfs->netdev_count; i++)
		subject.if_names[i] = sysfs->netdevs[i].name;
	for (size_t i = 0; i < sysfs->rdma_count; i++)
		subject.rdma_devices[i] = sysfs->rdma[i].name;
	subject.is = (struct selector_subject){
		.type = types[sysfs->type],
		.pci_address = sysfs->pci_address,
		.vendor = sysfs->vendor,
		.device = sysfs->device,
		.driver = sysfs->driver,
		.acpi_index = sysfs->acpi_index,
		.pf_name = pf && pf->netdev_count ? pf->netdevs[0].name : NULL,
		.pf_pci_address = sysfs->pf_id && text_starts_with(sysfs->pf_id, SYSFS_PCI)
					  ? path_last(sysfs->pf_id)
					  : NULL,
		.index = sysfs->index,
		.link_type = link_type_of(sysfs) ?: link_type_of(pf),
		.pkey = sysfs->rdma_count && sysfs->rdma[0].port_count ? sysfs->rdma[0].ports[0].pkey : NULL,
		.if_names = subject.if_names,
		.rdma_devices = subject.rdma_devices,
	};
	return subject;
}

void subject_clear(struct subject *subject)
{
	free(subject->if_names);
	free(subject->rdma_devices);
}

bool policy_selects(const struct host *host, const struct sysfs_device *sysfs)
{
	AUTO(subject_clear) struct subject subject = subject_of(sysfs, NULL);

	return node_config_group_for(host->config, &subject.is, host->labels) != NULL;
}

char *policy_host_use(const struct host *host, const struct sysfs_device *sysfs)
{
	for (size_t i = 0; i < sysfs->netdev_count; i++) {
		const struct sysfs_netdev *netdev = &sysfs->netdevs[i];
		struct link_use use = link_table_use(host->links, netdev->name);

		if (!use.used)
			use = link_use_from(0, netdev->master, netdev->upper);
		if (use.used)
			return xasprintf("is used by the host: %s %s", netdev->name, use.reason);
	}
	return NULL;
}

/* A VF with a kernel driver has a netdev, unless it is half made or another program has moved that away. Only
 * on InfiniBand can it do without. */
static bool lacks_netdev(const struct sysfs_device *sysfs)
{
	if ((sysfs->type != SYSFS_VF && sysfs->type != SYSFS_SF) || sysfs_device_is_part(sysfs) ||
	    sysfs->netdev_count || !sysfs->driver || sysfs_device_in_userspace(sysfs))
		return false;
	return !sysfs->rdma_count || text_equal(sysfs->rdma[0].protocol, "roce");
}

char *policy_other_use(const struct host *host, const struct entry *entry, const struct subject *subject,
		       const struct group *group)
{
	const struct sysfs_device *sysfs = entry->sysfs;
	const json_t *resource = json_object_get(host->foreign, path_last(sysfs->id));

	if (json_object_get(host->unreadable, sysfs->name))
		return xstrdup("is held by a claim whose record cannot be read");
	if (node_config_excludes(host->config, &subject->is, host->labels))
		return xstrdup("is excluded by the node config");
	if (resource)
		return xasprintf("belongs to a device plugin, as %s",
				 json_string_value(resource) ?: "a resource");
	if (sysfs_device_in_userspace(sysfs) && !group)
		return xasprintf("is bound to %s, and no group selects it", sysfs->driver);
	if (lacks_netdev(sysfs))
		return xstrdup("has no netdev: it is not made yet, or is in another namespace");
	return NULL;
}

/* A kernel that cannot say has only the shared mode. */
static bool rdma_mode_is_exclusive(struct host *host)
{
	AUTO(drop_netlink) struct netlink *rdma = NULL;
	bool exclusive = false;
	struct error ignored;

	if (host->rdma_exclusive < 0)
		host->rdma_exclusive = netlink_open(NETLINK_RDMA, &rdma, &ignored) == 0 &&
				       rdma_is_exclusive(rdma, &exclusive, &ignored) == 0 && exclusive;
	return host->rdma_exclusive;
}

static const char *unfit_to_share(struct host *host, const struct sysfs_device *sysfs,
				  const struct group *group)
{
	if (sysfs_device_in_userspace(sysfs))
		return "cannot be shared while it is bound to vfio or uio";
	if (!sysfs->netdev_count && !group->share_parent && !text_equal(group->share_mode, "none"))
		return "has no netdev to share: give share a parent, or the mode none";
	if (sysfs->rdma_count && rdma_mode_is_exclusive(host))
		return "cannot be shared, because RDMA devices are in exclusive namespace mode";
	return NULL;
}

/* Whoever has a PF has its VFs' traffic and settings too. */
static const char *unfit_to_give(const struct host *host, const struct entry *entry,
				 const struct subject *subject)
{
	if (entry->sysfs->vf_count > 0 || entry->has_vfs)
		return "has VFs";
	if (entry->sysfs->type != SYSFS_PF)
		return NULL;
	if (entry->has_sfs)
		return "has scalable functions";

	const struct group *setup = node_config_group_for_pf(host->config, &subject->is, host->labels);

	return setup && setup->pf_num_vfs > 0 ? "is to have VFs" : NULL;
}

static const char *unusable(const struct host *host, const struct entry *entry)
{
	const struct sysfs_device *sysfs = entry->sysfs;
	const struct entry *pf = host_pf_of(host, entry);

	if (sysfs->type != SYSFS_VIRTUAL && !sysfs->driver)
		return "has no driver";
	if (pf && pf->held && !pf->held->share_claims)
		return "has a PF that a claim holds";
	if (sysfs->type == SYSFS_VF && sysfs_device_is_part(sysfs) && !pf)
		return "has no PF on the host";
	if (sysfs->type == SYSFS_PF && !sysfs->netdev_count && !sysfs->rdma_count &&
	    !sysfs_device_in_userspace(sysfs))
		return "has neither a netdev nor an RDMA device";
	return NULL;
}

char *policy_withholds(struct host *host, const struct entry *entry, const struct subject *subject,
		       const struct group *group)
{
	const struct sysfs_device *sysfs = entry->sysfs;
	bool shared = group && group->share_claims;
	char *reason = policy_other_use(host, entry, subject, group);

	if (!reason)
		reason = xstrdup(shared ? unfit_to_share(host, sysfs, group)
					: unfit_to_give(host, entry, subject));
	if (!reason)
		reason = xstrdup(unusable(host, entry));
	if (!reason && !shared && !(group && group->take_from_host))
		reason = policy_host_use(host, sysfs);
	if (reason || group)
		return reason;
	if (!node_config_publishes_all(host->config))
		return xstrdup("is in no group, and the node config publishes only groups");
	if (sysfs->type != SYSFS_VF && sysfs->type != SYSFS_SF && !sysfs->rdma_count)
		return xstrdup("is neither a VF nor an RDMA device, and no group selects it");
	return NULL;
}
