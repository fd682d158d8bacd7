#include "plugin/apiserver/credentials.h"

#include <ctype.h>
#include <curl/curl.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/text.h"
#include "plugin/apiserver/exec_plugin.h"
#include "plugin/apiserver/proxy.h"

#define SERVICE_ACCOUNT "/var/run/secrets/kubernetes.io/serviceaccount"
#define TOKEN_LIMIT (64 * 1024)
#define PEM_LIMIT (1024 * 1024)

DEFINE_DROP(url, CURLU, curl_url_cleanup)
DEFINE_DROP(bio, BIO, BIO_free)
DEFINE_DROP(certificate, X509, X509_free)
DEFINE_DROP(key, EVP_PKEY, EVP_PKEY_free)

/* It goes into a header, where a line break would start another. */
static bool is_token(const char *text)
{
	for (const char *c = text; *c; c++) {
		if (!isgraph((unsigned char)*c))
			return false;
	}
	return *text && strlen(text) <= TOKEN_LIMIT;
}

int token_read(const char *path, char **ret, struct error *err)
{
	AUTO_FREE char *token = NULL;
	int rc = file_read(path, TOKEN_LIMIT, &token, NULL, err);

	if (rc < 0)
		return rc;
	if (!is_token(text_trim(token)))
		return error_set(err, -EINVAL, "%s does not hold a token, which is one word on one line",
				 path);
	*ret = TAKE(token);
	return 0;
}

int pem_read(const struct pem *pem, char **ret, struct error *err)
{
	if (pem->path)
		return file_read(pem->path, PEM_LIMIT, ret, NULL, err);
	*ret = xstrdup(pem->data);
	return 0;
}

static int pem_open(const struct pem *pem, BIO **ret, struct error *err)
{
	AUTO_FREE char *text = NULL;
	int rc = pem_read(pem, &text, err);

	if (rc < 0)
		return rc;
	*ret = BIO_new(BIO_s_mem());
	BIO_puts(*ret, text);
	return 0;
}

/* *ret stays NULL if there is none. */
static int read_certificate(const struct pem *pem, const char *what, X509 **ret, struct error *err)
{
	AUTO(drop_bio) BIO *bio = NULL;

	if (!pem->path && !pem->data)
		return 0;

	int rc = pem_open(pem, &bio, err);
	if (rc < 0)
		return error_wrap(err, rc, "%s", what);
	*ret = PEM_read_bio_X509(bio, NULL, NULL, "");
	return *ret ? 0 : error_set(err, -EINVAL, "%s is not a PEM certificate", what);
}

static int check_certificates(const struct credentials *credentials, struct error *err)
{
	AUTO(drop_certificate) X509 *authority = NULL;
	AUTO(drop_certificate) X509 *certificate = NULL;
	AUTO(drop_bio) BIO *bio = NULL;
	bool has_key = credentials->key.path || credentials->key.data;
	int rc = read_certificate(&credentials->authority, "certificate-authority", &authority, err);

	rc = rc ?: read_certificate(&credentials->certificate, "client-certificate", &certificate, err);
	if (rc < 0)
		return rc;
	if (authority && credentials->insecure)
		return error_set(err, -EINVAL,
				 "insecure-skip-tls-verify contradicts certificate-authority; remove one");
	if (has_key != (certificate != NULL))
		return error_set(err, -EINVAL, "client-certificate and client-key go together; give both");
	if (!has_key)
		return 0;

	rc = pem_open(&credentials->key, &bio, err);
	if (rc < 0)
		return error_wrap(err, rc, "client-key");

	/* The empty passphrase keeps OpenSSL from asking for one on the terminal. */
	AUTO(drop_key) EVP_PKEY *key = PEM_read_bio_PrivateKey(bio, NULL, NULL, "");
	if (!key)
		return error_set(err, -EINVAL, "client-key is not a PEM private key without a passphrase");
	if (!X509_check_private_key(certificate, key))
		return error_set(err, -EINVAL, "client-key does not belong to client-certificate");
	return 0;
}

static bool url_has(CURLU *url, CURLUPart part)
{
	char *text = NULL;
	bool found = curl_url_get(url, part, &text, 0) == CURLUE_OK;

	curl_free(text);
	return found;
}

static int complete_server(struct credentials *credentials, struct error *err)
{
	AUTO(drop_url) CURLU *url = curl_url();
	AUTO_FREE char *given = credentials->server;
	char *server = xasprintf("%s%s", strstr(given, "://") ? "" : "https://", given);

	credentials->server = server;
	while (text_ends_with(server, "/"))
		server[strlen(server) - 1] = '\0';
	if (!(text_starts_with(server, "https://") || text_starts_with(server, "http://")) ||
	    curl_url_set(url, CURLUPART_URL, server, 0) != CURLUE_OK || url_has(url, CURLUPART_USER) ||
	    strpbrk(server, "?#"))
		return error_set(err, -EINVAL, "server is not a URL of the form https://host:port");
	if (credentials->tls_server_name &&
	    curl_url_set(url, CURLUPART_HOST, credentials->tls_server_name, 0) != CURLUE_OK)
		return error_set(err, -EINVAL, "tls-server-name is not a host's name");
	return 0;
}

