/* The RDMA finding of `nicdra check`, whose input the end-to-end tests cannot choose: it is the kernel's. */
#include "base/text.h"
#include "plugin/cli/check.h"
#include "tests/unit/unit.h"

static void exclusive_mode_is_a_problem_only_for_shared_rdma(void **state)
{
	static const struct {
		bool rdma, shared, exclusive;
		enum verdict verdict;
		const char *unknown, *text;
	} cases[] = {
		{ true, true, true, VERDICT_PROBLEM, NULL,
		  "group g cannot share nic; run `rdma system set netns shared`" },
		{ true, true, false, VERDICT_OK, NULL, "is shared" },
		{ true, false, true, VERDICT_OK, NULL, "is exclusive" },
		{ true, true, true, VERDICT_OK, NULL, "is exclusive" }, /* for a group with no verbs */
		{ false, true, true, VERDICT_OK, NULL, "no RDMA device" },
		{ true, true, false, VERDICT_UNKNOWN, "no answer",
		  "cannot tell the namespace mode: no answer" },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		AUTO(drop_device) struct device *device = device_new("nic", "class/net/nic");
		const struct device_list list = { .devices = &device, .count = 1 };
		AUTO(findings_clear) struct findings findings = { 0 };

		device->group = xstrdup("g");
		device->share_claims = cases[i].shared ? 8 : 0;
		device->withheld = cases[i].verdict == VERDICT_PROBLEM ? xstrdup("cannot be shared") : NULL;
		text_copy(device->facts.rdma_device, sizeof(device->facts.rdma_device),
			  cases[i].rdma ? "mlx5_0" : "");
		check_rdma_mode(&findings, &list, cases[i].exclusive, cases[i].unknown);
		assert_int_equal(findings.count, 1);
		assert_int_equal(findings.items[0].verdict, cases[i].verdict);
		assert_contains(findings.items[0].text, cases[i].text);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(exclusive_mode_is_a_problem_only_for_shared_rdma),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
