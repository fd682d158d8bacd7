/* The command line, with a NICDRA_* variable behind each flag. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

#include "base/error.h"

enum command_id {
	COMMAND_RUN,
	COMMAND_LIST,
	COMMAND_TOPOLOGY,
	COMMAND_CLAIMS,
	COMMAND_RELEASE,
	COMMAND_CHECK,
	COMMAND_QUALIFY,
	COMMAND_IMPORT,
	COMMAND_STATUS,
	COMMAND_WHY,
	COMMAND_COUNT,
};

extern const char *const command_names[COMMAND_COUNT];

/* Defaults are filled in and folders are absolute. NULL means not given. */
struct options {
	char *node_name, *kubeconfig, *config, *driver_name, *pod_uid, *http_address;
	char *registration_wait, *pool_share;
	char *log_level, *log_format;
	char *sysfs_root, *dev_root, *kubelet_dir, *cdi_dir, *state_dir, *hook_dir, *devinfo_dir;
	char *lldpd_root, *early_move;
	char *output; /* "table", "json" or "yaml" */
	char *resource_prefix, *operator_prefix, *rdma_prefix, *resource_api, *emit, *output_dir;
	char *context, *namespace, *selector, *group;
	bool all, force, purge, take_over_vfs, no_extended_resources, strict, problems, help, version;

	unsigned long long given; /* the flags on the command line, as a set that only options.c can read */
	const char *command;
	char **arguments; /* those after the command; borrowed from argv */
	int argument_count;
};

/* Call options_clear() afterwards, whatever this returns. */
int options_parse(int argc, char **argv, struct options *options, struct error *err);
void options_clear(struct options *options);

/* A command ignores the flags that are not for it, so that one set of flags serves them all. This warns on
 * stderr of those on the command line, and refuses the exception, --all. */
int options_check_command(const struct options *options, enum command_id command, struct error *err);

void options_print_help(FILE *out);
