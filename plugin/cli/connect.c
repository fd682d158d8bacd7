#include "plugin/cli/connect.h"

#include <stdlib.h>

#include "base/text.h"
#include "plugin/cli/commands.h"

int connect_fleet(const struct options *options, struct fleet *fleet, char **ret_namespace)
{
	struct api *api;
	struct error err;

	if (options->namespace && !text_is_dns_label(options->namespace))
		return command_fail(error_set(&err, EXIT_USAGE, "\"%s\" is not the name of a namespace",
					      options->namespace),
				    &err);

	int rc = api_open_as_user(options->kubeconfig, options->context, &api, &err);
	rc = rc ?: fleet_start(fleet, api, options->driver_name, &err);
	if (rc == 0 && ret_namespace)
		*ret_namespace = xstrdup(options->namespace ?: api_namespace(api));
	return rc < 0 ? command_fail(EXIT_FAILURE, &err) : EXIT_SUCCESS;
}
