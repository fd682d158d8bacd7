#include "nic/describe.h"

#include <stdlib.h>

#include "base/json.h"
#include "nic/binding.h"
#include "nic/find_link.h"
#include "nic/ip_config.h"
#include "nic/pod_bond.h"
#include "nic/rdma.h"

#define NETWORK_DATA_IPS_MAX 16

static const struct json_member members[] = {
	JSON_MEMBER(struct nic_description, pci_address, "pciAddress"),
	JSON_MEMBER(struct nic_description, guid, "guid"),
	JSON_MEMBER(struct nic_description, mac, "mac"),
	JSON_MEMBER(struct nic_description, mtu, "mtu"),
	JSON_MEMBER(struct nic_description, ifname, "ifName"),
	JSON_MEMBER(struct nic_description, addresses, "addresses"),
	JSON_MEMBER(struct nic_description, gateways, "gateways"),
	JSON_MEMBER(struct nic_description, routes, "routes"),
	JSON_MEMBER(struct nic_description, vlan, "vlan"),
	JSON_MEMBER(struct nic_description, bond, "bond"),
	JSON_MEMBER(struct nic_description, vlans, "vlans"),
	JSON_MEMBER(struct nic_description, rdma_device, "rdmaDevice"),
	JSON_MEMBER(struct nic_description, rdma_port, "rdmaPort"),
	JSON_MEMBER(struct nic_description, gid_index, "gidIndex", .absent = -1),
	{ 0 },
};

json_t *nic_description_to_json(const struct nic_description *description)
{
	return json_struct_write(members, description, json_object());
}

static void add_ips(json_t *data, const json_t *addresses)
{
	json_t *address;
	size_t i;

	json_array_foreach(addresses, i, address) {
		json_t *ips = json_ensure_array(data, "ips");

		if (json_array_size(ips) < NETWORK_DATA_IPS_MAX &&
		    !json_array_has_text(ips, json_string_value(address)))
			json_array_append(ips, address);
	}
}

json_t *nic_description_network_data(const struct nic_description *description)
{
	json_t *data = json_object();

	json_set_text(data, "interfaceName", description->ifname);
	add_ips(data, description->addresses);
	for (size_t i = 0; i < json_array_size(description->vlans); i++)
		add_ips(data, json_at(json_array_get(description->vlans, i), "addresses"));
	json_set_text(data, "hardwareAddress", description->mac);
	if (json_object_size(data) == 0)
		json_decref(TAKE(data));
	return data;
}

void nic_description_clear(struct nic_description *description)
{
	json_struct_clear(members, description);
	device_nodes_clear(&description->nodes);
}

void claim_description_clear(struct claim_description *description)
{
	while (description->count > 0)
		nic_description_clear(&description->devices[--description->count]);
	free(TAKE(description->devices));
}

/* Until the hook has seen a link in the pod. device may be NULL. */
static void describe_expected_link(const struct claimed_nic *nic, const struct sysfs_device *device,
				   struct nic_description *ret)
{
	const struct nic_original *original = nic->original;
	const char *published = nic->device->facts.ifname;

	/* An IPoIB address follows from the GUID, so a new one outdates the original. */
	if (nic->settings->interface.mac || (nic->mode->link != LINK_CHILD && !nic->settings->vf.guid))
		ret->mac = xstrdup(nic->settings->interface.mac ?: nic_prepared_mac(nic));
	if (nic_mode_brings_link(nic->mode)) {
		AUTO(ip_config_clear) struct ip_config config = ip_config_make(nic->settings, original, 0);

		ret->ifname = xstrdup(nic->settings->interface.name);
		ret->mtu = config.mtu ?: original->link.mtu;
		ret->addresses = ip_config_global_addresses(config.entries[IP_ADDRESSES]);
	} else if (!nic->mode->link_leaves_host) {
		const char *now = device ? nic_link_name(nic, device) : NULL;

		ret->ifname = xstrdup(now ?: original->link.name ?: *published ? published : NULL);
		ret->mtu = original->link.mtu;
	}
}

/* With vfio there is no link to configure, and the application takes its pools' settings from the
 * description. */
