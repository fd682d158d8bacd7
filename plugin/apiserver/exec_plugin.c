#include "plugin/apiserver/exec_plugin.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/json.h"
#include "base/process.h"
#include "base/text.h"
#include "plugin/config/yaml.h"

#define GROUP "client.authentication.k8s.io"

struct exec_plugin {
	json_t *exec;
	json_t *cluster; /* NULL without provideClusterInfo */
};

static int check_arguments(const json_t *exec, struct error *err)
{
	const json_t *args = json_at(exec, "args"), *env = json_at(exec, "env");

	if ((args && !json_is_array(args)) || (env && !json_is_array(env)))
		return error_set(err, -EINVAL, "exec.args and exec.env must be lists");
	for (size_t i = 0; i < json_array_size(args); i++) {
		if (!json_is_string(json_array_get(args, i)))
			return error_set(err, -EINVAL, "exec.args[%zu] is not a string; put it in quotes", i);
	}
	for (size_t i = 0; i < json_array_size(env); i++) {
		const char *name = json_text_at(json_array_get(env, i), "name");
		const json_t *value = json_at(json_array_get(env, i), "value");

		if (!name || !*name || strchr(name, '=') || (value && !json_is_string(value)))
			return error_set(err, -EINVAL, "exec.env[%zu] needs a name and a value, both strings",
					 i);
	}
	return 0;
}

static int check_entry(const json_t *exec, struct error *err)
{
	const char *version = json_text_at(exec, "apiVersion"), *mode = json_text_at(exec, "interactiveMode");
	bool beta = text_equal(version, GROUP "/v1beta1");

	if (!json_string_length(json_at(exec, "command")))
		return error_set(err, -EINVAL, "exec has no command");
	if (!beta && !text_equal(version, GROUP "/v1"))
		return error_set(err, -EINVAL, "exec.apiVersion must be " GROUP "/v1 or v1beta1");
	if (!(beta && (!mode || !*mode)) && !text_equal(mode, "Never") && !text_equal(mode, "IfAvailable") &&
	    !text_equal(mode, "Always"))
		return error_set(err, -EINVAL, "exec.interactiveMode must be Never, IfAvailable or Always");
	return check_arguments(exec, err);
}

static json_t *cluster_info(const json_t *cluster)
{
	static const char *const told[] = { "server", "tls-server-name", "insecure-skip-tls-verify",
					    "proxy-url", "disable-compression" };
	const json_t *extensions = json_at(cluster, "extensions");
	json_t *info = json_object();

	for (size_t i = 0; i < ARRAY_SIZE(told); i++) {
		if (json_at(cluster, told[i]))
			json_object_set(info, told[i], json_at(cluster, told[i]));
	}
	for (size_t i = 0; i < json_array_size(extensions); i++) {
		const json_t *item = json_array_get(extensions, i);

		if (text_equal(json_text_at(item, "name"), GROUP "/exec") && json_at(item, "extension"))
			json_object_set(info, "config", json_at(item, "extension"));
	}
	return info;
}

int exec_plugin_read(const json_t *exec, const json_t *cluster, struct exec_plugin **ret, struct error *err)
{
	int rc = check_entry(exec, err);

	if (rc < 0)
		return rc;
	*ret = xcalloc(1, sizeof(**ret));
	(*ret)->exec = json_deep_copy(exec);
	(*ret)->cluster = json_true_at(exec, "provideClusterInfo") ? cluster_info(cluster) : NULL;
	return 0;
}

void exec_plugin_free(struct exec_plugin *plugin)
{
	if (!plugin)
		return;
	json_decref(plugin->exec);
	json_decref(plugin->cluster);
	free(plugin);
}

static int add_authority(json_t *cluster, const struct pem *authority, struct error *err)
{
	AUTO_FREE char *text = NULL;
	int rc = pem_read(authority, &text, err);

	if (rc < 0 || !text)
		return rc;

	AUTO_FREE char *encoded = xcalloc(strlen(text) / 3 + 2, 4);
	EVP_EncodeBlock((unsigned char *)encoded, (unsigned char *)text, (int)strlen(text));
	json_set_text(cluster, "certificate-authority-data", encoded);
	return 0;
}

/* Takes the entry, "NAME=value", in place of any of that name. */
static void set_variable(char ***environment, size_t *count, char *entry)
{
	size_t length = strcspn(entry, "=") + 1, at = 0;

	while (at < *count && strncmp((*environment)[at], entry, length) != 0)
		at++;
	if (at == *count)
		(void)APPEND(*environment, *count);
	free((*environment)[at]);
	(*environment)[at] = entry;
}

/* The caller frees it with names_free(). */
static char **environment_for(const struct exec_plugin *plugin, bool interactive)
{
	json_auto_t *request = json_pack("{s:s, s:O, s:{s:O*, s:b}}", "kind", "ExecCredential", "apiVersion",
					 json_at(plugin->exec, "apiVersion"), "spec", "cluster",
					 plugin->cluster, "interactive", interactive);
	AUTO_FREE char *info = json_dumps(request, JSON_COMPACT);
	const json_t *env = json_at(plugin->exec, "env");
	char **environment = NULL;
	size_t count = 0;

	for (char **entry = environ; *entry; entry++)
		set_variable(&environment, &count, xstrdup(*entry));
	for (size_t i = 0; i < json_array_size(env); i++) {
		const json_t *item = json_array_get(env, i);

		set_variable(
			&environment, &count,
			xasprintf("%s=%s", json_text_at(item, "name"), json_text_at(item, "value") ?: ""));
	}
	set_variable(&environment, &count, xasprintf("KUBERNETES_EXEC_INFO=%s", info));
	(void)APPEND(environment, count);
	return environment;
}

