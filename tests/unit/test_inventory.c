#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/inventory/health.h"
#include "tests/unit/nic_tree.h"
#include "tests/unit/unit.h"

/* No machine has links of these names, so the tree alone speaks for them. */
#define PF_LINK "madeup-pf"
#define PF_PATH TREE_BRIDGE "/" TREE_PF
#define PF "pci-0000-3b-00-0"
#define VF0 "pci-0000-3b-00-2"
#define VF1 "pci-0000-3b-00-3"
#define VF0_PATH TREE_BRIDGE "/0000:3b:00.2"
#define VF1_PATH TREE_BRIDGE "/0000:3b:00.3"
#define FOUR_VFS "groups: [{name: g, select: {pfNames: [" PF_LINK "]}, takeFromHost: true, pf: {numVfs: 4}}]"
#define VF0_GROUP "groups: [{name: g, select: {pfNames: ['" PF_LINK "#0']}, "

struct rig {
	char *root;
	struct inventory *inventory;
	struct device_list *list;
	struct hold holds[4];
	ssize_t hold_count;
	bool holds_fail, preparing;
	int changes, exclusion;
};

static ssize_t get_holds(void *context, const struct hold **ret)
{
	struct rig *rig = context;

	*ret = rig->holds;
	return rig->holds_fail ? -EIO : rig->hold_count;
}

/* The other end of a pipe tells when the inventory has let go of it. */
static int exclude_prepares(void *context)
{
	struct rig *rig = context;
	int ends[2];

	if (rig->preparing)
		return -ETIMEDOUT;
	assert_int_equal(pipe2(ends, O_NONBLOCK), 0);
	drop_fd(&rig->exclusion);
	rig->exclusion = ends[0];
	return ends[1];
}

static void note_list(struct rig *rig)
{
	struct device_list *list = inventory_list(rig->inventory, NULL);

	rig->changes += list != rig->list;
	device_list_unref(rig->list);
	rig->list = list;
}

static void run(struct rig *rig)
{
	char byte;

	inventory_run(rig->inventory);
	for (; rig->exclusion >= 0 && read(rig->exclusion, &byte, 1) < 0; clock_sleep(5))
		inventory_run(rig->inventory);
	drop_fd(&rig->exclusion);
	note_list(rig);
}

static int setup(void **state)
{
	struct rig *rig = xcalloc(1, sizeof(*rig));

	tree_setup(state);
	rig->root = *state;
	rig->exclusion = -1;
	*state = rig;
	tree_function(rig->root, TREE_PF, PF_LINK, "sriov_numvfs=2;sriov_totalvfs=8");
	tree_vf(rig->root, 0, "0000:3b:00.2", "madeup-vf0");
	tree_vf(rig->root, 1, "0000:3b:00.3", "madeup-vf1");
	return 0;
}

static void release_all(struct rig *rig)
{
	while (rig->hold_count)
		device_unref(rig->holds[--rig->hold_count].device);
}

static int teardown(void **state)
{
	AUTO_FREE struct rig *rig = *state;

	inventory_close(rig->inventory);
	device_list_unref(rig->list);
	release_all(rig);
	*state = rig->root;
	return tree_teardown(state);
}

static struct node_config *load(const struct rig *rig, const char *body)
{
	AUTO_FREE char *text = xasprintf("apiVersion: nic.dra/v1\nkind: NodeConfig\n%s\n", body);
	AUTO_FREE char *path = xasprintf("%s/config.yaml", rig->root);
	struct node_config *config = NULL;
	struct error err;

	tree_write(rig->root, "config.yaml", text);
	assert_ok(node_config_load(path, &config, &err), err);
	return config;
}

static void start(struct rig *rig, const char *body)
{
	const struct inventory_options options = { rig->root, true, .context = rig, get_holds,
						   exclude_prepares };
	AUTO(drop_node_config) struct node_config *config = load(rig, body);
	struct error err;

	inventory_close(TAKE(rig->inventory));
	assert_ok(inventory_open(&options, config, NULL, &rig->inventory, &err), err);
	run(rig);
}

static void rescan(struct rig *rig)
{
	inventory_rescan(rig->inventory);
	run(rig);
}

