#include "sysfs/pci.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/path.h"
#include "base/string_set.h"
#include "base/text.h"

#define HEX "[0-9a-f]"

int pci_routing_id(const char *address)
{
	const char *rest = address ? address + strspn(address, "0123456789abcdef") : NULL;

	/* Domains behind a VMD controller have five digits. */
	if (!rest || rest - address < 4 || rest - address > 8 ||
	    fnmatch(":" HEX HEX ":[01]" HEX ".[0-7]", rest, 0) != 0)
		return -1;
	return (int)(strtol(rest + 1, NULL, 16) << 8 | strtol(rest + 4, NULL, 16) << 3 | (rest[7] - '0'));
}

const char *pci_path_in(const char *path)
{
	for (const char *at = path; at && (at = strstr(at, "/pci")); at++) {
		if (fnmatch("/pci" HEX HEX HEX HEX "*:" HEX HEX, at, FNM_PATHNAME | FNM_LEADING_DIR) == 0)
			return at + 1;
	}
	return NULL;
}

bool pci_is_nic(struct sysfs_dir function)
{
	int class = reader_number(function, "class", 16);

	return class >> 16 == 0x02 || class >> 8 == 0x0c06 || reader_exists(function, "infiniband");
}

/* Leaves *id as it was, and returns false, if the file cannot be read. */
static bool read_id(struct sysfs_dir function, const char *file, const char **id)
{
	char text[sizeof("ffff")];
	int number = -1;

	if (!reader_detail_number(function, file, 16, &number))
		return false;
	snprintf(text, sizeof(text), "%04x", number & 0xffff);
	*id = number >= 0 && number <= 0xffff ? string_intern(text) : NULL;
	return true;
}

void pci_read_common(struct sysfs_dir function, const char *path, const struct sysfs_device *last,
		     struct sysfs_device *device)
{
	if (last) {
		device->vendor = last->vendor;
		device->device = last->device;
		device->numa_node = last->numa_node;
	}
	device->unsure |= !read_id(function, "vendor", &device->vendor) && !device->vendor;
	device->unsure |= !read_id(function, "device", &device->device) && !device->device;
	if (!device->brief)
		reader_detail_number(function, "numa_node", 10, &device->numa_node);
	device->pci_path = xstrdup(pci_path_in(path));
	if (device->pci_path) {
		AUTO_FREE char *root = xstrndup(device->pci_path, strcspn(device->pci_path, "/"));

		device->pcie_root = string_intern(root);
	}
}

static int vf_routing_id(struct sysfs_dir pf, int index)
{
	char link[32];

	snprintf(link, sizeof(link), "virtfn%d", index);

	AUTO_FREE char *address = reader_link_name(pf, link);

	return pci_routing_id(address);
}

/* A VF does not say which it is. But VFs are evenly spaced, so the first two give the index of any. */
static int vf_index(struct sysfs_dir pf, int routing_id)
{
	int first = vf_routing_id(pf, 0);

	if (first == routing_id)
		return 0;

	int stride = vf_routing_id(pf, 1) - first;

	if (first >= 0 && stride > 0 && vf_routing_id(pf, (routing_id - first) / stride) == routing_id)
		return (routing_id - first) / stride;

	/* The first two are missing while VFs are being removed. */
	AUTO(drop_names) char **links = reader_list(pf, ".", "virtfn");

	for (char **link = links; *link; link++) {
		int index = (int)strtol(*link + strlen("virtfn"), NULL, 10);

		if (vf_routing_id(pf, index) == routing_id)
			return index;
	}
	return -1;
}

/* In a VM a VF has no PF, and only its model or its driver tells what it is. The models are those of the
 * drivers in Linux 7.3. A cloud's own NICs (ENA, EFA, MANA) are left out, although they are VFs too: they are
 * the VM's ordinary NICs, and a VF is published without being asked for. */