/* The plugin talks to the person on standard error, and listens only if it is interactive. */
static int start(const struct exec_plugin *plugin, int output, pid_t *ret, struct error *err)
{
	const char *mode = json_text_at(plugin->exec, "interactiveMode");
	const char *hint = json_text_at(plugin->exec, "installHint");
	const json_t *args = json_at(plugin->exec, "args");
	bool interactive = !text_equal(mode, "Never") && isatty(STDIN_FILENO);
	AUTO(drop_names) char **environment = environment_for(plugin, interactive);
	AUTO_FREE const char **argv = xcalloc(json_array_size(args) + 2, sizeof(*argv));

	if (text_equal(mode, "Always") && !interactive)
		return error_set(err, -ENOTTY,
				 "its interactiveMode is Always, but standard input is no terminal");
	argv[0] = json_text_at(plugin->exec, "command");
	for (size_t i = 0; i < json_array_size(args); i++)
		argv[i + 1] = json_string_value(json_array_get(args, i));

	*ret = process_start_with(argv, environment, interactive ? STDIN_FILENO : PROCESS_DISCARD, output,
				  STDERR_FILENO);
	if (*ret == -ENOENT && hint && *hint) {
		AUTO_FREE char *line = text_trim(xstrdup(hint));

		for (char *end = line; (end = strchr(end, '\n'));)
			*end = ' ';
		return error_set(err, -ENOENT, "it is not installed: %.500s", line);
	}
	return *ret < 0 ? error_sys(err, *ret, "start it") : 0;
}

static int capture(const struct exec_plugin *plugin, char **ret, size_t *ret_size, struct error *err)
{
	int ends[2];
	pid_t pid = 0;

	if (pipe2(ends, O_CLOEXEC) < 0)
		return error_sys(err, -errno, "make a pipe");

	AUTO_FD int from = ends[0];
	int rc = start(plugin, ends[1], &pid, err);
	close(ends[1]);
	if (rc < 0)
		return rc;
	rc = file_read_fd(from, "its output", YAML_MAX_BYTES, ret, ret_size, err);

	int status = process_wait(pid, rc < 0 ? 0 : NEVER);
	if (rc < 0 || status == 0)
		return rc;
	if (status < 0)
		return error_sys(err, status, "wait for it");
	return WIFEXITED(status)
		       ? error_set(err, -EACCES, "it failed with exit status %d", WEXITSTATUS(status))
		       : error_set(err, -EACCES, "it was ended by signal %d", WTERMSIG(status));
}

/* RFC 3339: plugins write fractions of a second, and their own time zone. */
static bool parse_time(const char *text, time_t *ret)
{
	struct tm parts = { 0 };
	const char *rest = text ? strptime(text, "%Y-%m-%dT%H:%M:%S", &parts) : NULL;

	if (rest && *rest == '.')
		rest += 1 + strspn(rest + 1, "0123456789");
	rest = rest ? strptime(rest, "%z", &parts) : NULL;
	if (!rest || *rest)
		return false;

	long offset = parts.tm_gmtoff;
	*ret = timegm(&parts) - offset;
	return true;
}

static char *copy_of(const json_t *status, const char *key)
{
	return json_string_length(json_at(status, key)) ? xstrdup(json_text_at(status, key)) : NULL;
}

int exec_plugin_take_output(const char *text, size_t size, struct credentials *credentials, struct error *err)
{
	const char *version = json_text_at(credentials->plugin->exec, "apiVersion");
	json_auto_t *reply = json_loadb(text, size, 0, NULL);
	time_t expiry = PLUGIN_NEVER_EXPIRES;

	if (!reply)
		yaml_parse("its output", text, size, &reply, NULL, err); /* The next error says more. */
	if (!text_equal(json_text_at(reply, "kind"), "ExecCredential"))
		return error_set(err, -EPROTO, "what it printed is not an ExecCredential");
	if (!text_equal(json_text_at(reply, "apiVersion"), version))
		return error_set(err, -EPROTO, "its answer is not in %s, which the kubeconfig names",
				 version);

	const json_t *status = json_at(reply, "status"), *until = json_at(status, "expirationTimestamp");
	if (until && !parse_time(json_string_value(until), &expiry))
		return error_set(err, -EPROTO, "its expirationTimestamp is not a time");

	AUTO(credentials_clear)
	struct credentials fresh = {
		.token = copy_of(status, "token"),
		.certificate.data = copy_of(status, "clientCertificateData"),
		.key.data = copy_of(status, "clientKeyData"),
	};
	if (!fresh.token && !fresh.certificate.data && !fresh.key.data)
		return error_set(err, -EPROTO, "it gave neither a token nor a client certificate");

	int rc = credentials_check(&fresh, err);
	if (rc < 0)
		return rc;
	free(credentials->token);
	free(credentials->certificate.data);
	free(credentials->key.data);
	credentials->token = TAKE(fresh.token);
	credentials->certificate.data = TAKE(fresh.certificate.data);
	credentials->key.data = TAKE(fresh.key.data);
	credentials->plugin_expiry = expiry;
	return 0;
}

int exec_plugin_run(struct credentials *credentials, struct error *err)
{
	const struct exec_plugin *plugin = credentials->plugin;
	AUTO_FREE char *output = NULL;
	size_t size = 0;
	int rc = plugin->cluster ? add_authority(plugin->cluster, &credentials->authority, err) : 0;

	rc = rc ?: capture(plugin, &output, &size, err);
	rc = rc ?: exec_plugin_take_output(output, size, credentials, err);
	if (rc < 0)
		return error_wrap(err, -EACCES, "the credential plugin %.200s",
				  json_text_at(plugin->exec, "command"));
	return 0;
}
