#include <jansson.h>
#include <string.h>

#include "base/text.h"
#include "sysfs/driver.h"
#include "sysfs/pci.h"
#include "sysfs/scan.h"
#include "tests/unit/nic_tree.h"
#include "tests/unit/unit.h"

#define PF_PATH TREE_BRIDGE "/" TREE_PF

static struct sysfs_device *must_read(const char *root, const char *id)
{
	struct sysfs_device *device = NULL;
	struct error err;

	assert_ok(sysfs_device_read(root, id, &device, &err), err);
	return device;
}

static void assert_absent(const char *root, const char *id)
{
	struct sysfs_device *device = NULL;
	struct error err;

	assert_int_equal(sysfs_device_read(root, id, &device, &err), -ENOENT);
}

static void assert_owner(const char *root, const char *class_path, const char *expected)
{
	AUTO_FREE char *owner = NULL;
	struct error err;

	assert_ok(sysfs_find_owner(root, class_path, &owner, &err), err);
	assert_string_equal(owner ?: "none", expected);
}

static void usual_ids_have_plain_names(void **state)
{
	static const char *const cases[][2] = {
		{ SYSFS_PCI "0000:3b:00.2", "pci-0000-3b-00-2" },
		{ SYSFS_PCI "10000:00:04.0", "pci-10000-00-04-0" },
		{ SYSFS_AUXILIARY "mlx5_core.sf.2", "mlx5-core-sf-2" },
		{ "bus/netdevsim/devices/netdevsim1#p1", "netdevsim1-p1" },
		{ "bus/netdevsim/devices/netdevsim1#vf0", "netdevsim1-vf0" },
		{ SYSFS_NET "bond0", "net-bond0" },
		{ SYSFS_RDMA "mlx5_bond_0", "rdma-mlx5-bond-0" },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		AUTO_FREE char *name = sysfs_device_name(cases[i][0]);

		assert_string_equal(name, cases[i][1]);
	}
}

static void odd_ids_get_distinct_labels(void **state)
{
	static const char *const ids[] = {
		SYSFS_NET "enP1s0",
		SYSFS_NET "enp1s0",
		SYSFS_NET "eth0.100",
		SYSFS_NET "eth0_100",
		SYSFS_NET "eth0-100",
		SYSFS_NET "-",
		SYSFS_NET "a-",
		SYSFS_NET "\xff\xfe",
		SYSFS_NET "a#b",
		SYSFS_NET "a-share-1",
		SYSFS_RDMA "mlx5_0",
		SYSFS_RDMA "mlx5-0",
		SYSFS_RDMA "a_name_of_sixty_three_bytes_is_the_longest_that_the_kernel_has1",
		SYSFS_RDMA "a_name_of_sixty_three_bytes_is_the_longest_that_the_kernel_has2",
		"bus/usb/devices/1-1:1.0#p0",
		"bus/usb/devices/1-1.1:0#p0",
	};
	json_auto_t *seen = json_object();

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(ids); i++) {
		AUTO_FREE char *name = sysfs_device_name(ids[i]);

		assert_true(text_is_dns_label(name));
		assert_in_range(strlen(name), 1, SYSFS_NAME_MAX);
		assert_false(text_ends_with(name, "-share-1"));
		json_object_set_new(seen, name, json_true());
	}
	assert_int_equal(json_object_size(seen), ARRAY_SIZE(ids));
}

static void vf_index_is_found_however_vfs_are_spaced(void **state)
{
	static const char *const addresses[] = { "0000:3b:1f.2", "0000:3b:1f.6", "0000:3c:00.2",
						 "0000:3d:00.0" };
	const char *root = *state;

	tree_function(root, TREE_PF, "pf", "sriov_numvfs=4");
	for (int i = 0; i < 4; i++)
		tree_vf(root, i, addresses[i], NULL);
	for (int first = 0; first < 2; first++) {
		for (int i = first; i < 4; i++) {
			AUTO_FREE char *id = xasprintf(SYSFS_PCI "%s", addresses[i]);
			AUTO(drop_sysfs_device) struct sysfs_device *vf = must_read(root, id);

			assert_int_equal(vf->index, i);
			assert_string_equal(vf->pf_id, SYSFS_PCI TREE_PF);
		}
		tree_remove(root, PF_PATH "/virtfn0");
	}
}

