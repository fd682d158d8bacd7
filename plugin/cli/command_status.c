/* `nicdra status`: the fleet at a glance. */
#include <stdlib.h>

#include "plugin/cli/commands.h"
#include "plugin/cli/connect.h"

static void count_item(void *context, const json_t *item)
{
	*(size_t *)context += item != NULL;
}

int command_status(const struct options *options)
{
	AUTO(fleet_clear) struct fleet fleet = { 0 };
	const struct fleet_query query = { .resource = "nodes",
					   .labels = options->selector,
					   .metadata_only = true };
	int status = connect_fleet(options, &fleet, NULL);
	size_t count = 0;
	struct error err;

	if (status)
		return status;
	if (fleet_list(&fleet, &query, count_item, &count, &err) < 0)
		return command_fail(EXIT_FAILURE, &err);
	printf("%zu nodes\n", count);
	return EXIT_SUCCESS;
}
