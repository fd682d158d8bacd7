/* Which settings go on a bond's ports, on the bond, and on its VLANs. */
#include "base/json.h"
#include "base/text.h"
#include "settings/layers.h"
#include "tests/unit/unit.h"

static struct nic_settings settings_of(const char *text)
{
	json_auto_t *json = parse_json(text);
	struct nic_settings settings;

	nic_settings_read(&settings, json);
	return settings;
}

static void assert_part(struct nic_settings part, const char *expected)
{
	json_auto_t *json = parse_json(expected);
	AUTO_FREE char *wanted = json_dumps(json, JSON_SORT_KEYS);
	AUTO_FREE char *found = json_dumps(part.json, JSON_SORT_KEYS);

	nic_settings_clear(&part);
	assert_string_equal(found, wanted);
}

static void each_link_gets_its_part(void **state)
{
	AUTO(nic_settings_clear)
	struct nic_settings all = settings_of(
		"{'vf': {'trust': true}, 'interface': {'name': 'net1', 'mtu': 9000, 'bond': {'name': 'b'},"
		" 'ethtool': {'rings': {'rx': 64}}, 'vrf': {'name': 'v'}, 'dhcp': true,"
		" 'vlans': [{'id': 7, 'name': 'b.7', 'poolGateway': '192.0.2.1'}]}}");

	(void)state;
	assert_part(layers_port(&all), "{'vf': {'trust': true}, 'interface': {'name': 'net1', 'mtu': 9000,"
				       " 'bond': {'name': 'b'}, 'ethtool': {'rings': {'rx': 64}}}}");
	assert_part(layers_bond(&all),
		    "{'interface': {'name': 'b', 'mtu': 9000, 'bond': {'name': 'b'}, 'vrf': {'name': 'v'},"
		    " 'dhcp': true, 'vlans': [{'id': 7, 'name': 'b.7', 'poolGateway': '192.0.2.1'}]}}");
	assert_part(layers_vlan(&all, 0), "{'interface': {'id': 7, 'name': 'b.7', 'poolGateway': '192.0.2.1',"
					  " 'mtu': 9000, 'vrf': {'name': 'v'}}}");
	assert_string_equal(json_text_at(all.json, "interface.name"), "net1");
	assert_int_equal(json_object_size(json_array_get(all.interface.vlans, 0)), 3);
}

static void only_the_first_port_names_the_bond(void **state)
{
	static const char *const cases[][2] = {
		{ "{'interface': {'name': 'a', 'bond': {'name': 'b', 'port': 0}, 'vlans': [{'name': 'c'}]}}",
		  "a b c" },
		{ "{'interface': {'name': 'a', 'bond': {'name': 'b', 'port': 1}}}", "a" },
		{ "{'interface': {'name': 'a', 'vlans': [{'name': 'c'}, {'name': 'd'}]}}", "a c d" },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		AUTO(nic_settings_clear) struct nic_settings settings = settings_of(cases[i][0]);
		AUTO_FREE char *names = NULL;

		for (size_t j = 0; layers_name(&settings, j).name; j++)
			text_append(&names, " ", "%s", layers_name(&settings, j).name);
		assert_string_equal(names, cases[i][1]);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_link_gets_its_part),
		cmocka_unit_test(only_the_first_port_names_the_bond),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
