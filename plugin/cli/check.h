/* The parts of `nicdra check`. Each adds to the findings. */
#pragma once

#include "plugin/cli/options.h"
#include "plugin/config/node_config.h"
#include "plugin/model/device.h"

enum verdict {
	VERDICT_OK,
	VERDICT_UNKNOWN, /* it could not be told from here */
	VERDICT_WARNING, /* probably not what was meant */
	VERDICT_PROBLEM, /* claims will fail, or pods will lack their devices */
};

struct finding {
	enum verdict verdict;
	char *subject, *text; /* The text is one line of valid UTF-8. */
};

struct findings {
	struct finding *items;
	size_t count;
};

void findings_clear(struct findings *findings);

void check_report(struct findings *findings, enum verdict verdict, const char *subject, const char *format,
		  ...) PRINTF_LIKE(4, 5);

/* Whether the container runtime will read CDI specs from that folder. */
void check_runtime(struct findings *findings, const char *cdi_dir);

#define RUNTIME_VERSION(major, minor, patch) (1000000L * (major) + 1000L * (minor) + (patch))
/* The first version in the first line of what a runtime's --version prints, or 0. */
long check_version_of(const char *banner);
/* Each adds the one finding that follows from that banner and from the config that the runtime printed, or
 * fails for want of a version. config says where a user changes it. */
int check_containerd_output(struct findings *findings, enum verdict if_bad, const char *config,
			    const char *banner, const char *dump, const char *cdi_dir, struct error *err);
int check_crio_output(struct findings *findings, const char *banner, const char *dump, const char *cdi_dir,
		      struct error *err);
int check_cri_dockerd_output(struct findings *findings, enum verdict if_bad, const char *banner,
			     struct error *err);

void check_sockets(struct findings *findings, const struct options *options);
void check_hook_folder(struct findings *findings, const char *folder);
void check_iommu(struct findings *findings, const char *sysfs_root, const struct node_config *config);

struct node_view {
	const char *root; /* of sysfs */
	const struct node_config *config;
	const struct device_list *devices;
	const json_t *labels; /* or NULL, and then unknown says why */
	const char *unknown;
};

void check_groups(struct findings *findings, const struct node_view *node);

/* unknown is NULL if the kernel told its mode, and else why it did not. */
void check_rdma_mode(struct findings *findings, const struct device_list *devices, bool exclusive,
		     const char *unknown);
