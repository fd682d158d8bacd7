/* How long a device plugin's devices are remembered. */
#include "base/json.h"
#include "plugin/daemon/device_plugins.h"
#include "tests/unit/unit.h"

static bool has_after(struct device_plugins *known, const char *answer, msec_t now)
{
	json_auto_t *listed = parse_json(answer);

	device_plugins_update(known, listed, now);
	return json_at(known->devices, "vf");
}

static void a_device_passes_over_after_an_unbroken_absence(void **state)
{
	const msec_t grace = DEVICE_PLUGIN_GRACE;
	AUTO(device_plugins_clear) struct device_plugins known = { 0 }, next = { 0 };

	device_plugins_init(&known, *state);
	assert_true(has_after(&known, "{\"vf\": \"a.com/b\"}", 0));
	assert_true(has_after(&known, "{}", grace));
	assert_true(has_after(&known, "{\"vf\": \"a.com/b\"}", grace + 1));
	assert_true(has_after(&known, "{}", 2 * grace));
	assert_true(has_after(&known, "{}", 3 * grace - 1));
	assert_false(has_after(&known, "{}", 3 * grace));
	device_plugins_init(&next, *state);
	assert_int_equal(json_object_size(next.devices), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		tree_test(a_device_passes_over_after_an_unbroken_absence),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