static void configure(struct rig *rig, const char *body)
{
	AUTO(drop_node_config) struct node_config *config = load(rig, body);

	inventory_set_config(rig->inventory, config);
	run(rig);
}

/* Runs the inventory as the main loop does, with no rescan, until the list changes. */
static void await_change(struct rig *rig)
{
	msec_t deadline = clock_now() + 120000;

	for (int before = rig->changes; rig->changes == before; clock_sleep(5)) {
		assert_true(clock_now() < deadline);
		run(rig);
	}
}

static void holds_changed(struct rig *rig)
{
	inventory_holds_changed(rig->inventory);
	await_change(rig);
}

static struct device *get(const struct rig *rig, const char *name)
{
	struct device *device = device_list_find(rig->list, name);

	assert_non_null(device);
	return device;
}

static void hold(struct rig *rig, const char *name, int slot)
{
	json_auto_t *record = device_to_json(get(rig, name));

	rig->holds[rig->hold_count++] = (struct hold){ name, device_from_json(record), .slot = slot };
}

static int64_t number(const struct rig *rig, const char *name, const char *attribute)
{
	const struct attribute *found = device_attribute(get(rig, name), attribute);

	return found ? found->number : -1;
}

static void assert_vf_count(const struct rig *rig, const char *expected)
{
	AUTO_FREE char *path = xasprintf("%s/" PF_PATH "/sriov_numvfs", rig->root);
	AUTO_FREE char *text = NULL;
	struct error err;

	assert_ok(file_read(path, 100, &text, NULL, &err), err);
	assert_string_equal(text_trim(text), expected);
}

static void only_real_changes_make_a_list(void **state)
{
	struct rig *rig = *state;

	start(rig, "");

	AUTO(drop_device) struct device *untouched = device_ref(get(rig, VF1));

	rescan(rig);
	configure(rig, "publish: all");
	assert_int_equal(rig->changes, 1);
	tree_rdma(rig->root, VF0_PATH, "mlx5_2", "");
	rescan(rig);
	assert_int_equal(rig->changes, 2);
	assert_string_equal(device_string(get(rig, VF0), "rdmaDevice"), "mlx5_2");
	assert_ptr_equal(get(rig, VF1), untouched);
}

static void held_device_stays_as_recorded(void **state)
{
	struct rig *rig = *state;

	start(rig, "");
	hold(rig, VF0, -1);

	AUTO(drop_device) struct device *expected = device_copy(get(rig, VF0));

	expected->held = true;
	tree_remove(rig->root, VF0_PATH "/net/madeup-vf0");
	tree_files(rig->root, PF_PATH "/net/" PF_LINK, "mtu=9000");
	start(rig, "exclude: [{types: [vf]}]");
	assert_true(device_equal(get(rig, VF0), expected));
	assert_non_null(get(rig, VF1)->withheld);

	rig->holds_fail = true;
	configure(rig, "");
	assert_true(device_equal(get(rig, VF0), expected));

	/* No event tells of the netdev's return, yet the very next list has it. */
	rig->holds_fail = false;
	tree_netdev(rig->root, VF0_PATH, "madeup-back", "");
	release_all(rig);
	holds_changed(rig);
	assert_false(get(rig, VF0)->held);
	assert_null(get(rig, VF0)->withheld);
	assert_string_equal(device_string(get(rig, VF0), "ifName"), "madeup-back");
	assert_int_equal(number(rig, VF0, "maxMtu"), 9000);
}

static void vanished_is_unhealthy_but_a_link_in_a_pod_is_not(void **state)
{
	struct rig *rig = *state;

	tree_netdev(rig->root, "devices/virtual", "madeup-link", "");
	tree_netdev(rig->root, "devices/virtual", "madeup-other", "");
	start(rig, "groups: [{name: g, select: {ifNames: [madeup-link]}}]");
	assert_null(device_list_find(rig->list, "net-madeup-other"));
	hold(rig, VF0, -1);
	hold(rig, "net-madeup-link", -1);
	tree_remove(rig->root, VF0_PATH);
	tree_remove(rig->root, "devices/virtual/net/madeup-link");
	rescan(rig);
	assert_contains(get(rig, VF0)->unhealthy, "vanished");
	assert_null(get(rig, VF0)->withheld);
	assert_null(get(rig, "net-madeup-link")->unhealthy);

	release_all(rig);
	holds_changed(rig);
	assert_int_equal(rig->list->count, 2);
}

