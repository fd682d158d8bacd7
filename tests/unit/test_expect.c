/* What falls short of a group's expect, with the test in control of the time. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "plugin/inventory/compose.h"
#include "plugin/inventory/expect.h"
#include "plugin/inventory/health.h"
#include "plugin/inventory/holds.h"
#include "plugin/inventory/shortfalls.h"
#include "tests/unit/nic_tree.h"
#include "tests/unit/unit.h"

#define PF_PATH TREE_BRIDGE "/" TREE_PF
#define PF_ID SYSFS_PCI TREE_PF
#define VF_ID SYSFS_PCI "0000:3b:00.2"
#define LINK PF_PATH "/net/madeup-pf"
#define PORT PF_PATH "/infiniband/mlx5_0/ports/1"
#define VFS(expect) "groups: [{name: g, select: {types: [vf]}, expect: {" expect "}}]"
#define FULL_LINK                                                                                            \
	"current_link_width=16;max_link_width=16;current_link_speed=32.0 GT/s PCIe;max_link_speed=32.0 "     \
	"GT/s PCIe"

struct rig {
	char *root;
	struct host host;
	struct hold hold;
	msec_t now;
};

static int setup(void **state)
{
	struct rig *rig = xcalloc(1, sizeof(*rig));
	struct error err;

	tree_setup(state);
	rig->root = *state;
	rig->host = (struct host){ .root = rig->root, .live = true };
	*state = rig;
	tree_function(rig->root, TREE_PF, "madeup-pf", "sriov_numvfs=2;sriov_totalvfs=8;" FULL_LINK);
	tree_rdma(rig->root, PF_PATH, "mlx5_0", "ports/1/counters/symbol_error=7");
	tree_files(rig->root, LINK, "statistics/rx_errors=1000");
	tree_vf(rig->root, 0, "0000:3b:00.2", "madeup-vf0");
	tree_vf(rig->root, 1, "0000:3b:00.3", "madeup-vf1");
	assert_ok(host_open(&rig->host, &err), err);
	return 0;
}

static int teardown(void **state)
{
	AUTO_FREE struct rig *rig = *state;

	host_close(&rig->host);
	device_unref(rig->hold.device);
	*state = rig->root;
	return tree_teardown(state);
}

static void read_all(struct rig *rig)
{
	struct error err;

	assert_ok(host_mark_all(&rig->host, &err), err);
	host_read(&rig->host);
	holds_apply(&rig->host, &rig->hold, rig->hold.device != NULL);
}

/* It goes by the real clock, so the test's own starts anew. */
static void scan(struct rig *rig)
{
	clock_sleep(1); /* Figures are read once in a millisecond. */
	read_all(rig);
	compose_devices(&rig->host);
	rig->now = clock_now();
}

static void configure(struct rig *rig, const char *body)
{
	AUTO_FREE char *text = xasprintf("apiVersion: nic.dra/v1\nkind: NodeConfig\n%s\n", body);
	struct error err;

	node_config_unref(TAKE(rig->host.config));
	assert_ok(node_config_parse("config", text, strlen(text), &rig->host.config, &err), err);
	scan(rig);
}

static void hold(struct rig *rig, const char *id)
{
	struct device *device = device_copy(host_find(&rig->host, id)->listed);

	rig->hold = (struct hold){ device->name, device, .slot = -1 };
	scan(rig);
}

/* Changes the files, and returns the VF's fault so many seconds later: "" if its cause has ended. */
static const char *after(struct rig *rig, int seconds, const char *folder, const char *files)
{
	struct host_device *nic = host_find(&rig->host, VF_ID);

	tree_files(rig->root, folder, files);
	rig->now += seconds * 1000LL;
	health_judge(&rig->host, nic, false, rig->now);
	return nic->health.fault && !nic->health.recover_at ? nic->health.fault : "";
}

/* The same for any device, as if it had had no fault before. */
static const char *afresh(struct rig *rig, const char *id, const char *folder, const char *files)
{
	struct host_device *nic = host_find(&rig->host, id);

	free(TAKE(nic->health.fault));
	tree_files(rig->root, folder, files);
	scan(rig);
	return nic->listed->unhealthy ?: "";
}

