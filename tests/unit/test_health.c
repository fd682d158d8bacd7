/* What depends on the time, on the RDMA namespace mode or on a claim's lock, with the test in control of
 * each. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/text.h"
#include "plugin/inventory/compose.h"
#include "plugin/inventory/health.h"
#include "plugin/inventory/holds.h"
#include "state/locks.h"
#include "tests/unit/nic_tree.h"
#include "tests/unit/unit.h"

#define PF_PATH TREE_BRIDGE "/" TREE_PF
#define PF_ID SYSFS_PCI TREE_PF
#define VF_ADDRESS "0000:3b:00.2"
#define VF_PATH TREE_BRIDGE "/" VF_ADDRESS
#define VF_ID SYSFS_PCI VF_ADDRESS
#define INFINIBAND "ports/1/link_layer=InfiniBand;ports/1/gids/0=fe80::2:3:4:5;ports/1/state="
#define VF_GROUP "groups: [{name: g, select: {types: [vf]}, "
#define SECOND 1000
#define MINUTE (60 * SECOND)

struct rig {
	char *root, *state_dir;
	struct host host;
	bool exclusive;
	struct hold hold;
	int registrations;
};

static int setup(void **state)
{
	struct rig *rig = xcalloc(1, sizeof(*rig));
	struct error err;

	tree_setup(state);
	rig->root = *state;
	rig->state_dir = xasprintf("%s/state", rig->root);
	rig->host = (struct host){ .root = rig->root, .state_dir = rig->state_dir, .live = true };
	*state = rig;
	tree_function(rig->root, TREE_PF, "madeup-pf", "sriov_numvfs=1;sriov_totalvfs=8");
	tree_vf(rig->root, 0, VF_ADDRESS, "madeup-vf");
	tree_write(rig->state_dir, "owners/pci-0000-3b-00-2/uid", "");
	assert_ok(host_open(&rig->host, &err), err);
	return 0;
}

static int teardown(void **state)
{
	AUTO_FREE struct rig *rig = *state;

	host_close(&rig->host);
	device_unref(rig->hold.device);
	free(rig->state_dir);
	*state = rig->root;
	return tree_teardown(state);
}

static void scan(struct rig *rig)
{
	struct error err;

	assert_ok(host_mark_all(&rig->host, &err), err);
	rig->host.rdma_mode_stale = false;
	rig->host.rdma_exclusive = rig->exclusive;
	host_read(&rig->host);
	holds_apply(&rig->host, &rig->hold, rig->hold.device != NULL);
	compose_devices(&rig->host);
}

static void configure(struct rig *rig, const char *body)
{
	AUTO_FREE char *text = xasprintf("apiVersion: nic.dra/v1\nkind: NodeConfig\n%s\n", body);
	struct error err;

	node_config_unref(TAKE(rig->host.config));
	assert_ok(node_config_parse("config", text, strlen(text), &rig->host.config, &err), err);
	scan(rig);
}

static struct host_device *vf(const struct rig *rig)
{
	return host_find(&rig->host, VF_ID);
}

static void hold(struct rig *rig)
{
	struct device *device = device_copy(vf(rig)->listed);

	free(TAKE(device->unhealthy));
	rig->hold = (struct hold){ device->name, device, .slot = -1 };
	scan(rig);
}

static const char *fault_after(struct rig *rig, const char *id, msec_t time)
{
	struct host_device *nic = host_find(&rig->host, id);

	health_judge(&rig->host, nic, false, clock_now() + time);
	return nic->health.fault;
}

/* The old folder is kept, so that the new one cannot get its inode. */
static void unregister(struct rig *rig, const char *path)
{
	AUTO_FREE char *old = xasprintf("%s/%s/infiniband", rig->root, path);
	AUTO_FREE char *kept = xasprintf("%s/old%d", rig->root, rig->registrations++);

	assert_int_equal(rename(old, kept), 0);
}

