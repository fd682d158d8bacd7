/* What comes some time after a link is configured: its carrier, its RDMA port's becoming active, and its
 * address's entry in the GID table. A container starts without what does not come. A lease is waited for
 * along with them, and the paths are verified: see nic/attach_lease.h and nic/attach_verify.h. */
#include <sys/param.h>

#include "base/json.h"
#include "base/text.h"
#include "nic/attach_gid.h"
#include "nic/attach_lease.h"
#include "nic/attach_verify.h"
#include "nic/find_link.h"
#include "sysfs/nodes.h"

/* A look at a port can be a call to the firmware, so the pauses grow. */
#define LONGEST_PAUSE 100

bool attach_must_announce(const struct attach_item *item)
{
	return item->nic.state.waiting && nic_mode_brings_link(item->nic.mode) &&
	       item->nic.state.seen.addresses;
}

/* An announcement or a probe needs the link's queues too, which the kernel starts a moment after the carrier.
 */
static bool lacks_carrier(const struct attach_item *item)
{
	const struct link *link = &item->link;
	bool sends = attach_must_announce(item) || attach_verifies(item);

	return item->nic.state.waiting && link->up && !(link->carrier && (link->running || !sends));
}

static bool is_infiniband(const struct claimed_nic *nic)
{
	return nic->device->facts.link_type == SYSFS_LINK_INFINIBAND;
}

/* On Ethernet a port is active only while its link is up. */
static bool port_may_come(const struct attach_item *item)
{
	struct error ignored;
	struct link link;

	if (is_infiniband(&item->nic) || item->link.index)
		return is_infiniband(&item->nic) || item->link.up;
	return nic_find_link(&item->nic, &link, &ignored) == 0 && link.up;
}

/* The first RDMA device whose port is still to become active, or NULL. */
static const struct found_rdma *find_inactive(const struct attach_item *item)
{
	const struct claimed_nic *nic = &item->nic;

	if (!nic->mode->owns && !item->link.index)
		return NULL;
	/* Without a link of its own, the container is given the ports that work. */
	if (item->rdma.count && !item->link.index && nic_rdma_choose(&item->rdma).ports)
		return NULL;
	for (size_t i = 0; i < item->rdma.count; i++) {
		const struct found_rdma *found = &item->rdma.devices[i];

		if (found->sysfs_root && found->entry.port && !found->has_vports &&
		    !sysfs_port_is_active(found->sysfs_root, found->entry.name, found->entry.port))
			return port_may_come(item) ? found : NULL;
	}
	return NULL;
}

static const struct found_rdma *inactive_rdma(const struct attach_item *item)
{
	return item->nic.state.waiting ? find_inactive(item) : NULL;
}

bool attach_is_down(const struct attach_item *item)
{
	return (item->link.up && !item->link.carrier) || find_inactive(item);
}

static bool is_without_carrier(const struct claimed_nic *nic, const char *name)
{
	struct error ignored;
	struct link link;

	return name && link_get_named(nic->host->route, name, &link, &ignored) == 0 && !link.carrier;
}

static const char *representor_of(const struct sysfs_device *pf, const struct sysfs_device *function)
{
	for (size_t i = 0; i < pf->representor_count; i++)
		if (pf->representors[i].type == function->type &&
		    pf->representors[i].index == function->index)
			return pf->representors[i].name;
	return NULL;
}

static const char *obstacle_on_pf(const struct claimed_nic *nic, const struct sysfs_device *function,
				  const struct sysfs_device *pf)
{
	/* In switchdev mode mlx5 reports every VF as disabled, and goes by the representor. */
	const char *found = pf->switchdev ? NULL : json_text_at(nic->original->vf, "linkState");
	const char *link_state = json_text_at(nic_settings_for_pf(nic->settings), "linkState") ?: found;

	if (text_equal(link_state, "disable"))
		return "its linkState is disable";
	if (is_without_carrier(nic, representor_of(pf, function)))
		return "its representor is down";
	if (text_equal(link_state, "enable"))
		return NULL;
	if (is_infiniband(nic) && pf->rdma_count && pf->rdma->port_count == 1 && !pf->rdma->ports->active)
		return "its PF's port is not active";
	if (!is_infiniband(nic) && pf->netdev_count == 1 && is_without_carrier(nic, pf->netdevs->name))
		return "its PF has no carrier";
	return NULL;
}

/* Why waiting would be in vain, or NULL. These are things that the hook has not disturbed. What cannot be
 * read is no reason not to wait. */
static const char *obstacle(const struct claimed_nic *nic)
{
	AUTO(drop_sysfs_device) struct sysfs_device *function = NULL;
	AUTO(drop_sysfs_device) struct sysfs_device *pf = NULL;
	struct error ignored;
	struct link parent;

	if (nic->mode->owns && nic->device->facts.type == SYSFS_VIRTUAL && !is_infiniband(nic))
		return "it is a virtual link, which follows the one that it leads to";
	if (!nic->mode->owns)
		return nic_find_parent(nic, &parent, &ignored) == 0 && !parent.carrier
			       ? "the shared link has no carrier"
			       : NULL;
	if (nic_read_device(nic, &function, &ignored) < 0 || !function->pf_id ||
	    sysfs_device_read(nic->record->host.sysfs_root, function->pf_id, &pf, &ignored) < 0)
		return NULL;
	return obstacle_on_pf(nic, function, pf);
}

static const char *what_to_check(const struct claimed_nic *nic)
{
	return is_infiniband(nic) ? "the cable and the subnet manager" : "the cable and the switch's port";
}