static void describe_pools(const struct nic_settings *settings, struct nic_description *ret)
{
	ret->addresses = json_deep_copy(settings->interface.addresses);
	ret->routes = json_deep_copy(settings->interface.routes);
	ret->gateways = json_is_string(settings->pool_gateway)
				? json_pack("[s]", setting_text(settings->pool_gateway, 0))
				: json_deep_copy(settings->pool_gateway);
}

static enum nic_readiness readiness_of(const struct claimed_nic *nic, const struct nic_rdma *rdma)
{
	struct error ignored;

	if (!nic->state.finished || nic->state.waiting)
		return NIC_PREPARED;
	return nic_rdma_require(nic, rdma, &ignored) < 0 ? NIC_LACKS_RDMA : NIC_ATTACHED;
}

static void describe(const struct claimed_nic *nic, const struct sysfs_device *device,
		     const struct nic_rdma *rdma, struct nic_description *ret)
{
	const struct attach_state *state = &nic->state;
	const char *pci_address = nic->device->facts.pci_address;
	int vlan = nic->settings->vf.vlan;

	*ret = (struct nic_description){
		.readiness = readiness_of(nic, rdma),
		.pci_address = *pci_address ? xstrdup(pci_address) : NULL,
		.guid = xstrdup(nic->settings->vf.guid),
		.vlan = vlan >= 0 ? vlan : (int)json_int_at(nic->original->vf, "vlan", 0),
		.gid_index = state->seen.gid_index,
	};
	if (state->seen.ifname) {
		ret->ifname = xstrdup(state->seen.ifname);
		ret->mac = xstrdup(state->seen.mac);
		ret->mtu = state->seen.mtu;
	} else {
		describe_expected_link(nic, device, ret);
	}
	if (nic->settings->attach == ATTACH_VFIO)
		describe_pools(nic->settings, ret);
	ret->addresses = ret->addresses ?: json_deep_copy(state->seen.addresses);
	if (rdma->count && rdma->devices->location != RDMA_NAME_TAKEN && !nic->mode->binds_vfio) {
		struct rdma_choice choice = nic_rdma_choose(rdma);

		ret->rdma_device = xstrdup(choice.found->entry.name);
		ret->rdma_port = choice.port;
		ret->rdma_ports = choice.ports;
	}
}

static json_t *describe_vlans(const json_t *vlans)
{
	json_t *all = vlans ? json_array() : NULL, *vlan;
	size_t i;

	json_array_foreach(vlans, i, vlan)
		json_array_append_new(all, json_pack("{sO* sO* so*}", "id", json_at(vlan, "id"), "ifName",
						     json_at(vlan, "name"), "addresses",
						     json_deep_copy(json_at(vlan, "addresses"))));
	return all;
}

static json_t *describe_bond(const struct claimed_nic *nic)
{
	json_t *bond = json_deep_copy(nic->settings->interface.bond);
	const struct record_device *port = NULL;

	json_set_text(bond, "port", nic->settings->interface.name);
	while ((port = pod_bond_next_port(nic->record, nic->device, port)))
		json_array_append_new(json_ensure_array(bond, "ports"),
				      json_text(port->settings.interface.name));
	return bond;
}

/* A bond is there as long as its first port is. */
static int follow_first_port(const struct claimed_nic *nic, const struct record_device *device,
			     struct nic_description *ret, struct error *err)
{
	AUTO(nic_close) struct claimed_nic first = nic_of(nic->record, device, NULL);
	int rc = nic_load_state(&first, err);

	json_decref(ret->addresses);
	ret->addresses = json_deep_copy(first.state.seen.ifname ? first.state.seen.addresses
								: first.settings->interface.addresses);
	if (!first.state.finished || first.state.waiting)
		ret->readiness = NIC_PREPARED;
	return rc;
}

static int describe_uppers(const struct claimed_nic *nic, struct nic_description *ret, struct error *err)
{
	const struct record_device *first = pod_bond_next_port(nic->record, nic->device, NULL);

	ret->vlans = describe_vlans((first ?: nic->device)->settings.interface.vlans);
	if (!first)
		return 0;
	ret->bond = describe_bond(nic);
	free(ret->ifname);
	ret->ifname = xstrdup(json_text_at(ret->bond, "name"));
	return first == nic->device ? 0 : follow_first_port(nic, first, ret, err);
}