static bool is_vf_model(const struct sysfs_device *device)
{
	static const char *const models[][2] = {
		{ "1077", "1664 16ad 8090 8430 8440 8c30" }, /* qede, bnx2x, qlcnic */
		{ "10df", "0728 e228" },                     /* be2net */
		{ "10ee", "1100" },                          /* sfc */
		{ "1137", "0071 00cf 02b7" },                /* enic */
		{ "14e4", "163f 166f 16a9 16ad 16af" },      /* bnx2x */
		{ "14e4", "1606 1607 1608 1609 16bd 16c1 16c2 16c3 16c4 16c5 16cb 16d3" }, /* bnxt */
		{ "14e4", "16dc 16e1 16e5 16e6 1806 1807 1808 1809 1819 181b d800" },
		{ "15b3", "1002 1004 1012 1014 1016 1018 101a 101c 101e a2d3" },           /* mlx4, mlx5 */
		{ "177d", "0011 9712 a034 a064 a0f8 b103 b203 b403 b903 ba03 bc03 bd03" }, /* Cavium's */
		{ "1924", "1903 1923 1a03 1b03" },                                         /* sfc */
		{ "1957", "ef00" },                                                        /* enetc */
		{ "19e5", "375e 375f a22e a22f" },                                         /* hinic, hns3 */
		{ "19ee", "3803 6003" },                                                   /* nfp */
		{ "1cf2", "8041" },                                                        /* dinghai */
		{ "1da8", "3803 6003" },                                                   /* nfp */
		{ "1dd8", "1003" },                                                        /* ionic */
		{ "8086", "10ca 1520 145c 154c 1571 1889 37cd 15a5" }, /* igbvf, idpf, iavf, fm10k */
		{ "8086", "10ed 1515 152e 1530 1564 1565 15a8 15a9 15c5 57ad" },           /* ixgbevf */
		{ "8088", "0110 0111 0112 0113 0114 0115 0116 0117 0118 0119 011a 011b" }, /* ngbevf */
		{ "8088", "1000 2000 500f 5024 503f 510f 5124 513f" },                     /* txgbevf */
	};

	for (size_t i = 0; device->device && i < ARRAY_SIZE(models); i++) {
		if (text_equal(device->vendor, models[i][0]) && strstr(models[i][1], device->device))
			return true;
	}
	return device->driver && text_ends_with(device->driver, "vf");
}

void pci_read_sriov(struct sysfs_dir function, const struct sysfs_device *last, struct sysfs_device *device)
{
	enum { WIDEST_LINK = 32 };
	AUTO_FREE char *pf_address = reader_link_name(function, "physfn");

	if (pci_routing_id(pf_address) >= 0) {
		AUTO_DIR pf = reader_open(function, "physfn");
		AUTO_FREE char *pf_id = xasprintf(SYSFS_PCI "%s", pf_address);

		device->type = SYSFS_VF;
		device->pf_id = string_intern(pf_id);
		device->index = vf_index(pf, pci_routing_id(device->pci_address));
		return;
	}
	device->vf_count = reader_number(function, "sriov_numvfs", 10);
	device->vf_limit = last ? last->vf_limit : -1;
	reader_detail_number(function, "sriov_totalvfs", 10, &device->vf_limit);
	device->pcie_width = last ? last->pcie_width : 0;
	if (!device->brief)
		reader_detail_number(function, "current_link_width", 10, &device->pcie_width);
	if (device->pcie_width > WIDEST_LINK) /* A function that does not answer has all bits set. */
		device->pcie_width = 0;
	if (device->vf_count < 0 && vf_routing_id(function, 0) >= 0) {
		for (device->vf_count = 1; vf_routing_id(function, device->vf_count) >= 0;)
			device->vf_count++;
	}
	device->type = device->vf_count < 0 && is_vf_model(device) ? SYSFS_VF : SYSFS_PF;
}

static bool is_gpu(struct sysfs_dir function)
{
	enum { VGA = 0x0300, ACCELERATOR = 0x1200, NVIDIA = 0x10de, AMD = 0x1002, AMD_CONSOLE = 0x515e };
	int class = reader_number(function, "class", 16) >> 8;

	if ((class >> 8 != VGA >> 8 && class != ACCELERATOR) || reader_exists(function, "physfn"))
		return false;

	int vendor = reader_number(function, "vendor", 16);

	return class != VGA || vendor == NVIDIA ||
	       (vendor == AMD && reader_number(function, "device", 16) != AMD_CONSOLE);
}

static int compare_gpus(const void *a, const void *b)
{
	return strcmp(((const struct pci_gpu *)a)->address, ((const struct pci_gpu *)b)->address);
}

