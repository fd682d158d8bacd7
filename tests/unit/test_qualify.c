/* How `nicdra qualify` chooses its values, and judges what a driver reports. */
#include "base/json.h"
#include "plugin/qualify/picture.h"
#include "plugin/qualify/step.h"
#include "tests/unit/unit.h"

static enum step_verdict judge(const char *key, const char *wanted, const char *picture)
{
	json_auto_t *value = json_loads(wanted, JSON_DECODE_ANY, NULL), *now = json_loads(picture, 0, NULL);
	struct error words;

	assert_true(value && now);
	return step_judge_setting(key, value, now, &words);
}

static void only_what_is_read_back_passes(void **state)
{
	const char *mac = "\"02:00:00:00:00:07\"", *guid = "\"02:00:00:00:00:00:00:07\"";

	(void)state;
	assert_int_equal(judge("vlan", "7", "{\"vf\": {\"vlan\": 7}}"), STEP_PASSED);
	assert_int_equal(judge("vlan", "7", "{\"vf\": {\"vlan\": 0}}"), STEP_IGNORED);
	assert_int_equal(judge("vlanProto", "\"802.1ad\"", "{\"vf\": {\"vlanProto\": \"802.1q\"}}"),
			 STEP_IGNORED);
	assert_int_equal(judge("spoofCheck", "false", "{\"vf\": {\"spoofCheck\": false}}"), STEP_PASSED);
	assert_int_equal(judge("spoofCheck", "false", "{\"vf\": {}}"), STEP_UNCONFIRMED);
	assert_int_equal(judge("mac", mac,
			       "{\"vf\": {\"mac\": \"02:00:00:00:00:07\"},"
			       " \"interface\": {\"link\": {\"mac\": \"02:00:00:00:00:01\"}}}"),
			 STEP_IGNORED);
	assert_int_equal(judge("guid", guid, "{}"), STEP_UNCONFIRMED);
	assert_int_equal(judge("guid", guid,
			       "{\"interface\": {\"link\": {\"mac\": \"fe:80:02:00:00:00:00:00:00:07\"}}}"),
			 STEP_PASSED);
}

/* Or a driver that ignores the setting would pass, on a VF that happens to have that value. */
static void each_sample_differs_from_what_the_vf_has(void **state)
{
	const struct sysfs_device vf = { .type = SYSFS_VF };

	(void)state;
	for (const struct qualify_step *step = vf_steps; step->name; step++) {
		json_auto_t *found = json_object();
		const struct step_subject subject = { &vf, .found = found };

		for (int round = 0; round < 3; round++) {
			struct step_plan plan = { 0 };

			assert_null(step->plan(step, &subject, &plan));
			assert_non_null(json_at(plan.config, step->name));
			assert_false(
				json_equal(json_at(plan.config, step->name), json_at(found, step->name)));
			json_object_update_new(found, plan.config);
		}
	}
}

static void a_difference_is_named_by_its_path(void **state)
{
	json_auto_t *before = json_pack("{s{si sb} s[{ss}] ss}", "vf", "vlan", 0, "trust", 0, "rdma", "name",
					"a", "driver", "iavf");
	json_auto_t *after = json_pack("{s{si sb} s[{ss}] ss}", "vf", "vlan", 7, "trust", 0, "rdma", "name",
				       "b", "driverOverride", "vfio-pci");
	json_auto_t *wanted =
		json_pack("[ssss]", "vf.vlan is 7, and was 0", "rdma[0].name is b, and was a",
			  "driver is absent, and was iavf", "driverOverride is vfio-pci, and was absent");
	json_auto_t *lines = picture_differences(before, after), *none = picture_differences(after, after);

	(void)state;
	assert_true(json_equal(lines, wanted));
	assert_int_equal(json_array_size(none), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(only_what_is_read_back_passes),
		cmocka_unit_test(each_sample_differs_from_what_the_vf_has),
		cmocka_unit_test(a_difference_is_named_by_its_path),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
