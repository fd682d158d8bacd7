/* Whether the container runtime has CDI on. With it off, pods start without their devices and nothing fails.
 *
 * Defaults, and how imported files are merged, differ from one release of a runtime to the next. So this
 * asks the installed program for the config that it would run with, and reads only that regular output. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/file.h"
#include "base/process.h"
#include "base/text.h"
#include "plugin/cli/check.h"

#define ANSWER_WAIT 30000
#define ANSWER_MAX (4 << 20)
#define CONFIG_VARIABLE "NICDRA_CONTAINERD_CONFIG"

/* Runs a program from the PATH, for its output. -ENOENT: there is none. */
static int ask(const char *const *argv, char **ret, struct error *err)
{
	AUTO_FD int out = memfd_create("output", MFD_CLOEXEC);
	AUTO_FD int errors = memfd_create("errors", MFD_CLOEXEC);
	AUTO_FREE char *text = NULL;

	if (out < 0 || errors < 0)
		return error_sys(err, -errno, "run %s", argv[0]);

	pid_t pid = process_start(argv, out, errors);
	/* -EACCES is also what a missing program gives when one folder of the PATH is closed to this user. */
	if (pid < 0)
		return error_sys(err, pid == -EACCES ? -ENOENT : pid, "run %s", argv[0]);

	bool failed = process_wait(pid, clock_now() + ANSWER_WAIT) != 0;
	int answer = failed ? errors : out;

	lseek(answer, 0, SEEK_SET);

	int rc = file_read_fd(answer, argv[0], ANSWER_MAX, &text, NULL, err);
	if (rc < 0)
		return rc;
	if (failed)
		return error_set(err, -EIO, "%s failed: %s", argv[0], *text_trim(text) ? text : "no answer");
	*ret = TAKE(text);
	return 0;
}

/* What follows the first line that starts "key = ", or NULL. */
static const char *setting(const char *dump, const char *key)
{
	for (const char *line = dump; *line; line = strchrnul(line, '\n')) {
		line += strspn(line, " \t\n");
		if (text_starts_with(line, key) && text_starts_with(line + strlen(key), " = "))
			return line + strlen(key) + strlen(" = ");
	}
	return NULL;
}

/* The strings of a list, which may span lines or be NULL. The result ends in NULL. */
static char **strings_of(const char *list)
{
	char **strings = NULL;
	size_t count = 0;

	for (const char *quote; list && (quote = strpbrk(list, "\"']")) && *quote != ']';) {
		const char *end = strchr(quote + 1, *quote);

		if (end)
			*APPEND(strings, count) = xstrndup(quote + 1, end - quote - 1);
		list = end ? end + 1 : NULL;
	}
	*APPEND(strings, count) = NULL;
	return strings;
}

/* The folder may not exist yet, and /var/run is /run on every distribution. */
static char *canonical(const char *folder)
{
	char *path =
		realpath(folder, NULL)
			?: xstrdup(folder + (text_starts_with(folder, "/var/run/") ? strlen("/var") : 0));

	for (size_t length = strlen(path); length > 1 && path[length - 1] == '/'; length--)
		path[length - 1] = '\0';
	return path;
}

static bool reads_folder(const char *dump, const char *cdi_dir)
{
	const char *list = setting(dump, "cdi_spec_dirs") ?: "['/etc/cdi', '/var/run/cdi']";
	AUTO(drop_names) char **folders = strings_of(list);
	AUTO_FREE char *wanted = canonical(cdi_dir);

	for (size_t i = 0; folders[i]; i++) {
		AUTO_FREE char *folder = canonical(folders[i]);

		if (text_equal(folder, wanted))
			return true;
	}
	return false;
}

static void report_folder(struct findings *findings, enum verdict if_bad, const char *runtime,
			  const char *dump, const char *cdi_dir)
{
	if (reads_folder(dump, cdi_dir))
		check_report(findings, VERDICT_OK, "cdi",
			     "%s is configured to read %s; restart it if that is new", runtime, cdi_dir);
	else
		check_report(findings, if_bad, "cdi",
			     "%s does not read %s; add that to its cdi_spec_dirs and restart it, or set "
			     "--cdi-dir to a folder from that list",
			     runtime, cdi_dir);
}

static bool serves_kubernetes(const char *dump)
{
	AUTO(drop_names) char **disabled = strings_of(setting(dump, "disabled_plugins"));

	for (size_t i = 0; disabled[i]; i++) {
		if (text_equal(disabled[i], "cri") || text_equal(disabled[i], "io.containerd.grpc.v1.cri"))
			return false;
	}
	return true;
}

