#include "plugin/inventory/attributes.h"

#include <sys/param.h>

#include "base/json.h"
#include "base/path.h"
#include "base/text.h"
#include "plugin/inventory/nearest_gpu.h"
#include "plugin/inventory/probe.h"
#include "plugin/inventory/switches.h"
#include "plugin/model/attribute_table.h"
#include "sysfs/scan.h"

#define ENTRIES_MAX 32 /* the API's limit on a device's attributes and capacities together */

struct attribute_sources {
	const struct host *host;
	const struct host_device *nic, *pf; /* pf may be NULL */
	const struct sysfs_device *sysfs;
	const struct sysfs_rdma *rdma; /* the chosen one; NULL if a pod could use none */
	const struct selector_subject *subject;
	const struct group *group; /* or NULL */
	bool shared;
};

static const char *multus_id_of(const struct attribute_sources *from)
{
	const struct sysfs_device *sysfs = from->sysfs;

	if (!from->group || !from->group->resource_name)
		return NULL;
	return sysfs->type == SYSFS_SF ? path_last(sysfs->id) : sysfs->pci_address ?: sysfs->name;
}

/* Of its own link, for a VF its PF's. A shared NIC's traffic leaves by the bond or parent. */
static int speed_of(const struct attribute_sources *from)
{
	if (from->shared && *from->nic->via.name && from->nic->via.speed_mbps > 0)
		return from->nic->via.speed_mbps;
	return (from->pf ?: from->nic)->speed_mbps;
}

/* An IPoIB link reports the limit of connected mode in either mode. A shared NIC's child starts in the other.
 */
static int ipoib_max_mtu_of(const struct attribute_sources *from)
{
	enum { DATAGRAM_MAX = 4092, CONNECTED_MAX = 65520 };
	const struct sysfs_netdev *netdev = sysfs_device_link(from->sysfs);

	if (!netdev)
		return -1;

	int most = netdev->connected && !from->shared ? CONNECTED_MAX : DATAGRAM_MAX;

	return MIN(most, host_link(from->host, netdev).max_mtu ?: most);
}

/* On Ethernet, a VF or a shared NIC's child can have no more than the link beneath it has now. */
static int max_mtu_of(const struct attribute_sources *from)
{
	const struct sysfs_device *sysfs = from->sysfs;

	if (from->shared && *from->nic->via.name)
		return from->nic->via.mtu;
	if (policy_link_type(sysfs, from->pf ? from->pf->sysfs : NULL) == SYSFS_LINK_INFINIBAND)
		return ipoib_max_mtu_of(from);
	if (!from->shared && sysfs->pf_id)
		sysfs = from->pf ? from->pf->sysfs : NULL;
	if (!sysfs || !sysfs->netdev_count)
		return -1;

	struct link link =
		host_link(from->host, sysfs == from->sysfs ? sysfs_device_link(sysfs) : sysfs->netdevs);

	return (from->shared || from->pf ? link.mtu : link.max_mtu) ?: -1;
}

static const char *eswitch_mode_of(const struct attribute_sources *from)
{
	if (!from->pf)
		return NULL;
	return from->pf->sysfs->switchdev ? "switchdev" : "legacy";
}

static const char *guid_of(const struct attribute_sources *from)
{
	return from->rdma && from->rdma->port_count ? sysfs_device_port(from->sysfs)->guid : NULL;
}

static bool needs_guid(const struct attribute_sources *from)
{
	return policy_lacks_guid(from->sysfs) && !(from->group && json_at(from->group->defaults, "vf.guid"));
}

static const char *firmware_of(const struct host_device *nic)
{
	if (!nic)
		return NULL;
	return (nic->sysfs->rdma ? nic->sysfs->rdma[nic->sysfs->chosen_rdma].firmware : NULL)
		       ?: nic->firmware;
}

static void set_switch(struct device *device, const struct attribute_sources *from, const json_t *own)
{
	const struct lldp_neighbour *found = switches_find(from->host, from->nic);
	AUTO_FREE char *name = found ? lldp_text_shorten(found->name) : NULL;
	AUTO_FREE char *port = found ? lldp_text_shorten(found->port) : NULL;

	if (name && !node_config_sets_attribute(own, "switch"))
		device_set_string(device, "switch", name);
	if (port && !node_config_sets_attribute(own, "switchPort"))
		device_set_string(device, "switchPort", port);
}

static void set_pcie_width(struct device *device, const struct attribute_sources *from, const json_t *own)
{
	int width = (from->pf ?: from->nic)->sysfs->pcie_width;

	if (width > 0 && !node_config_sets_attribute(own, "pcieWidth"))
		device_set_int(device, "pcieWidth", width);
}

#define VALUE_STRING(value) .text = (value)
#define VALUE_INT(value) .number = (value)
#define VALUE_BOOL(value) .number = (value)
#define VALUE_ROW(name, type, correctable, value) { name, ATTRIBUTE_##type, VALUE_##type(value) },

