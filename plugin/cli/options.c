#include "plugin/cli/options.h"

#include <getopt.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"

const char *const command_names[COMMAND_COUNT] = {
	[COMMAND_RUN] = "run",         [COMMAND_LIST] = "list",       [COMMAND_TOPOLOGY] = "topology",
	[COMMAND_CLAIMS] = "claims",   [COMMAND_RELEASE] = "release", [COMMAND_CHECK] = "check",
	[COMMAND_QUALIFY] = "qualify", [COMMAND_IMPORT] = "import",   [COMMAND_STATUS] = "status",
	[COMMAND_WHY] = "why",
};

/* Sets of commands. */
enum {
	RUN = 1 << COMMAND_RUN,
	LIST = 1 << COMMAND_LIST,
	TOPOLOGY = 1 << COMMAND_TOPOLOGY,
	CLAIMS = 1 << COMMAND_CLAIMS,
	RELEASE = 1 << COMMAND_RELEASE,
	CHECK = 1 << COMMAND_CHECK,
	QUALIFY = 1 << COMMAND_QUALIFY,
	IMPORT = 1 << COMMAND_IMPORT,
	STATUS = 1 << COMMAND_STATUS,
	WHY = 1 << COMMAND_WHY,
	FLEET = STATUS | WHY,                         /* These read only the API server. */
	SCANNING = LIST | TOPOLOGY | CHECK | QUALIFY, /* These find the devices as the daemon does. */
	EVERY = (1 << COMMAND_COUNT) - 1,
};

#define FIELD(name) offsetof(struct options, name)

static const struct flag {
	const char *name;
	const char *value; /* NULL for a switch, whose field is a bool */
	size_t field;
	unsigned long commands; /* those that take it */
	const char *help;
	const char *fallback;
	const char *variable; /* a conventional one, read after NICDRA_* */
	char letter;
	bool refused_by_others; /* for a switch */
} flags[] = {
	{ "node-name", "NAME", FIELD(node_name), RUN | SCANNING | RELEASE,
	  "this node's name (default $NODE_NAME)", .variable = "NODE_NAME" },
	{ "kubeconfig", "FILE", FIELD(kubeconfig), RUN | SCANNING | RELEASE | FLEET,
	  "credentials (default $KUBECONFIG; then for status and why ~/.kube/config; else in-cluster)",
	  .variable = "KUBECONFIG" },
	{ "context", "NAME", FIELD(context), FLEET,
	  .help = "the kubeconfig's context, if not its current one" },
	{ "namespace", "NAME", FIELD(namespace), FLEET | IMPORT,
	  "that of the pod, of the claims to show, or of imported objects that name none; also -n",
	  .letter = 'n' },
	{ "selector", "LABELS", FIELD(selector), STATUS, "only the nodes with these labels; also -l",
	  .letter = 'l' },
	{ "group", "NAME", FIELD(group), STATUS, .help = "only this group's devices" },
	{ "config", "FILE", FIELD(config), RUN | SCANNING, .help = "node config, reloaded when it changes" },
	{ "driver-name", "NAME", FIELD(driver_name), EVERY, "the DRA driver's name", .fallback = "nic.dra" },
	{ "pod-uid", "UID", FIELD(pod_uid), RUN | CHECK,
	  .help = "the daemon's own pod, so that two can overlap" },
	{ "http-address", "HOST:PORT", FIELD(http_address), RUN,
	  .help = "serve /metrics, /healthz and /readyz" },
	{ "registration-wait", "SECONDS", FIELD(registration_wait), RUN,
	  "how long a node's first slices wait for the kubelet", .fallback = "3" },
	{ "early-move", "on|off", FIELD(early_move), RUN, "move links into a pod while its sandbox is made",
	  .fallback = "on" },
	{ "log-level", "debug|info|warn|error", FIELD(log_level), EVERY, "what to log", .fallback = "info" },
	{ "log-format", "text|json", FIELD(log_format), EVERY, "how to log", .fallback = "text" },
	{ "sysfs-root", "DIR", FIELD(sysfs_root), RUN | SCANNING | RELEASE, "where sysfs is",
	  .fallback = "/sys" },
	{ "dev-root", "DIR", FIELD(dev_root), RUN | QUALIFY, "where device nodes are", .fallback = "/dev" },
	{ "lldpd-root", "DIR", FIELD(lldpd_root), RUN, "the root folder that has lldpcli and lldpd's socket",
	  .fallback = "/" },
	{ "kubelet-dir", "DIR", FIELD(kubelet_dir), EVERY & ~(IMPORT | FLEET), "the kubelet's root",
	  .fallback = "/var/lib/kubelet" },
	{ "cdi-dir", "DIR", FIELD(cdi_dir), RUN | SCANNING | RELEASE, "where CDI specs go",
	  .fallback = "/var/run/cdi" },
	{ "state-dir", "DIR", FIELD(state_dir), RUN | SCANNING | CLAIMS | RELEASE,
	  .help = "claim records (default <kubelet-dir>/plugins/<driver>/state)" },
	{ "hook-dir", "DIR", FIELD(hook_dir), RUN | RELEASE | CHECK,
	  .help = "nicdra-hook goes here (default <kubelet-dir>/plugins/<driver>/bin)" },
	{ "devinfo-dir", "DIR", FIELD(devinfo_dir), RUN, "files for Multus",
	  .fallback = "/var/run/k8s.cni.cncf.io/devinfo" },
	{ "output", "table|json|yaml", FIELD(output), SCANNING | CLAIMS | FLEET, "the format; also -o",
	  .fallback = "table", .letter = 'o' },
	{ "resource-prefix", "DOMAIN", FIELD(resource_prefix), IMPORT,
	  .help = "the device plugin's flag of that name" },
	{ "operator-prefix", "DOMAIN", FIELD(operator_prefix), IMPORT,
	  .help = "the same, for the SR-IOV operator's resources only" },
	{ "rdma-prefix", "DOMAIN", FIELD(rdma_prefix), IMPORT,
	  .help = "the same, for the shared RDMA plugin's only" },
	{ "resource-api", "v1|v1beta2|v1beta1|v1alpha3|v1alpha2", FIELD(resource_api), IMPORT,
	  "the classes' API version", .fallback = "v1" },
	{ "pool-share", "PERCENT", FIELD(pool_share), IMPORT,
	  .help = "leave the rest of each address range to the old IPAM" },
	{ "emit", "values|classes|workloads", FIELD(emit), IMPORT,
	  .help = "print only this part, for helm or kubectl" },
	{ "output-dir", "DIR", FIELD(output_dir), IMPORT,
	  .help = "write each of those parts to a file there" },
	{ "all", NULL, FIELD(all), LIST | RELEASE | STATUS, "every device, claim or row; also -a",
	  .letter = 'a', .refused_by_others = true },
	{ "force", NULL, FIELD(force), RELEASE,
	  .help = "give up a record that seems newer or is unreadable, or a PF that is in use" },
	{ "purge", NULL, FIELD(purge), RELEASE,
	  .help = "put the PFs back and remove nicdra's files, once no claim is left" },
	{ "take-over-vfs", NULL, FIELD(take_over_vfs), IMPORT,
	  .help = "nicdra creates the VFs, in place of the operator" },
	{ "no-extended-resources", NULL, FIELD(no_extended_resources), IMPORT,
	  .help = "keep pods that are not rewritten off nicdra's nodes" },
	{ "strict", NULL, FIELD(strict), IMPORT, .help = "fail if anything is not carried over" },
	{ "problems", NULL, FIELD(problems), STATUS, .help = "only the nodes and pools that have one" },
	/* These two are commands in all but name. */
	{ "help", NULL, FIELD(help), EVERY, .letter = 'h' },
	{ "version", NULL, FIELD(version), .commands = EVERY },
};

