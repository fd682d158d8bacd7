/* The kubeconfig format. */
#include <openssl/evp.h>
#include <string.h>
#include <unistd.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/apiserver/exec_plugin.h"
#include "plugin/config/yaml.h"

/* Each is a list, named in the plural, of {"name": ..., "<kind>": {...}}. */
static const char *const kinds[] = { "context", "cluster", "user" };

static const char *const path_fields[] = { "certificate-authority", "client-certificate", "client-key",
					   "tokenFile" };

/* Ignoring one of these would make nicdra act as somebody other than the file means. */
static const char *const refused_fields[] = { "auth-provider", "username",  "password",     "as",
					      "as-uid",        "as-groups", "as-user-extra" };

/* NULL if the field is missing or empty. A name such as 2024 is a number to YAML. */
static char *text_field(const json_t *object, const char *key)
{
	const json_t *value = json_at(object, key);

	if (json_is_integer(value))
		return json_dumps(value, JSON_ENCODE_ANY);
	return json_string_length(value) ? xstrdup(json_string_value(value)) : NULL;
}

static void start_at_folder(json_t *object, const char *key, const char *file)
{
	AUTO_FREE char *path = text_field(object, key);
	const char *slash = strrchr(file, '/');

	if (slash && path && *path != '/') {
		AUTO_FREE char *full = xasprintf("%.*s/%s", (int)(slash - file), file, path);

		json_object_set_new(object, key, json_string_nocheck(full));
	}
}

static json_t *with_full_paths(const json_t *entry, const char *file)
{
	json_t *copy = json_is_object(entry) ? json_deep_copy(entry) : json_object();

	for (size_t i = 0; i < ARRAY_SIZE(path_fields); i++)
		start_at_folder(copy, path_fields[i], file);
	/* A command without a slash is looked for in the PATH. */
	if (strchr(json_text_at(copy, "exec.command") ?: "", '/'))
		start_at_folder(json_at(copy, "exec"), "command", file);
	return copy;
}

static int merge_kind(json_t *merged, const json_t *document, const char *kind, const char *path,
		      struct error *err)
{
	AUTO_FREE char *plural = xasprintf("%ss", kind);
	json_t *known = json_ensure_object(merged, kind), *list = json_at(document, plural), *item;
	size_t i;

	if (list && !json_is_array(list))
		return error_set(err, -EINVAL, "%s must be a list", plural);
	json_array_foreach(list, i, item) {
		AUTO_FREE char *name = text_field(item, "name");

		if (!name)
			return error_set(err, -EINVAL, "%s[%zu] has no name", plural, i);
		if (!json_object_get(known, name))
			json_object_set_new(known, name, with_full_paths(json_at(item, kind), path));
	}
	return 0;
}

int kubeconfig_merge(json_t *merged, const json_t *document, const char *path, struct error *err)
{
	AUTO_FREE char *current = text_field(document, "current-context");

	if (!json_is_object(document) && !json_is_null(document))
		return error_set(err, -EINVAL, "expected a mapping with clusters, contexts and users");
	if (!json_at(merged, "current-context"))
		json_set_text(merged, "current-context", current);

	int rc = 0;
	for (size_t i = 0; rc == 0 && i < ARRAY_SIZE(kinds); i++)
		rc = merge_kind(merged, document, kinds[i], path, err);
	return rc;
}

/* Follows the name under key to its entry. */
static int look_up(const json_t *merged, const char *kind, const json_t *from, const char *key,
		   const json_t **ret, struct error *err)
{
	AUTO_FREE char *name = text_field(from, key);

	if (!name)
		return error_set(err, -EINVAL, "no %s is set; see kubectl config --help", key);
	*ret = json_object_get(json_at(merged, kind), name);
	return *ret ? 0 : error_set(err, -EINVAL, "%ss has no entry named \"%.100s\"", kind, name);
}

/* Lines may be folded. Returns NULL if the text is not base64. */
static char *base64_decode(const char *text)
{
	int length = (int)strlen(text), body = 0, tail = 0;
	AUTO_FREE unsigned char *data = xcalloc(length + 1, 1);
	EVP_ENCODE_CTX *state = EVP_ENCODE_CTX_new();

	EVP_DecodeInit(state);
	bool valid = EVP_DecodeUpdate(state, data, &body, (const unsigned char *)text, length) >= 0 &&
		     EVP_DecodeFinal(state, data + body, &tail) >= 0 && body + tail > 0;
	EVP_ENCODE_CTX_free(state);
	return valid ? (char *)TAKE(data) : NULL;
}

static int read_pem(const json_t *entry, const char *key, struct pem *pem, struct error *err)
{
	AUTO_FREE char *data_key = xasprintf("%s-data", key);
	AUTO_FREE char *encoded = text_field(entry, data_key);

	if (!encoded) {
		pem->path = text_field(entry, key);
		return 0;
	}
	pem->data = base64_decode(encoded);
	if (!pem->data || !strstr(pem->data, "-----BEGIN"))
		return error_set(err, -EINVAL,
				 "%s is not PEM in base64 (kubectl config view prints it only with --raw)",
				 data_key);
	return 0;
}

