/* Claims in the form of each release, and their status. */
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/apiserver/claim.h"
#include "plugin/apiserver/node.h"
#include "plugin/apiserver/status.h"
#include "tests/unit/unit.h"

#define RESULT(request, device, more)                                                                        \
	"{'driver':'nic.dra','pool':'n','request':'" request "','device':'" device "'" more "}"
#define CONFIG(source, requests, driver, number)                                                             \
	"{'source':'" source "','requests':[" requests "],'opaque':{'driver':'" driver                       \
	"','parameters':" number "}}"

static void assert_json(const json_t *value, const char *text)
{
	json_auto_t *wanted = parse_json(text);

	assert_true(json_equal(value, wanted));
}

static struct allocation *read_claim(const char *version, const char *requests, const char *devices)
{
	AUTO_FREE char *text =
		xasprintf("{'apiVersion':'resource.k8s.io/%s','metadata':{'uid':'u'},"
			  "'spec':{'devices':{'requests':[%s]}},'status':{'allocation':{'devices':{%s}}}}",
			  version, requests, devices);
	json_auto_t *claim = parse_json(text);
	struct allocation *allocation = NULL;
	struct error err;

	assert_ok(api_claim_parse(claim, "nic.dra", "u", &allocation, &err), err);
	return allocation;
}

static void class_and_admin_access_in_every_version(void **state)
{
	static const char flat[] = "{'name':'a','deviceClassName':'vf','adminAccess':true}";
	static const char nested[] = "{'name':'a','exactly':{'deviceClassName':'vf','adminAccess':true}}";
	static const struct {
		const char *version, *request, *devices;
		bool admin;
	} cases[] = {
		{ "v1alpha3", flat, "'results':[" RESULT("a", "d", "") "]", true },
		{ "v1beta1", flat, "'results':[" RESULT("a", "d", ",'adminAccess':true") "]", true },
		{ "v1beta1", flat, "'results':[" RESULT("a", "d", ",'adminAccess':null") "]", false },
		{ "v1beta2", nested, "'results':[" RESULT("a", "d", ",'adminAccess':true") "]", true },
		{ "v1", nested, "'results':[" RESULT("a", "d", "") "]", false },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		AUTO(drop_allocation)
		struct allocation *got = read_claim(cases[i].version, cases[i].request, cases[i].devices);

		assert_int_equal(got->count, 1);
		assert_string_equal(got->results[0].class_name, "vf");
		assert_string_equal(got->results[0].pool, "n");
		assert_int_equal(got->results[0].admin, cases[i].admin);
	}
}

static void results_come_in_request_order_with_their_own_config(void **state)
{
	/* clang-format off */
	AUTO(drop_allocation) struct allocation *got = read_claim("v1",
		"{'name':'a','exactly':{'deviceClassName':'vf'}},"
		"{'name':'b','firstAvailable':[{'name':'x','deviceClassName':'fast'},"
			"{'name':'y','deviceClassName':'slow'}]}",
		"'results':["
			RESULT("b/y", "d1", ",'shareID':'s'") ","
			"{'driver':'gpu','pool':'n','request':'a','device':'g'},"
			RESULT("a", "d2", "") "],"
		"'config':["
			CONFIG("FromClass", "", "nic.dra", "1") ","
			CONFIG("FromClass", "'b/y'", "nic.dra", "2") ","
			CONFIG("FromClass", "'b/x'", "nic.dra", "3") ","
			CONFIG("FromClaim", "'b'", "nic.dra", "4") ","
			CONFIG("FromClaim", "", "gpu", "5") ","
			CONFIG("FromClaim", "", "nic.dra", "6") "]");
	/* clang-format on */

	(void)state;
	assert_int_equal(got->count, 2);
	assert_string_equal(got->results[0].device, "d2");
	assert_null(got->results[0].share_id);
	assert_json(got->results[0].class_config, "[1]");
	assert_json(got->results[0].claim_config, "[6]");
	assert_string_equal(got->results[1].request, "b");
	assert_string_equal(got->results[1].class_name, "slow");
	assert_string_equal(got->results[1].share_id, "s");
	assert_json(got->results[1].class_config, "[1,2]");
	assert_json(got->results[1].unscoped_class_config, "[1]");
	assert_json(got->results[1].claim_config, "[4,6]");
}

