#include "plugin/config/node_schema.h"

#include <endian.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/config/allow.h"
#include "plugin/config/nic_schema.h"
#include "plugin/config/node_config.h"
#include "plugin/config/selector.h"
#include "plugin/config/shared_nic.h"
#include "plugin/config/values.h"

/* It becomes an attribute's value, which holds 64 bytes, and part of a variable's and a file's name. */
static json_t *parse_resource_name(const char *text)
{
	const char *name = value_after_domain(text, 62);

	if (!name || name == text || strlen(text) > 64 || !value_made_of(name, ALPHANUMERIC "_.-", 63))
		return NULL;
	return json_string(text);
}

bool node_schema_guid_range(const char *text, uint64_t ret[2])
{
	enum { LENGTH = sizeof("02:00:00:00:00:00:01:00") - 1 };

	if (!text || strlen(text) != 2 * LENGTH + 1 || text[LENGTH] != '-')
		return false;
	for (size_t i = 0; i < 2; i++) {
		AUTO_FREE char *half = xstrndup(text + i * (LENGTH + 1), LENGTH);

		if (hwaddr_parse(half, (uint8_t *)&ret[i], sizeof(ret[i])) < 0)
			return false;
		ret[i] = be64toh(ret[i]);
	}
	return true;
}

static json_t *parse_guid_range(const char *text)
{
	uint64_t range[2];

	if (!node_schema_guid_range(text, range))
		return NULL;

	const uint64_t first = htobe64(range[0]), last = htobe64(range[1]);
	return json_sprintf("%s-%s", hwaddr_text((const uint8_t *)&first, sizeof(first)).text,
			    hwaddr_text((const uint8_t *)&last, sizeof(last)).text);
}

static int check_pf(const struct config_node *at, json_t *pf, struct error *err)
{
	json_int_t count = json_int_at(pf, "numVfs", -1);
	uint64_t range[2];

	if (!node_schema_guid_range(json_text_at(pf, "guids"), range))
		return 0;
	if (range[0] > range[1])
		return member_fail(at, "guids", err, "the first GUID is above the last");
	if (range[0] == 0 || range[1] == UINT64_MAX)
		return member_fail(at, "guids", err, "all 00 and all ff stand for no GUID; leave them out");
	if (count < 0)
		return member_fail(at, "guids", err,
				   "needs numVfs, since only VFs that nicdra makes get these");
	if (range[1] - range[0] + 1 < (uint64_t)count)
		return member_fail(at, "guids", err, "the range has %d GUIDs, too few for numVfs, %d",
				   (int)(range[1] - range[0] + 1), (int)count);
	return 0;
}

static const struct field pf_fields[] = {
	{ "numVfs", .type = INTEGER(0, UINT16_MAX) },
	{ "mtu", .type = INTEGER(MTU_MIN, MTU_MAX) },
	{ "guids", .type = TEXT(parse_guid_range, "a range of GUIDs, such as "
						  "02:00:00:00:00:00:01:00-02:00:00:00:00:00:01:ff") },
	{ 0 },
};

static const struct field share_fields[] = {
	{ "claims", .type = INTEGER(1, SHARE_CLAIMS_MAX), .required = true },
	{ "mode", .type = CHOICE("macvlan", "ipvlan", "ipoib", "none"), .fallback = "\"macvlan\"" },
	{ "parent", .type = &selector_link_name },
	{ 0 },
};

/* LLDP has room for 255 bytes of a system's name. */
static json_t *parse_switch_pattern(const char *text)
{
	return *text && strlen(text) <= 255 && value_is_printable(text) ? json_string(text) : NULL;
}

static const struct field expect_fields[] = {
	{ "devices", .type = INTEGER(0, UINT16_MAX) },
	{ "minSpeedMbps", .type = INTEGER(0, INT32_MAX) },
	{ "fullPcieWidth", .type = &schema_boolean },
	{ "maxErrorsPerMinute", .type = INTEGER(0, INT32_MAX) },
	{ "switch", .type = TEXT(parse_switch_pattern,
				 "a switch's name or a pattern such as leaf0-*, of at most 255 bytes") },
	{ 0 },
};

const struct type node_schema_namespaces = {
	.read = schema_list, .item = &value_label, .min = 1, .max = 1024, .never_blank = true
};