enum { FIRST_FLAG = 256 }; /* past every letter */
_Static_assert(ARRAY_SIZE(flags) <= 64, "struct options has a bit for each");

static void *field_of(const struct options *options, const struct flag *flag)
{
	return (char *)options + flag->field;
}

static void set(char **field, const char *value)
{
	free(*field);
	*field = *value ? xstrdup(value) : NULL;
}

/* From what getopt_long() returned; NULL for a mistake. */
static const struct flag *find_flag(int found)
{
	for (size_t i = 0; i < ARRAY_SIZE(flags); i++) {
		if (found == FIRST_FLAG + (int)i || found == flags[i].letter)
			return &flags[i];
	}
	return NULL;
}

static int refuse_argument(int found, const char *argument, struct error *err)
{
	if (found == ':')
		return error_set(err, -EINVAL, "%s needs a value", argument);
	if (optopt && !text_starts_with(argument, "--"))
		return error_set(err, -EINVAL, "unknown flag -%c", optopt);
	return error_set(err, -EINVAL, "unknown flag %s", argument);
}

static int read_arguments(int argc, char **argv, struct options *options, struct error *err)
{
	struct option known[ARRAY_SIZE(flags) + 1] = { 0 };
	AUTO_FREE char *letters = xstrdup(":");

	for (size_t i = 0; i < ARRAY_SIZE(flags); i++) {
		const struct flag *flag = &flags[i];

		known[i] = (struct option){ flag->name, flag->value ? required_argument : no_argument, NULL,
					    FIRST_FLAG + (int)i };
		if (flag->letter)
			text_append(&letters, "", "%c%s", flag->letter, flag->value ? ":" : "");
	}

	optind = 0;
	for (int found; (found = getopt_long(argc, argv, letters, known, NULL)) != -1;) {
		const struct flag *flag = find_flag(found);

		if (!flag)
			return refuse_argument(found, argv[optind - 1], err);
		options->given |= 1ULL << (flag - flags);
		if (flag->value)
			set(field_of(options, flag), optarg);
		else
			*(bool *)field_of(options, flag) = true;
	}
	if (optind < argc)
		options->command = argv[optind++];
	options->arguments = argv + optind;
	options->argument_count = argc - optind;
	return 0;
}

