#include "state/original.h"

#include "base/memory.h"

const struct json_member rdma_entry_members[] = {
	JSON_MEMBER(struct rdma_entry, name, "name"),
	JSON_MEMBER(struct rdma_entry, port, "port"),
	JSON_MEMBER(struct rdma_entry, roce, "roce"),
	JSON_MEMBER(struct rdma_entry, on_link, "onLink"),
	JSON_MEMBER(struct rdma_entry, node_guid, "nodeGuid"),
	JSON_MEMBER(struct rdma_entry, software, "software"),
	{ 0 },
};

/* These share one object with the snapshot's keys. */
static const struct json_member members[] = {
	JSON_MEMBER(struct nic_original, driver, "driver"),
	JSON_MEMBER(struct nic_original, driver_override, "driverOverride"),
	JSON_MEMBER(struct nic_original, vf, "vf"),
	JSON_MEMBER(struct nic_original, given_mac, "givenMac"),
	JSON_MEMBER(struct nic_original, chose_mac, "choseMac"),
	JSON_MEMBER(struct nic_original, lacked_guid, "lackedGuid"),
	JSON_MEMBER(struct nic_original, node_guid, "nodeGuid"),
	JSON_MEMBER(struct nic_original, port_guid, "portGuid"),
	JSON_LIST(struct nic_original, rdma, rdma_count, "rdma", rdma_entry_members),
	JSON_MEMBER(struct nic_original, traffic_classes, "trafficClasses"),
	JSON_MEMBER(struct nic_original, port, "port", .absent = -1),
	JSON_MEMBER(struct nic_original, parent_device, "parentDevice"),
	{ 0 },
};

static const struct json_member link_members[] = {
	JSON_MEMBER(struct nic_original, link.name, "link.name"),
	JSON_MEMBER(struct nic_original, link.mac, "link.mac"),
	JSON_MEMBER(struct nic_original, link.index, "link.index"),
	JSON_MEMBER(struct nic_original, link.mtu, "link.mtu"),
	JSON_MEMBER(struct nic_original, link.other_type, "link.type"),
	{ 0 },
};

void nic_original_read(struct nic_original *original, json_t *json)
{
	*original = (struct nic_original){ .snapshot = json ? json_incref(json) : json_object() };
	json_struct_read(members, json, original);
	nic_original_read_link(original);
}

void nic_original_read_link(struct nic_original *original)
{
	json_struct_clear(link_members, original);
	json_struct_read(link_members, original->snapshot, original);
}

json_t *nic_original_to_json(const struct nic_original *original)
{
	return json_struct_write(members, original, json_copy(original->snapshot));
}

void nic_original_clear(struct nic_original *original)
{
	json_struct_clear(members, original);
	json_struct_clear(link_members, original);
	json_decref(TAKE(original->snapshot));
}