static void garbled_files_are_unknown(void **state)
{
	const char *root = *state;

	tree_function(root, TREE_PF, NULL, "vendor=0x123456;device=;numa_node=left;sriov_numvfs=-3");
	tree_netdev(root, PF_PATH, "odd", "speed=4294967295;mtu=;carrier=x");
	tree_rdma(root, PF_PATH, "odd_0",
		  "ports/1/state=;ports/1/rate=nan;ports/1/link_layer=InfiniBand;ports/1/gids/0=1.2.3.4");

	AUTO(drop_sysfs_device) struct sysfs_device *device = must_read(root, SYSFS_PCI TREE_PF);

	assert_null(device->vendor);
	assert_null(device->device);
	assert_int_equal(device->numa_node, -1);
	assert_int_equal(device->vf_count, -1);
	assert_int_equal(device->netdevs[0].speed_mbps, -1);
	assert_int_equal(device->netdevs[0].mtu, -1);
	assert_int_equal(device->netdevs[0].carrier, -1);
	assert_int_equal(device->rdma[0].ports[0].active, -1);
	assert_int_equal(device->rdma[0].ports[0].speed_mbps, -1);
	assert_null(device->rdma[0].ports[0].guid);
}

static void scalable_function_has_its_functions_place(void **state)
{
	const char *root = *state;

	tree_function(root, TREE_PF, "pf", "");
	tree_files(root, PF_PATH "/mlx5_core.sf.2", "sfnum=88");
	tree_mkdir(root, PF_PATH "/mlx5_core.eth.0");
	tree_point(root, SYSFS_AUXILIARY "mlx5_core.sf.2", PF_PATH "/mlx5_core.sf.2");
	tree_point(root, SYSFS_AUXILIARY "mlx5_core.eth.0", PF_PATH "/mlx5_core.eth.0");
	tree_netdev(root, PF_PATH "/mlx5_core.sf.2", "sf88", "");
	tree_rdma(root, PF_PATH "/mlx5_core.sf.2", "mlx5_4", "");

	AUTO(drop_sysfs_device) struct sysfs_device *sf = must_read(root, SYSFS_AUXILIARY "mlx5_core.sf.2");

	assert_int_equal(sf->type, SYSFS_SF);
	assert_int_equal(sf->index, 88);
	assert_string_equal(sf->pf_id, SYSFS_PCI TREE_PF);
	assert_string_equal(sf->pcie_root, "pci0000:3a");
	assert_null(sf->pci_address);
	assert_string_equal(sf->netdevs[0].name, "sf88");
	assert_string_equal(sf->rdma[0].protocol, "roce");
	assert_owner(root, SYSFS_NET "sf88", sf->id);
	assert_owner(root, SYSFS_RDMA "mlx5_4", sf->id);
	assert_absent(root, SYSFS_AUXILIARY "mlx5_core.eth.0");
}

static void collect(const char *id, void *ids)
{
	text_append(ids, " ", "%s", id);
}

