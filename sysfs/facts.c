#include "sysfs/facts.h"

#include "base/json.h"
#include "base/text.h"

static const char *const type_names[] = {
	[SYSFS_PF] = "pf", [SYSFS_VF] = "vf", [SYSFS_SF] = "sf", [SYSFS_VIRTUAL] = "virtual"
};
static const char *const link_type_names[] = {
	[SYSFS_LINK_ETHERNET] = "ethernet", [SYSFS_LINK_INFINIBAND] = "infiniband"
};

#define TEXT_FACT(key, member)                                                                               \
	{                                                                                                    \
		key, offsetof(struct device_facts, member), sizeof(((struct device_facts *)0)->member)       \
	}

static const struct {
	const char *key;
	size_t offset, size;
} texts[] = {
	TEXT_FACT("pciAddress", pci_address), TEXT_FACT("pfPciAddress", pf_pci_address),
	TEXT_FACT("driver", driver),          TEXT_FACT("ifName", ifname),
	TEXT_FACT("rdmaDevice", rdma_device),
};

const char *sysfs_type_name(enum sysfs_type type)
{
	return type_names[type];
}

const char *sysfs_link_type_name(enum sysfs_link_type type)
{
	return link_type_names[type];
}

static const char *text_of(const struct device_facts *facts, size_t row)
{
	return (const char *)facts + texts[row].offset;
}

bool device_facts_equal(const struct device_facts *a, const struct device_facts *b)
{
	for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
		if (!text_equal(text_of(a, i), text_of(b, i)))
			return false;
	return a->type == b->type && a->link_type == b->link_type && a->numa_node == b->numa_node &&
	       a->port == b->port;
}

json_t *device_facts_to_json(const struct device_facts *facts)
{
	json_t *json = json_pack("{ss ss* si}", "type", type_names[facts->type], "linkType",
				 link_type_names[facts->link_type], "numaNode", facts->numa_node);

	if (facts->port > 0)
		json_object_set_new(json, "port", json_integer(facts->port));
	for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
		if (*text_of(facts, i))
			json_set_text(json, texts[i].key, text_of(facts, i));
	return json;
}

/* 0 if it is none of them. */
static int position(const char *const *names, size_t count, const char *name)
{
	while (--count > 0 && !text_equal(names[count], name))
		;
	return (int)count;
}

struct device_facts device_facts_from_json(const json_t *json)
{
	struct device_facts facts = {
		.type = position(type_names, ARRAY_SIZE(type_names), json_text_at(json, "type")),
		.link_type = position(link_type_names, ARRAY_SIZE(link_type_names),
				      json_text_at(json, "linkType")),
		.numa_node = (int)json_int_at(json, "numaNode", -1),
		.port = (int)json_int_at(json, "port", 0),
	};

	for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
		text_copy((char *)&facts + texts[i].offset, texts[i].size,
			  json_text_at(json, texts[i].key) ?: "");
	return facts;
}
