/* What a container runtime's version and printed config mean for CDI. */
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/text.h"
#include "plugin/cli/check.h"

#define WITHOUT_DEVICES "so pods would start without their devices"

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
		if (text_equal(disabled[i], "cri") || text_equal(disabled[i], "io.containerd.grpc.v1.cri") ||
		    text_starts_with(disabled[i], "io.containerd.cri.v1."))
			return false;
	}
	return true;
}

/* The numbers with which a word such as "v1.7.27-k3s1" or "1.6.20~ds1" begins. */
static long version_of_word(const char *word)
{
	long version = 0;

	word += *word == 'v';
	for (int part = 0; part < 3; part++) {
		size_t digits = strspn(word, "0123456789");

		if (digits == 0 || digits > 3 || (part < 2 && word[digits] != '.'))
			return 0;
		version = version * 1000 + strtol(word, NULL, 10);
		word += digits + 1;
	}
	return version;
}

long check_version_of(const char *banner)
{
	long version = 0;

	for (const char *word = banner; !version && *word && *word != '\n'; word += strcspn(word, " \n")) {
		word += strspn(word, " ");
		version = version_of_word(word);
	}
	return version;
}

static int identify(const char *runtime, const char *banner, long *ret_version, char **ret_name,
		    struct error *err)
{
	long version = check_version_of(banner);

	if (!version)
		return error_set(err, -EINVAL, "%s gave no version", runtime);
	*ret_version = version;
	*ret_name = xasprintf("%s %ld.%ld.%ld", runtime, version / 1000000, version / 1000 % 1000,
			      version % 1000);
	return 0;
}

int check_containerd_output(struct findings *findings, enum verdict if_bad, const char *config,
			    const char *banner, const char *dump, const char *cdi_dir, struct error *err)
{
	const char *enabled = setting(dump, "enable_cdi");
	AUTO_FREE char *name = NULL;
	long version = 0;
	int rc = identify("containerd", banner, &version, &name, err);
	bool is_2 = version >= RUNTIME_VERSION(2, 0, 0);

	if (rc < 0)
		return rc;
	/* 1.7.0 and 1.7.1 look for CDI devices in annotations, which the kubelet has stopped writing. */
	if (version < RUNTIME_VERSION(1, 7, 2))
		check_report(findings, if_bad, "cdi",
			     "%s takes no CDI devices from the kubelet, " WITHOUT_DEVICES
			     "; upgrade it to 1.7.2 or later",
			     name);
	else if (!serves_kubernetes(dump))
		check_report(findings, if_bad, "cdi",
			     "%s has its CRI plugin turned off; remove it from disabled_plugins in %s and "
			     "restart it",
			     name, config);
	else if (enabled ? !text_starts_with(enabled, "true") : !is_2)
		check_report(findings, if_bad, "cdi",
			     "%s has CDI off, " WITHOUT_DEVICES "; %s %s and restart it", name,
			     is_2 ? "remove enable_cdi = false from the import that has it or else from"
				  : "set enable_cdi = true under [plugins.\"io.containerd.grpc.v1.cri\"], in "
				    "the last import that has that section or else in",
			     config);
	else
		report_folder(findings, if_bad, name, dump, cdi_dir);
	return 0;
}

int check_crio_output(struct findings *findings, const char *banner, const char *dump, const char *cdi_dir,
		      struct error *err)
{
	AUTO_FREE char *name = NULL;
	long version = 0;
	int rc = identify("CRI-O", banner, &version, &name, err);

	/* It has read specs of our version since 1.25, but until 1.28 for annotations only. */
	if (rc == 0 && version < RUNTIME_VERSION(1, 28, 0))
		check_report(findings, VERDICT_PROBLEM, "cdi",
			     "%s takes no CDI devices from the kubelet, " WITHOUT_DEVICES
			     "; upgrade it to the kubelet's release",
			     name);
	else if (rc == 0)
		report_folder(findings, VERDICT_PROBLEM, name, dump, cdi_dir);
	return rc;
}

int check_cri_dockerd_output(struct findings *findings, enum verdict if_bad, const char *banner,
			     struct error *err)
{
	AUTO_FREE char *name = NULL;
	long version = 0;
	int rc = identify("cri-dockerd", banner, &version, &name, err);

	if (rc == 0 && version <= RUNTIME_VERSION(0, 4, 3))
		check_report(findings, if_bad, "cdi",
			     "%s passes no CDI devices to Docker, " WITHOUT_DEVICES
			     "; give the kubelet containerd 2 or CRI-O instead",
			     name);
	else if (rc == 0)
		check_report(findings, VERDICT_UNKNOWN, "cdi",
			     "nicdra has not run under %s; if the kubelet uses it, see that `docker info` "
			     "lists CDI spec directories and try a pod, or change to containerd 2 or CRI-O",
			     name);
	return rc;
}
