#include "plugin/config/tenant.h"

#include <fnmatch.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/config/nic_schema.h"
#include "plugin/config/node_config.h"
#include "plugin/config/values.h"

/* Every entry of allow may be true (anything) or false (nothing). Some may be a list instead. */
static int read_leave(const struct type *type, const struct config_node *at, json_t **ret, struct error *err)
{
	if (schema_read(&schema_boolean, at, ret, err) == 0)
		return 0;
	return schema_read(type->item, at, ret, err);
}

static int read_ranges(const struct type *type, const struct config_node *at, json_t **ret, struct error *err)
{
	json_auto_t *ranges = json_array();

	for (size_t i = 0; i < (json_is_array(at->value) ? json_array_size(at->value) : 1); i++) {
		struct config_node item = config_node_item(at, i);
		const char *text = config_node_text(&item);

		if (!text || !ranges_parse(text, 0, type->max, ranges)) {
			AUTO_FREE char *accepts = xasprintf(
				"true, false, or numbers and ranges from 0 to %lld, such as \"1,4-7\"",
				type->max);
			return config_node_refuse(&item, err, accepts);
		}
		if (json_array_size(ranges) > 4096)
			return config_node_fail(at, err, "past the limit of 4096 numbers and ranges");
	}
	*ret = TAKE(ranges);
	return 0;
}

#define LEAVE(list) TYPE(.read = read_leave, .item = (list))
#define LEAVE_RANGES(most) LEAVE(TYPE(.read = read_ranges, .max = (most)))

static const struct field allow_fields[] = {
	{ "vlans", .type = LEAVE_RANGES(VLAN_MAX) },
	{ "qos", .type = LEAVE_RANGES(QOS_MAX) },
	{ "vlanProtos", .type = LEAVE(LIST(&nic_schema_vlan_protocol, 2)) },
	{ "mac", .type = &schema_boolean },
	{ "spoofCheck", .type = &schema_boolean },
	{ "trust", .type = &schema_boolean },
	{ "minTxRateMbps", .type = LEAVE_RANGES(RATE_MAX_MBPS) },
	{ "linkState", .type = &schema_boolean },
	{ "guid", .type = &schema_boolean },
	{ "umad", .type = &schema_boolean },
	{ "issm", .type = &schema_boolean },
	{ "pkeys", .type = LEAVE_RANGES(PKEY_MAX) },
	{ "vfio", .type = &schema_boolean },
	{ "vhostNet", .type = &schema_boolean },
	{ "addresses", .type = LEAVE(LIST(&value_subnet, 64)) },
	{ 0 },
};

const struct type tenant_allow = { .read = schema_object, .fields = allow_fields };

static bool number_within(const json_t *list, const json_t *value)
{
	return ranges_contain(list, json_integer_value(value));
}

static bool word_within(const json_t *list, const json_t *value)
{
	return json_array_has_text(list, json_string_value(value));
}

/* The top bit is the kind of membership, not part of the partition's number. */
static bool pkey_within(const json_t *list, const json_t *value)
{
	return number_within(list, value) ||
	       ranges_contain(list, json_integer_value(value) ^ PKEY_FULL_MEMBER);
}

static bool addresses_within(const json_t *list, const json_t *addresses)
{
	for (size_t i = 0; i < json_array_size(addresses); i++) {
		struct ip address = value_ip(json_array_get(addresses, i));
		bool found = false;

		for (size_t j = 0; !found && j < json_array_size(list); j++) {
			struct ip subnet = value_ip(json_array_get(list, j));

			found = ip_contains(&subnet, &address);
		}
		if (!found)
			return false;
	}
	return true;
}

static const struct guard {
	const char *path;
	const char *leave; /* its key in allow; NULL for a limit, which a claim may always tighten */
	bool (*within)(const json_t *list, const json_t *value);
	const char *only_value;
	bool only_shared;
} guards[] = {
	{ "vf.vlan", "vlans", .within = number_within },
	{ "vf.qos", "qos", .within = number_within },
	{ "vf.vlanProto", "vlanProtos", .within = word_within },
	{ "vf.mac", .leave = "mac" },
	{ "vf.spoofCheck", .leave = "spoofCheck" },
	{ "vf.trust", .leave = "trust" },
	{ "vf.minTxRateMbps", "minTxRateMbps", .within = number_within },
	{ "vf.maxTxRateMbps", .leave = NULL },
	{ "vf.linkState", .leave = "linkState" },
	{ "vf.guid", .leave = "guid" },
	{ "rdma.umad", .leave = "umad" },
	{ "rdma.issm", .leave = "issm" },
	{ "vhostNet", .leave = "vhostNet" },
	{ "interface.pkey", "pkeys", .within = pkey_within },
	{ "attach", "vfio", .only_value = "vfio" },
	{ "interface.addresses", "addresses", .within = addresses_within, .only_shared = true },
};

static bool is_guarded(const struct guard *guard, const json_t *value, bool shared)
{
	return value && (shared || !guard->only_shared) &&
	       (!guard->only_value || text_equal(json_string_value(value), guard->only_value));
}

