/* `nicdra run`: the daemon. */
#include <stdlib.h>

#include "plugin/cli/commands.h"
#include "plugin/daemon/daemon.h"

int command_run(const struct options *options)
{
	const struct daemon_options flags = {
		.node_name = options->node_name,
		.kubeconfig = options->kubeconfig,
		.config = options->config,
		.driver_name = options->driver_name,
		.pod_uid = options->pod_uid,
		.http_address = options->http_address,
		.registration_wait = options->registration_wait,
		.early_move = options->early_move,
		.sysfs_root = options->sysfs_root,
		.lldpd_root = options->lldpd_root,
		.dev_root = options->dev_root,
		.kubelet_dir = options->kubelet_dir,
		.cdi_dir = options->cdi_dir,
		.state_dir = options->state_dir,
		.hook_dir = options->hook_dir,
		.devinfo_dir = options->devinfo_dir,
	};
	AUTO(drop_daemon) struct daemon *daemon = NULL;
	struct error err;

	if (daemon_open(&flags, &daemon, &err) < 0)
		return command_fail(EXIT_USAGE, &err);
	return daemon_run(daemon, &err) < 0 ? command_fail(EXIT_FAILURE, &err) : EXIT_SUCCESS;
}