static void gpu_clear(struct pci_gpu *gpu)
{
	free(gpu->address);
	free(gpu->path);
}

/* Moves the GPU at the address out of gpus. Its address is NULL if there is none. */
static struct pci_gpu take_gpu(struct pci_gpus *gpus, const char *address)
{
	for (size_t i = 0; i < gpus->count; i++) {
		struct pci_gpu gpu = gpus->items[i];

		if (text_equal(gpu.address, address)) {
			gpus->items[i] = gpus->items[--gpus->count];
			return gpu;
		}
	}
	return (struct pci_gpu){ .numa_node = -1 };
}

/* gpu is as it was last read. Returns whether the function is one, for all that is known. */
static bool update_gpu(struct sysfs_dir bus, const char *address, struct pci_gpu *gpu)
{
	AUTO_DIR function = reader_open(bus, "%s", address);
	bool found = is_gpu(function);
	AUTO_FREE char *path = found ? reader_link(bus, address) : NULL;

	if (bus.reader->rc < 0 || !found)
		return bus.reader->rc < 0 && gpu->address;
	gpu->address = gpu->address ?: xstrdup(address);
	free(gpu->path);
	gpu->path = xstrdup(pci_path_in(path));
	read_id(function, "vendor", &gpu->vendor);
	read_id(function, "device", &gpu->device);
	reader_detail_number(function, "numa_node", 10, &gpu->numa_node);
	return true;
}

int pci_gpus_update(const char *root, struct pci_gpus *gpus, struct error *err)
{
	struct sysfs_reader reader = { .err = err };
	AUTO_DIR bus = reader_start(&reader, "%s/" SYSFS_PCI, root);
	AUTO(drop_names) char **addresses = reader_list(bus, ".", "");
	struct pci_gpus found = { 0 };
	int rc = reader.rc;

	if (rc < 0)
		return rc;
	for (char **address = addresses; *address; address++) {
		struct pci_gpu gpu = take_gpu(gpus, *address);

		reader = (struct sysfs_reader){ .err = err };
		if (update_gpu(bus, *address, &gpu))
			*APPEND(found.items, found.count) = gpu;
		else
			gpu_clear(&gpu);
		if (reader.rc < 0 || reader.gap)
			rc = reader.rc ?: -EIO;
	}
	if (found.count)
		qsort(found.items, found.count, sizeof(*found.items), compare_gpus);
	pci_gpus_clear(gpus);
	*gpus = found;
	return rc;
}

void pci_gpus_clear(struct pci_gpus *gpus)
{
	for (size_t i = 0; i < gpus->count; i++)
		gpu_clear(&gpus->items[i]);
	free(gpus->items);
	*gpus = (struct pci_gpus){ 0 };
}

static int shared_ancestors(const char *a, const char *b)
{
	int count = 0;

	for (; a && b && *a && *a == *b; a++, b++)
		count += *a == '/';
	return count;
}

int pci_gpu_nearness(const struct pci_gpu *gpu, const struct sysfs_device *device)
{
	bool same_node = device->numa_node >= 0 && device->numa_node == gpu->numa_node;

	return 2 * shared_ancestors(device->pci_path, gpu->path) + same_node;
}

const struct pci_gpu *pci_nearest_gpu(const struct pci_gpus *gpus, const struct sysfs_device *device)
{
	const struct pci_gpu *nearest = NULL;
	int best = 0;

	for (size_t i = 0; i < gpus->count; i++) {
		const struct pci_gpu *gpu = &gpus->items[i];
		int score = pci_gpu_nearness(gpu, device);

		if (score > best) {
			best = score;
			nearest = gpu;
		}
	}
	return nearest;
}

int pci_manages_nvswitch(const char *root, const char *id, bool *ret, struct error *err)
{
	enum { VPD_MAX = 32768 };
	static const char mark[] = "SW_MNG";
	AUTO_FREE char *path = xasprintf("%s/%s/vpd", root, id);
	AUTO_FREE char *data = NULL;
	size_t size = 0;
	int rc = file_read(path, VPD_MAX, &data, &size, err);

	if (rc < 0 && !errno_is_absence(rc))
		return rc;
	*ret = data && memmem(data, size, mark, strlen(mark));
	return 0;
}
