#include "plugin/inventory/policy.h"

#include <stdlib.h>

#include "base/json.h"
#include "base/log.h"
#include "base/path.h"
#include "base/text.h"
#include "plugin/inventory/lower_links.h"
#include "plugin/inventory/pf_addresses.h"

/* After this many retries, a file that selectors look at counts as one that the driver does not have. */
#define UNSURE_RETRIES 2

enum sysfs_link_type policy_link_type(const struct sysfs_device *sysfs, const struct sysfs_device *pf)
{
	const struct sysfs_rdma_port *port = sysfs_device_port(sysfs);
	const struct sysfs_netdev *link = sysfs->chosen_port && port
						  ? sysfs_device_link_at(sysfs, sysfs->chosen_port)
						  : sysfs_device_link(sysfs);

	if (link && link->link_type)
		return link->link_type;
	if (port && port->link_type)
		return port->link_type;
	return pf ? policy_link_type(pf, NULL) : SYSFS_LINK_UNKNOWN;
}

static void add_names(const struct host *host, const struct sysfs_netdev *link, char ***names, size_t *count)
{
	*APPEND(*names, *count) = xstrdup(link->name);
	if (!host->names_links)
		return;
	for (const char *const *name = link_table_alt_names(host->links, link->name); *name; name++)
		*APPEND(*names, *count) = xstrdup(*name);
}

/* What its links answer to, with the chosen port's first, or alone. */
static const char *const *names_of(const struct host *host, const struct sysfs_device *sysfs, bool alone)
{
	const struct sysfs_netdev *first =
		alone ? sysfs_device_link_at(sysfs, sysfs->chosen_port) : sysfs_device_link(sysfs);
	char **names = NULL;
	size_t count = 0;

	if (first)
		add_names(host, first, &names, &count);
	for (size_t i = 0; !alone && i < sysfs->netdev_count; i++) {
		if (&sysfs->netdevs[i] != first)
			add_names(host, &sysfs->netdevs[i], &names, &count);
	}
	*APPEND(names, count) = NULL;
	return (const char *const *)names;
}

static struct selector_subject make_subject(const struct host *host, const struct sysfs_device *sysfs,
					    const struct sysfs_device *pf, bool one_port)
{
	const char **rdma_devices = xcalloc(sysfs->rdma_count + 1, sizeof(*rdma_devices));
	const struct sysfs_rdma_port *port = sysfs_device_port(sysfs);

	for (size_t i = 0; i < sysfs->rdma_count; i++)
		rdma_devices[i] = sysfs->rdma[i].name;
	return (struct selector_subject){
		.type = sysfs_type_name(sysfs->type),
		.pci_address = sysfs->pci_address,
		.vendor = sysfs->vendor,
		.device = sysfs->device,
		.driver = sysfs->driver,
		.acpi_index = sysfs->acpi_index,
		.pf_name = pf && pf->netdev_count ? pf->netdevs[0].name : NULL,
		.pf_names = pf && host->names_links ? names_of(host, pf, false) : NULL,
		.pf_pci_address = sysfs->pf_id && text_starts_with(sysfs->pf_id, SYSFS_PCI)
					  ? path_last(sysfs->pf_id)
					  : NULL,
		.pf_device = pf ? pf->device : NULL,
		.index = sysfs->index,
		.link_type = sysfs_link_type_name(policy_link_type(sysfs, pf)),
		.pkey = port ? port->pkey : NULL,
		.if_names = names_of(host, sysfs, one_port),
		.rdma_devices = rdma_devices,
	};
}

struct selector_subject subject_of(const struct host *host, const struct host_device *nic)
{
	const struct host_device *pf = host_pf_of(host, nic);

	return make_subject(host, nic->sysfs, pf ? pf->sysfs : NULL, false);
}

struct selector_subject subject_of_port(const struct host *host, const struct host_device *nic)
{
	const struct host_device *pf = host_pf_of(host, nic);

	return make_subject(host, nic->sysfs, pf ? pf->sysfs : NULL, true);
}

void subject_clear(struct selector_subject *subject)
{
	names_free((char **)subject->if_names);
	names_free((char **)subject->pf_names);
	free((void *)subject->rdma_devices);
}

bool policy_selects(const struct host *host, const struct sysfs_device *sysfs)
{
	AUTO(subject_clear) struct selector_subject subject = make_subject(host, sysfs, NULL, false);

	return node_config_group_for(host->config, &subject, host->labels) != NULL;
}

bool policy_attaches(const struct group *group, const char *how)
{
	return group && text_equal(json_text_at(group->defaults, "attach"), how);
}

