#include "plugin/inventory/idle.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "plugin/inventory/compose.h"
#include "plugin/inventory/holds.h"
#include "plugin/inventory/policy.h"

static int scan(struct host *host, const struct idle_query *query, struct error *err)
{
	int rc = host_open(host, err);

	rc = rc ?: host_mark_all(host, err);
	if (rc < 0)
		return rc;
	do {
		host_read(host);
		holds_apply(host, query->holds, query->hold_count);
	} while (host_has_marks(host));
	for (struct host_device *nic = host->devices; nic; nic = nic->hh.next)
		nic->odp_due = false;
	compose_devices(host);
	if (host->shortage || host->lower_links_failed || link_table_in_doubt(host->links))
		return error_set(err, -EIO, "cannot read all the devices in %s", host->root);
	return 0;
}

/* lspci leaves the domain out where it is 0000. */
static bool is_address(const char *address, const char *name)
{
	return *address && (strcasecmp(address, name) == 0 ||
			    (text_starts_with(address, "0000:") && strcasecmp(address + 5, name) == 0));
}

static bool answers_to(const struct host *host, const struct host_device *nic, const char *name)
{
	const struct device_facts *facts = &nic->listed->facts;
	bool found = is_address(facts->pci_address, name) ||
		     (*name && (text_equal(facts->ifname, name) || text_equal(facts->rdma_device, name)));

	for (size_t i = 0; nic->sysfs && i < nic->sysfs->netdev_count; i++)
		found |= text_equal(nic->sysfs->netdevs[i].name, link_table_resolve(host->links, name));
	for (size_t i = 0; nic->sysfs && i < nic->sysfs->rdma_count; i++)
		found |= text_equal(nic->sysfs->rdma[i].name, name);
	return found;
}

static int find(const struct host *host, const char *name, const struct host_device **ret, struct error *err)
{
	AUTO_FREE char *names = NULL;
	int count = 0;

	for (const struct host_device *nic = host->devices; nic; nic = nic->hh.next) {
		if (text_equal(nic->listed->name, name)) {
			*ret = nic;
			return 0;
		}
		if (answers_to(host, nic, name)) {
			text_append(&names, ", ", "%s", nic->listed->name);
			*ret = nic;
			count++;
		}
	}
	if (count > 1)
		return error_set(err, -ENOTUNIQ, "\"%.80s\" fits several devices; name one of %s", name,
				 names);
	if (count == 0)
		return error_set(
			err, -ENOENT,
			"no device has the name, interface, PCI address or RDMA device \"%.80s\"; see "
			"`nicdra list --all`",
			name);
	return 0;
}

/* Ports that are parts of one device have their VFs in common. */
static bool is_part_of(const struct sysfs_device *part, const struct sysfs_device *pf)
{
	if (sysfs_device_is_part(pf))
		return pf->type == SYSFS_PF && part->type == SYSFS_VF &&
		       strncmp(part->id, pf->id, strcspn(pf->id, "#") + 1) == 0;
	return text_equal(part->pf_id, pf->id);
}

static bool has_lost_its_link(const struct sysfs_device *sysfs)
{
	return sysfs->type == SYSFS_PF && sysfs->driver && !sysfs_device_in_userspace(sysfs) &&
	       !sysfs->netdev_count && (!sysfs->rdma_count || text_equal(sysfs->rdma[0].protocol, "roce"));
}

/* With a group, a function does not count as used merely because it is bound to vfio. */
static char *own_use(const struct host *host, const struct host_device *nic, const struct group *group)
{
	if (nic->held)
		return xstrdup(nic->held->withheld ?: "is held by a claim");
	if (!nic->sysfs || nic->failure)
		return xasprintf("cannot be read: %s", nic->failure);

	const struct host_device *pf = host_pf_of(host, nic);
	AUTO(subject_clear) struct selector_subject subject = subject_of(host, nic);
	char *use = policy_other_use(host, nic, &subject, group);

	use = use ?: policy_use_from_above(host, nic);
	use = use ?: policy_host_use(host, nic->sysfs);
	if (!use && has_lost_its_link(nic->sysfs))
		return xstrdup("has no netdev: it is not made yet, or is in another namespace");
	if (!use && pf && pf->held && !pf->held->share_claims)
		return xasprintf("has a PF that %s", pf->held->withheld ?: "is held by a claim");
	return use;
}

int idle_look(const struct idle_query *query, struct idle_answer *ret, struct error *err)
{
	static const struct group any;
	AUTO(host_close)
	struct host host = { .root = query->sysfs_root,
			     .config = node_config_ref(query->config),
			     .labels = json_incref(query->labels) ?: json_object(),
			     .foreign = json_incref(query->foreign) };
	const struct host_device *nic = NULL;
	int rc = scan(&host, query, err);

	rc = rc ?: find(&host, query->name, &nic, err);
	if (rc < 0)
		return rc;
	*ret = (struct idle_answer){ device_ref(nic->listed), own_use(&host, nic, &any),
				     nic->sysfs && nic->sysfs->vf_count > 0,
				     policy_attaches(nic->group, "vfio") };
	for (const struct host_device *part = host.devices; part && !ret->use; part = part->hh.next) {
		if (!part->sysfs || !is_part_of(part->sysfs, nic->sysfs))
			continue;

		AUTO_FREE char *use = own_use(&host, part, NULL);

		ret->has_parts = true;
		if (use)
			ret->use = xasprintf("has a VF that is in use: %s %s", part->listed->name, use);
	}
	return 0;
}

void idle_answer_clear(struct idle_answer *answer)
{
	device_unref(answer->device);
	free(answer->use);
	*answer = (struct idle_answer){ 0 };
}