static void start_on_infiniband(struct rig *rig, const char *vf_files)
{
	tree_rdma(rig->root, PF_PATH, "mlx5_0", INFINIBAND "4: ACTIVE");
	tree_rdma(rig->root, VF_PATH, "mlx5_2", vf_files);
	configure(rig, "");
}

static void rebind(struct rig *rig, const char *files)
{
	unregister(rig, VF_PATH);
	tree_rdma(rig->root, VF_PATH, "mlx5_2", files);
	scan(rig);
}

static void set_vf_port(struct rig *rig, const char *files)
{
	tree_files(rig->root, VF_PATH "/infiniband/mlx5_2/ports/1", files);
	scan(rig);
}

static int lock_claim(const struct rig *rig)
{
	struct error err;
	int lock = state_lock(rig->state_dir, LOCK_CLAIM, "uid", 0, &err);

	assert_true(lock >= 0);
	return lock;
}

static void a_free_vf_has_time_to_meet_its_subnet_manager(void **state)
{
	struct rig *rig = *state;

	start_on_infiniband(rig, INFINIBAND "4: ACTIVE");
	assert_false(vf(rig)->polled);
	rebind(rig, INFINIBAND "2: INIT");
	assert_null(fault_after(rig, VF_ID, 0));
	assert_true(vf(rig)->polled && vf(rig)->wake);
	assert_contains(fault_after(rig, VF_ID, MINUTE), "mlx5_2 is waiting for a subnet manager");
	/* Starting again does not make a known fault good. */
	rebind(rig, INFINIBAND "2: INIT");
	assert_int_equal(vf(rig)->health.recover_at, 0);
}

static void a_held_vf_has_that_time_once_for_each_start(void **state)
{
	struct rig *rig = *state;

	start_on_infiniband(rig, INFINIBAND "1: DOWN;ports/1/gids/0=fe80::");
	assert_null(fault_after(rig, VF_ID, MINUTE));
	hold(rig);
	assert_null(vf(rig)->listed->unhealthy);
	rebind(rig, INFINIBAND "1: DOWN");
	set_vf_port(rig, "state=2: INIT");
	set_vf_port(rig, "state=4: ACTIVE");
	assert_null(vf(rig)->listed->unhealthy);
	assert_true(vf(rig)->polled);
	set_vf_port(rig, "state=1: DOWN");
	assert_contains(vf(rig)->listed->unhealthy, "port 1 of mlx5_2 is down");
}

static void a_held_vf_that_never_comes_up_is_reported(void **state)
{
	struct rig *rig = *state;

	start_on_infiniband(rig, INFINIBAND "1: DOWN;ports/1/gids/0=fe80::");
	hold(rig);
	assert_contains(fault_after(rig, VF_ID, MINUTE), "has no GUID");
}

static void a_claim_from_before_the_reboot_has_yet_to_give_its_guid(void **state)
{
	struct rig *rig = *state;

	start_on_infiniband(rig, INFINIBAND "1: DOWN;ports/1/gids/0=fe80::");
	rig->hold =
		(struct hold){ "pci-0000-3b-00-2", device_copy(vf(rig)->listed), -1, .earlier_boot = true };
	scan(rig);
	assert_null(fault_after(rig, VF_ID, MINUTE));
}

static void a_pulled_cable_does_not_wait_for_the_grace_time(void **state)
{
	struct rig *rig = *state;

	start_on_infiniband(rig, INFINIBAND "4: ACTIVE");
	hold(rig);
	rebind(rig, INFINIBAND "2: INIT");
	tree_files(rig->root, PF_PATH "/infiniband/mlx5_0/ports/1", "state=1: DOWN");
	scan(rig);
	assert_contains(vf(rig)->listed->unhealthy, "its PF's port 1 of mlx5_0 is down");
}

static void a_pf_has_time_only_with_a_link(void **state)
{
	struct rig *rig = *state;

	start_on_infiniband(rig, INFINIBAND "4: ACTIVE");
	unregister(rig, PF_PATH);
	tree_rdma(rig->root, PF_PATH, "mlx5_0", INFINIBAND "2: INIT");
	scan(rig);
	assert_null(fault_after(rig, PF_ID, 0));
	tree_files(rig->root, PF_PATH "/infiniband/mlx5_0/ports/1", "state=1: DOWN");
	scan(rig);
	assert_contains(fault_after(rig, PF_ID, 0), "is down");
}