static void unreadable_record_withholds_its_device(void **state)
{
	struct rig *rig = *state;

	start(rig, "");
	rig->holds[rig->hold_count++] = (struct hold){ VF0, .slot = -1 };
	holds_changed(rig);
	assert_contains(get(rig, VF0)->withheld, "record cannot be read");
	assert_null(get(rig, VF1)->withheld);
	release_all(rig);
	holds_changed(rig);
	assert_null(get(rig, VF0)->withheld);
}

static void shared_device_keeps_its_held_slots(void **state)
{
	struct rig *rig = *state;

	start(rig, VF0_GROUP "share: {claims: 8, mode: macvlan}}]");
	assert_int_equal(get(rig, VF0)->bandwidth_mbps, 25000);
	hold(rig, VF0, 5);
	hold(rig, VF0, 1);
	configure(rig, VF0_GROUP "share: {claims: 2, mode: macvlan}}]");
	assert_int_equal(get(rig, VF0)->share_claims, 6);
	assert_int_equal(get(rig, VF0)->held_slot_count, 2);
	assert_memory_equal(get(rig, VF0)->held_slots, ((int[]){ 1, 5 }), 2 * sizeof(int));
	assert_false(get(rig, VF0)->cordoned);

	configure(rig, "");
	assert_int_equal(get(rig, VF0)->share_claims, 8);
	assert_null(get(rig, VF0)->withheld);
	assert_true(get(rig, VF0)->cordoned);
	release_all(rig);
	holds_changed(rig);
	assert_int_equal(get(rig, VF0)->share_claims, 0);
	assert_false(get(rig, VF0)->cordoned);
}

static void shared_device_follows_its_bond(void **state)
{
	struct rig *rig = *state;

	tree_netdev(rig->root, "devices/virtual", "madeup-bond",
		    "speed=50000;mtu=4200;bonding/mode=802.3ad 4");
	tree_point(rig->root, PF_PATH "/net/" PF_LINK "/master", "devices/virtual/net/madeup-bond");
	start(rig, "groups: [{name: g, select: {types: [pf]}, share: {claims: 4, mode: none}}]");
	assert_null(get(rig, PF)->withheld);
	assert_int_equal(get(rig, PF)->bandwidth_mbps, 50000);
	assert_int_equal(number(rig, PF, "maxMtu"), 4200);

	AUTO(drop_device) struct device *before = device_ref(get(rig, PF));

	tree_files(rig->root, PF_PATH "/net/" PF_LINK, "carrier=0");
	tree_files(rig->root, "devices/virtual/net/madeup-bond", "speed=25000");
	rescan(rig);
	assert_ptr_equal(get(rig, PF), before);
	/* In legacy mode the bond does nothing for the VFs. */
	assert_contains(get(rig, VF0)->unhealthy, PF_LINK " has no carrier");
	tree_files(rig->root, "devices/virtual/net/madeup-bond", "carrier=0");
	rescan(rig);
	assert_contains(get(rig, PF)->unhealthy, "madeup-bond has no carrier");
}

static void switchdev_vfs_follow_the_bond(void **state)
{
	struct rig *rig = *state;

	tree_netdev(rig->root, "devices/virtual", "madeup-bond", "bonding/mode=802.3ad 4");
	tree_point(rig->root, PF_PATH "/net/" PF_LINK "/master", "devices/virtual/net/madeup-bond");
	tree_netdev(rig->root, PF_PATH, "madeup-rep", "phys_port_name=pf0vf0");
	tree_files(rig->root, PF_PATH "/net/" PF_LINK, "carrier=0");
	start(rig, "");
	assert_null(get(rig, VF0)->unhealthy);
	tree_files(rig->root, "devices/virtual/net/madeup-bond", "carrier=0");
	rescan(rig);
	assert_contains(get(rig, VF0)->unhealthy, "madeup-bond has no carrier");
}

