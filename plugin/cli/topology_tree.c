#include "plugin/cli/topology_tree.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/path.h"
#include "base/text.h"
#include "plugin/cli/output.h"
#include "sysfs/pci.h"

/* A branch is an object of facts, and of "children": further branches, each under its label. The tree is a
 * branch with no facts. This gives the child of that label, which it makes from facts if there is none, and
 * takes those over. */
static json_t *branch(json_t *parent, json_t *facts, const char *format, ...) PRINTF_LIKE(3, 4);
static json_t *branch(json_t *parent, json_t *facts, const char *format, ...)
{
	json_auto_t *own = facts;
	json_t *children = json_ensure_object(parent, "children");
	va_list args;

	va_start(args, format);
	AUTO_FREE char *label = text_sanitize(xvasprintf(format, args));
	va_end(args);

	if (!json_object_get(children, label))
		json_object_set(children, label, own);
	return json_object_get(children, label);
}

static json_t *facts_of(const char *kind, const char *name)
{
	return json_pack("{ss so*}", "kind", kind, "name", json_text(name));
}

/* The branch for a PCI path's last function. Below the root port, bridges come in pairs: a switch's upstream
 * port, and one of its downstream ports. */
static json_t *pci_branch(json_t *tree, int numa_node, const char *pci_path)
{
	AUTO_FREE char *number = numa_node >= 0 ? xasprintf("%d", numa_node) : NULL;
	json_t *at = branch(tree, facts_of("numaNode", number), "NUMA node %s", number ?: "unknown");
	AUTO_FREE char *bridges = xstrdup(pci_path);
	char *rest = bridges;

	if (!bridges || !path_cut(bridges))
		return branch(at, facts_of("notOnPci", NULL), "not on PCI");

	const char *root = strsep(&rest, "/");

	at = branch(at, facts_of("pcieRoot", root), "PCIe root %s", root);
	for (int depth = 0; rest; depth++) {
		const char *bridge = strsep(&rest, "/");

		if (depth % 2 == 1 && rest)
			at = branch(at, facts_of("switch", bridge), "switch %s", bridge);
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
	else if (device->cordoned)
		text_append(&label, " ", "(cordoned)");
	return label;
}

static int add_devices(json_t *tree, const char *root, const struct device_list *list, struct error *err)
{
	json_auto_t *branches = json_object(); /* each device's, by its id */

	for (size_t i = 0; i < list->count; i++) {
		json_t *facts = facts_of("device", NULL);

		json_object_update_new(facts, output_device(list->devices[i]));
		json_object_set_new_nocheck(branches, list->devices[i]->id, facts);
	}
	for (size_t i = 0; i < list->count; i++) {
		const struct device *device = list->devices[i];
		AUTO(drop_sysfs_device) struct sysfs_device *sysfs = NULL;
		AUTO_FREE char *label = label_of(device);
		int rc = sysfs_device_read(root, device->id, &sysfs, err);

		if (errno_is_shortage(rc))
			return rc;

		json_t *parent = sysfs && sysfs->pf_id ? json_object_get(branches, sysfs->pf_id) : NULL;

		if (!parent)
			parent = pci_branch(tree, sysfs ? sysfs->numa_node : -1,
					    sysfs ? sysfs->pci_path : NULL);
		branch(parent, json_incref(json_object_get(branches, device->id)), "%s", label);
	}
	return 0;
}

static int compare_labels(const void *a, const void *b)
{
	return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* The labels of its children, sorted and ending in NULL. The caller frees the array. */
static const char **labels_of(const json_t *parent)
{
	const char **labels = NULL, *label;
	size_t count = 0;
	json_t *child;

	json_object_foreach(json_at(parent, "children"), label, child)
		*APPEND(labels, count) = label;
	*APPEND(labels, count) = NULL;
	qsort(labels, count - 1, sizeof(*labels), compare_labels);
	return labels;
}

/* indent is NULL at the top, which has no lines to draw. */
static void print_branches(FILE *out, const json_t *parent, const char *indent)
{
	AUTO_FREE const char **labels = labels_of(parent);

	for (const char **label = labels; *label; label++) {
		bool last = !label[1];
		AUTO_FREE char *deeper =
			indent ? xasprintf("%s%s", indent, last ? "   " : "│  ") : xstrdup("");

		fprintf(out, "%s%s%s\n", indent ?: "", !indent ? "" : last ? "└─ " : "├─ ", *label);
		print_branches(out, json_object_get(json_at(parent, "children"), *label), deeper);
	}
}

void topology_print(FILE *out, const json_t *tree)
{
	print_branches(out, tree, NULL);
}

json_t *topology_document(const json_t *tree)
{
	AUTO_FREE const char **labels = labels_of(tree);
	json_t *document = json_array();

	for (const char **label = labels; *label; label++) {
		json_t *child = json_object_get(json_at(tree, "children"), *label), *item = json_copy(child);

		json_object_set_new(item, "children", topology_document(child));
		json_array_append_new(document, item);
	}
	return document;
}

int topology_make(const char *sysfs_root, const struct device_list *list, json_t **ret, struct error *err)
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
		json_t *facts = facts_of("gpu", gpu->address);

		json_set_text(facts, "vendor", gpu->vendor);
		json_set_text(facts, "device", gpu->device);
		branch(pci_branch(tree, gpu->numa_node, gpu->path), facts, "GPU %s %s:%s", gpu->address,
		       gpu->vendor ?: "?", gpu->device ?: "?");
	}
	*ret = TAKE(tree);
	return 0;
}
