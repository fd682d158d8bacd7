/* The values in sysfs, which drivers and firmware make up. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "cdi/numa.h"
#include "sysfs/nodes.h"
#include "sysfs/pci.h"
#include "sysfs/scan.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/nic_tree.h"
#include "tests/unit/unit.h"

#define PF TREE_BRIDGE "/" TREE_PF
#define NET PF "/net/ens1"
#define RDMA PF "/infiniband/mlx5_0"
#define VERBS PF "/infiniband_verbs/uverbs0"

/* Line n of the input is the content of file n. */
static const char *const files[] = {
	PF "/class",
	PF "/vendor",
	PF "/device",
	PF "/numa_node",
	PF "/acpi_index",
	PF "/sriov_numvfs",
	PF "/sriov_totalvfs",
	NET "/type",
	NET "/flags",
	NET "/carrier",
	NET "/mtu",
	NET "/speed",
	NET "/dev_port",
	NET "/phys_port_name",
	NET "/phys_switch_id",
	NET "/uevent",
	RDMA "/node_type",
	RDMA "/fw_ver",
	RDMA "/ports/1/link_layer",
	RDMA "/ports/1/state",
	RDMA "/ports/1/rate",
	RDMA "/ports/1/pkeys/0",
	RDMA "/ports/1/gids/0",
	RDMA "/ports/1/gid_attrs/types/0",
	RDMA "/ports/1/gid_attrs/ndevs/0",
	VERBS "/ibdev",
	VERBS "/dev",
	"devices/system/node/node0/cpulist",
};

static int descriptors[ARRAY_SIZE(files)];

static char *build_tree(void)
{
	char *root = xasprintf("%s/sys", fuzz_scratch());

	tree_function(root, TREE_PF, "ens1", "");
	tree_rdma(root, PF, "mlx5_0", "");
	tree_vf(root, 0, "0000:3b:00.2", NULL);
	for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
		AUTO_FREE char *path = xasprintf("%s/%s", root, files[i]);

		tree_write(root, files[i], "");
		descriptors[i] = open(path, O_WRONLY | O_CLOEXEC);
	}
	tree_point(root, "class/infiniband_verbs/uverbs0", VERBS);
	return root;
}

static void fill_tree(struct bytes input)
{
	for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
		const char *end = memchr(input.data, '\n', input.size);
		size_t size = end ? (size_t)(end - input.data) + 1 : input.size;

		PROMISE(pwrite(descriptors[i], input.data, size, 0) == (ssize_t)size);
		PROMISE(ftruncate(descriptors[i], size) == 0);
		input = (struct bytes){ input.data + size, input.size - size };
	}
}

static void read_device(const char *id, void *root)
{
	AUTO(drop_sysfs_device) struct sysfs_device *device = NULL;
	struct error ignored;

	if (sysfs_device_read(root, id, &device, &ignored) < 0)
		return;
	PROMISE(text_is_dns_label(device->name));
	sysfs_device_poll(root, device);
}

static void read_owner(const char *class_path, void *root)
{
	AUTO_FREE char *id = NULL;
	struct error ignored;

	if (sysfs_find_owner(root, class_path, &id, &ignored) == 0 && id)
		read_device(id, root);
}

static void read_cpus(const char *root)
{
	struct error ignored;

	numa_check(&(struct record){ .host.sysfs_root = root },
		   &(struct record_device){ .settings.numa = NUMA_REQUIRE }, getpid(), &ignored);
}

int fuzz_sysfs(struct bytes input, struct error *err)
{
	static char *root;
	AUTO(device_nodes_clear) struct device_nodes nodes = { 0 };
	struct error ignored;
	struct ip address;

	root = root ?: build_tree();
	fill_tree(input);

	struct pci_gpus gpus = { 0 };

	pci_gpus_update(root, &gpus, &ignored);
	pci_gpus_clear(&gpus);
	read_cpus(root);
	PROMISE(ip_parse("192.0.2.7", &address) == 0);
	sysfs_gid_index(&(struct gid_search){ root, "mlx5_0", 1, &address, "eth0", -1 }, &(int){ 0 },
			&ignored);
	sysfs_rdma_nodes(&(struct node_search){ root, root, &nodes }, "mlx5_0", true, true, &ignored);
	return sysfs_scan(root, read_device, read_owner, root, err);
}