const char *tenant_guarded_field(const json_t *config, bool shared)
{
	for (size_t i = 0; i < ARRAY_SIZE(guards); i++) {
		if (is_guarded(&guards[i], json_at(config, guards[i].path), shared))
			return guards[i].path;
	}
	return NULL;
}

/* A value, or a list of values or of ranges, as a person would write it. */
static char *show(const json_t *value)
{
	char *text = NULL;

	if (!json_is_array(value))
		return json_is_string(value) ? xstrdup(json_string_value(value))
					     : json_dumps(value, JSON_ENCODE_ANY);
	for (size_t i = 0; i < json_array_size(value); i++) {
		json_t *item = json_array_get(value, i);
		json_int_t first, last;

		if (json_unpack(item, "[II]", &first, &last) < 0)
			text_append(&text, ", ", "%s", json_string_value(item));
		else if (first == last)
			text_append(&text, ", ", "%lld", first);
		else
			text_append(&text, ", ", "%lld-%lld", first, last);
	}
	return text ?: xstrdup("none");
}

static int refuse_final(const char *path, const json_t *fixed, struct error *err)
{
	AUTO_FREE char *value = show(fixed);

	return error_set(err, -EPERM,
			 "%s: the class or the device's group sets it to %s, and a claim may not change that",
			 path, value);
}

static int check_limit(const struct guard *guard, json_int_t limit, json_int_t asked, struct error *err)
{
	/* 0 means no limit. */
	if (!limit || (asked && asked <= limit))
		return 0;
	return error_set(err, -EPERM,
			 "%s: the class or the device's group limits it to %lld, and a claim may not lift "
			 "that; use 1 to %lld",
			 guard->path, limit, limit);
}

static int check_leave(const struct guard *guard, const struct group *group, const json_t *asked,
		       struct error *err)
{
	const json_t *leave = group ? json_object_get(group->allow, guard->leave) : NULL;

	if (json_is_true(leave) || (guard->within && guard->within(leave, asked)))
		return 0;

	AUTO_FREE char *value = show(asked);
	if (group && json_array_size(leave)) {
		AUTO_FREE char *allowed = show(leave);

		return error_set(err, -EPERM, "%s: %s is not allowed; allow.%s of group %s is %s",
				 guard->path, value, guard->leave, group->name, allowed);
	}
	return error_set(err, -EPERM,
			 "%s: %s is not allowed; an administrator can set it in the class, or add allow.%s "
			 "to %s%s in the node config",
			 guard->path, value, guard->leave, group ? "group " : "a group",
			 group ? group->name : "");
}

/* Forwarding on a child link, like LRO off, makes the kernel turn LRO off on the parent. */
static const struct {
	const char *map, *pattern, *harm;
} shared_guards[] = {
	{ "interface.sysctls", "*.proxy_*", "answer for the NIC's other users" },
	{ "interface.sysctls", "*forwarding", "turn off LRO on the host's NIC" },
	{ "interface.ethtool.features", "*lro", "turn off LRO on the host's NIC" },
	{ "interface.ethtool.features", "large-receive-offload", "turn off LRO on the host's NIC" },
};

static int check_shared(const json_t *admin, const json_t *claim, struct error *err)
{
	const json_t *addresses = json_at(admin, "interface.addresses"),
		     *pool = json_at(admin, "interface.pool");
	const json_t *asked = json_at(claim, "interface.pool");
	const char *key;
	json_t *value;

	/* Choosing a pool would replace the addresses without naming them. */
	if (asked && addresses)
		return refuse_final("interface.addresses", addresses, err);
	if (asked && pool && !json_equal(asked, pool))
		return refuse_final("interface.pool", pool, err);
	for (size_t i = 0; i < ARRAY_SIZE(shared_guards); i++) {
		const char *map = shared_guards[i].map;

		json_object_foreach(json_at(claim, map), key, value) {
			if (fnmatch(shared_guards[i].pattern, key, 0) == 0 &&
			    !json_equal(value, json_object_get(json_at(admin, map), key)))
				return error_set(err, -EPERM,
						 "%s: %s could %s; only the class or the group may set it",
						 map, key, shared_guards[i].harm);
		}
	}
	return 0;
}

int tenant_check(const struct nic_config_sources *sources, const json_t *admin, const json_t *claim,
		 struct error *err)
{
	int rc = sources->shared ? check_shared(admin, claim, err) : 0;

	for (const struct guard *guard = guards; rc == 0 && guard < guards + ARRAY_SIZE(guards); guard++) {
		const json_t *fixed = json_at(admin, guard->path), *asked = json_at(claim, guard->path);

		if (!asked || json_equal(asked, fixed))
			continue;
		if (!is_guarded(guard, asked, sources->shared) && !is_guarded(guard, fixed, sources->shared))
			continue;
		if (!guard->leave)
			rc = check_limit(guard, json_integer_value(fixed), json_integer_value(asked), err);
		else if (fixed)
			rc = refuse_final(guard->path, fixed, err);
		else
			rc = check_leave(guard, sources->group, asked, err);
	}
	return rc;
}
