/* Whether the container runtime has CDI on. With it off, pods start without their devices and nothing fails.
 *
 * Defaults, and how imported files are merged, differ from one release of a runtime to the next. So this
 * asks the installed program for the config that it would run with, and reads only that regular output. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/file.h"
#include "base/process.h"
#include "base/text.h"
#include "plugin/cli/check.h"

#define ANSWER_WAIT 30000
#define ANSWER_MAX (4 << 20)
#define CONFIG_VARIABLE "NICDRA_CONTAINERD_CONFIG"
#define CONFIG_DEFAULT "/etc/containerd/config.toml"

struct containerd_install {
	const char *program, *config;
	const char *editable; /* where a user changes that config */
};

/* These distributions start a containerd of their own, and write its config anew at each start. */
static const struct containerd_install bundled[] = {
	{ "/var/lib/rancher/k3s/data/current/bin/containerd",
	  "/var/lib/rancher/k3s/agent/etc/containerd/config.toml",
	  "k3s's template in /var/lib/rancher/k3s/agent/etc/containerd" },
	{ "/var/lib/rancher/rke2/bin/containerd", "/var/lib/rancher/rke2/agent/etc/containerd/config.toml",
	  "RKE2's template in /var/lib/rancher/rke2/agent/etc/containerd" },
	{ "/var/lib/k0s/bin/containerd", "/etc/k0s/containerd.toml", "a file in /etc/k0s/containerd.d" },
	{ "/snap/microk8s/current/bin/containerd", "/var/snap/microk8s/current/args/containerd.toml",
	  "/var/snap/microk8s/current/args/containerd-template.toml" },
};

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

static int ask_version(const char *program, char **ret, struct error *err)
{
	return ask((const char *[]){ program, "--version", NULL }, ret, err);
}

static int ask_config(const struct containerd_install *install, long version, char **ret, struct error *err)
{
	/* 2.0's dump leaves out what a config of version 2 sets. "migrate" too only prints. */
	const char *verb = version >= RUNTIME_VERSION(2, 0, 0) ? "migrate" : "dump";

	if (!file_exists(install->config) && errno == ENOENT)
		return ask((const char *[]){ install->program, "config", "default", NULL }, ret, err);
	return ask((const char *[]){ install->program, "--config", install->config, "config", verb, NULL },
		   ret, err);
}

static int check_containerd(struct findings *findings, enum verdict if_bad,
			    const struct containerd_install *install, const char *cdi_dir, struct error *err)
{
	AUTO_FREE char *banner = NULL;
	AUTO_FREE char *dump = NULL;
	int rc = ask_version(install->program, &banner, err);

	rc = rc ?: ask_config(install, check_version_of(banner), &dump, err);
	return rc ?: check_containerd_output(findings, if_bad, install->editable, banner, dump, cdi_dir, err);
}

static int check_containerd_on_path(struct findings *findings, enum verdict if_bad, const char *cdi_dir,
				    struct error *err)
{
	const char *chosen = getenv(CONFIG_VARIABLE), *config = chosen ?: CONFIG_DEFAULT;
	const struct containerd_install install = { "containerd", config, config };

	if (chosen && !file_exists(chosen))
		return error_set(err, -EINVAL, CONFIG_VARIABLE " names %s, which is not there", chosen);
	return check_containerd(findings, if_bad, &install, cdi_dir, err);
}

/* -ENOENT: no distribution has written a config, as none does that was told to use another runtime. */
static int check_bundled(struct findings *findings, const char *cdi_dir, struct error *err)
{
	for (const struct containerd_install *each = bundled; each < bundled + ARRAY_SIZE(bundled); each++) {
		bool configured = file_exists(each->config);

		if (!configured && errno == EACCES)
			return error_set(err, -EACCES, "%s is closed to this user, so run this as root",
					 each->config);
		if (!configured)
			continue;

		int rc = check_containerd(findings, VERDICT_PROBLEM, each, cdi_dir, err);
		if (rc != -ENOENT)
			return rc;
		return error_set(err, -EINVAL,
				 "there is %s, but %s cannot be run; as root, put the kubelet's containerd "
				 "on the PATH and name its config in " CONFIG_VARIABLE,
				 each->config, each->program);
	}
	return -ENOENT;
}

static int check_crio(struct findings *findings, const char *cdi_dir, struct error *err)
{
	AUTO_FREE char *banner = NULL;
	AUTO_FREE char *dump = NULL;
	int rc = ask_version("crio", &banner, err);

	rc = rc ?: ask((const char *[]){ "crio", "config", NULL }, &dump, err);
	return rc ?: check_crio_output(findings, banner, dump, cdi_dir, err);
}

static void report_unknown(struct findings *findings, const char *why)
{
	check_report(findings, VERDICT_UNKNOWN, "cdi",
		     "cannot tell whether the runtime has CDI on: %s. containerd 1.7 needs enable_cdi = "
		     "true; containerd 2 and CRI-O have it on by default",
		     why);
}

/* Whether a check's result says that its runtime is there. One that failed becomes a finding. */
static bool found(struct findings *findings, int rc, const struct error *err)
{
	if (rc < 0 && rc != -ENOENT)
		report_unknown(findings, err->text);
	return rc != -ENOENT;
}

static bool any_is_ok(const struct findings *findings, size_t from)
{
	for (size_t i = from; i < findings->count; i++) {
		if (findings->items[i].verdict == VERDICT_OK)
			return true;
	}
	return false;
}

/* Which runtime the kubelet uses is a guess, so only the likeliest can be a problem. */
void check_runtime(struct findings *findings, const char *cdi_dir)
{
	size_t first = findings->count;
	AUTO_FREE char *banner = NULL;
	struct error err;

	if (!getenv(CONFIG_VARIABLE) && found(findings, check_bundled(findings, cdi_dir, &err), &err))
		return;

	bool crio = found(findings, check_crio(findings, cdi_dir, &err), &err);
	bool docker = found(findings, ask_version("cri-dockerd", &banner, &err), &err);
	/* Beside either of those, a containerd is most likely Docker's. */
	enum verdict if_bad = crio || docker ? VERDICT_WARNING : VERDICT_PROBLEM;

	if (!found(findings, check_containerd_on_path(findings, if_bad, cdi_dir, &err), &err) && !crio &&
	    !docker)
		report_unknown(findings,
			       "neither containerd nor crio is on the PATH, so run this on the node itself");
	if_bad = crio || any_is_ok(findings, first) ? VERDICT_WARNING : VERDICT_PROBLEM;
	if (banner && check_cri_dockerd_output(findings, if_bad, banner, &err) < 0)
		report_unknown(findings, err.text);
}