static void nothing_is_measured_unless_it_is_expected(void **state)
{
	struct rig *rig = *state;

	configure(rig, VFS("devices: 2"));
	for (const struct host_device *nic = rig->host.devices; nic; nic = nic->hh.next)
		assert_false(nic->measured || nic->measures || nic->polled);
	configure(rig, VFS("maxErrorsPerMinute: 0"));
	assert_true(host_find(&rig->host, VF_ID)->measured);
	configure(rig, "");
	assert_false(host_find(&rig->host, VF_ID)->measured);
}

static void a_vf_is_as_fast_as_its_pf_really_is(void **state)
{
	struct rig *rig = *state;

	configure(rig, VFS("minSpeedMbps: 100000") "\nattributes: [{select: {}, set: {speedMbps: 100000}}]");
	assert_string_equal(after(rig, 1, LINK, ""),
			    "its PF's link madeup-pf runs at 25000 Mb/s, not the expected 100000");
	tree_break(rig->root, LINK "/speed");
	assert_contains(after(rig, 1, LINK, ""), "25000");
	tree_remove(rig->root, LINK "/speed");
	assert_string_equal(after(rig, 1, LINK, "speed=100000"), "");
	assert_string_equal(after(rig, 1, LINK, "speed=-1"), "");
	assert_string_equal(after(rig, 1, LINK, "speed=0"), "");
	assert_contains(after(rig, 1, LINK, "speed=99999"), "99999");
}

static void on_infiniband_the_port_has_the_speed(void **state)
{
	struct rig *rig = *state;

	tree_files(rig->root, PORT, "link_layer=InfiniBand;rate=200 Gb/sec (4X HDR)");
	tree_files(rig->root, LINK, "type=32;flags=0x1002");
	configure(rig, VFS("minSpeedMbps: 200000"));
	assert_string_equal(after(rig, 1, PORT, ""), "");
	assert_string_equal(after(rig, 1, PORT, "rate=2.5 Gb/sec (1X SDR)"),
			    "its PF's port 1 of mlx5_0 runs at 2500 Mb/s, not the expected 200000");
}

static void a_pf_in_a_pod_is_judged_by_a_rate_that_is_exact(void **state)
{
	struct rig *rig = *state;

	tree_files(rig->root, PORT, "rate=25 Gb/sec (1X EDR)");
	configure(rig, "groups: [{name: g, select: {ifNames: [madeup-pf]}, expect: {minSpeedMbps: 25000}}]");
	hold(rig, PF_ID);
	tree_remove(rig->root, LINK);
	assert_string_equal(afresh(rig, PF_ID, PORT, ""), "");
	assert_contains(afresh(rig, PF_ID, PORT, "rate=10 Gb/sec (1X QDR)"), "mlx5_0 runs at 10000 Mb/s");
	tree_point(rig->root, PF_PATH "/driver", "bus/pci/drivers/bnxt_en");
	assert_string_equal(afresh(rig, PF_ID, PORT, ""), "");
}

static void a_shared_nic_is_as_fast_as_its_bond_is_now(void **state)
{
	struct rig *rig = *state;

	tree_netdev(rig->root, "devices/virtual", "madeup-bond", "speed=50000;bonding/mode=802.3ad 4");
	tree_point(rig->root, LINK "/master", "devices/virtual/net/madeup-bond");
	configure(rig, "groups: [{name: g, select: {ifNames: [madeup-pf]}, share: {claims: 2},\n"
		       "          expect: {minSpeedMbps: 50000}}]");
	assert_string_equal(afresh(rig, PF_ID, LINK, ""), "");
	assert_string_equal(afresh(rig, PF_ID, "class/net/madeup-bond", "speed=25000"),
			    "link madeup-bond runs at 25000 Mb/s, not the expected 50000");
}