static void device_on_another_bus_has_ports_and_vfs(void **state)
{
	const char *root = *state;
	AUTO_FREE char *ids = NULL;
	struct error err;

	tree_files(root, "devices/sim1", "sriov_numvfs=2");
	tree_point(root, "devices/sim1/subsystem", "bus/sim");
	tree_point(root, "bus/sim/devices/sim1", "devices/sim1");
	tree_netdev(root, "devices/sim1", "a", "phys_port_name=p2");
	tree_netdev(root, "devices/sim1", "b", "phys_port_name=p1");
	tree_netdev(root, "devices/sim1", "c", "phys_port_name=pf0vf0");
	assert_owner(root, SYSFS_NET "a", "bus/sim/devices/sim1#p2");
	assert_owner(root, SYSFS_NET "c", "bus/sim/devices/sim1#p1");

	AUTO(drop_sysfs_device) struct sysfs_device *port = must_read(root, "bus/sim/devices/sim1#p1");
	AUTO(drop_sysfs_device) struct sysfs_device *vf = must_read(root, "bus/sim/devices/sim1#vf1");

	assert_int_equal(port->netdev_count, 1);
	assert_string_equal(port->netdevs[0].name, "b");
	assert_true(port->switchdev);
	assert_string_equal(vf->pf_id, port->id);
	assert_absent(root, "bus/sim/devices/sim1#vf2");
	assert_ok(sysfs_scan_vfs(root, port, collect, &ids, &err), err);
	assert_string_equal(ids, "bus/sim/devices/sim1#vf0 bus/sim/devices/sim1#vf1");

	assert_false(sysfs_device_poll(root, port));
	tree_files(root, "devices/sim1", "sriov_numvfs=3");
	assert_true(sysfs_device_poll(root, port));
}

static void software_rdma_belongs_to_its_netdevs_device(void **state)
{
	const char *root = *state;

	tree_function(root, TREE_PF, "pf", "");
	tree_netdev(root, "devices/virtual", "bond0", "");
	tree_rdma(root, "devices/virtual", "rxe0", "parent=pf");
	tree_rdma(root, "devices/virtual", "siw0", "node_type=4: RNIC;ports/1/gid_attrs/ndevs/0=bond0");
	tree_rdma(root, "devices/virtual", "rxe1", "parent=in-a-pod");
	assert_owner(root, SYSFS_RDMA "rxe0", SYSFS_PCI TREE_PF);
	assert_owner(root, SYSFS_RDMA "siw0", SYSFS_NET "bond0");
	assert_owner(root, SYSFS_RDMA "rxe1", "none");

	AUTO(drop_sysfs_device) struct sysfs_device *pf = must_read(root, SYSFS_PCI TREE_PF);
	AUTO(drop_sysfs_device) struct sysfs_device *bond = must_read(root, SYSFS_NET "bond0");

	assert_int_equal(pf->rdma_count, 1);
	assert_string_equal(pf->rdma[0].parent, "pf");
	assert_string_equal(bond->rdma[0].protocol, "iwarp");
}

static void representors_loopback_and_ipoib_children_are_no_ports(void **state)
{
	const char *root = *state;

	tree_function(root, TREE_PF, "ib0", "");
	tree_netdev(root, PF_PATH, "ib0.8001", "parent=ib0");
	tree_netdev(root, "devices/virtual", "rep", "phys_port_name=c1pf0vf1");
	tree_netdev(root, "devices/virtual", "lo", "type=772");

	AUTO(drop_sysfs_device) struct sysfs_device *pf = must_read(root, SYSFS_PCI TREE_PF);

	assert_int_equal(pf->netdev_count, 1);
	assert_absent(root, SYSFS_NET "rep");
	assert_absent(root, SYSFS_NET "lo");
}

static void nearest_gpu_shares_most_bridges(void **state)
{
	struct pci_gpu items[] = {
		{ .address = "far", .path = "pci0000:00/0000:00:01.0/0000:01:00.0", .numa_node = 0 },
		{ .address = "root", .path = "pci0000:3a/0000:3a:01.0/0000:40:00.0", .numa_node = 0 },
		{ .address = "switch",
		  .path = "pci0000:3a/0000:3a:00.0/0000:3b:00.0/0000:3c:01.0/0000:3e:00.0" },
	};
	struct sysfs_device nic = {
		.pci_path = "pci0000:3a/0000:3a:00.0/0000:3b:00.0/0000:3c:00.0/0000:3d:00.0"
	};

	(void)state;
	for (size_t count = 1; count <= ARRAY_SIZE(items); count++)
		assert_ptr_equal(pci_nearest_gpu(&(struct pci_gpus){ items, count }, &nic),
				 &items[count - 1]);
	nic.numa_node = 1;
	assert_null(pci_nearest_gpu(&(struct pci_gpus){ items, 1 }, &nic));
}

