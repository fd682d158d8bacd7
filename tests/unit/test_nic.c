/* The parts of nic/ that need no link: what is planned, what is sent to a PF, and which nodes are given. */
#include "tests/unit/unit.h"

#include <string.h>

#include "base/json.h"
#include "netlink/sysctl.h"
#include "netlink/vf_settings.h"
#include "nic/ip_config.h"
#include "nic/job.h"
#include "nic/nic.h"
#include "nic/vf.h"
#include "sysfs/nodes.h"

static void assert_same(const json_t *actual, const char *expected)
{
	json_auto_t *parsed = parse_json(expected);
	AUTO_FREE char *text = json_dumps(actual, 0);

	if (!json_equal(actual, parsed))
		fail_msg("%s is not %s", text, expected);
}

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
	json_auto_t *interface = parse_json("{'name': 'net1', 'inherit': true}");
	json_auto_t *found =
		parse_json("{'link': {'name': 'rail0', 'mtu': 9000},"
			   "'addresses': [{'address': '192.0.2.1/24', 'validSeconds': 5}],"
			   "'routes': [{'destination': '0.0.0.0/0', 'hops':"
			   "[{'index': 3, 'gateway': '192.0.2.8'}, {'gateway': '192.0.2.9'}]}]}");
	json_auto_t *plan = ip_config_make(interface, found, 4);

	(void)state;
	assert_int_equal(json_int_at(plan, "mtu", 0), 9000);
	assert_same(json_at(plan, "addresses"), "[{'address': '192.0.2.1/24'}]");
	assert_same(
		json_at(plan, "routes"),
		"[{'destination': '0.0.0.0/0', 'gateway': '192.0.2.9', 'metric': 2000},"
		"{'destination': '192.0.2.0/24', 'scope': 253, 'table': 1000004},"
		"{'destination': '0.0.0.0/0', 'gateway': '192.0.2.9', 'metric': 2000, 'table': 1000004}]");
	assert_same(json_at(plan, "rules"), "[{'priority': 32000, 'source': '192.0.2.1', 'table': 1000004}]");
}

static void a_vrf_takes_the_routes_and_needs_no_rule(void **state)
{
	json_auto_t *interface =
		parse_json("{'addresses': ['192.0.2.7/24'], 'poolGateway': '192.0.2.1',"
			   "'vrf': {'name': 'red', 'table': 9},"
			   "'routes': [{'destination': '10.0.0.0/8', 'gateway': '192.0.2.2'}]}");
	json_auto_t *plan = ip_config_make(interface, NULL, 4);

	(void)state;
	assert_same(json_at(plan, "routes"),
		    "[{'destination': '10.0.0.0/8', 'gateway': '192.0.2.2', 'table': 9},"
		    "{'destination': '0.0.0.0/0', 'gateway': '192.0.2.1', 'table': 9}]");
	assert_same(json_at(plan, "rules"), "[]");

	json_object_del(json_at(interface, "vrf"), "table");
	json_auto_t *unnumbered = ip_config_make(interface, NULL, 4);
	assert_in_range(json_int_at(unnumbered, "vrf.table", 0), 1000, 100999);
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
	json_auto_t *list = json_array();
	const struct node_search search = { root, root, list };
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
	assert_int_equal(json_array_size(list), 1);
	json_object_del(json_array_get(list, 0), "hostPath");
	assert_same(list, "[{'path': '/dev/infiniband/uverbs7', 'major': 231, 'minor': 199}]");
}

static void an_address_that_a_new_guid_outdates_is_not_told(void **state)
{
	json_auto_t *config = parse_json("{'attach': 'none'}"), *found = parse_json("{'link': {'mac': 'M'}}");
	const struct record record = { .state_dir = *state, .uid = "uid", .host.sysfs_root = *state };
	const struct record_device device = {
		.id = "bus/pci/devices/0000:3b:00.2", .key = "nic-0", .config = config, .found = found
	};
	json_auto_t *before = nic_describe(&record, &device);

	assert_same(before, "{'mac': 'M'}");
	json_object_set_new(config, "vf", parse_json("{'guid': 'G'}"));

	json_auto_t *after = nic_describe(&record, &device);
	assert_same(after, "{'guid': 'G'}");
}

static void a_link_is_known_by_the_address_that_prepare_gave_it(void **state)
{
	json_auto_t *config = parse_json("{'attach': 'cni'}"),
		    *found = parse_json("{'link': {'mac': 'q:old'}}");
	json_auto_t *mac = parse_json("{'mac': 'new'}"), *guid = parse_json("{'guid': 'new'}");
	const struct record record = { .state_dir = *state, .uid = "uid" };
	const struct record_device device = { .key = "nic-0", .config = config, .found = found };
	AUTO(job_close) struct job job = job_of(&record, &device);

	assert_true(job_gives_address(&job, "q:old"));
	assert_false(job_gives_address(&job, NULL));
	job.vf = mac;
	assert_true(job_gives_address(&job, "new"));
	assert_false(job_gives_address(&job, "q:new"));
	job.vf = guid;
	assert_true(job_gives_address(&job, "q:new"));
	assert_false(job_gives_address(&job, "q:old"));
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
