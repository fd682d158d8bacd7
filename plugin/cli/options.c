#include "plugin/cli/options.h"

#include <ctype.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"

#define FIELD(name) offsetof(struct options, name)

static const struct flag {
	const char *name, *value;
	size_t field;
	const char *help;
	const char *fallback;
	const char *variable; /* a conventional one, read after NICDRA_* */
} flags[] = {
	{ "node-name", "NAME", FIELD(node_name), "this node's name (default $NODE_NAME)",
	  .variable = "NODE_NAME" },
	{ "kubeconfig", "FILE", FIELD(kubeconfig), "credentials (default $KUBECONFIG, else in-cluster)",
	  .variable = "KUBECONFIG" },
	{ "config", "FILE", FIELD(config), .help = "node config, reloaded when it changes" },
	{ "driver-name", "NAME", FIELD(driver_name), "the DRA driver's name", .fallback = "nic.dra" },
	{ "pod-uid", "UID", FIELD(pod_uid), .help = "the daemon's own pod, so that two can overlap" },
	{ "http-address", "HOST:PORT", FIELD(http_address), .help = "serve /metrics, /healthz and /readyz" },
	{ "log-level", "debug|info|warn|error", FIELD(log_level), "what to log", .fallback = "info" },
	{ "log-format", "text|json", FIELD(log_format), "how to log", .fallback = "text" },
	{ "sysfs-root", "DIR", FIELD(sysfs_root), "where sysfs is", .fallback = "/sys" },
	{ "dev-root", "DIR", FIELD(dev_root), "where device nodes are", .fallback = "/dev" },
	{ "kubelet-dir", "DIR", FIELD(kubelet_dir), "the kubelet's root", .fallback = "/var/lib/kubelet" },
	{ "cdi-dir", "DIR", FIELD(cdi_dir), "where CDI specs go", .fallback = "/var/run/cdi" },
	{ "state-dir", "DIR", FIELD(state_dir),
	  .help = "claim records (default <kubelet-dir>/plugins/<driver>/state)" },
	{ "hook-dir", "DIR", FIELD(hook_dir),
	  .help = "nicdra-hook goes here (default <kubelet-dir>/plugins/<driver>/bin)" },
	{ "devinfo-dir", "DIR", FIELD(devinfo_dir), "files for Multus",
	  .fallback = "/var/run/k8s.cni.cncf.io/devinfo" },
	{ "output", "table|json|yaml", FIELD(output), "also -o; for list and claims", .fallback = "table" },
	{ "resource-prefix", "DOMAIN", FIELD(resource_prefix),
	  .help = "for import: the device plugin's flag of that name" },
	{ "resource-api", "v1|v1beta2|v1beta1|v1alpha3|v1alpha2", FIELD(resource_api), "for import",
	  .fallback = "v1" },
};

enum { FIRST_FLAG = 256 };

static char **value_of(struct options *options, const struct flag *flag)
{
	return (char **)((char *)options + flag->field);
}

static void set(char **field, const char *value)
{
	free(*field);
	*field = *value ? xstrdup(value) : NULL;
}

static int read_arguments(int argc, char **argv, struct options *options, struct error *err)
{
	struct option known[ARRAY_SIZE(flags) + 6] = {
		{ "all", no_argument, NULL, 'a' },           { "force", no_argument, NULL, 'F' },
		{ "take-over-vfs", no_argument, NULL, 'T' }, { "help", no_argument, NULL, 'h' },
		{ "version", no_argument, NULL, 'V' },
	};

	for (size_t i = 0; i < ARRAY_SIZE(flags); i++)
		known[i + 5] = (struct option){ flags[i].name, required_argument, NULL, FIRST_FLAG + (int)i };

	optind = 0;
	for (int found; (found = getopt_long(argc, argv, ":aho:", known, NULL)) != -1;) {
		if (found >= FIRST_FLAG)
			set(value_of(options, &flags[found - FIRST_FLAG]), optarg);
		else if (found == 'o')
			set(&options->output, optarg);
		else if (found == ':')
			return error_set(err, -EINVAL, "%s needs a value", argv[optind - 1]);
		else if (found == '?' && optopt && !text_starts_with(argv[optind - 1], "--"))
			return error_set(err, -EINVAL, "unknown flag -%c", optopt);
		else if (found == '?')
			return error_set(err, -EINVAL, "unknown flag %s", argv[optind - 1]);
		options->all |= found == 'a';
		options->force |= found == 'F';
		options->take_over_vfs |= found == 'T';
		options->help |= found == 'h';
		options->version |= found == 'V';
	}
	if (optind < argc)
		options->command = argv[optind++];
	options->arguments = argv + optind;
	options->argument_count = argc - optind;
	return 0;
}

static const char *from_environment(const struct flag *flag)
{
	AUTO_FREE char *name = xasprintf("NICDRA_%s", flag->name);

	for (char *at = name; *at; at++)
		*at = *at == '-' ? '_' : (char)toupper((unsigned char)*at);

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
	for (size_t i = 0; rc == 0 && i < ARRAY_SIZE(flags); i++)
		rc = complete(&flags[i], value_of(options, &flags[i]), err);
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
	for (size_t i = 0; i < ARRAY_SIZE(flags); i++)
		set(value_of(options, &flags[i]), "");
}

void options_print_help(FILE *out)
{
	for (size_t i = 0; i < ARRAY_SIZE(flags); i++) {
		AUTO_FREE char *usage = xasprintf("--%s %s", flags[i].name, flags[i].value);

		fprintf(out, "  %-34s %s", usage, flags[i].help);
		if (flags[i].fallback)
			fprintf(out, " (default %s)", flags[i].fallback);
		fputc('\n', out);
	}
}
