/* The parts of nic/ that need no link: what is planned, what is sent to a PF, and which nodes are given. */
#include "tests/unit/unit.h"

#include <string.h>

#include "base/json.h"
#include "netlink/sysctl.h"
#include "netlink/vf_settings.h"
#include "nic/describe.h"
#include "nic/find_link.h"
#include "nic/ip_config.h"
#include "nic/vf.h"
#include "sysfs/nodes.h"

static void assert_same(const json_t *actual, const char *expected)
{
	json_auto_t *parsed = parse_json(expected);
	AUTO_FREE char *text = json_dumps(actual, 0);

	if (!json_equal(actual, parsed))
		fail_msg("%s is not %s", text, expected);
}

static void device_clear(struct record_device *device)
{
	nic_settings_clear(&device->settings);
	nic_original_clear(&device->original);
}

static struct record_device device_with(const char *config, const char *original)
{
	json_auto_t *settings = parse_json(config), *found = parse_json(original);
	struct record_device device = { .id = "bus/pci/devices/0000:3b:00.2", .key = "nic-0" };

	nic_settings_read(&device.settings, settings);
	nic_original_read(&device.original, found);
	return device;
}

#define DEVICE(name, config, original)                                                                       \
	AUTO(device_clear) struct record_device name = device_with(config, original)
#define IP_CONFIG(name, device)                                                                              \
	AUTO(ip_config_clear)                                                                                \
	struct ip_config name = ip_config_make(&(device).settings, &(device).original, 4)

static void only_what_was_asked_goes_to_the_pf(void **state)
{
	static const char *const cases[][2] = {
		{ "{}", "[]" },
		{ "{'trust': false}", "[{'trust': false}]" },
		{ "{'vlan': 100}", "[{'vlan': 100, 'qos': 0, 'vlanProto': '802.1q'}]" },
		{ "{'maxTxRateMbps': 50}", "[{'minTxRateMbps': 10, 'maxTxRateMbps': 50}]" },
		{ "{'guid': 'G'}", "[{'guid': 'G'}, {'nodeGuid': 'G'}]" },
	};
	json_auto_t *now = parse_json("{'vlan': 7, 'qos': 3, 'vlanProto': '802.1ad', 'trust': true,"
				      "'minTxRateMbps': 10, 'maxTxRateMbps': 20}");

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		json_auto_t *config = parse_json(cases[i][0]), *sent = json_array();

		for (size_t k = 0; k < vf_setting_count; k++)
			json_array_append_new(sent, nic_vf_wanted(&vf_settings[k], config, now));
		assert_same(sent, cases[i][1]);
	}
}

static void a_link_takes_only_its_own_rules(void **state)
{
	json_auto_t *found =
		parse_json("{'link': {'name': 'rail0'}, 'addresses': [{'address': '192.0.2.1/24'}],"
			   "'routes': [{'destination': '0.0.0.0/0', 'table': 101},"
			   "{'destination': '192.0.2.0/24'}]}");
	json_auto_t *rules =
		parse_json("[{'table': 255}, {'table': 254}, {'source': '192.0.2.1/32', 'table': 7},"
			   "{'source': '192.0.2.2/32', 'table': 102}, {'mark': 1, 'table': 101},"
			   "{'family': 10, 'table': 101}, {'iif': 'rail1', 'table': 101},"
			   "{'oif': 'rail0', 'table': 8}]");
	json_auto_t *own = ip_config_rules_of_link(rules, found);

	(void)state;
	assert_same(own, "[{'source': '192.0.2.1/32', 'table': 7}, {'mark': 1, 'table': 101},"
			 "{'oif': 'rail0', 'table': 8}]");
}

static void an_inherited_default_route_serves_only_the_links_addresses(void **state)
{
	DEVICE(device, "{'interface': {'name': 'net1', 'inherit': true}}",
	       "{'link': {'name': 'rail0', 'mtu': 9000},"
	       "'addresses': [{'address': '192.0.2.1/24', 'validSeconds': 5}],"
	       "'routes': [{'destination': '0.0.0.0/0', 'hops':"
	       "[{'index': 3, 'gateway': '192.0.2.8'}, {'gateway': '192.0.2.9'}]}]}");
	IP_CONFIG(config, device);

	(void)state;
	assert_int_equal(config.mtu, 9000);
	assert_same(config.entries[IP_ADDRESSES], "[{'address': '192.0.2.1/24'}]");
	assert_same(config.entries[IP_ROUTES],
		    "[{'destination': '0.0.0.0/0', 'gateway': '192.0.2.9', 'metric': 2000, 'copied': true},"
		    "{'destination': '192.0.2.0/24', 'scope': 253, 'table': 1000004},"
		    "{'destination': '0.0.0.0/0', 'gateway': '192.0.2.9', 'metric': 2000, 'copied': true,"
		    "'table': 1000004}]");
	assert_same(config.entries[IP_RULES],
		    "[{'priority': 32000, 'source': '192.0.2.1', 'table': 1000004}]");
}

