#include <stdlib.h>
#include <sys/stat.h>

#include "base/log.h"
#include "base/path.h"
#include "base/text.h"
#include "plugin/cli/commands.h"

static const struct command {
	const char *usage, *help;
	int (*run)(const struct options *options);
	bool takes_arguments;
} commands[COMMAND_COUNT] = {
	[COMMAND_RUN] = { "", "the daemon", .run = command_run },
	[COMMAND_LIST] = { "[--all] [-o FORMAT]",
			   "the devices that it would publish; --all adds the others, and why",
			   .run = command_list },
	[COMMAND_TOPOLOGY] = { "[-o FORMAT]", "the same as a tree, with GPUs beside them",
			       .run = command_topology },
	[COMMAND_CLAIMS] = { "[-o FORMAT]", "prepared claims, their pods, devices and settings",
			     .run = command_claims },
	[COMMAND_RELEASE] = { "[--force] UID...|--all|--purge",
			      "undo claims, or all of nicdra, with no daemon or cluster", command_release,
			      .takes_arguments = true },
	[COMMAND_CHECK] = { "[-o FORMAT]", "check the config and the node", .run = command_check },
	[COMMAND_QUALIFY] = { "DEVICE [-o FORMAT]",
			      "try all that nicdra can do on one idle device, and put it back",
			      command_qualify, .takes_arguments = true },
	[COMMAND_IMPORT] = { "FILE... [--output-dir DIR]", "convert the configs of device plugins and Multus",
			     command_import, .takes_arguments = true },
	[COMMAND_STATUS] = { "[NODE...] [-o FORMAT]", "the cluster's NICs, holders and pools, worst first",
			     command_status, .takes_arguments = true },
	[COMMAND_WHY] = { "[-n NAMESPACE] POD", "why a pod has not got, or has lost, its NICs", command_why,
			  .takes_arguments = true },
};

static void print_help(FILE *out)
{
	fputs("nicdra gives Kubernetes pods SR-IOV and RDMA NICs through Dynamic Resource Allocation.\n\n"
	      "Usage: nicdra COMMAND [FLAGS]\n       kubectl nicdra status|why [FLAGS]\n\nCommands:\n",
	      out);
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		fprintf(out, "  %-8s %-25s %s\n", command_names[i], commands[i].usage, commands[i].help);
	fputs("\nFlags (each that takes a value has a variable too, such as NICDRA_NODE_NAME):\n", out);
	options_print_help(out);
	fputs("\nExamples:\n"
	      "  nicdra list --all                     what is here, and why it is or is not offered\n"
	      "  nicdra qualify ens1f0v0               what works on this NIC, with no cluster\n"
	      "  nicdra check --config node.yaml       before a rollout\n"
	      "  nicdra status --problems              what is wrong, anywhere in the cluster\n"
	      "  nicdra why -n team-a trainer-0        a verdict on one pod, and the evidence\n"
	      "  nicdra run --node-name worker-1 --kubeconfig nicdra.kubeconfig\n\n"
	      "Exit status: 0 success, 1 failure, 2 wrong usage or config.\n"
	      "For qualify also: 3 the device is in use, 4 it is not as it was found.\n"
	      "For status also: 3 --problems found some, 4 a part could not be read.\n",
	      out);
}

/* kubectl runs the program under this name. Its commands for a node would act on the person's own machine. */
static bool is_kubectl_plugin(void)
{
	return text_equal(path_last(program_invocation_name), "kubectl-nicdra");
}

static bool reads_cluster(enum command_id id)
{
	return id == COMMAND_STATUS || id == COMMAND_WHY;
}

static int find_command(const struct options *options, const struct command **ret, struct error *err)
{
	for (enum command_id id = 0; id < COMMAND_COUNT; id++) {
		if (!text_equal(command_names[id], options->command))
			continue;

		if (is_kubectl_plugin() && !reads_cluster(id))
			return error_set(err, -EINVAL,
					 "kubectl nicdra has only status and why; run `nicdra %s` itself",
					 options->command);
		if (options->argument_count > 0 && !commands[id].takes_arguments)
			return error_set(err, -EINVAL, "%s does not take \"%s\"", options->command,
					 options->arguments[0]);
		*ret = &commands[id];
		return options_check_command(options, id, err);
	}
	return error_set(err, -EINVAL, "unknown command \"%s\"", options->command);
}

static int usage_error(const struct error *err)
{
	fprintf(stderr, "nicdra: %s; see `nicdra --help`\n", err->text);
	return EXIT_USAGE;
}

static int dispatch(int argc, char **argv)
{
	AUTO(options_clear) struct options options = { 0 };
	const struct command *command;
	struct error err;

	if (options_parse(argc, argv, &options, &err) < 0)
		return usage_error(&err);
	if (options.version) {
		puts("nicdra " NICDRA_VERSION);
		return EXIT_SUCCESS;
	}
	if (options.help || text_equal(options.command, "help")) {
		print_help(stdout);
		return EXIT_SUCCESS;
	}
	if (!options.command) {
		print_help(stderr);
		return EXIT_USAGE;
	}
	if (find_command(&options, &command, &err) < 0)
		return usage_error(&err);
	/* A person's credential plugin must keep its files as private as the person does. */
	if (!reads_cluster(command - commands))
		umask(022);
	log_setup(options.log_level, text_equal(options.log_format, "json"));
	return command->run(&options);
}

int main(int argc, char **argv)
{
	memory_init();

	int status = dispatch(argc, argv);
	if (fflush(stdout) != 0 || ferror(stdout)) {
		fputs("nicdra: cannot write to standard output\n", stderr);
		return EXIT_FAILURE;
	}
	return status;
}