static void the_pcie_link_must_have_its_lanes_and_its_speed(void **state)
{
	static const char *const cases[][3] = {
		/* the card, its slot, the fault */
		{ "", "", "" },
		{ "current_link_width=4", "", "its PF's PCIe link runs at x4 of x16" },
		{ "current_link_width=8", "max_link_width=8",
		  "its PF's PCIe link runs at x8 of x16, which is all that its slot has" },
		{ "current_link_speed=2.5 GT/s PCIe", "", "its PF's PCIe link runs at 2.5 of 32 GT/s" },
		{ "current_link_speed=16.0 GT/s PCIe", "max_link_speed=16.0 GT/s PCIe", "" },
		{ "current_link_speed=8 GT/s", "max_link_speed=16 GT/s",
		  "its PF's PCIe link runs at 8 of 16 GT/s" },
		{ "current_link_width=0;current_link_speed=Unknown", "", "" },
		{ "max_link_width=255;current_link_speed=Unknown speed", "", "" },
		{ "current_link_speed=2.5 GT/s PCIe;power/runtime_status=suspended", "", "" },
	};
	struct rig *rig = *state;

	configure(rig, VFS("fullPcieWidth: true"));
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		tree_files(rig->root, PF_PATH, FULL_LINK);
		tree_files(rig->root, TREE_BRIDGE, FULL_LINK);
		tree_files(rig->root, TREE_BRIDGE, cases[i][1]);
		assert_string_equal(afresh(rig, VF_ID, PF_PATH, cases[i][0]), cases[i][2]);
	}
}

static void a_pcie_link_that_cannot_be_read_stays_as_it_was(void **state)
{
	struct rig *rig = *state;

	configure(rig, VFS("fullPcieWidth: true"));
	assert_contains(after(rig, 1, PF_PATH, "current_link_width=4"), "x4 of x16");
	tree_break(rig->root, PF_PATH "/current_link_width");
	assert_contains(after(rig, 1, PF_PATH, ""), "x4 of x16");
}

static void errors_count_for_a_minute_under_one_reason(void **state)
{
	struct rig *rig = *state;
	const char *reason =
		"its PF's link madeup-pf had 11 errors in a minute, mostly rx_errors, and the limit is 10";

	configure(rig, VFS("maxErrorsPerMinute: 10"));
	assert_string_equal(after(rig, 1, LINK, "statistics/rx_errors=1010"), "");
	assert_string_equal(after(rig, 30, PORT, "counters/symbol_error=8"), reason);
	assert_string_equal(after(rig, 29, PORT, "counters/symbol_error=9"), reason);
	/* It dips below the limit, and is back within the hold-down. */
	assert_string_equal(after(rig, 1, PORT, ""), "");
	assert_string_equal(after(rig, 1, PORT, "counters/symbol_error=5000"), reason);
	assert_string_equal(after(rig, 59, PORT, ""), reason);
	assert_string_equal(after(rig, 1, PORT, ""), "");
	after(rig, 6, PORT, "");
	assert_null(host_find(&rig->host, VF_ID)->health.fault);
	assert_contains(after(rig, 1, PORT, "counters/symbol_error=5020"),
			"20 errors in a minute, mostly symbol_error");
}

static void restart_with(struct rig *rig, const char *config, const char *last_fault)
{
	rig->host.last_faults = json_pack("{ss}", "pci-0000-3b-00-2", last_fault);
	configure(rig, config);
	assert_string_equal(host_find(&rig->host, VF_ID)->listed->unhealthy ?: "", last_fault);
}

static void the_last_daemons_rate_stands_for_a_minute(void **state)
{
	struct rig *rig = *state;
	const char *reason = "link x had 37 errors in a minute, mostly rx_errors, and the limit is 10";

	restart_with(rig, VFS("maxErrorsPerMinute: 10"), reason);
	assert_string_equal(after(rig, 50, LINK, ""), reason);
	assert_string_equal(after(rig, 1, LINK, "statistics/rx_errors=1011"), reason);
	assert_string_equal(after(rig, 59, LINK, ""), reason);
	assert_string_equal(after(rig, 1, LINK, ""), "");
}

static void a_rate_under_another_limit_ends_like_any_fault(void **state)
{
	struct rig *rig = *state;

	restart_with(rig, VFS("maxErrorsPerMinute: 1"), "link x had 37 errors, and the limit is 10");
	after(rig, 3, LINK, "");
	scan(rig);
	assert_null(host_find(&rig->host, VF_ID)->listed->unhealthy);
}