static void a_vrf_takes_the_routes_and_needs_no_rule(void **state)
{
	DEVICE(device,
	       "{'interface': {'addresses': ['192.0.2.7/24'], 'poolGateway': '192.0.2.1',"
	       "'vrf': {'name': 'red', 'table': 9},"
	       "'routes': [{'destination': '10.0.0.0/8', 'gateway': '192.0.2.2'}]}}",
	       "{}");
	IP_CONFIG(config, device);

	(void)state;
	assert_same(config.entries[IP_ROUTES],
		    "[{'destination': '10.0.0.0/8', 'gateway': '192.0.2.2', 'table': 9},"
		    "{'destination': '0.0.0.0/0', 'gateway': '192.0.2.1', 'table': 9}]");
	assert_same(config.entries[IP_RULES], "[]");

	DEVICE(unnumbered, "{'interface': {'vrf': {'name': 'red'}}}", "{}");
	IP_CONFIG(chosen, unnumbered);
	assert_in_range(chosen.vrf_table, 1000, 100999);
}

/* Each names a file that does not exist, so that a lapse could change nothing. */
static void a_sysctl_cannot_leave_its_link(void **state)
{
	static const char *const cases[][2] = {
		{ "net1", "net.ipv4.nothing" },
		{ "net1", "net.ipv4.conf.all.nothing" },
		{ "net1", "net.ipv4.conf.IFNAME.../all/nothing" },
		{ "net1", "net.ipv4.conf.IFNAME." },
		{ "all", "net.ipv4.conf.IFNAME.nothing" },
		{ "default", "net.ipv6.neigh.IFNAME.nothing" },
		{ "..", "net.ipv4.conf.IFNAME.nothing" },
	};
	struct error err;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		json_auto_t *values = json_pack("{s:s}", cases[i][1], "1");

		assert_int_equal(sysctl_apply(cases[i][0], values, &err), -EINVAL);
		assert_contains(err.text, "is not a sysctl of the link");
	}
}

static void uverbs_is_matched_through_ibdev_and_alone_required(void **state)
{
	const char *root = *state;
	AUTO(device_nodes_clear) struct device_nodes list = { 0 };
	const struct node_search search = { root, root, &list };
	struct error err;

	tree_write(root, "class/infiniband_verbs/uverbs2/ibdev", "mlx5_20\n");
	tree_write(root, "class/infiniband_verbs/uverbs7/ibdev", "mlx5_2\n");
	tree_write(root, "class/infiniband_verbs/uverbs7/dev", "231:199\n");
	assert_int_equal(sysfs_rdma_nodes(&search, "mlx5_3", false, false, &err), -ENOENT);
	assert_contains(err.text, "mlx5_3 has no uverbs node");
	assert_int_equal(sysfs_rdma_nodes(&search, "mlx5_2", false, false, &err), -ENOENT);
	assert_contains(err.text, "infiniband/uverbs7");

	tree_write(root, "infiniband/uverbs7", "");
	assert_ok(sysfs_rdma_nodes(&search, "mlx5_2", true, true, &err), err);
	assert_int_equal(list.count, 1);
	assert_string_equal(list.items->path, "/dev/infiniband/uverbs7");
	assert_int_equal(list.items->major, 231);
	assert_int_equal(list.items->minor, 199);
}

static void assert_described(char *root, const char *config, const char *expected)
{
	const struct record record = { .state_dir = root, .uid = "uid", .host.sysfs_root = root };
	DEVICE(device, config, "{'link': {'mac': 'M'}}");
	AUTO(nic_description_clear) struct nic_description description = nic_describe(&record, &device);
	json_auto_t *json = nic_description_to_json(&description);

	assert_same(json, expected);
}

static void an_address_that_a_new_guid_outdates_is_not_told(void **state)
{
	assert_described(*state, "{'attach': 'none'}", "{'mac': 'M'}");
	assert_described(*state, "{'attach': 'none', 'vf': {'guid': 'G'}}", "{'guid': 'G'}");
}

static bool gives_address(const char *config, const char *address)
{
	DEVICE(device, config, "{'link': {'mac': 'q:old'}}");
	const struct record record = { .uid = "uid" };
	AUTO(nic_close) struct claimed_nic nic = nic_of(&record, &device, NULL);

	return nic_gives_address(&nic, address);
}

static void a_link_is_known_by_the_address_that_prepare_gave_it(void **state)
{
	(void)state;
	assert_true(gives_address("{}", "q:old"));
	assert_false(gives_address("{}", ""));
	assert_true(gives_address("{'vf': {'mac': 'new'}}", "new"));
	assert_false(gives_address("{'vf': {'mac': 'new'}}", "q:new"));
	assert_true(gives_address("{'vf': {'guid': 'new'}}", "q:new"));
	assert_false(gives_address("{'vf': {'guid': 'new'}}", "q:old"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(only_what_was_asked_goes_to_the_pf),
		cmocka_unit_test(a_link_takes_only_its_own_rules),
		cmocka_unit_test(an_inherited_default_route_serves_only_the_links_addresses),
		cmocka_unit_test(a_vrf_takes_the_routes_and_needs_no_rule),
		cmocka_unit_test(a_sysctl_cannot_leave_its_link),
		tree_test(uverbs_is_matched_through_ibdev_and_alone_required),
		tree_test(an_address_that_a_new_guid_outdates_is_not_told),
		tree_test(a_link_is_known_by_the_address_that_prepare_gave_it),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