static void rate_limit_is_a_capacity_that_outlasts_the_carrier(void **state)
{
	struct rig *rig = *state;

	start(rig, VF0_GROUP "defaults: {vf: {minTxRateMbps: 100, maxTxRateMbps: 4000}}}]");
	tree_files(rig->root, PF_PATH "/net/" PF_LINK, "carrier=0;speed=-1");
	rescan(rig);
	assert_non_null(get(rig, VF0)->unhealthy);
	assert_int_equal(number(rig, VF0, "speedMbps"), 25000);
	assert_int_equal(get(rig, VF0)->bandwidth_mbps, 4000);
	assert_string_equal(get(rig, VF0)->uplink, PF);
	assert_int_equal(get(rig, VF0)->uplink_mbps, 25000);
	assert_int_equal(get(rig, VF1)->bandwidth_mbps, 0);
	configure(rig, VF0_GROUP "defaults: {vf: {minTxRateMbps: 100}}}]");
	assert_int_equal(get(rig, VF0)->bandwidth_mbps, 100);
}

static void capacities_count_towards_the_limit(void **state)
{
	struct rig *rig = *state;
	AUTO_FREE char *own = NULL;

	for (int i = 0; i < 16; i++)
		text_append(&own, ", ", "own%d: %d", i, i);

	AUTO_FREE char *body = xasprintf(
		VF0_GROUP
		"share: {claims: 2, mode: macvlan}}]\nattributes: [{select: {types: [vf]}, set: {%s}}]",
		own);

	start(rig, body);
	assert_int_equal(get(rig, VF0)->attribute_count, 30);
	assert_int_equal(get(rig, VF1)->attribute_count, 32);
	assert_int_equal(number(rig, VF0, "own15"), 15);
	assert_non_null(device_string(get(rig, VF0), "pciAddress"));
	assert_null(device_string(get(rig, VF0), "eswitchMode"));
}

static void device_plugins_keep_theirs(void **state)
{
	struct rig *rig = *state;
	json_auto_t *foreign = json_pack("{ss}", "0000:3b:00.2", "intel.com/sriov"), *none = json_object();

	start(rig, VF0_GROUP "takeFromHost: true}]");
	inventory_set_foreign(rig->inventory, foreign);
	run(rig);
	assert_contains(get(rig, VF0)->withheld, "intel.com/sriov");
	inventory_set_foreign(rig->inventory, none);
	run(rig);
	assert_null(get(rig, VF0)->withheld);
}

static void device_plugins_keep_theirs_in_the_first_list(void **state)
{
	struct rig *rig = *state;
	json_auto_t *foreign = json_pack("{ss}", "0000:3b:00.2", "intel.com/sriov");
	const struct inventory_options options = { rig->root, .context = rig, .foreign = foreign };
	AUTO(drop_node_config) struct node_config *config = load(rig, "");
	struct error err;

	assert_ok(inventory_open(&options, config, NULL, &rig->inventory, &err), err);
	note_list(rig);
	assert_contains(get(rig, VF0)->withheld, "intel.com/sriov");
}

/* The main loop publishes the list as soon as it has passed the labels on and made a run. */
static void an_event_does_not_put_off_the_labels(void **state)
{
	struct rig *rig = *state;
	json_auto_t *labels = json_pack("{ss}", "nic.dra/cordon", "true");

	start(rig, "");

	int before = rig->changes;
	inventory_set_labels(rig->inventory, labels);
	inventory_holds_changed(rig->inventory);
	run(rig);
	assert_int_equal(rig->changes, before + 1);
}

static void no_list_until_the_labels_come(void **state)
{
	struct rig *rig = *state;
	json_auto_t *labels = json_pack("{ss}", "rack", "a"), *other = json_pack("{ss}", "rack", "b");

	start(rig, VF0_GROUP "nodeSelector: {rack: a}}]");
	rescan(rig);
	assert_null(inventory_list(rig->inventory, NULL));
	inventory_set_labels(rig->inventory, labels);
	run(rig);
	assert_string_equal(get(rig, VF0)->group, "g");
	inventory_set_labels(rig->inventory, other);
	run(rig);
	assert_null(get(rig, VF0)->group);
}