static void a_counter_may_fall_vanish_or_fail(void **state)
{
	struct rig *rig = *state;

	configure(rig, VFS("maxErrorsPerMinute: 10"));
	assert_string_equal(after(rig, 1, LINK, "statistics/rx_errors=999"), "");
	assert_string_equal(after(rig, 1, LINK, "statistics/rx_errors=N/A"), "");
	assert_string_equal(after(rig, 1, LINK, "statistics/rx_errors=4294967295"), "");
	assert_string_equal(after(rig, 1, LINK, "statistics/rx_errors=0"), "");

	tree_break(rig->root, LINK "/statistics/rx_errors");
	assert_string_equal(after(rig, 599, LINK, ""), "");
	tree_remove(rig->root, LINK "/statistics/rx_errors");
	assert_string_equal(after(rig, 1, LINK, "statistics/rx_errors=100"), ""); /* in ten minutes */
	assert_contains(after(rig, 1, LINK, "statistics/rx_errors=101"), "11 errors");
}

static void a_counter_at_its_ceiling_is_a_fault_until_it_is_cleared(void **state)
{
	struct rig *rig = *state;

	tree_files(rig->root, PORT, "counters/symbol_error=65535;counters/link_downed=255");
	configure(rig, VFS("maxErrorsPerMinute: 10"));
	assert_contains(after(rig, 600, PORT, ""), "symbol_error stuck at its maximum of 65535");
	assert_string_equal(after(rig, 1, PORT, "counters/symbol_error=0"), "");
}

static void the_errors_of_a_pulled_cable_do_not_count(void **state)
{
	struct rig *rig = *state;

	configure(rig, VFS("maxErrorsPerMinute: 0"));
	tree_files(rig->root, LINK, "carrier=0;statistics/rx_errors=2000");
	read_all(rig);
	after(rig, 1, LINK, "");
	tree_files(rig->root, LINK, "carrier=1;statistics/rx_errors=3000");
	read_all(rig);
	assert_string_equal(after(rig, 1, LINK, ""), "");
	assert_contains(after(rig, 1, LINK, "statistics/rx_errors=3001"), "had 1 error in");
}

static void a_poll_causes_work_only_if_the_answer_changes(void **state)
{
	struct rig *rig = *state;

	configure(rig, VFS("maxErrorsPerMinute: 10"));
	tree_files(rig->root, LINK, "statistics/rx_errors=1005");
	expect_poll(&rig->host, host_find(&rig->host, VF_ID), rig->now + 1);
	assert_false(rig->host.dirty);
	tree_files(rig->root, LINK, "statistics/rx_errors=1011");
	expect_poll(&rig->host, host_find(&rig->host, VF_ID), rig->now + 2);
	assert_true(rig->host.dirty);
}

static void a_reason_that_keeps_changing_is_held_down(void **state)
{
	struct health health = { 0 };
	msec_t now = 1000;
	int changes = 0;

	(void)state;
	health_damp(&health, xstrdup("slow"), now);
	for (int i = 0; i < 1000; i++, now += 1000) {
		AUTO_FREE char *before = xstrdup(health.fault);

		health_damp(&health, xstrdup(i % 2 ? "slow" : "down"), now);
		changes += !text_equal(before, health.fault);
	}
	assert_int_equal(changes, 2);
	assert_int_equal(health_damp(&health, xstrdup("gone"), now), now + 3000);
	assert_int_equal(health_damp(&health, xstrdup("gone"), now + 3000), 0);
	assert_string_equal(health.fault, "gone");
	free(health.fault);
}

/* It never has no fault, so it never relapses. */
static void figures_that_wobble_stay_at_their_lowest(void **state)
{
	struct rig *rig = *state;

	configure(rig, VFS("fullPcieWidth: true"));
	for (int i = 0; i < 8; i++) {
		tree_files(rig->root, PF_PATH, i % 2 ? "current_link_width=8" : "current_link_width=4");
		tree_files(rig->root, LINK, i % 2 ? "speed=50000" : "speed=25000");
		scan(rig);
	}
	assert_int_equal(device_known(host_find(&rig->host, VF_ID)->listed, "pcieWidth")->number, 4);
	assert_int_equal(device_known(host_find(&rig->host, VF_ID)->listed, "speedMbps")->number, 25000);
}

static void on_infiniband_the_port_decides_in_a_pod_too(void **state)
{
	struct rig *rig = *state;

	tree_files(rig->root, PORT, "link_layer=InfiniBand");
	configure(rig, "groups: [{name: g, select: {ifNames: [madeup-pf]}}]");
	hold(rig, PF_ID);
	tree_remove(rig->root, LINK);
	rig->host.pod_faults = json_pack("{ss}", PF_ID, "link madeup-pf has no carrier");
	assert_string_equal(afresh(rig, PF_ID, PORT, ""), "");
	assert_string_equal(afresh(rig, PF_ID, PORT, "state=1: DOWN"), "link madeup-pf has no carrier");
}