static const char *from_environment(const struct flag *flag)
{
	AUTO_FREE char *name = text_as_variable(xasprintf("NICDRA_%s", flag->name), "-");
	const char *value = getenv(name);
	if ((!value || !*value) && flag->variable)
		value = getenv(flag->variable);
	return value && *value ? value : NULL;
}

/* The kubelet, the runtime and the hook are given these paths, and each has its own working folder. */
static int make_absolute(const struct flag *flag, char **path, struct error *err)
{
	AUTO_FREE char *given = *path;
	AUTO_FREE char *here = given[0] == '/' ? NULL : get_current_dir_name();

	*path = here ? xasprintf("%s/%s", here, given) : xstrdup(given);
	for (size_t end = strlen(*path); end > 1 && (*path)[end - 1] == '/'; end--)
		(*path)[end - 1] = '\0';

	AUTO_FREE char *clean = text_sanitize(xstrdup(*path));
	if (**path != '/' || !text_equal(clean, *path))
		return error_set(err, -EINVAL, "--%s: \"%s\" is not an absolute path in plain UTF-8",
				 flag->name, *path);
	return 0;
}

static int complete(const struct flag *flag, char **value, struct error *err)
{
	if (!*value)
		*value = xstrdup(from_environment(flag) ?: flag->fallback);
	if (!*value)
		return 0;
	if (text_equal(flag->value, "DIR"))
		return make_absolute(flag, value, err);

	AUTO_FREE char *choices = xasprintf("|%s|", flag->value);
	AUTO_FREE char *choice = xasprintf("|%s|", *value);
	if (strchr(flag->value, '|') && (strchr(*value, '|') || !strstr(choices, choice)))
		return error_set(err, -EINVAL, "--%s is \"%s\", but must be one of %s", flag->name, *value,
				 flag->value);
	return 0;
}

int options_parse(int argc, char **argv, struct options *options, struct error *err)
{
	*options = (struct options){ 0 };

	int rc = read_arguments(argc, argv, options, err);
	for (size_t i = 0; i < ARRAY_SIZE(flags); i++) {
		if (rc == 0 && flags[i].value)
			rc = complete(&flags[i], field_of(options, &flags[i]), err);
	}
	if (rc < 0)
		return rc;

	if (!text_is_dns_subdomain(options->driver_name))
		return error_set(err, -EINVAL,
				 "--driver-name is \"%s\", but must be a DNS name in lower case",
				 options->driver_name);
	if (!options->state_dir)
		options->state_dir =
			xasprintf("%s/plugins/%s/state", options->kubelet_dir, options->driver_name);
	if (!options->hook_dir)
		options->hook_dir =
			xasprintf("%s/plugins/%s/bin", options->kubelet_dir, options->driver_name);
	return 0;
}

void options_clear(struct options *options)
{
	for (size_t i = 0; i < ARRAY_SIZE(flags); i++) {
		if (flags[i].value)
			set(field_of(options, &flags[i]), "");
	}
}

static bool takes(enum command_id command, const struct flag *flag)
{
	return flag->commands & (1UL << command);
}

int options_check_command(const struct options *options, enum command_id command, struct error *err)
{
	AUTO_FREE char *ignored = NULL;
	int count = 0;

	for (const struct flag *flag = flags; flag < flags + ARRAY_SIZE(flags); flag++) {
		if (takes(command, flag) || !(options->given & 1ULL << (flag - flags)))
			continue;
		if (flag->refused_by_others)
			return error_set(err, -EINVAL, "%s does not take --%s", command_names[command],
					 flag->name);
		text_append(&ignored, ", ", "--%s", flag->name);
		count++;
	}
	if (ignored)
		fprintf(stderr, "nicdra: warning: %s %s not apply to %s, and %s ignored\n", ignored,
			count > 1 ? "do" : "does", command_names[command], count > 1 ? "are" : "is");
	return 0;
}

/* packaging/from-help.awk makes the man page and the completions from these lines. */
static void print_flag(FILE *out, const struct flag *flag)
{
	AUTO_FREE char *usage = xasprintf("--%s %s", flag->name, flag->value ?: "");
	AUTO_FREE char *commands = NULL;

	for (enum command_id command = 0; command < COMMAND_COUNT; command++) {
		if (takes(command, flag))
			text_append(&commands, ", ", "%s", command_names[command]);
	}
	fprintf(out, "  %-34s ", usage);
	if (flag->commands != EVERY)
		fprintf(out, "for %s: ", commands);
	fputs(flag->help, out);
	if (flag->fallback)
		fprintf(out, " (default %s)", flag->fallback);
	fputc('\n', out);
}

void options_print_help(FILE *out)
{
	for (size_t i = 0; i < ARRAY_SIZE(flags); i++) {
		if (flags[i].help)
			print_flag(out, &flags[i]);
	}
	fputs("  --help, --version\n", out);
}
