/* The checks of the node's folders, kernel and devices. */
#include <libgen.h>
#include <sys/statvfs.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/cli/check.h"
#include "plugin/kubelet/plugin.h"

void check_sockets(struct findings *findings, const struct options *options)
{
	const struct kubelet_options settings = { .driver = options->driver_name,
						  .node = options->node_name,
						  .kubelet_dir = options->kubelet_dir,
						  .pod_uid = options->pod_uid };
	AUTO_FREE char *registry = xasprintf("%s/plugins_registry", options->kubelet_dir);
	struct statvfs unused;
	struct error err;

	if (kubelet_check_options(&settings, &err) < 0)
		check_report(findings, VERDICT_PROBLEM, "sockets", "%s", err.text);
	else if (statvfs(registry, &unused) < 0 && errno == ENOENT)
		check_report(findings, VERDICT_WARNING, "sockets",
			     "%s is missing, so no kubelet has run there; set --kubelet-dir to the kubelet's "
			     "--root-dir",
			     registry);
	else
		check_report(findings, VERDICT_OK, "sockets", "both paths under %s are short enough",
			     options->kubelet_dir);
}

void check_hook_folder(struct findings *findings, const char *folder)
{
	AUTO_FREE char *copy = xstrdup(folder);
	struct statvfs mount;
	char *path = copy;
	int rc;

	/* The daemon creates the folder, on the mount of its nearest parent. */
	while ((rc = statvfs(path, &mount)) < 0 && errno == ENOENT && path[0] == '/' && path[1])
		path = dirname(path);
	if (rc < 0)
		check_report(findings, VERDICT_UNKNOWN, "hook",
			     "cannot tell whether programs may run from %s: %m; run this as root", folder);
	else if (mount.f_flag & ST_NOEXEC)
		check_report(findings, VERDICT_PROBLEM, "hook",
			     "%s is on a noexec mount, so the runtime cannot run the hook; set --hook-dir to "
			     "a folder elsewhere",
			     folder);
	else if (mount.f_flag & ST_RDONLY)
		check_report(findings, VERDICT_PROBLEM, "hook",
			     "%s is on a read-only mount, so the hook cannot be installed; set --hook-dir to "
			     "a folder elsewhere",
			     folder);
	else
		check_report(findings, VERDICT_OK, "hook", "programs may run from %s", folder);
}

static const struct group *group_with_vfio(const struct node_config *config)
{
	const struct group *group;

	for (size_t i = 0; (group = node_config_group_at(config, i)); i++) {
		if (text_equal(json_text_at(group->defaults, "attach"), "vfio") ||
		    json_true_at(group->allow, "vfio"))
			break;
	}
	return group;
}

void check_iommu(struct findings *findings, const char *sysfs_root, const struct node_config *config)
{
	static const char advice[] = "turn it on in the firmware and, on Intel, boot with intel_iommu=on";
	AUTO_FREE char *folder = xasprintf("%s/kernel/iommu_groups", sysfs_root);
	const struct group *group = group_with_vfio(config);
	AUTO(drop_names) char **names = NULL;
	struct error err;

	if (dir_list(folder, &names, &err) < 0)
		check_report(findings, VERDICT_UNKNOWN, "iommu", "cannot tell: %s; check --sysfs-root",
			     err.text);
	else if (names[0])
		check_report(findings, VERDICT_OK, "iommu", "on");
	else if (group)
		check_report(findings, VERDICT_PROBLEM, "iommu", "off, but group %s is for attach: vfio; %s",
			     group->name, advice);
	else
		check_report(findings, VERDICT_OK, "iommu",
			     "off, and no group is for attach: vfio; if a class is, %s", advice);
}

void check_rdma_mode(struct findings *findings, const struct device_list *devices, bool exclusive,
		     const char *unknown)
{
	const struct device *shared = NULL;
	bool any = false;

	for (size_t i = 0; i < devices->count; i++) {
		if (!*devices->devices[i]->facts.rdma_device)
			continue;
		any = true;
		/* A group that gives no verbs can share it in either mode. */
		if (!shared && devices->devices[i]->share_claims &&
		    (devices->devices[i]->withheld || devices->devices[i]->retired))
			shared = devices->devices[i];
	}
	if (!any)
		check_report(findings, VERDICT_OK, "rdma", "this node has no RDMA device");
	else if (unknown)
		check_report(findings, VERDICT_UNKNOWN, "rdma",
			     "cannot tell the namespace mode: %s; `rdma system` shows it, and sharing needs "
			     "\"shared\"",
			     unknown);
	else if (exclusive && shared)
		check_report(findings, VERDICT_PROBLEM, "rdma",
			     "the namespace mode is exclusive, so group %s cannot share %s; run `rdma system "
			     "set netns shared`, or remove the group's share",
			     shared->group, shared->name);
	else
		check_report(findings, VERDICT_OK, "rdma", "the namespace mode is %s",
			     exclusive ? "exclusive" : "shared");
}