static void a_claim_of_1_30_gives_only_metadata(void **state)
{
	json_auto_t *claim = parse_json(
		"{'apiVersion':'resource.k8s.io/v1alpha2','metadata':{'uid':'u','annotations':"
		"{'resource.kubernetes.io/pod-claim-name':'net'}},'status':{'allocation':"
		"{'resourceHandles':[{'driverName':'nic.dra'}]},'reservedFor':["
		"{'resource':'pods','name':'p','uid':'1'},{'resource':'jobs','name':'j','uid':'2'}]}}");
	AUTO(drop_allocation) struct allocation *got = NULL;
	struct error err;

	(void)state;
	assert_ok(api_claim_parse(claim, "nic.dra", "u", &got, &err), err);
	assert_int_equal(got->count, 0);
	assert_string_equal(got->pod_claim_name, "net");
	assert_json(got->pods, "[{'name':'p','uid':'1'}]");
}

static void unusable_claims_are_refused(void **state)
{
	static const char *const cases[][2] = {
		{ "{'metadata':{'uid':'other'},'status':{'allocation':{}}}", "UID other, not u" },
		{ "{'metadata':{'uid':'u'},'status':{}}", "no allocation" },
		{ "{'metadata':{'uid':'u'},'status':{'allocation':{'devices':{'results':[{'driver':'nic.dra'}"
		  "]}}}}",
		  "lacks request, pool or device" },
	};
	struct allocation *got = NULL;
	struct error err;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		json_auto_t *claim = parse_json(cases[i][0]);

		assert_true(api_claim_parse(claim, "nic.dra", "u", &got, &err) < 0);
		assert_contains(err.text, cases[i][1]);
	}
}

static void status_is_compared_without_order_times_or_other_drivers(void **state)
{
	json_auto_t *ours =
		parse_json("[{'driver':'nic.dra','device':'a','shareID':'1','networkData':{'ips':[]},"
			   "'conditions':[{'type':'Ready','status':'True'}]},"
			   "{'driver':'nic.dra','device':'a','shareID':'2'}]");
	json_auto_t *stored = parse_json(
		"[{'driver':'nic.dra','device':'a','shareID':'2','conditions':null},"
		"{'driver':'gpu','device':'g'},{'driver':'nic.dra','device':'a','shareID':'1',"
		"'conditions':[{'type':'Ready','status':'True','message':'','lastTransitionTime':'t'}]}]");

	(void)state;
	assert_true(status_devices_equal(ours, stored, "nic.dra"));
	assert_false(status_devices_equal(ours, NULL, "nic.dra"));
	json_set_text(json_array_get(json_at(json_array_get(ours, 0), "conditions"), 0), "status", "False");
	assert_false(status_devices_equal(ours, stored, "nic.dra"));
}

static void long_node_names_fit_in_a_label_and_stay_apart(void **state)
{
	AUTO_FREE char *first = xasprintf("%046d.%060d", 0, 1);
	AUTO_FREE char *second = xasprintf("%046d.%060d", 0, 2);
	AUTO_FREE char *a = node_short_name(first, 63);
	AUTO_FREE char *b = node_short_name(second, 63);
	AUTO_FREE char *plain = node_short_name("node-a.example", 63);

	(void)state;
	assert_int_equal(strlen(a), 63);
	assert_true(text_is_dns_subdomain(a));
	assert_string_not_equal(a, b);
	assert_string_equal(plain, "node-a.example");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(class_and_admin_access_in_every_version),
		cmocka_unit_test(results_come_in_request_order_with_their_own_config),
		cmocka_unit_test(a_claim_of_1_30_gives_only_metadata),
		cmocka_unit_test(unusable_claims_are_refused),
		cmocka_unit_test(status_is_compared_without_order_times_or_other_drivers),
		cmocka_unit_test(long_node_names_fit_in_a_label_and_stay_apart),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
