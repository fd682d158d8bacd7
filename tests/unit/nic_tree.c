#include "tests/unit/nic_tree.h"

#include <fcntl.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "tests/unit/unit.h"

void tree_files(const char *root, const char *folder, const char *files)
{
	AUTO_FREE char *copy = xstrdup(files);
	char *rest = copy;

	for (char *value; (value = strsep(&rest, ";")) && *value;) {
		AUTO_FREE char *path = xasprintf("%s/%s", folder, strsep(&value, "="));
		AUTO_FREE char *line = xasprintf("%s\n", value);

		tree_write(root, path, line);
	}
}

void tree_remove(const char *root, const char *path)
{
	AUTO_FREE char *full = xasprintf("%s/%s", root, path);
	struct error err;

	if (unlink(full) < 0)
		assert_ok(dir_remove(full, &err), err);
}

void tree_break(const char *root, const char *path)
{
	tree_remove(root, path);
	tree_link(root, path, "/proc/self/mem"); /* Nothing is mapped at address 0. */
}

void limit_descriptors(int spare)
{
	static struct rlimit usual;
	struct rlimit limit;

	if (!usual.rlim_cur)
		assert_int_equal(getrlimit(RLIMIT_NOFILE, &usual), 0);
	limit = usual;
	for (int fd = 0; spare >= 0; fd++) {
		limit.rlim_cur = fd;
		spare -= fcntl(fd, F_GETFD) < 0;
	}
	assert_int_equal(setrlimit(RLIMIT_NOFILE, &limit), 0);
}

void tree_point(const char *root, const char *path, const char *target)
{
	AUTO_FREE char *relative = NULL;

	for (const char *slash = path; (slash = strchr(slash, '/')); slash++)
		text_append(&relative, "/", "..");
	text_append(&relative, "/", "%s", target);
	tree_remove(root, path);
	tree_link(root, path, relative);
}

static void point_from(const char *root, const char *folder, const char *name, const char *target)
{
	AUTO_FREE char *path = xasprintf("%s/%s", folder, name);

	tree_point(root, path, target);
}

static void class_device(const char *root, const char *device, const char *class, const char *name,
			 const char *usual, const char *files)
{
	AUTO_FREE char *path = xasprintf("%s/%s/%s", device, class, name);
	AUTO_FREE char *index = xasprintf("class/%s", class);

	tree_files(root, path, usual);
	tree_files(root, path, files);
	point_from(root, index, name, path);
}

void tree_netdev(const char *root, const char *device, const char *name, const char *files)
{
	class_device(root, device, "net", name,
		     "type=1;flags=0x1003;carrier=1;mtu=1500;speed=25000;dev_port=0", files);
}

void tree_rdma(const char *root, const char *device, const char *name, const char *files)
{
	class_device(root, device, "infiniband", name,
		     "node_type=1: CA;ports/1/link_layer=Ethernet;ports/1/state=4: ACTIVE", files);
}

void tree_function(const char *root, const char *address, const char *netdev, const char *files)
{
	AUTO_FREE char *path = xasprintf(TREE_BRIDGE "/%s", address);

	tree_files(root, path, "class=0x020000;vendor=0x15b3;device=0x101d;numa_node=0");
	tree_files(root, path, files);
	point_from(root, path, "driver", "bus/pci/drivers/mlx5_core");
	point_from(root, "bus/pci/devices", address, path);
	if (netdev)
		tree_netdev(root, path, netdev, "");
}

void tree_vf(const char *root, int index, const char *address, const char *netdev)
{
	AUTO_FREE char *path = xasprintf(TREE_BRIDGE "/%s", address);
	AUTO_FREE char *link = xasprintf("virtfn%d", index);

	tree_function(root, address, netdev, "device=0x101e");
	point_from(root, path, "physfn", TREE_BRIDGE "/" TREE_PF);
	point_from(root, TREE_BRIDGE "/" TREE_PF, link, path);
}
