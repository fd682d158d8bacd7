/* The RDMA finding of `nicdra check`, whose input the end-to-end tests cannot choose: it is the kernel's. */
#include "base/json.h"
#include "plugin/cli/check.h"
#include "tests/unit/unit.h"

static void exclusive_mode_is_a_problem_only_for_shared_rdma(void **state)
{
	static const struct {
		bool rdma, shared, exclusive;
		const char *unknown, *verdict, *text;
	} cases[] = {
		{ true, true, true, NULL, "problem",
		  "group g cannot share nic; run `rdma system set netns shared`" },
		{ true, true, false, NULL, "ok", "is shared" },
		{ true, false, true, NULL, "ok", "is exclusive" },
		{ false, true, true, NULL, "ok", "no RDMA device" },
		{ true, true, false, "no answer", "unknown", "cannot tell the namespace mode: no answer" },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		AUTO(drop_device) struct device *device = device_new("nic", "class/net/nic");
		const struct device_list list = { .devices = &device, .count = 1 };
		json_auto_t *findings = json_array();

		device->group = xstrdup("g");
		device->share_claims = cases[i].shared ? 8 : 0;
		device_set_bool(device, "rdma", cases[i].rdma);
		check_rdma_mode(findings, &list, cases[i].exclusive, cases[i].unknown);
		assert_int_equal(json_array_size(findings), 1);
		assert_string_equal(json_text_at(json_array_get(findings, 0), "verdict"), cases[i].verdict);
		assert_contains(json_text_at(json_array_get(findings, 0), "text"), cases[i].text);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(exclusive_mode_is_a_problem_only_for_shared_rdma),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
