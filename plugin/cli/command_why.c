/* `nicdra why`: why a pod has not got, or has lost, its NICs. */
#include <stdlib.h>

#include "base/json.h"
#include "plugin/cli/commands.h"
#include "plugin/cli/connect.h"
#include "plugin/cli/output.h"

int command_why(const struct options *options)
{
	AUTO(fleet_clear) struct fleet fleet = { 0 };
	AUTO_FREE char *namespace = NULL;
	json_auto_t *pod = NULL;
	struct error err;

	if (options->argument_count != 1)
		return command_fail(error_set(&err, EXIT_USAGE, "why takes the name of one pod"), &err);

	int status = connect_fleet(options, &fleet, &namespace);
	if (status)
		return status;

	const struct fleet_query query = { .resource = "pods",
					   .namespace = namespace,
					   .name = options->arguments[0] };
	if (fleet_get(&fleet, &query, &pod, &err) < 0)
		return command_fail(EXIT_FAILURE, &err);
	return output_document(options->output, json_at(pod, "status"));
}