bool policy_lacks_guid(const struct sysfs_device *sysfs)
{
	const struct sysfs_rdma_port *port = sysfs_device_port(sysfs);

	return sysfs->type == SYSFS_VF && sysfs->pf_id && port && port->lacks_guid && port->active != 1;
}

char *policy_host_use(const struct host *host, const struct sysfs_device *sysfs)
{
	for (size_t i = 0; i < sysfs->netdev_count; i++) {
		const struct sysfs_netdev *netdev = &sysfs->netdevs[i];
		struct link_use use = link_table_use(host->links, netdev->name);

		if (netdev->netvsc)
			return xasprintf("is used by the host: %s has the master %s, a netvsc link, and "
					 "cannot leave without it; select %s in a group instead",
					 netdev->name, netdev->master, netdev->master);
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

static char *other_owner(const struct host *host, const struct host_device *nic)
{
	const json_t *resource = json_object_get(host->foreign, path_last(nic->id));

	if (string_set_has(&host->unreadable_holds, nic->sysfs->name))
		return xstrdup("is held by a claim whose record cannot be read");
	if (resource)
		return xasprintf("belongs to a device plugin, as %s",
				 json_string_value(resource) ?: "a resource");
	return lower_links_renamed_reason(host, nic);
}

static char *other_program(const struct sysfs_device *sysfs, const struct group *group)
{
	return sysfs_device_in_userspace(sysfs) && !group
		       ? xasprintf("is bound to %s, and no group selects it", sysfs->driver)
		       : NULL;
}

char *policy_other_use(const struct host *host, const struct host_device *nic,
		       const struct selector_subject *subject, const struct group *group)
{
	const struct sysfs_device *sysfs = nic->sysfs;

	if (node_config_excludes(host->config, subject, host->labels))
		return xstrdup("is excluded by the node config");

	char *reason = other_owner(host, nic);

	if (reason)
		return reason;
	/* An exclusion may go by what is missing. */
	if (sysfs->unsure && host->live && nic->retries < UNSURE_RETRIES)
		return xasprintf("cannot be read: %s", sysfs->gap);
	if (sysfs->pf_id && !host_pf_of(host, nic) && host_failed_to_read(host, sysfs->pf_id))
		return xstrdup("has a PF that cannot be read");
	if (sysfs_device_hides_link(sysfs) && !sysfs->netdev_count)
		return xstrdup("has its link listed under its PF, where nothing tells whose it is; use VFs");
	if (lacks_netdev(sysfs))
		return xstrdup("has no netdev: it is not made yet, or is in another namespace");
	return other_program(sysfs, group);
}

char *policy_use_from_above(const struct host *host, const struct host_device *nic)
{
	return lower_links_claim_reason(host, nic) ?: lower_links_reason(host, nic);
}

bool policy_carries_a_claim(const struct host *host, const struct host_device *nic)
{
	AUTO_FREE char *reason = lower_links_claim_reason(host, nic);

	return reason != NULL;
}

static const char *unfit_to_share(struct host *host, const struct sysfs_device *sysfs,
				  const struct group *group)
{
	if (sysfs_device_in_userspace(sysfs))
		return "cannot be shared while it is bound to vfio or uio";
	if (!sysfs->netdev_count && !group->share_parent && !text_equal(group->share_mode, "none"))
		return "has no netdev to share: give share a parent, or the mode none";
	/* Then the RDMA namespace mode is of no concern to its pods. */
	if (!sysfs->rdma_count || group_gives_no_verbs(group))
		return NULL;
	if (host_rdma_is_exclusive(host) < 0)
		return "cannot be shared until the RDMA namespace mode can be read";
	if (host_rdma_is_exclusive(host))
		return "cannot be shared, because RDMA devices are in exclusive namespace mode";
	return NULL;
}

/* Whoever has a PF has its VFs' traffic and settings too. */
static const char *unfit_to_give(const struct host *host, const struct host_device *nic,
				 const struct selector_subject *subject)
{
	if (nic->sysfs->vf_count > 0 || nic->has_vfs)
		return "has VFs";
	if (nic->sysfs->type != SYSFS_PF)
		return NULL;
	if (nic->has_sfs)
		return "has scalable functions";

	const struct group *setup = node_config_group_for_pf(host->config, subject, host->labels);

	return setup && setup->pf_num_vfs > 0 ? "is to have VFs" : NULL;
}

static const char *unusable(const struct host *host, const struct host_device *nic)
{
	const struct sysfs_device *sysfs = nic->sysfs;
	const struct host_device *pf = host_pf_of(host, nic);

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

/* A pod can still use it without a move: on the host's network, through vfio, or for its link alone. A group
 * says that this is meant by how it attaches. */
static char *stays_on_host(struct host *host, const struct sysfs_device *sysfs, const struct group *group)
{
	const char *driver = sysfs_device_usable_rdma(sysfs) ? sysfs_device_rdma_fixed_by(sysfs) : NULL;

	if (!driver || policy_attaches(group, "none") || policy_attaches(group, "vfio") ||
	    policy_attaches(group, "cni") || group_gives_no_verbs(group) || host_rdma_is_exclusive(host) != 1)
		return NULL;
	return xasprintf(
		"has an RDMA device that the driver %s cannot move into a pod, as exclusive namespace "
		"mode needs; run `rdma system set netns shared`, or for hostNetwork pods give its "
		"group the default attach: none",
		driver);
}

/* Reading it is slow, so a function is asked once. Some cards never answer, and count as plain ones after a
 * few tries, until the next full scan asks again. */
static char *manages_nvswitch(struct host *host, struct host_device *nic)
{
	const struct sysfs_device *sysfs = nic->sysfs;
	bool manages = false;
	struct error err;

	if (sysfs->pf_id || !sysfs->pci_address || policy_link_type(sysfs, NULL) != SYSFS_LINK_INFINIBAND)
		return NULL;
	if (nic->vpd == VPD_UNREAD && !nic->vpd_given_up) {
		int rc = pci_manages_nvswitch(host->root, nic->id, &manages, &err);
		bool on_offer = nic->listed && !nic->listed->withheld;

		if (rc < 0 && host->live && !on_offer &&
		    (nic->retries < UNSURE_RETRIES || errno_is_shortage(rc))) {
			string_set_add(&host->unread_ids, nic->id);
			return xasprintf("cannot be read: %s", err.text);
		}
		if (rc < 0 && !on_offer)
			log_warn("cannot tell whether %s manages an NVSwitch: %s", sysfs->name, err.text);
		nic->vpd_given_up = rc < 0;
		nic->vpd = rc < 0 ? VPD_UNREAD : manages ? VPD_NVSWITCH : VPD_PLAIN;
	}
	return nic->vpd == VPD_NVSWITCH ? xstrdup("manages an NVSwitch, and no group selects it") : NULL;
}

char *policy_withholds(struct host *host, struct host_device *nic, const struct selector_subject *subject,
		       const struct group *group)
{
	const struct sysfs_device *sysfs = nic->sysfs;
	bool shared = group && group->share_claims;
	char *reason = policy_other_use(host, nic, subject, group);

	if (!reason)
		reason = xstrdup(shared ? unfit_to_share(host, sysfs, group)
					: unfit_to_give(host, nic, subject));
	if (!reason)
		reason = xstrdup(unusable(host, nic)) ?: pf_addresses_awaited(host, nic);
	if (!reason && !shared)
		reason = policy_use_from_above(host, nic) ?: stays_on_host(host, sysfs, group);
	/* A link that is in use may be so by a shared NIC, for as long as that cannot be told. */
	if (!reason && !shared && (!group || !group->take_from_host || host->lower_links_failed))
		reason = policy_host_use(host, sysfs);
	if (reason || group)
		return reason;
	if (!node_config_publishes_all(host->config))
		return xstrdup("is in no group, and the node config publishes only groups");
	if (sysfs->type != SYSFS_VF && sysfs->type != SYSFS_SF && !sysfs->rdma_count)
		return xstrdup("is neither a VF nor an RDMA device, and no group selects it");
	return manages_nvswitch(host, nic);
}

char *policy_contests(const struct host *host, const struct host_device *nic,
		      const struct selector_subject *subject)
{
	const struct host_device *pf = host_pf_of(host, nic);
	char *reason = other_owner(host, nic) ?: xstrdup(unfit_to_give(host, nic, subject));

	if (!reason && pf && pf->held && !pf->held->share_claims && pf->held_in_this_boot)
		reason = xstrdup("has a PF that a claim holds");
	/* Within a boot, its holder may have bound it. */
	if (!reason && !nic->held_in_this_boot && !text_equal(nic->sysfs->driver, nic->held->facts.driver))
		reason = other_program(nic->sysfs, nic->group);
	/* Likewise, the link above it may be its holder's. */
	if (!reason)
		reason = nic->held_in_this_boot ? lower_links_reason(host, nic)
						: policy_use_from_above(host, nic);
	return reason;
}
