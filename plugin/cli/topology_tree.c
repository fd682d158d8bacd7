#include "plugin/cli/topology_tree.h"

#include <stdlib.h>
#include <string.h>

#include "base/path.h"
#include "base/text.h"
#include "sysfs/pci.h"

/* The tree is a JSON object of labels, each with an object of its children. */
static json_t *branch(json_t *parent, const char *format, ...) PRINTF_LIKE(2, 3);
static json_t *branch(json_t *parent, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	AUTO_FREE char *label = text_sanitize(xvasprintf(format, args));
	va_end(args);

	if (!json_object_get(parent, label))
		json_object_set_new(parent, label, json_object());
	return json_object_get(parent, label);
}

/* The branch for a PCI path's last function. Below the root port, bridges come in pairs: a switch's upstream
 * port, and one of its downstream ports. */
static json_t *pci_branch(json_t *tree, int numa_node, const char *pci_path)
{
	json_t *at =
		numa_node >= 0 ? branch(tree, "NUMA node %d", numa_node) : branch(tree, "NUMA node unknown");
	AUTO_FREE char *bridges = xstrdup(pci_path);
	char *rest = bridges;

	if (!bridges || !path_cut(bridges))
		return branch(at, "not on PCI");
	at = branch(at, "PCIe root %s", strsep(&rest, "/"));
	for (int depth = 0; rest; depth++) {
		const char *bridge = strsep(&rest, "/");

		if (depth % 2 == 1 && rest)
			at = branch(at, "switch %s", bridge);
	}
	return at;
}

static char *label_of(const struct device *device)
{
	static const char *const shown[] = { "type", "ifName", "rdmaDevice", "driver" };
	const struct attribute *speed = device_known(device, "speedMbps");
	char *label = xstrdup(device->name);

	for (size_t i = 0; i < ARRAY_SIZE(shown); i++) {
		if (device_known_string(device, shown[i]))
			text_append(&label, " ", "%s", device_known_string(device, shown[i]));
	}
	if (speed && speed->type == ATTRIBUTE_INT)
		text_append(&label, " ", "%g Gb/s", (double)speed->number / 1000);
	if (device->withheld)
		text_append(&label, " ", "(not published: %s)", device->withheld);
	else if (device->unhealthy)
		text_append(&label, " ", "(unhealthy: %s)", device->unhealthy);
	return label;
}

static int add_devices(json_t *tree, const char *root, const struct device_list *list, struct error *err)
{
	json_auto_t *branches = json_object(); /* by id: what hangs below each device */

	for (size_t i = 0; i < list->count; i++)
		json_object_set_new_nocheck(branches, list->devices[i]->id, json_object());
	for (size_t i = 0; i < list->count; i++) {
		const struct device *device = list->devices[i];
		AUTO(drop_sysfs_device) struct sysfs_device *sysfs = NULL;
		AUTO_FREE char *label = text_sanitize(label_of(device));
		int rc = sysfs_device_read(root, device->id, &sysfs, err);

		if (errno_is_shortage(rc))
			return rc;

		json_t *parent = sysfs && sysfs->pf_id ? json_object_get(branches, sysfs->pf_id) : NULL;

		if (!parent)
			parent = pci_branch(tree, sysfs ? sysfs->numa_node : -1,
					    sysfs ? sysfs->pci_path : NULL);
		json_object_set(parent, label, json_object_get(branches, device->id));
	}
	return 0;
}

static int compare_labels(const void *a, const void *b)
{
	return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* indent is NULL at the top, which has no lines to draw. */
static void print_branches(FILE *out, json_t *parent, const char *indent)
{
	AUTO_FREE const char **labels = NULL;
	size_t count = 0;
	const char *label;
	json_t *child;

	json_object_foreach(parent, label, child)
		*APPEND(labels, count) = label;
	if (count)
		qsort(labels, count, sizeof(*labels), compare_labels);
	for (size_t i = 0; i < count; i++) {
		bool last = i + 1 == count;
		AUTO_FREE char *deeper =
			indent ? xasprintf("%s%s", indent, last ? "   " : "│  ") : xstrdup("");

		fprintf(out, "%s%s%s\n", indent ?: "", !indent ? "" : last ? "└─ " : "├─ ", labels[i]);
		print_branches(out, json_object_get(parent, labels[i]), deeper);
	}
}

int topology_print(FILE *out, const char *sysfs_root, const struct device_list *list, struct error *err)
{
	json_auto_t *tree = json_object();
	AUTO(pci_gpus_clear) struct pci_gpus gpus = { 0 };
	int rc = pci_gpus_update(sysfs_root, &gpus, err);

	/* The inventory has warned of a function that cannot be read. */
	if (!errno_is_shortage(rc))
		rc = add_devices(tree, sysfs_root, list, err);
	if (rc < 0)
		return rc;
	for (size_t i = 0; i < gpus.count; i++) {
		const struct pci_gpu *gpu = &gpus.items[i];

		branch(pci_branch(tree, gpu->numa_node, gpu->path), "GPU %s %s:%s", gpu->address,
		       gpu->vendor ?: "?", gpu->device ?: "?");
	}
	print_branches(out, tree, NULL);
	return 0;
}