static void a_first_port_that_flaps_is_not_taken_back(void **state)
{
	static const struct {
		const char *first, *second;
		int chosen;
	} steps[] = { { "carrier=0", "", 1 },          { "carrier=1", "", 0 },
		      { "carrier=0", "", 1 },          { "carrier=1", "", 1 },
		      { "carrier=1", "carrier=0", 0 }, { "carrier=0", "carrier=1", 1 },
		      { "carrier=1", "", 1 } };
	struct rig *rig = *state;

	tree_netdev(rig->root, PF_PATH, "madeup-second", "dev_port=1");
	configure(rig, "");

	struct host_device *nic = host_find(&rig->host, PF_ID);

	for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
		tree_files(rig->root, LINK, steps[i].first);
		tree_files(rig->root, PF_PATH "/net/madeup-second", steps[i].second);
		scan(rig);
		assert_int_equal(nic->listed->facts.port, steps[i].chosen);
	}
	nic->first_port_dead -= 5 * 60 * 1000LL;
	scan(rig);
	assert_int_equal(nic->listed->facts.port, 0);
}

static int found(struct rig *rig)
{
	bool waiting;

	shortfalls_update(&rig->host, &waiting);
	return rig->host.shortfall_count ? rig->host.shortfalls[0].found : waiting ? -2 : -1;
}

static void unhealthy_and_claimed_devices_count_but_vanished_ones_do_not(void **state)
{
	struct rig *rig = *state;

	configure(rig, VFS("devices: 2, minSpeedMbps: 100000"));
	hold(rig, VF_ID);
	assert_int_equal(found(rig), -1);
	tree_remove(rig->root, VF_ID);
	scan(rig);
	assert_int_equal(found(rig), 1);
	configure(rig, "groups: [{name: h, select: {pfNames: [none]}, expect: {devices: 1}}]");
	assert_int_equal(found(rig), 0);
	configure(rig, "groups: [{name: h, select: {}, nodeSelector: {rack: a}, expect: {devices: 9}}]");
	assert_int_equal(found(rig), -1);
}

static void vfs_that_are_about_to_be_made_are_not_missing(void **state)
{
	struct rig *rig = *state;

	configure(
		rig,
		"groups: [{name: g, select: {pfNames: [madeup-pf]}, pf: {numVfs: 4}, expect: {devices: 4}}]");
	assert_int_equal(found(rig), -2);
	host_find(&rig->host, PF_ID)->setup_due = false; /* as after an attempt that failed */
	assert_int_equal(found(rig), 2);
}

#define rig_test(test) cmocka_unit_test_setup_teardown(test, setup, teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(nothing_is_measured_unless_it_is_expected),
		rig_test(a_vf_is_as_fast_as_its_pf_really_is),
		rig_test(on_infiniband_the_port_has_the_speed),
		rig_test(a_pf_in_a_pod_is_judged_by_a_rate_that_is_exact),
		rig_test(a_shared_nic_is_as_fast_as_its_bond_is_now),
		rig_test(the_pcie_link_must_have_its_lanes_and_its_speed),
		rig_test(a_pcie_link_that_cannot_be_read_stays_as_it_was),
		rig_test(errors_count_for_a_minute_under_one_reason),
		rig_test(the_last_daemons_rate_stands_for_a_minute),
		rig_test(a_rate_under_another_limit_ends_like_any_fault),
		rig_test(a_counter_may_fall_vanish_or_fail),
		rig_test(a_counter_at_its_ceiling_is_a_fault_until_it_is_cleared),
		rig_test(the_errors_of_a_pulled_cable_do_not_count),
		rig_test(a_poll_causes_work_only_if_the_answer_changes),
		cmocka_unit_test(a_reason_that_keeps_changing_is_held_down),
		rig_test(figures_that_wobble_stay_at_their_lowest),
		rig_test(on_infiniband_the_port_decides_in_a_pod_too),
		rig_test(a_first_port_that_flaps_is_not_taken_back),
		rig_test(unhealthy_and_claimed_devices_count_but_vanished_ones_do_not),
		rig_test(vfs_that_are_about_to_be_made_are_not_missing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
