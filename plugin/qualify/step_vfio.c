/* The function on vfio-pci, and opened as DPDK or QEMU would. */
#include <linux/vfio.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/json.h"
#include "base/path.h"
#include "base/text.h"
#include "plugin/qualify/step.h"

static const char *plan_open(const struct qualify_step *step, const struct step_subject *subject,
			     struct step_plan *plan)
{
	(void)step;
	if (!subject->sysfs->pci_address)
		return "the device is not a PCI function";
	if (subject->has_parts)
		return STEP_HAS_PARTS;
	if (subject->sysfs->switchdev)
		return "its driver would come back without switchdev mode";
	if (subject->sysfs->type == SYSFS_PF && !subject->for_vfio &&
	    !sysfs_device_in_userspace(subject->sysfs))
		return "a PF would lose its DCB and devlink settings; to try it, give its group attach: vfio";
	plan->config = json_pack("{ss}", "attach", "vfio");
	return NULL;
}

static const char *plan_bind(const struct qualify_step *step, const struct step_subject *subject,
			     struct step_plan *plan)
{
	return sysfs_device_in_userspace(subject->sysfs) ? "it is bound to vfio already"
							 : plan_open(step, subject, plan);
}

static enum step_verdict check_bind(const struct qualify_step *step, const struct step_scene *scene,
				    struct error *words)
{
	AUTO(drop_sysfs_device) struct sysfs_device *device = NULL;

	(void)step;
	if (sysfs_device_read_brief(scene->record->host.sysfs_root, scene->device->id, &device, words) < 0)
		return STEP_FAILED;
	return error_set(words, sysfs_device_in_userspace(device) ? STEP_PASSED : STEP_FAILED,
			 "bound to %s, in IOMMU group %d", device->driver ?: "no driver",
			 device->iommu_group);
}

/* Of the nodes that a container gets, the one whose path is the prefix and then a number, or nothing. */
static int open_node(const struct step_scene *scene, const char *prefix, bool numbered,
		     enum step_verdict *ret, struct error *words)
{
	const struct device_nodes *nodes = &scene->description->nodes;
	long long number;

	for (const struct device_node *node = nodes->items; node < nodes->items + nodes->count; node++) {
		if (!text_starts_with(node->path, prefix))
			continue;

		const char *rest = node->path + strlen(prefix);
		if (numbered ? text_to_int(rest, 10, 0, INT_MAX, &number) == 0 : !*rest)
			return step_open_node(node, ret, words);
	}
	*ret = STEP_NOT_TRIED;
	return error_set(words, -ENOENT, "this kernel has no %s%s for it", prefix, numbered ? "N" : "");
}

static enum step_verdict describe(int device, struct error *words)
{
	struct vfio_device_info info = { .argsz = sizeof(info) };

	if (ioctl(device, VFIO_DEVICE_GET_INFO, &info) < 0) {
		error_format(words, -errno, "ask vfio about the device");
		return STEP_FAILED;
	}
	return error_set(words, STEP_PASSED, "%u regions and %u kinds of interrupt", info.num_regions,
			 info.num_irqs);
}

static int get_device(int container, int group, const char *address, struct error *err)
{
	if (ioctl(group, VFIO_GROUP_SET_CONTAINER, &container) < 0)
		return error_sys(err, -errno, "add the IOMMU group to a vfio container");
	if (ioctl(container, VFIO_SET_IOMMU, VFIO_TYPE1v2_IOMMU) < 0)
		return error_sys(err, -errno, "give the vfio container an IOMMU");

	int device = ioctl(group, VFIO_GROUP_GET_DEVICE_FD, address);
	return device < 0 ? error_sys(err, -errno, "get the device from its IOMMU group") : device;
}

static enum step_verdict check_open(const struct qualify_step *step, const struct step_scene *scene,
				    struct error *words)
{
	enum step_verdict verdict = STEP_FAILED;
	AUTO_FD int container = open_node(scene, "/dev/vfio/vfio", false, &verdict, words);
	AUTO_FD int group = container < 0 ? container : open_node(scene, "/dev/vfio/", true, &verdict, words);
	AUTO_FD int device =
		group < 0 ? group : get_device(container, group, path_last(scene->device->id), words);

	(void)step;
	return device < 0 ? verdict : describe(device, words);
}

/* VFIO_DEVICE_BIND_IOMMUFD is newer than Debian 12's headers. */
static int bind_iommufd(int device, int iommufd, struct error *err)
{
	struct {
		uint32_t size, flags;
		int32_t iommufd;
		uint32_t id;
	} request = { sizeof(request), .iommufd = iommufd };

	if (ioctl(device, _IO(VFIO_TYPE, VFIO_BASE + 18), &request) < 0)
		return error_sys(err, -errno, "bind the device to iommufd");
	return 0;
}

static enum step_verdict check_iommufd(const struct qualify_step *step, const struct step_scene *scene,
				       struct error *words)
{
	enum step_verdict verdict = STEP_FAILED;
	AUTO_FD int iommufd = open_node(scene, "/dev/iommu", false, &verdict, words);
	AUTO_FD int device =
		iommufd < 0 ? iommufd : open_node(scene, "/dev/vfio/devices/vfio", true, &verdict, words);

	(void)step;
	return device < 0 || bind_iommufd(device, iommufd, words) < 0 ? verdict : describe(device, words);
}

const struct qualify_step vfio_steps[] = {
	{ "vfio.bind", plan_bind, .check = check_bind },
	{ "vfio.open", plan_open, .check = check_open },
	{ "vfio.iommufd", plan_open, .check = check_iommufd },
	{ 0 },
};
