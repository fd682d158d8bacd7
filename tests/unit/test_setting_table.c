/* What must hold for every row of settings/setting_table.h. No setting is named here for its own sake: a new
 * row is tested as soon as it is there. tests/e2e/test_settings.py shows each row's effect. */
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "netlink/vf_settings.h"
#include "plugin/config/nic_config.h"
#include "plugin/config/nic_schema.h"
#include "plugin/config/node_config.h"
#include "plugin/config/setting_access.h"
#include "plugin/config/tenant.h"
#include "settings/setting_table.h"
#include "tests/unit/unit.h"

#define STEP_ROW(member, key, storage, type, who, apply, undo) { key, #apply },

// clang-format off
static const struct {
	const char *key, *apply;
} steps[] = {
	GENERAL_SETTINGS(STEP_ROW)
	INTERFACE_SETTINGS(STEP_ROW)
	ETHTOOL_SETTINGS(STEP_ROW)
	VF_SETTINGS(STEP_ROW)
	RDMA_SETTINGS(STEP_ROW)
};
// clang-format on

static size_t count_encodings(const char *key)
{
	size_t count = 0;

	for (size_t i = 0; i < vf_setting_count; i++) {
		for (const char *const *each = vf_settings[i].keys; *each; each++)
			count += text_equal(*each, key);
	}
	return count;
}

static bool is_on_pf(const char *key)
{
	for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
		if (text_equal(steps[i].key, key) && text_equal(steps[i].apply, "ON_PF"))
			return true;
	}
	return false;
}

static void each_setting_on_the_pf_has_one_kernel_encoding(void **state)
{
	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
		if (text_equal(steps[i].apply, "ON_PF") && count_encodings(steps[i].key) != 1)
			fail_msg("%s is ON_PF, so it needs one entry in vf_settings[]", steps[i].key);
	}
}

static void each_kernel_encoding_has_a_setting(void **state)
{
	(void)state;
	for (size_t i = 0; i < vf_setting_count; i++) {
		for (const char *const *key = vf_settings[i].keys; *key; key++) {
			/* guid sets both of a VF's GUIDs. */
			if (!is_on_pf(text_equal(*key, "nodeGuid") ? "guid" : *key))
				fail_msg("vf_settings[] has %s, which is no ON_PF row of the table", *key);
		}
	}
}

static void no_setting_of_a_vf_is_open_to_anyone(void **state)
{
	(void)state;
	for (size_t i = 0; i < access_row_count; i++) {
		if (text_equal(access_rows[i].section, "vf") && access_rows[i].access->who == WHO_ANYONE)
			fail_msg("%s changes the PF, so it cannot be for ANYONE", access_rows[i].path);
	}
}

static const struct type *type_of(const struct access_row *row)
{
	const struct type *type = &nic_schema_settings;
	AUTO_FREE char *path = xstrdup(row->path);

	for (char *rest = path; rest;) {
		const struct field *field = type->fields;
		const char *key = strsep(&rest, ".");

		while (field->name && !text_equal(field->name, key))
			field++;
		type = field->type;
		assert_non_null(type);
	}
	return type;
}

/* Two values in normal form that the row's type accepts. If only one value is guarded, it is the first. */
static json_t *two_values(const struct access_row *row)
{
	const struct type *type = type_of(row);
	json_auto_t *candidates =
		parse_json("[true, false, 1, 2, 1500, 9000, 'a', 'b', '192.0.2.7/24', '192.0.2.8/24', "
			   "'02:00:00:00:00:01', "
			   "'02:00:00:00:00:02', '02:00:00:00:00:00:00:01', '02:00:00:00:00:00:00:02', "
			   "{'A': '1'}, {'A': '2'}, {'a': true}, {'b': true}, {'id': 1}, {'id': 2}, "
			   "{'type': 'macvlan'}, {'type': 'ipvlan'}]");
	json_t *values = json_array();

	for (const char *const *choice = type->choices; choice && *choice; choice++)
		json_array_insert_new(
			candidates,
			text_equal(*choice, row->access->only_value) ? 0 : json_array_size(candidates),
			json_string(*choice));
	for (size_t i = 0; i < json_array_size(candidates) && json_array_size(values) < 2; i++) {
		json_t *value = NULL;
		struct error err;

		if (schema_read(type, &(struct config_node){ .value = json_array_get(candidates, i) }, &value,
				&err) == 0)
			json_array_append_new(values, value);
	}
	if (json_array_size(values) < 2)
		fail_msg("add two values of %s to the candidates", row->path);
	return values;
}

