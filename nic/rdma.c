#include "nic/rdma.h"

#include <stdlib.h>

#include "base/text.h"
#include "nic/binding.h"
#include "nic/find_link.h"
#include "sysfs/nodes.h"

void nic_rdma_clear(struct nic_rdma *rdma)
{
	for (size_t i = 0; i < rdma->count; i++)
		json_struct_clear(rdma_entry_members, &rdma->devices[i].entry);
	free(rdma->devices);
	free(rdma->pod_sysfs);
	drop_fd(&rdma->pod_mount);
	*rdma = NIC_RDMA_EMPTY;
}

static struct rdma_entry copy_entry(const struct rdma_entry *entry)
{
	struct rdma_entry copy = *entry;

	copy.name = xstrdup(entry->name);
	copy.node_guid = xstrdup(entry->node_guid);
	copy.software = xstrdup(entry->software);
	return copy;
}

void nic_rdma_copy(const struct nic_rdma *rdma, bool with_guids, struct rdma_entry **entries, size_t *count)
{
	while (*count > 0)
		json_struct_clear(rdma_entry_members, &(*entries)[--*count]);
	free(TAKE(*entries));
	for (size_t i = 0; i < rdma->count; i++) {
		struct rdma_entry *copy = APPEND(*entries, *count);

		*copy = copy_entry(&rdma->devices[i].entry);
		if (!with_guids)
			free(TAKE(copy->node_guid));
	}
}

static bool is_on_link(const struct rdma_entry *entry)
{
	return entry->on_link || entry->software;
}

/* Of a function with several ports, the one whose link the claim has. */
static int port_of(const struct claimed_nic *nic, const struct sysfs_device *device,
		   const struct sysfs_rdma *rdma)
{
	int link_port = nic->original->port >= 0      ? nic->original->port
			: nic->device->facts.port > 0 ? nic->device->facts.port
			: device->netdev_count        ? device->netdevs[0].port
			: nic->original->rdma_count   ? nic->original->rdma[0].port - 1
						      : 0;

	if (!rdma->port_count)
		return 0;
	return rdma->ports[link_port > 0 && (size_t)link_port < rdma->port_count ? link_port : 0].number;
}

/* An Ethernet port is of use only with its link, and a pod is given one link. */
static unsigned ports_of_other_links(const struct sysfs_device *device, const struct sysfs_rdma *rdma,
				     int own)
{
	unsigned ports = 0;

	for (int i = 0; i < RDMA_PORTS_MAX && (size_t)i < rdma->port_count; i++) {
		if (i + 1 != own && rdma->ports[i].link_type == SYSFS_LINK_ETHERNET &&
		    sysfs_device_link_at(device, i))
			ports |= 1U << i;
	}
	return ports;
}

/* Adds those that sysfs lists for the device: either the hardware's, or the software's on its links. */
static int add_listed(const struct claimed_nic *nic, const struct sysfs_device *device, bool on_link,
		      enum rdma_location location, struct nic_rdma *rdma, struct error *err)
{
	const char *root = location == RDMA_IN_POD ? rdma->pod_sysfs : nic->record->host.sysfs_root;
	int rc = 0;

	for (size_t i = 0; rc == 0 && device && i < device->rdma_count; i++) {
		const struct sysfs_rdma *listed = &device->rdma[i];

		if (on_link != (listed->parent != NULL))
			continue;
		/* It was offered for its link alone. */
		if (!*nic->device->facts.rdma_device && nic->mode->link != LINK_NOT_GIVEN &&
		    sysfs_rdma_lacks_uverbs(root, listed->name))
			continue;

		struct found_rdma *found = APPEND(rdma->devices, rdma->count);
		*found = (struct found_rdma){ .location = location,
					      .sysfs_root = root,
					      .port_count = listed->port_count,
					      .has_vports = listed->has_vports };
		found->entry = (struct rdma_entry){ .name = xstrdup(listed->name),
						    .port = port_of(nic, device, listed),
						    .roce = text_equal(listed->protocol, "roce"),
						    .on_link = on_link };
		if (listed->port_count > 1 && nic->mode->link != LINK_NOT_GIVEN)
			found->barred = ports_of_other_links(device, listed, found->entry.port);
		if (on_link && text_equal(listed->parent, nic_link_name(nic, device)))
			found->entry.software =
				xstrdup(text_equal(listed->protocol, "iwarp") ? "siw" : "rxe");
		if (on_link)
			rc = sysfs_rdma_node_guid(root, listed->name, &found->entry.node_guid, err);
	}
	return rc;
}