static void vf_count_waits_for_every_user(void **state)
{
	struct rig *rig = *state;

	start(rig, "");
	hold(rig, VF0, -1);
	configure(rig, "groups: [{name: g, select: {pfNames: [" PF_LINK "]}, pf: {numVfs: 4}}]");
	assert_vf_count(rig, "2");

	tree_point(rig->root, VF0_PATH "/net/madeup-vf0/master", "devices/virtual/net/br0");
	release_all(rig);
	holds_changed(rig);
	assert_vf_count(rig, "2");

	tree_remove(rig->root, VF0_PATH "/net/madeup-vf0");
	rescan(rig);
	assert_vf_count(rig, "2");

	tree_netdev(rig->root, VF0_PATH, "madeup-vf0", "");
	rig->preparing = true;
	rescan(rig);
	assert_vf_count(rig, "2");

	rig->preparing = false;
	clock_sleep(clock_until(inventory_next_run(rig->inventory)) + 1);
	run(rig);
	assert_vf_count(rig, "4");
}

static void facts_are_whole_however_many_attributes_there_are(void **state)
{
	struct rig *rig = *state;
	AUTO_FREE char *own = NULL;
	AUTO_FREE char *driver = xasprintf("bus/pci/drivers/%070d_vfio_pci", 0);

	for (int i = 0; i < 27; i++)
		text_append(&own, ", ", "own%d: %d", i, i);

	AUTO_FREE char *body =
		xasprintf("attributes: [{select: {types: [vf]}, set: {numaNode: 3, %s}}]", own);

	tree_rdma(rig->root, VF0_PATH, "mlx5_2", "");
	tree_point(rig->root, VF1_PATH "/driver", driver);
	start(rig, body);
	hold(rig, VF0, -1);
	holds_changed(rig);

	const struct device *device = get(rig, VF0);

	assert_int_equal(device->attribute_count, 32);
	assert_null(device_string(device, "ifName"));
	assert_string_equal(device_known_string(device, "pfName"), PF_LINK);
	assert_int_equal(device->facts.type, SYSFS_VF);
	assert_int_equal(device->facts.link_type, SYSFS_LINK_ETHERNET);
	assert_int_equal(device->facts.numa_node, 3);
	assert_string_equal(device->facts.ifname, "madeup-vf0");
	assert_string_equal(device->facts.rdma_device, "mlx5_2");
	assert_string_equal(device->facts.pf_pci_address, TREE_PF);
	assert_string_equal(get(rig, VF1)->facts.driver, strrchr(driver, '/') + 1);
}

static void a_shortage_changes_no_device_and_is_made_up_for(void **state)
{
	struct rig *rig = *state;

	tree_rdma(rig->root, VF0_PATH, "mlx5_2", "");
	start(rig, "");
	tree_files(rig->root, VF1_PATH, "numa_node=1");
	for (int spare = 0; spare < 4; spare++) {
		limit_descriptors(spare);
		rescan(rig);
		limit_descriptors(-1);
		assert_int_equal(rig->changes, 1);
	}
	await_change(rig);
	assert_int_equal(number(rig, VF1, "numaNode"), 1);
}

static void a_shortage_gives_no_first_list(void **state)
{
	struct rig *rig = *state;
	json_auto_t *labels = json_pack("{ss}", "rack", "a");

	start(rig, VF0_GROUP "nodeSelector: {rack: a}}]");
	inventory_set_labels(rig->inventory, labels);
	limit_descriptors(3);
	run(rig);
	limit_descriptors(-1);
	assert_null(rig->list);
	await_change(rig);
	assert_null(get(rig, VF0)->withheld);
}