static void a_shortage_never_gives_a_part_of_a_device(void **state)
{
	const char *root = *state;
	int rc = -EMFILE, spare = 0;

	tree_function(root, TREE_PF, "pf", "sriov_numvfs=1");
	tree_rdma(root, PF_PATH, "mlx5_0", "fw_ver=22.1");
	for (; rc == -EMFILE; spare++) {
		AUTO(drop_sysfs_device) struct sysfs_device *device = NULL;
		AUTO_FREE char *owner = NULL;
		struct error err;

		limit_descriptors(spare);
		int found = sysfs_find_owner(root, SYSFS_RDMA "mlx5_0", &owner, &err);
		rc = sysfs_device_read(root, SYSFS_PCI TREE_PF, &device, &err);
		limit_descriptors(-1);

		assert_true(found == -EMFILE || text_equal(owner, SYSFS_PCI TREE_PF));
		if (rc < 0) {
			assert_contains(err.text, "Too many open files");
			continue;
		}
		assert_null(device->gap);
		assert_int_equal(device->vf_count, 1);
		assert_int_equal(device->netdevs[0].speed_mbps, 25000);
		assert_string_equal(device->rdma[0].firmware, "22.1");
		assert_int_equal(device->rdma[0].ports[0].active, 1);
	}
	assert_int_equal(rc, 0);
	assert_true(spare > 3);
}

static void a_file_that_says_what_a_device_is_must_be_read(void **state)
{
	static const char *const files[] = { "class", "sriov_numvfs", "net/pf/type",
					     "infiniband/mlx5_0/ports/1/link_layer" };
	const char *root = *state;

	for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
		AUTO_FREE char *path = xasprintf(PF_PATH "/%s", files[i]);
		struct sysfs_device *device = NULL;
		struct error err;

		tree_function(root, TREE_PF, "pf", "");
		tree_rdma(root, PF_PATH, "mlx5_0", "");
		tree_break(root, path);
		assert_int_equal(sysfs_device_read_brief(root, SYSFS_PCI TREE_PF, &device, &err), -EIO);
		assert_int_equal(sysfs_device_read(root, SYSFS_PCI TREE_PF, &device, &err), -EIO);
		assert_contains(err.text, path);
		tree_remove(root, path);
	}
}

static void a_detail_that_fails_stays_as_last_read(void **state)
{
	static const char *const files[] = { "vendor",
					     "numa_node",
					     "acpi_index",
					     "net/pf/speed",
					     "net/pf/carrier",
					     "net/pf/phys_port_name",
					     "net/rep/phys_port_name",
					     "infiniband/mlx5_0/fw_ver",
					     "infiniband/mlx5_0/ports/1/state",
					     "infiniband/mlx5_0/ports/1/pkeys/0" };
	const char *root = *state;
	struct error err;

	tree_function(root, TREE_PF, "pf", "acpi_index=7");
	tree_netdev(root, PF_PATH, "rep", "phys_port_name=pf0vf0");
	tree_rdma(root, PF_PATH, "mlx5_0",
		  "fw_ver=22.1;ports/1/link_layer=InfiniBand;ports/1/pkeys/0=0x8001");

	AUTO(drop_sysfs_device) struct sysfs_device *last = must_read(root, SYSFS_PCI TREE_PF);
	AUTO(drop_sysfs_device) struct sysfs_device *again = NULL;

	for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
		AUTO_FREE char *path = xasprintf(PF_PATH "/%s", files[i]);

		tree_break(root, path);
	}
	assert_ok(sysfs_device_read_again(root, last, &again, &err), err);
	assert_contains(again->gap, "Input/output error");
	assert_false(again->unsure);
	assert_string_equal(again->vendor, "15b3");
	assert_string_equal(again->acpi_index, "7");
	assert_int_equal(again->numa_node, 0);
	assert_int_equal(again->netdev_count, 1);
	assert_int_equal(again->netdevs[0].speed_mbps, 25000);
	assert_int_equal(again->netdevs[0].carrier, 1);
	assert_string_equal(again->rdma[0].firmware, "22.1");
	assert_int_equal(again->rdma[0].ports[0].active, 1);
	assert_string_equal(again->rdma[0].ports[0].pkey, "0x8001");

	AUTO(drop_sysfs_device) struct sysfs_device *first = must_read(root, SYSFS_PCI TREE_PF);

	assert_true(first->unsure);
	assert_null(first->rdma[0].firmware);
}

