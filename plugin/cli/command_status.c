/* `nicdra status`: the fleet at a glance. */
#include <stdlib.h>

#include "base/text.h"
#include "plugin/cli/commands.h"
#include "plugin/cli/connect.h"
#include "plugin/fleet/overview.h"

enum { EXIT_PROBLEMS = 3, EXIT_PARTLY_READ = 4 };

static void name_unread(const struct fleet_census *census)
{
	static const char *const losses[CENSUS_PARTS] = {
		[CENSUS_NODES] = "the nodes' readiness and kinds are",
		[CENSUS_SLICES] = "the devices are",
		[CENSUS_CLAIMS] = "who holds what is",
		[CENSUS_PODS] = "the state of the daemons is",
		[CENSUS_ADDRESSES] = "the use of the pools is",
	};

	fflush(stdout);
	for (enum census_part part = 0; part < CENSUS_PARTS; part++) {
		if (census->unread[part])
			fprintf(stderr, "nicdra: %s not known: %s\n", losses[part], census->unread[part]);
	}
	if (census->fleet->version->kubelet_publishes)
		fputs("nicdra: the devices' health is not known on Kubernetes 1.30: see the Nodes' Events\n",
		      stderr);
}

static int show(const struct options *options, const struct fleet_census *census)
{
	const struct overview_filter filter = { .nodes = options->arguments,
						.node_count = options->argument_count,
						.by_selector = options->selector != NULL,
						.rail = options->group,
						.namespace = options->namespace,
						.problems_only = options->problems };
	AUTO(overview_clear) struct overview overview = { 0 };
	struct error err;
	int rc = overview_make(census, &filter, &overview, &err);

	if (rc == 0 && text_equal(options->output, "table"))
		overview_print(&overview, options->all);
	else
		rc = rc ?: overview_write(&overview, text_equal(options->output, "yaml"), stdout, &err);
	name_unread(census);
	if (rc < 0)
		return command_fail(EXIT_FAILURE, &err);
	if (options->problems && overview.problems.count)
		return EXIT_PROBLEMS;
	return census_is_whole(census) ? EXIT_SUCCESS : EXIT_PARTLY_READ;
}

int command_status(const struct options *options)
{
	AUTO(fleet_clear) struct fleet fleet = { 0 };
	AUTO(census_clear) struct fleet_census census = { .fleet = &fleet };
	int status = connect_fleet(options, &fleet, NULL);
	struct error err;

	if (status)
		return status;

	int rc = options->selector ? census_select(&census, options->selector, &err) : 0;
	if (rc < 0)
		return command_fail(error_wrap(&err, rc == -EINVAL ? EXIT_USAGE : EXIT_FAILURE, "--selector"),
				    &err);
	if (census_take(&census, options->namespace, &err) < 0)
		return command_fail(EXIT_FAILURE, &err);
	return show(options, &census);
}