static const struct field group_fields[] = {
	{ "name", .type = &value_label, .required = true },
	{ "select", .type = &selector_list, .required = true },
	{ "nodeSelector", .type = &selector_of_nodes },
	{ "pf", .type = OBJECT(pf_fields, check_pf) },
	{ "namespaces", .type = &node_schema_namespaces },
	{ "reserved", .type = &schema_boolean, .fallback = "false" },
	{ "allow", .type = &allow_schema, .fallback = "{}" },
	{ "takeFromHost", .type = &schema_boolean, .fallback = "false" },
	{ "taintEffect", .type = CHOICE("NoSchedule", "NoExecute") },
	{ "defaults", .type = &nic_schema_settings },
	{ "resourceName",
	  .type = TEXT(parse_resource_name,
		       "a domain and a name of at most 64 characters together, such as intel.com/sriov") },
	{ "share", .type = OBJECT(share_fields, NULL) },
	{ "bundled", .type = &schema_boolean },
	{ "expect", .type = OBJECT(expect_fields, NULL) },
	{ "lldp", .type = &schema_boolean },
	{ 0 },
};

static int check_group(const struct config_node *at, json_t *group, struct error *err)
{
	struct config_node defaults = config_node_member(at, "defaults");
	json_t *selector;
	size_t index;

	if (json_is_false(json_at(group, "lldp")) && json_at(group, "expect.switch"))
		return member_fail(at, "lldp", err, "expect.switch needs LLDP; leave one of them out");
	if (json_true_at(group, "bundled") && !json_at(group, "share"))
		return member_fail(at, "bundled", err, "needs share, since every claim then has every NIC");
	json_array_foreach(json_at(group, "select"), index, selector) {
		if (json_true_at(group, "takeFromHost") && selector_matches_everything(selector))
			return member_fail(at, "takeFromHost", err,
					   "with an empty selector this would give away every link of the "
					   "host; name the devices in select");
	}
	return json_at(group, "share") ? shared_nic_check_defaults(&defaults, json_at(group, "defaults"), err)
				       : 0;
}

static int check_names_differ(const struct config_node *at, json_t *list, struct error *err)
{
	json_auto_t *places = json_object();
	json_t *entry;
	size_t index;

	json_array_foreach(list, index, entry) {
		struct config_node item = config_node_item(at, index);
		const char *name = json_text_at(entry, "name");
		const json_t *first = json_object_get(places, name);

		if (first)
			return member_fail(&item, "name", err, "%s[%lld] is called %s too; rename one",
					   at->key, json_integer_value(first), name);
		json_object_set_new(places, name, json_integer((json_int_t)index));
	}
	return 0;
}

static int check_config(const struct config_node *at, json_t *config, struct error *err)
{
	struct config_node groups = config_node_member(at, "groups"),
			   pools = config_node_member(at, "addressPools");
	json_auto_t *by_name = json_object();
	json_t *group, *pool;
	size_t index;

	json_array_foreach(json_at(config, "addressPools"), index, pool)
		json_object_set(by_name, json_text_at(pool, "name"), pool);
	json_array_foreach(json_at(config, "groups"), index, group) {
		struct config_node item = config_node_item(&groups, index);
		int rc = node_schema_check_group_pools(&item, group, by_name, err);

		if (rc < 0)
			return rc;
	}
	return node_schema_check_pools(&pools, json_at(config, "addressPools"), err);
}

#define NAMED_LIST(of, most)                                                                                 \
	TYPE(.read = schema_list, .item = (of), .max = (most), .check = check_names_differ)

static const struct field config_fields[] = {
	{ "apiVersion", .type = CHOICE(CONFIG_API_VERSION), .required = true },
	{ "kind", .type = CHOICE("NodeConfig"), .required = true },
	{ "publish", .type = CHOICE("all", "groups"), .fallback = "\"all\"" },
	{ "exclude", .type = LIST(&selector_exclusion, 1024), .fallback = "[]" },
	{ "groups", .type = NAMED_LIST(OBJECT(group_fields, check_group), GROUPS_MAX), .fallback = "[]" },
	{ "attributes", .type = &node_schema_attributes, .fallback = "[]" },
	{ "addressPools", .type = NAMED_LIST(&node_schema_pool, POOLS_MAX), .fallback = "[]" },
	{ "metadataFiles", .type = &schema_boolean },
	{ "resourceList", .refusal = "this is a device plugin's config; `nicdra import` converts it" },
	{ "configList", .refusal = "this is a device plugin's config; `nicdra import` converts it" },
	{ 0 },
};

const struct type node_schema = { .read = schema_object, .fields = config_fields, .check = check_config };