/* Leaves pod_sysfs NULL if there is no pod to look in. */
static int mount_pod_sysfs(const struct claimed_nic *nic, struct nic_rdma *rdma, struct error *err)
{
	AUTO(drop_netns) struct netns *pinned = NULL;

	if (rdma->pod_sysfs)
		return 0;

	int rc = nic_open_pin(nic, &pinned, err);
	if (rc < 0 || !(pinned || nic->pod))
		return rc;
	rdma->pod_mount = netns_sysfs(pinned ?: nic->pod, &rdma->pod_sysfs, err);
	/* A kernel that is too old for this mount has no exclusive mode either. */
	return rdma->pod_mount >= 0 || rdma->pod_mount == -ENOSYS ? 0 : rdma->pod_mount;
}

static int add_hardware_in_pod(const struct claimed_nic *nic, struct nic_rdma *rdma, struct error *err)
{
	AUTO(drop_sysfs_device) struct sysfs_device *device = NULL;
	int rc = mount_pod_sysfs(nic, rdma, err);

	if (rc == 0 && rdma->pod_sysfs)
		rc = sysfs_device_read_brief(rdma->pod_sysfs, nic->device->id, &device, err);
	if (rc < 0)
		return rc == -ENOENT ? 0 : rc;
	return add_listed(nic, device, false, RDMA_IN_POD, rdma, err);
}

/* A software device whose link stays on the host is never made anew, so it has the GUID that prepare saw. */
static int find_renamed(const struct claimed_nic *nic, const struct rdma_entry *entry, const char *root,
			char **ret, struct error *err)
{
	const struct nic_original *original = nic->original;
	const char *guid = entry->node_guid ?: original->rdma_count == 1 ? original->rdma->node_guid : NULL;

	if (!guid || !nic->state.rdma_moved || nic->mode->link_leaves_host)
		return 0;
	return sysfs_rdma_with_guid(root, guid, ret, err);
}

/* Returns 1 if root shows the device under found's name, and 0 if not. Notes a namesake in found. */
static int look_in(const char *root, enum rdma_location location, struct found_rdma *found, struct error *err)
{
	AUTO_FREE char *guid = NULL;
	int rc = sysfs_rdma_node_guid(root, found->entry.name, &guid, err);

	if (rc < 0 || !guid)
		return rc;
	if (found->entry.node_guid && !text_equal(guid, found->entry.node_guid)) {
		found->location = RDMA_NAME_TAKEN;
		return 0;
	}
	found->location = location;
	found->sysfs_root = root;
	if (!found->entry.node_guid)
		found->entry.node_guid = TAKE(guid);
	return 1;
}

/* A container may have renamed it, and on a recent kernel the host may have used its name again. */
static int look_in_pod(const struct claimed_nic *nic, struct nic_rdma *rdma, struct found_rdma *found,
		       struct error *err)
{
	AUTO_FREE char *name = NULL;
	int rc = mount_pod_sysfs(nic, rdma, err);

	if (rc < 0 || !rdma->pod_sysfs)
		return rc;
	rc = look_in(rdma->pod_sysfs, RDMA_IN_POD, found, err);
	rc = rc ?: find_renamed(nic, &found->entry, rdma->pod_sysfs, &name, err);
	if (rc < 0 || !name)
		return rc;
	free(found->entry.name);
	found->entry.name = TAKE(name);
	return look_in(rdma->pod_sysfs, RDMA_IN_POD, found, err);
}

/* Once its link has left the host, sysfs no longer leads from the device to a software device. */
static int add_remembered(const struct claimed_nic *nic, const struct rdma_entry *entry,
			  struct nic_rdma *rdma, struct error *err)
{
	struct found_rdma *found = APPEND(rdma->devices, rdma->count);

	*found = (struct found_rdma){ .entry = copy_entry(entry), .location = RDMA_MISSING };

	int rc = look_in(nic->record->host.sysfs_root, RDMA_ON_HOST, found, err);
	rc = rc ?: look_in_pod(nic, rdma, found, err);
	return rc < 0 ? rc : 0;
}