static void a_new_daemon_grants_no_time(void **state)
{
	struct rig *rig = *state;

	start_on_infiniband(rig, INFINIBAND "2: INIT");
	assert_contains(vf(rig)->listed->unhealthy, "subnet manager");
}

static void work_on_the_claim_excuses_a_lost_rdma_device_while_it_lasts(void **state)
{
	struct rig *rig = *state;

	start_on_infiniband(rig, INFINIBAND "4: ACTIVE");
	hold(rig);

	AUTO_FD int lock = lock_claim(rig);

	set_vf_port(rig, "state=1: DOWN");
	assert_null(vf(rig)->listed->unhealthy);
	unregister(rig, VF_PATH);
	scan(rig);
	assert_null(fault_after(rig, VF_ID, 5 * SECOND));
	assert_true(vf(rig)->wake);
	drop_fd(&lock);
	assert_contains(fault_after(rig, VF_ID, 5 * SECOND), "has gone");
}

static void work_that_never_ends_excuses_nothing(void **state)
{
	struct rig *rig = *state;

	start_on_infiniband(rig, INFINIBAND "4: ACTIVE");
	hold(rig);

	AUTO_FD int lock = lock_claim(rig);

	unregister(rig, VF_PATH);
	scan(rig);
	assert_null(fault_after(rig, VF_ID, SECOND));
	assert_contains(fault_after(rig, VF_ID, MINUTE), "has gone");
}

static void passing_names_are_not_published(void **state)
{
	struct rig *rig = *state;

	start_on_infiniband(rig, INFINIBAND "4: ACTIVE");
	hold(rig);

	AUTO_FD int lock = lock_claim(rig);
	const struct device *before = vf(rig)->listed;

	unregister(rig, VF_PATH);
	tree_remove(rig->root, VF_PATH "/net");
	scan(rig);
	tree_rdma(rig->root, VF_PATH, "mlx5_9", INFINIBAND "2: INIT");
	tree_netdev(rig->root, VF_PATH, "madeup-new", "");
	scan(rig);
	assert_ptr_equal(vf(rig)->listed, before);
	drop_fd(&lock);
	scan(rig);
	assert_string_equal(device_string(vf(rig)->listed, "rdmaDevice"), "mlx5_9");
	assert_string_equal(device_string(vf(rig)->listed, "ifName"), "madeup-new");
}

static void a_cni_plugin_has_time_to_bring_the_representor_up(void **state)
{
	struct rig *rig = *state;

	tree_netdev(rig->root, PF_PATH, "madeup-rep", "phys_port_name=pf0vf0;flags=0x1002");
	configure(rig, VF_GROUP "defaults: {attach: cni}}]");
	hold(rig);
	assert_null(fault_after(rig, VF_ID, MINUTE));
	tree_remove(rig->root, VF_PATH "/net");
	scan(rig);
	assert_null(vf(rig)->listed->unhealthy);
	assert_true(vf(rig)->wake);
	assert_contains(fault_after(rig, VF_ID, MINUTE), "its representor madeup-rep is down");
}

static void a_representor_that_was_up_has_no_more_time(void **state)
{
	struct rig *rig = *state;

	tree_netdev(rig->root, PF_PATH, "madeup-rep", "phys_port_name=pf0vf0");
	configure(rig, VF_GROUP "resourceName: a.b/c}]");
	hold(rig);
	tree_remove(rig->root, VF_PATH "/net");
	scan(rig);
	tree_files(rig->root, PF_PATH "/net/madeup-rep", "flags=0x1002");
	scan(rig);
	assert_contains(vf(rig)->listed->unhealthy, "representor");
}

static void bind_vf(struct rig *rig, const char *driver)
{
	AUTO_FREE char *target = xasprintf("bus/pci/drivers/%s", driver);

	tree_point(rig->root, VF_PATH "/driver", target);
	scan(rig);
}