static void a_device_never_read_is_not_offered_nor_are_its_vfs(void **state)
{
	struct rig *rig = *state;

	tree_break(rig->root, PF_PATH "/class");
	start(rig, "exclude: [{pfNames: ['" PF_LINK "#0']}]");
	assert_contains(get(rig, PF)->withheld, "class: Input/output error");
	assert_contains(get(rig, VF0)->withheld, "has a PF that cannot be read");
	tree_remove(rig->root, PF_PATH "/class");
	tree_files(rig->root, PF_PATH, "class=0x020000");
	await_change(rig);
	assert_contains(get(rig, VF0)->withheld, "is excluded");
	assert_null(get(rig, VF1)->withheld);
}

static void a_file_that_selectors_need_is_waited_for_but_not_for_ever(void **state)
{
	struct rig *rig = *state;

	tree_break(rig->root, VF0_PATH "/acpi_index");
	start(rig, "");
	assert_contains(get(rig, VF0)->withheld, "acpi_index");
	await_change(rig);
	assert_null(get(rig, VF0)->withheld);
}

static void an_unreadable_file_does_not_freeze_a_ports_health(void **state)
{
	struct rig *rig = *state;

	tree_rdma(rig->root, PF_PATH, "mlx5_0", "");
	start(rig, "");
	tree_break(rig->root, PF_PATH "/sriov_numvfs");
	rescan(rig);
	assert_int_equal(rig->changes, 1);
	tree_files(rig->root, PF_PATH, "infiniband/mlx5_0/ports/1/state=1: DOWN");
	await_change(rig);
	assert_contains(get(rig, VF0)->unhealthy, "port 1 of mlx5_0 is down");
}

static void vf_count_waits_until_every_vf_is_read(void **state)
{
	struct rig *rig = *state;

	tree_break(rig->root, VF1_PATH "/class");
	start(rig, FOUR_VFS);
	assert_vf_count(rig, "2");

	tree_remove(rig->root, VF1_PATH "/class");
	tree_files(rig->root, VF1_PATH, "class=0x020000");
	tree_break(rig->root, PF_PATH "/net/" PF_LINK "/type");
	rescan(rig);
	assert_vf_count(rig, "2");

	tree_remove(rig->root, PF_PATH "/net/" PF_LINK "/type");
	tree_break(rig->root, PF_PATH "/net/" PF_LINK "/speed");
	rescan(rig);
	assert_vf_count(rig, "4");
}

static void what_lies_beneath_a_claimed_link_is_withheld(void **state)
{
	struct rig *rig = *state;

	start(rig, "");
	rig->holds[rig->hold_count++] = (struct hold){ .name = VF0, .slot = -1, .upper = "net-vlan7" };
	configure(rig, FOUR_VFS);
	assert_string_equal(get(rig, VF0)->withheld,
			    "lies beneath the link of net-vlan7, which a claim holds");
	assert_null(get(rig, VF1)->withheld);
	assert_vf_count(rig, "2");

	configure(rig, VF0_GROUP "share: {claims: 2, mode: macvlan}}]");
	assert_null(get(rig, VF0)->withheld);

	rig->holds[0].name = PF;
	configure(rig, FOUR_VFS);
	assert_null(get(rig, VF0)->withheld);
	assert_vf_count(rig, "2");
	release_all(rig);
	rescan(rig);
	assert_vf_count(rig, "4");
}

static void a_share_parent_keeps_its_pf_from_being_set_up(void **state)
{
	struct rig *rig = *state;

	start(rig, "groups: [{name: s, select: {types: [pf]}, share: {claims: 2, mode: macvlan, parent: "
		   "madeup-vf0}, pf: {numVfs: 4}}]");
	assert_string_equal(get(rig, VF0)->withheld,
			    "carries the shared NICs of group s: madeup-vf0 is their parent");
	assert_vf_count(rig, "2");
}