/* The layers of a class or a claim that sets only this; none for NULL. */
static json_t *layers_with(const struct access_row *row, json_t *value)
{
	json_t *layer = json_pack("{ss ss}", "apiVersion", "nic.dra/v1", "kind", "NicConfig");
	json_t *layers = json_pack("[o]", layer);
	AUTO_FREE char *section = xstrdup(row->section);

	for (char *rest = section; value && rest;)
		layer = json_ensure_object(layer, strsep(&rest, "."));
	if (value)
		json_object_set(layer, row->key, value);
	return layers;
}

struct attempt {
	json_t *allow;                 /* the group's entry for the row */
	json_t *group, *class, *claim; /* the row's value in each */
	bool ambiguous;
};

/* refusal is what follows the row's path in the error, or NULL if the last value must be the result. */
static void expect(const struct access_row *row, struct attempt attempt, const char *refusal)
{
	json_auto_t *defaults = layers_with(row, attempt.group), *class = layers_with(row, attempt.class);
	json_auto_t *claim = layers_with(row, attempt.claim), *allow = json_object(), *result = NULL;
	struct error err;

	/* qos and vlanProto need a VLAN. */
	if (text_equal(row->section, "vf") && !text_equal(row->key, "vlan"))
		json_object_set_new(json_ensure_object(json_array_get(defaults, 0), "vf"), "vlan",
				    json_integer(9));
	if (attempt.allow)
		json_object_set(allow, row->access->allow_key, attempt.allow);

	json_auto_t *file = json_pack("{ss ss s{ss s{} sO sO}}", "apiVersion", "nic.dra/v1", "kind",
				      "NodeConfig", "groups", "name", "g", "select", "allow", allow,
				      "defaults", json_array_get(defaults, 0));
	AUTO_FREE char *text = json_dumps(file, 0);
	AUTO(drop_node_config) struct node_config *config = NULL;

	assert_ok(node_config_parse("node", text, strlen(text), &config, &err), err);

	const struct nic_config_sources sources = { .group = node_config_group(config, "g"),
						    .class_config = class,
						    .claim_config = claim,
						    .ambiguous_config = attempt.ambiguous ? class : NULL,
						    .shared = row->access->only_shared };
	int rc = nic_config_resolve(&sources, &result, &err);

	if (!refusal) {
		const json_t *winner = attempt.claim ?: attempt.class ?: attempt.group;

		assert_ok(rc, err);
		assert_true(json_equal(json_at(result, row->path), winner));
	} else if (rc == -EPERM) {
		assert_contains(err.text, row->path);
		assert_contains(err.text, refusal);
	} else {
		fail_msg("%s was not refused with \"%s\"", row->path, refusal);
	}
}

static void check_closed(const struct access_row *row, json_t *one, json_t *other, json_t *allow)
{
	const char *final = "the class or the device's group sets it to";

	expect(row, (struct attempt){ .claim = one },
	       allow ? "is not allowed; an administrator can" : "only the class or the device's group");
	expect(row, (struct attempt){ allow, .class = one, .claim = other }, final);
	expect(row, (struct attempt){ allow, .group = one, .claim = other }, final);
}

/* What an entry of allow must say to hold just this value. */
static json_t *list_of(json_t *value)
{
	const json_t *first = json_array_get(value, 0);
	const char *address = json_string_value(first);

	if (json_is_object(value))
		return json_string(json_object_iter_key(json_object_iter(value)));
	if (address)
		return json_stringn(address, strcspn(address, "/"));
	return json_incref(json_at(first, "id") ?: value);
}

static void check_with_allow(const struct access_row *row, json_t *one, json_t *other)
{
	check_closed(row, one, other, json_true());
	expect(row, (struct attempt){ json_true(), .claim = one }, NULL);
	expect(row, (struct attempt){ json_false(), .claim = one }, "is not allowed; an administrator can");
	if (row->access->only_value)
		expect(row, (struct attempt){ .claim = other }, NULL);
	if (row->access->list) {
		json_auto_t *list = list_of(one);

		expect(row, (struct attempt){ list, .claim = one }, NULL);
		expect(row, (struct attempt){ list, .claim = other }, "is not allowed; allow.");
	}
}