int nic_rdma_find_in(const struct claimed_nic *nic, const struct sysfs_device *device, struct nic_rdma *rdma,
		     struct error *err)
{
	const struct attach_state *state = &nic->state;
	const struct rdma_entry *known = state->rdma_count ? state->rdma : nic->original->rdma;
	size_t known_count = state->rdma_count ?: nic->original->rdma_count;

	nic_rdma_clear(rdma);

	int rc = add_listed(nic, device, false, RDMA_ON_HOST, rdma, err);
	bool may_have_moved = state->rdma_moved || nic->mode->link == LINK_FROM_CNI;
	if (rc == 0 && rdma->count == 0 && may_have_moved && known_count && !is_on_link(known))
		rc = add_hardware_in_pod(nic, rdma, err);

	size_t hardware_count = rdma->count;
	bool link_on_host = device && nic_link_name(nic, device);
	if (rc == 0 && link_on_host)
		rc = add_listed(nic, device, true, RDMA_ON_HOST, rdma, err);
	if (rdma->count > hardware_count)
		return rc;
	for (size_t i = 0; rc == 0 && i < known_count; i++)
		if (known[i].name && is_on_link(&known[i]))
			rc = add_remembered(nic, &known[i], rdma, err);
	return rc;
}

int nic_rdma_find(const struct claimed_nic *nic, struct nic_rdma *rdma, struct error *err)
{
	AUTO(drop_sysfs_device) struct sysfs_device *device = NULL;
	int rc = nic_read_device(nic, &device, err);

	return rc < 0 && rc != -ENOENT ? rc : nic_rdma_find_in(nic, device, rdma, err);
}

int nic_rdma_find_given_in(const struct claimed_nic *nic, const struct sysfs_device *device,
			   struct nic_rdma *rdma, struct error *err)
{
	nic_rdma_clear(rdma);
	return nic->settings->rdma.no_verbs ? 0 : nic_rdma_find_in(nic, device, rdma, err);
}

int nic_rdma_find_given(const struct claimed_nic *nic, struct nic_rdma *rdma, struct error *err)
{
	nic_rdma_clear(rdma);
	return nic->settings->rdma.no_verbs ? 0 : nic_rdma_find(nic, rdma, err);
}

int nic_rdma_require(const struct claimed_nic *nic, const struct nic_rdma *rdma, struct error *err)
{
	const struct nic_original *original = nic->original;
	const char *published = nic->device->facts.rdma_device;
	size_t wanted = original->rdma_count ?: *published != '\0', present = 0;

	for (size_t i = 0; i < rdma->count; i++)
		present += rdma->devices[i].sysfs_root != NULL;
	/* Admin access takes what is in sight, and vfio has no RDMA device to give. */
	if (present >= wanted || nic->device->admin || binding_gives_vfio(nic) ||
	    nic->settings->rdma.no_verbs)
		return 0;
	return error_set(err, -EAGAIN,
			 "its RDMA device, which was %s, is missing; the pod waits until the driver has "
			 "registered it again",
			 original->rdma_count ? original->rdma[0].name : published);
}

static unsigned active_ports(const struct found_rdma *found)
{
	unsigned ports = 0;

	for (int i = 0; found->sysfs_root && i < RDMA_PORTS_MAX && (size_t)i < found->port_count; i++) {
		if (!(found->barred & 1U << i) &&
		    sysfs_port_is_active(found->sysfs_root, found->entry.name, i + 1))
			ports |= 1U << i;
	}
	return ports;
}

struct rdma_choice nic_rdma_choose(const struct nic_rdma *rdma)
{
	const struct found_rdma *first = rdma->devices, *end = first + rdma->count;
	struct rdma_choice choice = { first, .port = first->entry.port };

	/* A software device goes with the claim's link, whatever its state. */
	for (const struct found_rdma *found = first; first->entry.on_link && found < end; found++) {
		if (found->entry.software)
			return (struct rdma_choice){ found, .port = found->entry.port };
	}
	if (first->port_count < 2 && (rdma->count < 2 || first[1].entry.on_link))
		return choice;
	for (const struct found_rdma *found = first; found < end && !found->entry.on_link; found++) {
		unsigned ports = active_ports(found);
		int own = found->entry.port;

		if (ports)
			return (struct rdma_choice){ found,
						     own > 0 && own <= RDMA_PORTS_MAX &&
								     ports & 1U << (own - 1)
							     ? own
							     : __builtin_ffs((int)ports),
						     ports };
	}
	return choice;
}