static void held_device_never_has_anothers_names(void **state)
{
	struct rig *rig = *state;

	tree_rdma(rig->root, VF0_PATH, "mlx5_2", "");
	start(rig, "");
	hold(rig, VF0, -1);
	tree_remove(rig->root, VF0_PATH "/net");
	tree_remove(rig->root, VF0_PATH "/infiniband");
	tree_remove(rig->root, VF1_PATH "/net");
	tree_netdev(rig->root, VF1_PATH, "madeup-vf0", "");
	tree_rdma(rig->root, VF1_PATH, "mlx5_2", "");
	tree_rdma(rig->root, VF0_PATH, "mlx5_3", "");
	rescan(rig);
	assert_null(device_string(get(rig, VF0), "ifName"));
	assert_string_equal(device_string(get(rig, VF0), "rdmaDevice"), "mlx5_3");
	assert_string_equal(get(rig, VF0)->facts.rdma_device, "mlx5_3");
	assert_string_equal(device_string(get(rig, VF0), "pfName"), PF_LINK);
	assert_null(get(rig, VF0)->unhealthy);

	tree_remove(rig->root, VF1_PATH "/net");
	rescan(rig);
	assert_string_equal(device_string(get(rig, VF0), "ifName"), "madeup-vf0");
}

static void a_link_that_takes_a_virtual_links_name_is_not_listed_twice(void **state)
{
	struct rig *rig = *state;

	tree_netdev(rig->root, "devices/virtual", "madeup-link", "");
	start(rig, "groups: [{name: g, select: {ifNames: [madeup-link]}}]");
	assert_null(get(rig, "net-madeup-link")->withheld);
	tree_remove(rig->root, "devices/virtual/net/madeup-link");
	tree_remove(rig->root, VF0_PATH "/net");
	tree_netdev(rig->root, VF0_PATH, "madeup-link", "");
	rescan(rig);
	assert_string_equal(get(rig, VF0)->group, "g");
	assert_null(device_list_find(rig->list, "net-madeup-link"));
}

static void hold_down_grows_with_flapping_and_is_forgiven(void **state)
{
	static const msec_t hold_downs[] = { 3000, 6000, 12000, 24000, 48000, 96000, 96000, 3000 };
	struct health health = { 0 };
	msec_t now = 1;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(hold_downs); i++) {
		now += i + 1 < ARRAY_SIZE(hold_downs) ? 1000 : 3600000;
		assert_int_equal(health_damp(&health, xstrdup("down"), now), 0);
		assert_int_equal(health_damp(&health, xstrdup("still down"), now), 0);
		assert_int_equal(health_damp(&health, NULL, now), now + hold_downs[i]);
		now += hold_downs[i];
		assert_int_equal(health_damp(&health, NULL, now - 1), now);
		assert_string_equal(health.fault, "still down");
		assert_int_equal(health_damp(&health, NULL, now), 0);
		assert_null(health.fault);
	}
}

#define rig_test(test) cmocka_unit_test_setup_teardown(test, setup, teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(only_real_changes_make_a_list),
		rig_test(held_device_stays_as_recorded),
		rig_test(vanished_is_unhealthy_but_a_link_in_a_pod_is_not),
		rig_test(unreadable_record_withholds_its_device),
		rig_test(shared_device_keeps_its_held_slots),
		rig_test(shared_device_follows_its_bond),
		rig_test(switchdev_vfs_follow_the_bond),
		rig_test(rate_limit_is_a_capacity_that_outlasts_the_carrier),
		rig_test(capacities_count_towards_the_limit),
		rig_test(device_plugins_keep_theirs),
		rig_test(device_plugins_keep_theirs_in_the_first_list),
		rig_test(an_event_does_not_put_off_the_labels),
		rig_test(no_list_until_the_labels_come),
		rig_test(vf_count_waits_for_every_user),
		rig_test(facts_are_whole_however_many_attributes_there_are),
		rig_test(a_shortage_changes_no_device_and_is_made_up_for),
		rig_test(a_shortage_gives_no_first_list),
		rig_test(a_device_never_read_is_not_offered_nor_are_its_vfs),
		rig_test(a_file_that_selectors_need_is_waited_for_but_not_for_ever),
		rig_test(an_unreadable_file_does_not_freeze_a_ports_health),
		rig_test(vf_count_waits_until_every_vf_is_read),
		rig_test(what_lies_beneath_a_claimed_link_is_withheld),
		rig_test(a_share_parent_keeps_its_pf_from_being_set_up),
		rig_test(held_device_never_has_anothers_names),
		rig_test(a_link_that_takes_a_virtual_links_name_is_not_listed_twice),
		cmocka_unit_test(hold_down_grows_with_flapping_and_is_forgiven),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