static void check_limit(const struct access_row *row, json_t *low, json_t *high)
{
	json_auto_t *none = json_integer(0);

	expect(row, (struct attempt){ .claim = high }, NULL);
	expect(row, (struct attempt){ .class = high, .claim = low }, NULL);
	expect(row, (struct attempt){ .class = low, .claim = high }, "may not lift");
	expect(row, (struct attempt){ .group = low, .claim = none }, "may not lift");
}

static void check_switch(const struct access_row *row)
{
	expect(row, (struct attempt){ .claim = json_true() }, NULL);
	expect(row, (struct attempt){ .claim = json_false() }, NULL);
	expect(row, (struct attempt){ .class = json_true(), .claim = json_false() }, NULL);
	expect(row, (struct attempt){ .class = json_false(), .claim = json_true() }, "may not change");
	expect(row, (struct attempt){ .group = json_false(), .claim = json_true() }, "may not change");
}

static void each_guarded_setting_follows_its_row(void **state)
{
	(void)state;
	for (const struct access_row *row = access_rows; row < access_rows + access_row_count; row++) {
		if (row->access->who == WHO_ANYONE)
			continue;

		json_auto_t *values = two_values(row);
		json_t *one = json_array_get(values, 0), *other = json_array_get(values, 1);

		expect(row, (struct attempt){ .group = one }, NULL);
		expect(row, (struct attempt){ .class = one }, NULL);
		expect(row, (struct attempt){ .class = one, .claim = one }, NULL);
		expect(row, (struct attempt){ .class = one, .ambiguous = true },
		       "write one claim for each class");
		if (row->access->who == WHO_WITH_ALLOW)
			check_with_allow(row, one, other);
		else if (row->access->who == WHO_MAY_TIGHTEN && json_is_boolean(one))
			check_switch(row);
		else if (row->access->who == WHO_MAY_TIGHTEN)
			check_limit(row, one, other);
		else
			check_closed(row, one, other, NULL);
	}
}

/* A key with no row gets the zero value of the column, which is what ADMIN_ONLY gives. */
static void a_setting_that_nothing_opens_is_the_administrators(void **state)
{
	static const char *const claims[] = { "{'new': 1}", "{'vf': {'new': 1}}",
					      "{'interface': {'mtu': 1500, 'new': 1}}",
					      "{'section': {'new': 1}}" };
	json_auto_t *allow = parse_json("{'new': true, 'section': true}"), *nothing = json_object();
	const struct nic_config_sources sources = { .group = &(struct group){ "g", .allow = allow } };
	struct error err;

	(void)state;
	assert_int_equal(access_of("vf.new")->who, ADMIN_ONLY->who);
	for (size_t i = 0; i < ARRAY_SIZE(claims); i++) {
		json_auto_t *claim = parse_json(claims[i]);

		assert_int_equal(tenant_check(&sources, nothing, claim, &err), -EPERM);
		assert_contains(err.text, "only the class or the device's group may set it");
		assert_ok(tenant_check(&sources, claim, claim, &err), err);
	}
}

/* Opening a row to ANYONE would take its key out of allow, and this out of the configs that load. */
static void the_released_allow_section_loads(void **state)
{
	static const char text[] =
		"{apiVersion: nic.dra/v1, kind: NodeConfig, groups: [{name: blank, select: {}, allow: }, "
		"{name: g, select: {}, allow: {vlans: 1-9, qos: [0, 3], vlanProtos: [802.1q], mac: true, "
		"spoofCheck: true, trust: false, minTxRateMbps: 0-100, linkState: true, guid: true, umad: "
		"true, "
		"issm: true, pkeys: 0x1-0x10, vfio: true, vhostNet: true, addresses: [192.0.2.0/25]}}]}";
	AUTO(drop_node_config) struct node_config *config = NULL;
	struct error err;

	(void)state;
	assert_ok(node_config_parse("node", text, strlen(text), &config, &err), err);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_setting_on_the_pf_has_one_kernel_encoding),
		cmocka_unit_test(each_kernel_encoding_has_a_setting),
		cmocka_unit_test(no_setting_of_a_vf_is_open_to_anyone),
		cmocka_unit_test(each_guarded_setting_follows_its_row),
		cmocka_unit_test(a_setting_that_nothing_opens_is_the_administrators),
		cmocka_unit_test(the_released_allow_section_loads),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
