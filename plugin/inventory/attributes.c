#include "plugin/inventory/attributes.h"

#include "base/json.h"
#include "plugin/inventory/probe.h"
#include "sysfs/attr.h"

#define ENTRIES_MAX 32 /* the API's limit on a device's attributes and capacities together */

struct sources {
	struct host *host;
	struct entry *entry;
	const struct entry *pf; /* or NULL */
	const struct selector_subject *is;
	const struct group *group; /* or NULL */
};

static void set_known(struct device *device, const char *name, int value)
{
	if (value >= 0)
		device_set_int(device, name, value);
}

/* Of its own link, for a VF its PF's. A shared NIC's traffic leaves by the bond or parent. */
static int speed_of(const struct sources *from)
{
	if (from->group && from->group->share_claims && *from->entry->via.name &&
	    from->entry->via.speed_mbps > 0)
		return from->entry->via.speed_mbps;
	return (from->pf ?: from->entry)->speed_mbps;
}

/* A VF or a shared NIC's child can have no more than the link beneath it has now. */
static int max_mtu_of(const struct sources *from, bool shared)
{
	const struct sysfs_device *sysfs = from->entry->sysfs;

	if (shared && *from->entry->via.name)
		return from->entry->via.mtu;
	if (!shared && sysfs->pf_id)
		sysfs = from->pf ? from->pf->sysfs : NULL;
	if (!sysfs || !sysfs->netdev_count)
		return -1;

	struct link_view link = host_link(from->host, &sysfs->netdevs[0]);

	return shared || from->pf ? link.mtu : link.max_mtu;
}

static const char *firmware_of(const struct entry *entry)
{
	if (!entry)
		return NULL;
	return (entry->sysfs->rdma ? entry->sysfs->rdma[0].firmware : NULL) ?: entry->firmware;
}

/* The most useful first, which is the reverse of the order in which they are dropped. */
static void set_attributes(struct device *device, const struct sources *from)
{
	const struct sysfs_device *sysfs = from->entry->sysfs;
	const struct selector_subject *is = from->is;
	const struct sysfs_rdma *rdma = sysfs->rdma; /* the first, or NULL */
	const struct pci_gpu *gpu = pci_nearest_gpu(&from->host->gpus, sysfs);

	device_set_string(device, "group", device->group);
	if (from->group && from->group->resource_name) {
		device_set_string(device, "k8s.cni.cncf.io/resourceName", from->group->resource_name);
		device_set_string(device, "k8s.cni.cncf.io/deviceID",
				  sysfs->type == SYSFS_SF ? path_last(sysfs->id) : is->pci_address ?: device->name);
	}
	device_set_string(device, "pciAddress", is->pci_address);
	device_set_string(device, "resource.kubernetes.io/pcieRoot", sysfs->pcie_root);
	set_known(device, "numaNode", sysfs->numa_node);
	device_set_string(device, "pfName", is->pf_name);
	device_set_string(device, "ifName", is->if_names[0]);
	device_set_string(device, "rdmaDevice", is->rdma_devices[0]);
	device_set_string(device, "linkType", is->link_type);
	device_set_string(device, "rdmaProtocol", rdma ? rdma->protocol : NULL);
	set_known(device, "speedMbps", speed_of(from));
	device_set_string(device, "vendor", is->vendor);
	device_set_string(device, "device", is->device);
	device_set_string(device, "driver", is->driver);
	device_set_string(device, "pfPciAddress", is->pf_pci_address);
	set_known(device, "vfIndex", is->index);
	set_known(device, "maxMtu", max_mtu_of(from, device->share_claims));
	device_set_string(device, "nearestGpu", gpu ? gpu->address : NULL);
	device_set_string(device, "pkey", is->pkey);
	set_known(device, "resource.kubernetes.io/numaNode", sysfs->numa_node);
	device_set_string(device, "resource.kubernetes.io/pciBusID", is->pci_address);
	set_known(device, "dra.net/numaNode", sysfs->numa_node);
	if (from->pf)
		device_set_string(device, "eswitchMode", from->pf->sysfs->switchdev ? "switchdev" : "legacy");
	if (rdma && from->entry->odp >= 0)
		device_set_bool(device, "odp", from->entry->odp);
	device_set_string(device, "guid", rdma && rdma->port_count ? rdma->ports[0].guid : NULL);
	device_set_string(device, "firmware", firmware_of(from->entry) ?: firmware_of(from->pf));
}

/* Returns how many of the API's entries they take. */
static size_t set_capacities(struct device *device, const struct sources *from)
{
	const struct group *group = from->group;
	int speed = speed_of(from);

	if (group && group->share_claims) {
		device->share_claims = group->share_claims;
		device->bandwidth_mbps = speed > 0 ? speed : 0;
		return 2;
	}
	if (!group || !group->defaults || from->entry->sysfs->type != SYSFS_VF)
		return 0;

	device->bandwidth_mbps = json_int_at(group->defaults, "vf.maxTxRateMbps", 0)
					 ?: json_int_at(group->defaults, "vf.minTxRateMbps", 0);
	if (device->bandwidth_mbps && from->pf && speed > 0) {
		device->uplink = xstrdup(from->pf->sysfs->name);
		device->uplink_mbps = speed;
	}
	return device->bandwidth_mbps ? 1 : 0;
}

struct device *describe(struct host *host, struct entry *entry, const struct subject *subject,
			const struct group *group)
{
	const struct sysfs_device *sysfs = entry->sysfs;
	const struct sources from = { host, entry, host_pf_of(host, entry), &subject->is, group };
	json_auto_t *own = node_config_attributes(host->config, &subject->is, host->labels);
	struct device *device = device_new(sysfs->name, sysfs->id);
	size_t room = ENTRIES_MAX - set_capacities(device, &from);

	device->group = group ? xstrdup(group->name) : NULL;
	device->withheld = policy_withholds(host, entry, subject, group);
	/* What is not ours to give is not ours to open either. */
	if (!device->withheld && sysfs->rdma_count && entry->odp < 0)
		entry->odp = verbs_has_odp(host->verbs, sysfs->rdma[0].name);

	device_set_string(device, "type", subject->is.type);
	device_set_bool(device, "rdma", sysfs->rdma_count > 0);
	device_set_all(device, own);
	if (device->attribute_count > room && !device->withheld)
		device->withheld = xasprintf("gets %zu attributes from the node config, but has room for %zu",
					     device->attribute_count - 2, room - 2);
	set_attributes(device, &from);
	device_set_all(device, own); /* The administrator's value wins over one of the same name. */

	json_auto_t *all = device_attributes_json(device);
	device->facts = device_facts_from_json(all);
	device_keep_first(device, room);
	return device;
}