int attach_require_up(const struct attach_item *item, struct error *err)
{
	const struct found_rdma *inactive = item->bond ? NULL : find_inactive(item);
	const char *advice = what_to_check(&item->nic);

	if (!item->addressed->carrier) {
		const char *cause = item->bond ? NULL : obstacle(&item->nic);

		return error_set(err, -ENETDOWN, "%s has no carrier%s%s", item->addressed->name,
				 cause ? ": " : "; check ", cause ?: advice);
	}
	if (inactive)
		return error_set(err, -ENETDOWN, "port %d of %s is not active; check %s",
				 inactive->entry.port, inactive->entry.name, advice);
	return 0;
}

static bool lacks_gid(const struct attach_pass *pass, struct attach_item *item)
{
	struct error ignored;

	return attach_find_gid(pass, item, &ignored) > 0;
}

/* A link that is verified has no addresses in the first wait. */
static bool awaits_gid(const struct attach_pass *pass, struct attach_item *item)
{
	return (pass->waits_again || !attach_verifies(item)) && lacks_gid(pass, item);
}

/* A bond needs only one of its ports. */
static bool awaits_carrier(const struct attach_item *item)
{
	return !item->no_carrier &&
	       (attach_lagging_upper(item) || (!item->bond && (lacks_carrier(item) || inactive_rdma(item))));
}

bool attach_pass_must_wait(struct attach_pass *pass)
{
	bool verifies = false;

	for (struct attach_item *item = pass->items; item < pass->items + pass->count; item++) {
		if (lacks_carrier(item) || inactive_rdma(item))
			item->no_carrier = item->link.carrier ? NULL : obstacle(&item->nic);
		pass->lacking = attach_lease_lacks(item) || pass->lacking || awaits_carrier(item) ||
				awaits_gid(pass, item);
		verifies |= attach_verifies(item);
	}
	return pass->lacking || verifies;
}

bool attach_pass_must_wait_again(struct attach_pass *pass)
{
	if (pass->waits_again)
		return false;
	pass->lacking = false;
	for (struct attach_item *item = pass->items; item < pass->items + pass->count; item++)
		pass->lacking |=
			(attach_lease_is_new(item) || attach_verifies(item)) && lacks_gid(pass, item);
	return pass->waits_again = pass->lacking || attach_verify_goes_on(pass);
}

/* A reset registers an RDMA device anew, and udev then renames it. */
static int follow_rename(struct attach_item *item, struct error *err)
{
	const struct found_rdma *first = item->rdma.devices;
	AUTO_FREE char *guid = NULL;

	if (!first || !first->sysfs_root)
		return 0;

	int rc = sysfs_rdma_node_guid(first->sysfs_root, first->entry.name, &guid, err);
	return rc < 0 || guid ? rc : nic_rdma_find_given(&item->nic, &item->rdma, err);
}

/* Returns 1 while the item is worth waiting for. */
static int look_again(const struct attach_pass *pass, struct attach_item *item, msec_t waited,
		      struct error *err)
{
	int rc = attach_read_links(pass, item, err);

	rc = rc ?: follow_rename(item, err);
	if (rc < 0)
		return rc;
	if (!pass->waits_again && (attach_lease_lacks(item) || awaits_carrier(item)))
		return 1;
	return waited < GID_PATIENCE && awaits_gid(pass, item);
}

static void wait_for_lacking(struct attach_pass *pass)
{
	msec_t start = clock_now(), waited = 0;
	struct patience patience = { .deadline = start + ATTACH_PATIENCE };
	struct error ignored;
	bool lacking = pass->lacking;

	while (lacking && patience_pause(&patience, MIN(POLL_INTERVAL + waited / 10, LONGEST_PAUSE))) {
		waited = clock_now() - start;
		lacking = false;
		for (size_t i = 0; i < pass->count; i++) {
			int rc = look_again(pass, &pass->items[i], waited, &ignored);

			if (rc == -ENODEV) /* The pass is lost, and attach_pass_finish() tells. */
				return;
			lacking |= rc != 0;
		}
	}
}

void attach_pass_wait(struct attach_pass *pass)
{
	pass->waited = true;
	wait_for_lacking(pass);
	(pass->waits_again ? attach_verify_after : attach_verify_before)(pass);
}

char *attach_unmet(const struct attach_pass *pass, struct attach_item *item)
{
	const struct found_rdma *inactive = inactive_rdma(item);
	AUTO_FREE char *lacks = NULL;

	if (item->bond && !item->no_carrier && !attach_lagging_upper(item)) /* It was not waited for. */
		return NULL;
	if (lacks_carrier(item))
		text_append(&lacks, ", and ", "%s had no carrier", item->link.name);
	else if (attach_lagging_upper(item))
		text_append(&lacks, ", and ", "%s had no carrier", attach_lagging_upper(item)->name);
	if (inactive)
		text_append(&lacks, ", and ", "port %d of %s was not active", inactive->entry.port,
			    inactive->entry.name);
	if (!lacks)
		return lacks_gid(pass, item) ? xasprintf("the container started with no gidIndex, since the "
							 "link's address had no GID after %d s",
							 GID_PATIENCE / 1000)
					     : NULL;
	if (item->no_carrier)
		return xasprintf("when the container started, %s: %s", lacks, item->no_carrier);
	return xasprintf("when the container started, after a wait of %d s, %s; check %s",
			 ATTACH_PATIENCE / 1000, lacks, what_to_check(&item->nic));
}