/* From "containerd <package> v1.7.27 <commit>", as 107. Debian leaves out the v. 0 if it is not that. */
static long release_of(const char *banner)
{
	const char *version = strchrnul(banner, ' ');
	char *end;

	version = *version ? strchrnul(version + 1, ' ') : version;

	long major = strtol(version + strspn(version, " v"), &end, 10);
	return *end == '.' && major >= 0 && major < 100 ? major * 100 + strtol(end + 1, NULL, 10) % 100 : 0;
}

/* These distributions start a containerd of their own, with a config of their own. */
static const char *bundled_runtime(void)
{
	static const char *const folders[] = { "/var/lib/rancher/k3s", "/var/lib/rancher/rke2",
					       "/var/lib/k0s", "/var/snap/microk8s" };

	for (size_t i = 0; i < ARRAY_SIZE(folders); i++) {
		if (file_exists(folders[i]))
			return folders[i];
	}
	return NULL;
}

int check_containerd_output(struct findings *findings, enum verdict if_bad, const char *config,
			    const char *banner, const char *dump, const char *cdi_dir, struct error *err)
{
	long release = release_of(banner);

	if (!release)
		return error_set(err, -EINVAL, "`containerd --version` gave no version");

	AUTO_FREE char *name = xasprintf("containerd %ld.%ld", release / 100, release % 100);
	const char *enabled = setting(dump, "enable_cdi");

	if (release < 107)
		check_report(findings, if_bad, "cdi",
			     "%s has no CDI, so pods would start without their devices; upgrade it to 1.7 or "
			     "later",
			     name);
	else if (!serves_kubernetes(dump))
		check_report(findings, if_bad, "cdi",
			     "%s has its CRI plugin turned off; remove it from disabled_plugins in %s and "
			     "restart it",
			     name, config);
	else if (enabled ? !text_starts_with(enabled, "true") : release < 200)
		check_report(findings, if_bad, "cdi",
			     "%s has CDI off, so pods would start without their devices; set enable_cdi = "
			     "true %s %s and restart it",
			     name,
			     release < 200 ? "under [plugins.\"io.containerd.grpc.v1.cri\"], in the last "
					     "import that has that section or else in"
					   : "in",
			     config);
	else
		report_folder(findings, if_bad, name, dump, cdi_dir);
	return 0;
}

static int check_containerd(struct findings *findings, enum verdict if_bad, const char *cdi_dir,
			    struct error *err)
{
	const char *chosen = getenv(CONFIG_VARIABLE), *config = chosen ?: "/etc/containerd/config.toml";
	AUTO_FREE char *banner = NULL;
	AUTO_FREE char *dump = NULL;

	if (!chosen && bundled_runtime())
		return error_set(err, -EINVAL,
				 "%s suggests a bundled containerd: put that on the PATH and name its config "
				 "in " CONFIG_VARIABLE,
				 bundled_runtime());
	/* containerd would print its defaults. */
	if (chosen && !file_exists(chosen))
		return error_set(err, -EINVAL, CONFIG_VARIABLE " names %s, which is not there", chosen);

	int rc = ask((const char *[]){ "containerd", "--version", NULL }, &banner, err);
	rc = rc
		     ?: ask((const char *[]){ "containerd", "--config", config, "config", "dump", NULL },
			    &dump, err);
	return rc ?: check_containerd_output(findings, if_bad, config, banner, dump, cdi_dir, err);
}

static void report_unknown(struct findings *findings, const char *why)
{
	check_report(findings, VERDICT_UNKNOWN, "cdi",
		     "cannot tell whether the runtime has CDI on: %s. containerd 1.7 needs enable_cdi = "
		     "true; containerd 2 and CRI-O have it on by default",
		     why);
}

void check_runtime(struct findings *findings, const char *cdi_dir)
{
	AUTO_FREE char *dump = NULL;
	struct error err;
	int crio = ask((const char *[]){ "crio", "config", NULL }, &dump, &err);

	if (crio == 0)
		report_folder(findings, VERDICT_PROBLEM, "CRI-O", dump, cdi_dir);
	else if (crio != -ENOENT)
		report_unknown(findings, err.text);

	/* Beside CRI-O, a containerd is most likely Docker's. */
	int containerd = check_containerd(findings, crio == -ENOENT ? VERDICT_PROBLEM : VERDICT_WARNING,
					  cdi_dir, &err);

	if (containerd < 0 && containerd != -ENOENT)
		report_unknown(findings, err.text);
	else if (containerd < 0 && crio == -ENOENT)
		report_unknown(findings,
			       "neither containerd nor crio is on the PATH, so run this on the node itself");
}