static void a_gpu_that_cannot_be_read_stays(void **state)
{
	const char *root = *state;
	AUTO(pci_gpus_clear) struct pci_gpus gpus = { 0 };
	struct error err;

	tree_function(root, "0000:3c:00.0", NULL, "class=0x030200");
	assert_ok(pci_gpus_update(root, &gpus, &err), err);
	tree_break(root, TREE_BRIDGE "/0000:3c:00.0/class");
	tree_function(root, "0000:3d:00.0", NULL, "class=0x030200");
	assert_int_equal(pci_gpus_update(root, &gpus, &err), -EIO);
	assert_int_equal(gpus.count, 2);
	assert_string_equal(gpus.items[0].address, "0000:3c:00.0");
}

static void binding_does_not_act_on_a_failed_read(void **state)
{
	const char *root = *state;
	char *override = NULL, **peers = NULL;
	struct error err;

	tree_function(root, TREE_PF, NULL, "iommu_group/devices/0000:3a:00.1=");
	tree_function(root, "0000:3a:00.1", NULL, "");
	tree_break(root, PF_PATH "/driver_override");
	tree_break(root, TREE_BRIDGE "/0000:3a:00.1/class");
	assert_int_equal(sysfs_driver_read_override(root, SYSFS_PCI TREE_PF, &override, &err), -EIO);
	assert_int_equal(sysfs_driver_bind(root, SYSFS_PCI TREE_PF, "mlx5_core", NULL, &err), -EIO);
	assert_int_equal(sysfs_iommu_peers(root, SYSFS_PCI TREE_PF, &peers, &err), -EIO);
}

static void polling_does_not_take_another_devices_port_for_its_own(void **state)
{
	const char *root = *state;

	tree_function(root, TREE_PF, "pf", "");
	tree_function(root, "0000:3c:00.0", "other", "");
	tree_rdma(root, PF_PATH, "mlx5_0", "");

	AUTO(drop_sysfs_device) struct sysfs_device *device = must_read(root, SYSFS_PCI TREE_PF);

	assert_false(sysfs_device_poll(root, device));
	tree_remove(root, PF_PATH "/infiniband");
	tree_rdma(root, TREE_BRIDGE "/0000:3c:00.0", "mlx5_0", "");
	assert_true(sysfs_device_poll(root, device));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(usual_ids_have_plain_names),
		cmocka_unit_test(odd_ids_get_distinct_labels),
		tree_test(vf_index_is_found_however_vfs_are_spaced),
		tree_test(garbled_files_are_unknown),
		tree_test(scalable_function_has_its_functions_place),
		tree_test(device_on_another_bus_has_ports_and_vfs),
		tree_test(software_rdma_belongs_to_its_netdevs_device),
		tree_test(representors_loopback_and_ipoib_children_are_no_ports),
		tree_test(a_shortage_never_gives_a_part_of_a_device),
		tree_test(a_file_that_says_what_a_device_is_must_be_read),
		tree_test(a_detail_that_fails_stays_as_last_read),
		tree_test(a_gpu_that_cannot_be_read_stays),
		tree_test(binding_does_not_act_on_a_failed_read),
		tree_test(polling_does_not_take_another_devices_port_for_its_own),
		cmocka_unit_test(nearest_gpu_shares_most_bridges),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
