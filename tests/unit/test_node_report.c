#include "tests/unit/unit.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "plugin/apiserver/node_report.h"

static struct device_list *vfs(size_t count)
{
	struct device **devices = xcalloc(count, sizeof(*devices));

	for (size_t i = 0; i < count; i++) {
		AUTO_FREE char *name = xasprintf("vf-%04zu", i);

		devices[i] = device_new(name, name);
		device_set_string(devices[i], "pfName", "ens1f0");
		device_set_int(devices[i], "vfIndex", (int64_t)i);
	}
	return device_list_new(devices, count);
}

static char *written(const struct device_list *list, bool taints, json_t *pools)
{
	AUTO_FREE struct offer *offers = NULL;
	size_t count = offers_make(list, (struct cluster_features){ .taints = taints }, &offers);

	return node_report_write(list, offers, count, pools);
}

static struct node_report read_back(const struct device_list *list, bool taints, json_t *pools)
{
	AUTO_FREE char *text = written(list, taints, pools);
	struct node_report report;
	struct error err;

	assert_true(strlen(text) < 256 << 10);
	assert_ok(node_report_read(text, &report, &err), err);
	return report;
}

static void assert_json(const json_t *found, const char *text)
{
	json_auto_t *wanted = parse_json(text);

	if (!json_equal(found, wanted))
		fail_msg("%s is not %s", json_dumps(found, 0), text);
}

static void a_sound_node_has_no_report(void **state)
{
	AUTO(drop_device_list) struct device_list *list = vfs(2);

	(void)state;
	list->devices[0]->withheld = xstrdup("has an address");
	list->devices[0]->unhealthy = xstrdup("no carrier");
	list->devices[1]->held = true;
	assert_null(written(list, false, NULL));
}

static void withdrawn_devices_come_back_whole(void **state)
{
	AUTO(drop_device_list) struct device_list *list = vfs(4);
	struct device **each = list->devices;

	(void)state;
	each[0]->withheld = xstrdup("has an address");
	each[0]->group = xstrdup("rail0");
	each[1]->unhealthy = xstrdup("no \"carrier\"");
	device_set_bool(each[1], "rdma", true);
	each[2]->cordoned = true;
	each[2]->share_claims = 3;
	each[2]->bandwidth_mbps = 25000;

	AUTO(node_report_clear) struct node_report report = read_back(list, false, NULL);

	assert_int_equal(report.device_count, 3);
	assert_string_equal(report.devices[0].unhealthy, "no \"carrier\"");
	assert_json(report.devices[0].absent, "{'name': 'vf-0001', 'attributes': {'rdma': {'bool': true},"
					      "'pfName': {'string': 'ens1f0'}, 'vfIndex': {'int': 1}}}");
	assert_true(report.devices[1].cordoned);
	assert_json(json_at(report.devices[1].absent, "attributes"),
		    "{'pfName': {'string': 'ens1f0'}, 'vfIndex': {'int': 2}}");
	assert_string_equal(json_text_at(report.devices[1].absent, "capacity.bandwidth.value"), "25G");
	assert_string_equal(json_text_at(report.devices[1].absent, "capacity.claims.value"), "3");
	assert_string_equal(report.devices[2].withheld, "has an address");

	AUTO(node_report_clear) struct node_report tainted = read_back(list, true, NULL);

	assert_string_equal(tainted.devices[0].unhealthy, "no \"carrier\"");
	assert_null(tainted.devices[0].absent);
	assert_int_equal(json_int_at(tainted.devices[2].absent, "attributes.vfIndex.int", -1), 0);
}

static void faults_get_room_first_and_the_rest_is_counted(void **state)
{
	AUTO(drop_device_list) struct device_list *list = vfs(4096);

	(void)state;
	for (size_t i = 0; i < list->count; i++)
		list->devices[i]->cordoned = true;
	list->devices[4095]->unhealthy = xstrdup("no carrier");

	AUTO(node_report_clear) struct node_report report = read_back(list, false, NULL);

	assert_string_equal(report.devices[0].name, "vf-4095");
	assert_true(report.omitted > 0);
	assert_int_equal(report.device_count + report.omitted, 4096);
}

static void it_has_the_shortfalls_and_the_nodes_own_pools(void **state)
{
	static const char text[] =
		"apiVersion: nic.dra/v1\nkind: NodeConfig\n"
		"addressPools:\n"
		"- {name: all, subnet: 10.0.0.0/24, gateway: 10.0.0.1, exclude: [10.0.0.8/29]}\n"
		"- {name: cut, subnet: 10.1.0.0/16, perNode: {prefix: 28, gatewayIndex: 1}}\n"
		"- {name: other, subnet: 10.2.0.0/24, nodeSelector: {rack: b}}\n";
	AUTO(drop_device_list) struct device_list *list = vfs(1), *before = vfs(1);
	AUTO(drop_node_config) struct node_config *config = NULL;
	json_auto_t *labels = parse_json("{'rack': 'a'}");
	struct error err;

	(void)state;
	assert_ok(node_config_parse("config", text, strlen(text), &config, &err), err);
	assert_true(offers_unchanged(before, list));
	*APPEND(list->shortfalls, list->shortfall_count) = (struct shortfall){ "rail0", 1, 8 };
	assert_false(offers_unchanged(before, list));

	json_auto_t *pools = node_report_pools(config, labels);
	AUTO(node_report_clear) struct node_report report = read_back(list, false, pools);

	assert_int_equal(report.shortfall_count, 1);
	assert_string_equal(report.shortfalls->group, "rail0");
	assert_int_equal(report.shortfalls->found, 1);
	assert_int_equal(report.shortfalls->expected, 8);
	assert_int_equal(report.pool_count, 2);
	assert_int_equal(report.pools[0].size, 254 - 1 - 8);
	assert_int_equal(report.pools[0].piece_count, 0);
	assert_int_equal(report.pools[1].size, 14 - 1);
	assert_int_equal(report.pools[1].piece_count, 4096);
}

static void what_is_no_report_is_refused(void **state)
{
	static const char *const texts[] = { "", "[]", "{\"devices\": [7]}",
					     "{\"pools\": [{\"name\": \"a\"}]}", "{\"shortfalls\": [{}]}" };
	struct node_report report;
	struct error err;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
		assert_int_equal(node_report_read(texts[i], &report, &err), -EBADMSG);
		assert_int_equal(report.device_count + report.pool_count + report.shortfall_count, 0);
	}
	assert_ok(node_report_read("{\"of a later release\": 1}", &report, &err), err);
	node_report_clear(&report);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_sound_node_has_no_report),
		cmocka_unit_test(withdrawn_devices_come_back_whole),
		cmocka_unit_test(faults_get_room_first_and_the_rest_is_counted),
		cmocka_unit_test(it_has_the_shortfalls_and_the_nodes_own_pools),
		cmocka_unit_test(what_is_no_report_is_refused),
	};

	memory_init();
	return cmocka_run_group_tests(tests, NULL, NULL);
}