static int read_cluster(const json_t *cluster, struct credentials *credentials, struct error *err)
{
	const json_t *insecure = json_at(cluster, "insecure-skip-tls-verify");

	credentials->server = text_field(cluster, "server");
	credentials->tls_server_name = text_field(cluster, "tls-server-name");
	credentials->proxy = text_field(cluster, "proxy-url");
	credentials->insecure = json_is_true(insecure);
	if (!credentials->server)
		return error_set(err, -EINVAL, "the cluster has no server");
	if (insecure && !json_is_boolean(insecure))
		return error_set(err, -EINVAL, "insecure-skip-tls-verify must be true or false");
	return read_pem(cluster, "certificate-authority", &credentials->authority, err);
}

static int read_user(const json_t *user, struct credentials *credentials, struct error *err)
{
	/* kubectl renews this provider's token, and writes it into the file. */
	const json_t *oidc =
		credentials->of_person && text_equal(json_text_at(user, "auth-provider.name"), "oidc")
			? json_at(user, "auth-provider")
			: NULL;

	for (size_t i = 0; i < ARRAY_SIZE(refused_fields); i++) {
		const json_t *value = json_at(user, refused_fields[i]);

		if (value == oidc)
			continue;
		if (json_string_length(value) || json_array_size(value) || json_object_size(value))
			return error_set(err, -EINVAL,
					 "the user's \"%s\" is not supported; use %stoken, tokenFile or "
					 "client-certificate",
					 refused_fields[i], credentials->of_person ? "exec, " : "");
	}
	credentials->token = text_field(user, "token") ?: text_field(oidc, "config.id-token");
	credentials->token_file = text_field(user, "tokenFile");
	if (oidc && !credentials->token)
		return error_set(
			err, -EINVAL,
			"the user's auth-provider has no id-token yet; run any kubectl command first");

	int rc = read_pem(user, "client-certificate", &credentials->certificate, err);
	return rc < 0 ? rc : read_pem(user, "client-key", &credentials->key, err);
}

static int read_plugin(const json_t *exec, const json_t *cluster, struct credentials *credentials,
		       struct error *err)
{
	if (!json_object_size(exec) && !json_array_size(exec) && !json_string_length(exec))
		return 0;
	if (!credentials->of_person)
		return error_set(
			err, -EINVAL,
			"the user's \"exec\" is not supported by the commands that run on a node; use "
			"token, tokenFile or client-certificate");
	/* As for kubectl, credentials that are written down come first. */
	if (credentials->token || credentials->token_file || credentials->certificate.path ||
	    credentials->certificate.data)
		return 0;
	return exec_plugin_read(exec, cluster, &credentials->plugin, err);
}

int kubeconfig_resolve(const json_t *merged, struct credentials *credentials, struct error *err)
{
	const json_t *context = NULL, *cluster = NULL, *user = NULL;
	json_auto_t *chosen = json_object();

	json_set_text(chosen, "current-context",
		      credentials->context ?: json_text_at(merged, "current-context"));

	int rc = look_up(merged, "context", chosen, "current-context", &context, err);
	AUTO_FREE char *user_name = text_field(context, "user");

	rc = rc ?: look_up(merged, "cluster", context, "cluster", &cluster, err);
	if (rc == 0 && user_name)
		rc = look_up(merged, "user", context, "user", &user, err);
	rc = rc ?: read_cluster(cluster, credentials, err);
	rc = rc ?: read_user(user, credentials, err);
	credentials->namespace = text_field(context, "namespace");
	return rc ?: read_plugin(json_at(user, "exec"), cluster, credentials, err);
}

static int merge_file(json_t *merged, const char *path, struct error *err)
{
	json_auto_t *document = NULL;
	int rc = yaml_read_file(path, &document, err);

	if (rc < 0)
		return error_wrap(err, rc, "kubeconfig");
	rc = kubeconfig_merge(merged, document, path, err);
	return rc < 0 ? error_wrap(err, rc, "kubeconfig %s", path) : 0;
}

int credentials_from_kubeconfig(const char *paths, struct credentials *credentials, struct error *err)
{
	json_auto_t *merged = json_object();
	AUTO_FREE char *copy = xstrdup(paths);
	/* One file may have a colon in its name. */
	const char *separator = file_exists(paths) ? "" : ":";
	int rc = 0;

	for (char *rest = copy; rc == 0 && rest;) {
		const char *path = strsep(&rest, separator);

		if (access(path, F_OK) == 0 || errno != ENOENT)
			rc = merge_file(merged, path, err);
	}
	if (rc < 0)
		return rc;
	if (json_object_size(merged) == 0)
		return error_sys(err, -ENOENT, "kubeconfig %s", paths);

	rc = kubeconfig_resolve(merged, credentials, err);
	rc = rc ?: credentials_complete(credentials, err);
	return rc < 0 ? error_wrap(err, rc, "kubeconfig %s", paths) : 0;
}