static void what_cannot_move_is_withheld_in_exclusive_mode(void **state)
{
	static const char *const fixed[] = { "efa",    "cxgb4", "hfi1",        "ib_mthca",  "ib_qib",
					     "be2net", "qede",  "usnic_verbs", "vmw_pvrdma" };
	static const char *const movable[] = { "mlx4_core", "mlx5_core", "iavf",  "bnxt_en",
					       "mana",      "hns3",      "erdma", "ionic" };
	struct rig *rig = *state;

	tree_rdma(rig->root, VF_PATH, "renamed0", "");
	configure(rig, "");
	for (size_t i = 0; i < ARRAY_SIZE(fixed); i++) {
		rig->exclusive = false;
		bind_vf(rig, fixed[i]);
		assert_null(vf(rig)->listed->withheld);
		rig->exclusive = true;
		scan(rig);
		assert_contains(vf(rig)->listed->withheld, "cannot move into a pod");
		assert_contains(vf(rig)->listed->withheld, fixed[i]);
	}
	for (size_t i = 0; i < ARRAY_SIZE(movable); i++) {
		bind_vf(rig, movable[i]);
		assert_null(vf(rig)->listed->withheld);
	}
}

static void what_cannot_move_is_published_for_uses_without_a_move(void **state)
{
	struct rig *rig = *state;

	rig->exclusive = true;
	configure(rig, VF_GROUP "defaults: {attach: pod}}]");
	bind_vf(rig, "qede");
	assert_null(vf(rig)->listed->withheld);
	tree_rdma(rig->root, VF_PATH, "qedr0", "");
	scan(rig);
	assert_non_null(vf(rig)->listed->withheld);
	configure(rig, VF_GROUP "defaults: {attach: none}}]");
	assert_null(vf(rig)->listed->withheld);
	tree_link(rig->root, VF_PATH "/iommu_group", "../iommu_groups/7");
	configure(rig, VF_GROUP "defaults: {attach: vfio}}]");
	assert_null(vf(rig)->listed->withheld);
	configure(rig, VF_GROUP "resourceName: a.b/c, defaults: {attach: cni}}]");
	assert_null(vf(rig)->listed->withheld);
}

static void soft_iwarp_cannot_move(void **state)
{
	struct rig *rig = *state;

	rig->exclusive = true;
	tree_rdma(rig->root, "devices/virtual", "soft0", "parent=madeup-vf");
	tree_files(rig->root, "class/infiniband_verbs/uverbs0", "ibdev=soft0");
	configure(rig, "");
	assert_null(vf(rig)->listed->withheld);
	tree_files(rig->root, "devices/virtual/infiniband/soft0", "node_type=4: RNIC");
	scan(rig);
	assert_contains(vf(rig)->listed->withheld, "the driver siw");
}

#define rig_test(test) cmocka_unit_test_setup_teardown(test, setup, teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_free_vf_has_time_to_meet_its_subnet_manager),
		rig_test(a_held_vf_has_that_time_once_for_each_start),
		rig_test(a_held_vf_that_never_comes_up_is_reported),
		rig_test(a_claim_from_before_the_reboot_has_yet_to_give_its_guid),
		rig_test(a_pulled_cable_does_not_wait_for_the_grace_time),
		rig_test(a_pf_has_time_only_with_a_link),
		rig_test(a_new_daemon_grants_no_time),
		rig_test(work_on_the_claim_excuses_a_lost_rdma_device_while_it_lasts),
		rig_test(work_that_never_ends_excuses_nothing),
		rig_test(passing_names_are_not_published),
		rig_test(a_cni_plugin_has_time_to_bring_the_representor_up),
		rig_test(a_representor_that_was_up_has_no_more_time),
		rig_test(what_cannot_move_is_withheld_in_exclusive_mode),
		rig_test(what_cannot_move_is_published_for_uses_without_a_move),
		rig_test(soft_iwarp_cannot_move),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