int credentials_complete(struct credentials *credentials, struct error *err)
{
	int rc = complete_server(credentials, err);

	if (rc < 0)
		return rc;
	if (credentials->proxy && proxy_check(credentials->proxy, err) < 0)
		return error_wrap(err, -EINVAL, "proxy-url");
	if (credentials->token_file) {
		free(TAKE(credentials->token));
		rc = token_read(credentials->token_file, &credentials->token, err);
		if (rc < 0)
			return rc;
	}
	return credentials_check(credentials, err);
}

int credentials_check(struct credentials *credentials, struct error *err)
{
	if (credentials->token && !is_token(text_trim(credentials->token)))
		return error_set(err, -EINVAL, "token must be one word on one line");

	int rc = check_certificates(credentials, err);
	ERR_clear_error();
	return rc;
}

int credentials_in_cluster(struct credentials *credentials, struct error *err)
{
	const char *host = getenv("KUBERNETES_SERVICE_HOST"), *port = getenv("KUBERNETES_SERVICE_PORT");

	if (!host || !*host || !port || !*port)
		return error_set(err, -EINVAL,
				 "no API server is known: this is not a pod (KUBERNETES_SERVICE_HOST and "
				 "KUBERNETES_SERVICE_PORT are not set), so give --kubeconfig");

	credentials->server = strchr(host, ':') ? xasprintf("https://[%s]:%s", host, port)
						: xasprintf("https://%s:%s", host, port);
	credentials->token_file = xstrdup(SERVICE_ACCOUNT "/token");
	credentials->authority.path = xstrdup(SERVICE_ACCOUNT "/ca.crt");

	int rc = credentials_complete(credentials, err);
	if (rc < 0)
		return error_wrap(err, rc, "the pod's service account (is automountServiceAccountToken on?)");
	return 0;
}

static int from_pod(struct credentials *credentials, struct error *err)
{
	int rc = credentials_in_cluster(credentials, err);

	if (rc == 0 && file_exists(SERVICE_ACCOUNT "/namespace"))
		rc = token_read(SERVICE_ACCOUNT "/namespace", &credentials->namespace, err);
	return rc;
}

static const char *variable(const char *name)
{
	const char *value = getenv(name);

	return value && *value ? value : NULL;
}

static int choose_proxy(struct credentials *credentials, struct error *err)
{
	if (!credentials->proxy) {
		credentials->proxy = xstrdup(proxy_from_environment(credentials->server));
		if (credentials->proxy && proxy_check(credentials->proxy, err) < 0)
			return error_wrap(err, -EINVAL, "HTTPS_PROXY or HTTP_PROXY");
	}
	/* The server's name may be known only behind the proxy. */
	if (credentials->proxy && text_starts_with(credentials->proxy, "socks5://")) {
		AUTO_FREE char *given = credentials->proxy;

		credentials->proxy = xasprintf("socks5h%s", given + strlen("socks5"));
	}
	return 0;
}

int credentials_of_person(const char *paths, struct credentials *credentials, struct error *err)
{
	AUTO_FREE char *usual = variable("HOME") ? xasprintf("%s/.kube/config", variable("HOME")) : NULL;
	int rc;

	credentials->of_person = true;
	if (paths && *paths)
		rc = credentials_from_kubeconfig(paths, credentials, err);
	else if (usual && file_exists(usual))
		rc = credentials_from_kubeconfig(usual, credentials, err);
	else if (variable("KUBERNETES_SERVICE_HOST") && !credentials->context)
		rc = from_pod(credentials, err);
	else
		rc = error_set(err, -ENOENT,
			       "no cluster is known: there is no ~/.kube/config, so set KUBECONFIG or give "
			       "--kubeconfig");
	if (rc < 0)
		return rc;
	if (credentials->namespace && !text_is_dns_label(credentials->namespace))
		return error_set(err, -EINVAL, "the context's namespace \"%.100s\" is not a namespace's name",
				 credentials->namespace);
	rc = choose_proxy(credentials, err);
	return rc == 0 && credentials->plugin ? exec_plugin_run(credentials, err) : rc;
}

static void pem_clear(struct pem *pem)
{
	free(pem->path);
	free(pem->data);
}

void credentials_clear(struct credentials *credentials)
{
	free(credentials->server);
	free(credentials->tls_server_name);
	free(credentials->proxy);
	pem_clear(&credentials->authority);
	pem_clear(&credentials->certificate);
	pem_clear(&credentials->key);
	free(credentials->token);
	free(credentials->token_file);
	free(credentials->namespace);
	exec_plugin_free(credentials->plugin);
	*credentials = (struct credentials){ 0 };
}