/* Leaves *ret_device NULL if the host's sysfs does not have it. */
static int look_up(struct claimed_nic *nic, struct sysfs_device **ret_device, struct nic_rdma *rdma,
		   struct error *err)
{
	int rc = nic_load_state(nic, err);

	rc = rc ?: nic_read_device(nic, ret_device, err);
	if (rc < 0 && (rc != -ENOENT || binding_gives_vfio(nic)))
		return rc;
	return nic_rdma_find_given_in(nic, *ret_device, rdma, err);
}

int nic_describe_surely(const struct record *record, const struct record_device *device,
			struct nic_description *ret, struct error *err)
{
	AUTO(nic_close) struct claimed_nic nic = nic_of(record, device, NULL);
	AUTO(drop_sysfs_device) struct sysfs_device *now = NULL;
	AUTO(nic_rdma_clear) struct nic_rdma rdma = NIC_RDMA_EMPTY;
	int rc = look_up(&nic, &now, &rdma, err);

	describe(&nic, now, &rdma, ret);
	rc = last_failure(rc == -ENOENT ? 0 : rc, describe_uppers(&nic, ret, err));
	return rc < 0 ? error_wrap(err, rc, "device %s", device->offer) : 0;
}

struct nic_description nic_describe(const struct record *record, const struct record_device *device)
{
	struct nic_description description;
	struct error ignored;

	nic_describe_surely(record, device, &description, &ignored);
	return description;
}

/* The claim was not scheduled for these NICs, so it does not wait for one that has gone. */
static int add_bundled_nodes(const struct claimed_nic *nic, const struct node_search *search, const char *id,
			     struct error *err)
{
	AUTO(drop_sysfs_device) struct sysfs_device *device = NULL;
	int rc = sysfs_device_read_brief(search->sysfs_root, id, &device, err);

	for (size_t i = 0; rc == 0 && i < device->rdma_count; i++)
		rc = sysfs_rdma_nodes(search, device->rdma[i].name, nic->settings->rdma.umad,
				      nic->settings->rdma.issm, err);
	return rc == -ENOENT ? 0 : rc;
}

static int add_nodes(const struct claimed_nic *nic, const struct sysfs_device *device,
		     const struct nic_rdma *rdma, struct device_nodes *nodes, struct error *err)
{
	const struct nic_settings *settings = nic->settings;
	const struct record_host *host = &nic->record->host;
	const struct node_search on_host = { host->sysfs_root, host->dev_root, nodes };
	bool vfio = device && binding_gives_vfio(nic);
	int rc = vfio ? sysfs_vfio_nodes(&on_host, device->iommu_group,
					 nic->record->iommufd ? device->id : NULL, err)
		      : nic_rdma_require(nic, rdma, err);

	for (size_t i = 0; rc == 0 && !vfio && i < rdma->count; i++) {
		const struct found_rdma *found = &rdma->devices[i];
		const struct node_search search = { found->sysfs_root, host->dev_root, nodes };

		if (found->sysfs_root)
			rc = sysfs_rdma_nodes(&search, found->entry.name, settings->rdma.umad,
					      settings->rdma.issm, err);
	}
	for (size_t i = 0; i < nic->device->bundle_count; i++)
		rc = rc ?: add_bundled_nodes(nic, &on_host, nic->device->bundle[i].id, err);
	return rc == 0 && settings->vhost_net ? sysfs_vhost_nodes(&on_host, err) : rc;
}

int nic_describe_claim(const struct record *record, struct claim_description *ret, struct error *err)
{
	for (size_t i = 0; i < record->device_count; i++) {
		AUTO(nic_close) struct claimed_nic nic = nic_of(record, &record->devices[i], NULL);
		AUTO(drop_sysfs_device) struct sysfs_device *now = NULL;
		AUTO(nic_rdma_clear) struct nic_rdma rdma = NIC_RDMA_EMPTY;
		struct nic_description *description = APPEND(ret->devices, ret->count);
		int rc = look_up(&nic, &now, &rdma, err);

		describe(&nic, now, &rdma, description);
		rc = rc ?: describe_uppers(&nic, description, err);
		rc = rc ?: add_nodes(&nic, now, &rdma, &description->nodes, err);
		if (rc < 0)
			return error_wrap(err, rc, "device %s", nic.device->offer);
	}
	return 0;
}