static void set_attributes(struct device *device, const struct attribute_sources *from, const json_t *own)
{
	const struct {
		const char *name;
		enum attribute_type type;
		int number;
		const char *text;
	} rows[] = { BUILT_IN_ATTRIBUTES(VALUE_ROW) };

	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		if (i == ATTRIBUTES_BEFORE_OWN)
			device_set_all(device, own);
		if (i == ATTRIBUTES_BEFORE_SWITCH)
			set_switch(device, from, own);
		if (json_object_get(own, rows[i].name) || rows[i].number < 0)
			continue;
		if (rows[i].type == ATTRIBUTE_STRING)
			device_set_string(device, rows[i].name, rows[i].text);
		else if (rows[i].type == ATTRIBUTE_INT)
			device_set_int(device, rows[i].name, rows[i].number);
		else
			device_set_bool(device, rows[i].name, rows[i].number);
	}
	set_pcie_width(device, from, own);
}

static void set_facts(struct device_facts *facts, const struct attribute_sources *from, const json_t *own)
{
	const struct selector_subject *subject = from->subject;

	facts->type = from->sysfs->type;
	facts->link_type = policy_link_type(from->sysfs, from->pf ? from->pf->sysfs : NULL);
	facts->port = from->sysfs->chosen_port;
	facts->numa_node = (int)json_int_at(own, "numaNode", from->sysfs->numa_node);
	text_copy(facts->pci_address, sizeof(facts->pci_address), subject->pci_address ?: "");
	text_copy(facts->pf_pci_address, sizeof(facts->pf_pci_address), subject->pf_pci_address ?: "");
	text_copy(facts->driver, sizeof(facts->driver), subject->driver ?: "");
	text_copy(facts->ifname, sizeof(facts->ifname), subject->if_names[0] ?: "");
	text_copy(facts->rdma_device, sizeof(facts->rdma_device), from->rdma ? from->rdma->name : "");
}

/* Returns how many of the API's entries they take. */
static size_t set_capacities(struct device *device, const struct attribute_sources *from)
{
	const struct group *group = from->group;
	int speed = speed_of(from);

	if (from->shared) {
		device->share_claims = group->share_claims;
		device->bandwidth_mbps = speed > 0 ? speed : 0;
		return 2;
	}
	if (!group || !group->defaults || from->sysfs->type != SYSFS_VF)
		return 0;

	device->bandwidth_mbps = json_int_at(group->defaults, "vf.maxTxRateMbps", 0)
					 ?: json_int_at(group->defaults, "vf.minTxRateMbps", 0);
	if (device->bandwidth_mbps && from->pf && speed > 0) {
		device->uplink = xstrdup(from->pf->sysfs->name);
		device->uplink_mbps = speed;
	}
	return device->bandwidth_mbps ? 1 : 0;
}

/* libibverbs goes by the name, so its answer counts only if the device still has that name afterwards. */
static void ask_odp(struct host *host, struct host_device *nic)
{
	const char *name = sysfs_device_usable_rdma(nic->sysfs)->name;
	AUTO_FREE char *class_path = xasprintf(SYSFS_RDMA "%s", name);
	AUTO_FREE char *owner = NULL;
	struct error ignored;
	int odp = -1;
	int rc = verbs_ask_odp(host->verbs, name, &odp);

	if (rc == 0 && odp >= 0)
		rc = sysfs_find_owner(host->root, class_path, &owner, &ignored);
	if (text_equal(owner, nic->id)) {
		nic->odp = odp;
		nic->odp_due = false;
	} else if (rc < 0 || odp >= 0) {
		string_set_add(&host->unread_ids, nic->id);
	}
}

struct device *attributes_make_device(struct host *host, struct host_device *nic,
				      const struct selector_subject *subject)
{
	const struct sysfs_device *sysfs = nic->sysfs;
	const struct attribute_sources from = {
		.host = host,
		.nic = nic,
		.pf = host_pf_of(host, nic),
		.sysfs = sysfs,
		.rdma = sysfs_device_usable_rdma(sysfs),
		.subject = subject,
		.group = nic->group,
		.shared = nic->group && nic->group->share_claims,
	};
	json_auto_t *own = node_config_attributes(host->config, subject, host->labels);
	struct device *device = device_new(sysfs->name, sysfs->id);
	size_t room = ENTRIES_MAX - set_capacities(device, &from);

	/* Among these, they are never left out, and a class can always tell whose the device is. */
	if (nic->group && nic->group->reserved)
		json_object_update_new(own,
				       json_pack("{ss sb}", "group", nic->group->name, "reserved", true));
	device->group = nic->group ? xstrdup(nic->group->name) : NULL;
	device->withheld = policy_withholds(host, nic, subject, nic->group);
	/* What is not ours to give is not ours to open either. */
	if (!device->withheld && from.rdma && nic->odp_due)
		ask_odp(host, nic);
	if (!device->withheld && json_object_size(own) > room - ATTRIBUTES_BEFORE_OWN)
		device->withheld = xasprintf("gets %zu attributes from the node config, but has room for %zu",
					     json_object_size(own), room - ATTRIBUTES_BEFORE_OWN);
	set_facts(&device->facts, &from, own);
	set_attributes(device, &from, own);
	device_publish_first(device, room);
	return device;
}
