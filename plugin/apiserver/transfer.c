#include "plugin/apiserver/transfer.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "base/thread.h"
#include "plugin/apiserver/exec_plugin.h"
#include "plugin/apiserver/stream.h"

/* Several times what the slices of 10,240 devices take. */
#define REPLY_LIMIT (64 * 1024 * 1024)
#define TOKEN_RELOAD_MS 60000
#define RETRY_AFTER_LIMIT_S 300

#define ACCEPT_METADATA(kind) "Accept: application/json;as=" kind ";g=meta.k8s.io;v=v1,application/json"

void endpoint_init(struct endpoint *endpoint)
{
	const struct credentials *credentials = &endpoint->credentials;
	char *host = NULL, *renamed = NULL;

	pthread_mutex_init(&endpoint->token_mutex, NULL);
	endpoint->token_expiry = clock_now() + TOKEN_RELOAD_MS;

	/* libcurl checks the certificate against the URL, so the name goes there and the host goes aside. */
	CURLU *url = curl_url();
	if (credentials->tls_server_name && !curl_url_set(url, CURLUPART_URL, credentials->server, 0) &&
	    !curl_url_get(url, CURLUPART_HOST, &host, 0) &&
	    !curl_url_set(url, CURLUPART_HOST, credentials->tls_server_name, 0) &&
	    !curl_url_get(url, CURLUPART_URL, &renamed, 0)) {
		AUTO_FREE char *rule = xasprintf("::%s:", host);

		endpoint->connect_to = curl_slist_append(NULL, rule);
	}
	endpoint->base_url = xstrdup(renamed ? renamed : credentials->server);
	if (text_ends_with(endpoint->base_url, "/"))
		*strrchr(endpoint->base_url, '/') = '\0';
	curl_free(host);
	curl_free(renamed);
	curl_url_cleanup(url);
}

void endpoint_clear(struct endpoint *endpoint)
{
	credentials_clear(&endpoint->credentials);
	free(endpoint->base_url);
	curl_slist_free_all(endpoint->connect_to);
}

/* The header, or NULL. As with kubectl, a token is never sent without TLS. */
static char *authorization(struct endpoint *endpoint)
{
	struct credentials *credentials = &endpoint->credentials;
	WITH_MUTEX(&endpoint->token_mutex);

	if (credentials->token_file && clock_now() >= endpoint->token_expiry) {
		struct error err;
		char *token;

		endpoint->token_expiry = clock_now() + TOKEN_RELOAD_MS;
		if (token_read(credentials->token_file, &token, &err) == 0) {
			free(credentials->token);
			credentials->token = token;
		} else {
			log_debug("keeping the last token: %s", err.text);
		}
	}
	if (!credentials->token || !text_starts_with(credentials->server, "https://"))
		return NULL;
	return xasprintf("Authorization: Bearer %s", credentials->token);
}

static void expire_token(struct endpoint *endpoint)
{
	WITH_MUTEX(&endpoint->token_mutex);
	endpoint->token_expiry = 0;
	endpoint->credentials.plugin_expiry = 0;
}

int endpoint_log_in(struct endpoint *endpoint, struct error *err)
{
	struct credentials *credentials = &endpoint->credentials;
	WITH_MUTEX(&endpoint->token_mutex);

	if (!credentials->plugin || time(NULL) < credentials->plugin_expiry)
		return 0;
	return exec_plugin_run(credentials, err);
}

static size_t on_data(char *data, size_t one, size_t size, void *context)
{
	struct transfer *transfer = context;

	size *= one;
	transfer->last_heard = clock_now();
	transfer->too_big = size > REPLY_LIMIT - transfer->size;
	if (transfer->too_big)
		return 0;
	if (transfer->size + size >= transfer->capacity) {
		transfer->capacity = MAX(transfer->size + size + 1, transfer->capacity * 2);
		transfer->reply = xreallocarray(transfer->reply, transfer->capacity, 1);
	}
	memcpy(transfer->reply + transfer->size, data, size);
	transfer->size += size;
	return size;
}

static void set_pem(CURL *curl, const struct pem *pem, CURLoption path_option, CURLoption blob_option)
{
	struct curl_blob blob = { pem->data, pem->data ? strlen(pem->data) : 0, CURL_BLOB_COPY };

	if (pem->path || pem->data)
		curl_easy_setopt(curl, path_option, pem->path);
	curl_easy_setopt(curl, blob_option, pem->data ? &blob : NULL);
}

static void set_tls(CURL *curl, const struct credentials *credentials)
{
	curl_easy_setopt(curl, CURLOPT_SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2);
	curl_easy_setopt(curl, CURLOPT_SSL_VERIFYPEER, credentials->insecure ? 0L : 1L);
	curl_easy_setopt(curl, CURLOPT_SSL_VERIFYHOST, credentials->insecure ? 0L : 2L);
	curl_easy_setopt(curl, CURLOPT_CA_CACHE_TIMEOUT, 0L);
	/* A cluster's own authority replaces the system's, rather than adding to them. */
	if (credentials->authority.path || credentials->authority.data)
		curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
	set_pem(curl, &credentials->authority, CURLOPT_CAINFO, CURLOPT_CAINFO_BLOB);
}

/* A plugin may give another at any time. libcurl reuses no connection that was made with the last. */
static void set_client_certificate(CURL *curl, struct endpoint *endpoint)
{
	WITH_MUTEX(&endpoint->token_mutex);
	set_pem(curl, &endpoint->credentials.certificate, CURLOPT_SSLCERT, CURLOPT_SSLCERT_BLOB);
	set_pem(curl, &endpoint->credentials.key, CURLOPT_SSLKEY, CURLOPT_SSLKEY_BLOB);
}

struct transfer *transfer_new(struct endpoint *endpoint)
{
	struct transfer *transfer = xcalloc(1, sizeof(*transfer));
	const char *proxy = endpoint->credentials.proxy;
	CURL *curl = curl_easy_init();

	if (!curl)
		abort(); /* out of memory */
	transfer->endpoint = endpoint;
	transfer->curl = curl;

	/* Redirects are not followed, which is libcurl's default. */
	curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
	curl_easy_setopt(curl, CURLOPT_USERAGENT, "nicdra/" NICDRA_VERSION);
	curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
	curl_easy_setopt(curl, CURLOPT_PROXY, proxy ? proxy : "");
	curl_easy_setopt(curl, CURLOPT_NOPROXY, "");
	curl_easy_setopt(curl, CURLOPT_CONNECT_TO, endpoint->connect_to);
	curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, 10L);
	curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
	curl_easy_setopt(curl, CURLOPT_TCP_KEEPIDLE, 30L);
	curl_easy_setopt(curl, CURLOPT_TCP_KEEPINTVL, 5L);
	curl_easy_setopt(curl, CURLOPT_UPLOAD_BUFFERSIZE, 16384L);
	curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, transfer->problem);
	curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_data);
	curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
	set_tls(curl, &endpoint->credentials);
	return transfer;
}

void transfer_reset(struct transfer *transfer)
{
	curl_slist_free_all(TAKE(transfer->headers));
	free(TAKE(transfer->upload));
	free(TAKE(transfer->reply));
	transfer->size = transfer->capacity = 0;
	transfer->too_big = false;
	transfer->retry_after = 0;
}

void transfer_free(struct transfer *transfer)
{
	if (!transfer)
		return;
	curl_easy_cleanup(transfer->curl);
	transfer_reset(transfer);
	free(transfer);
}

static void add_header(struct transfer *transfer, const char *header)
{
	if (header)
		transfer->headers = curl_slist_append(transfer->headers, header);
}

void transfer_begin(struct transfer *transfer, const struct api_request *request)
{
	AUTO_FREE char *url = xasprintf("%s%s", transfer->endpoint->base_url, request->path);
	AUTO_FREE char *token = authorization(transfer->endpoint);
	CURL *curl = transfer->curl;

	transfer_reset(transfer);
	transfer->last_heard = clock_now();
	set_client_certificate(curl, transfer->endpoint);
	add_header(transfer, token);
	if (request->protobuf)
		add_header(transfer, "Accept: application/vnd.kubernetes.protobuf");
	else if (!request->metadata_only)
		add_header(transfer, "Accept: application/json");
	else if (request->object)
		add_header(transfer, ACCEPT_METADATA("PartialObjectMetadata"));
	else
		add_header(transfer, ACCEPT_METADATA("PartialObjectMetadataList"));

	if (request->body || request->text) {
		transfer->upload = xstrdup(request->text) ?: json_dumps(request->body, JSON_COMPACT);
		add_header(transfer, text_equal(request->method, "PATCH")
					     ? "Content-Type: application/apply-patch+yaml"
					     : "Content-Type: application/json");
		add_header(transfer, "Expect:");
	}
	curl_easy_setopt(curl, CURLOPT_POSTFIELDS, transfer->upload);
	if (!transfer->upload)
		curl_easy_setopt(curl, CURLOPT_HTTPGET, 1L);
	curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request->method);
	curl_easy_setopt(curl, CURLOPT_URL, url);
	curl_easy_setopt(curl, CURLOPT_HTTPHEADER, transfer->headers);
}

time_t transfer_date(const struct transfer *transfer)
{
	struct curl_header *header;
	bool found = curl_easy_header(transfer->curl, "Date", 0, CURLH_HEADER, -1, &header) == CURLHE_OK;
	time_t date = found ? curl_getdate(header->value, NULL) : -1;

	return date > 0 ? date : time(NULL);
}

long transfer_status(const struct transfer *transfer)
{
	long code = 0;

	curl_easy_getinfo(transfer->curl, CURLINFO_RESPONSE_CODE, &code);
	return code;
}

static int errno_for(long code, const json_t *status, const char *object)
{
	switch (code) {
	case 400:
	case 422:
		return -EINVAL;
	case 403:
		return -EPERM;
	case 404:
		if (object && text_equal(json_text_at(status, "reason"), "NotFound") &&
		    text_equal(json_text_at(status, "details.name"), object))
			return -ENOENT;
		return -EOPNOTSUPP;
	case 409:
		return -EEXIST;
	case 410:
		return -ESTALE;
	default:
		return code == 401 || code == 408 || code == 429 || code >= 500 ? -EAGAIN : -EPROTO;
	}
}

static int refusal(long code, const json_t *status, const char *object, const char *advice, struct error *err)
{
	const char *message = json_text_at(status, "message");

	return error_set(err, errno_for(code, status, object), "the API server answered %ld%s%.500s%s", code,
			 message ? ": " : "", message ? message : "", advice);
}

int api_status_error(long code, const json_t *status, const char *object, struct error *err)
{
	const char *advice = code == 401   ? " (check the daemon's credentials)"
			     : code == 403 ? " (check the daemon's ClusterRole)"
					   : "";

	return refusal(code, status, object, advice, err);
}

int transfer_result(struct transfer *transfer, CURLcode result, const char *object, struct error *err)
{
	struct endpoint *endpoint = transfer->endpoint;
	long code = transfer_status(transfer);
	curl_off_t seconds = 0;

	if (transfer->too_big)
		return error_set(err, -EFBIG, "the API server's reply is over %d MiB", REPLY_LIMIT >> 20);
	if (result != CURLE_OK)
		return error_set(err, result == CURLE_PEER_FAILED_VERIFICATION ? -EPROTO : -EAGAIN,
				 "%s the API server at %s%s: %s", code ? "lost" : "cannot reach",
				 endpoint->credentials.server,
				 endpoint->credentials.proxy ? " through a proxy" : "",
				 *transfer->problem ? transfer->problem : curl_easy_strerror(result));
	if (code / 100 == 2)
		return 0;

	if (code == 401)
		expire_token(endpoint);
	curl_easy_getinfo(transfer->curl, CURLINFO_RETRY_AFTER, &seconds);
	if (seconds > 0) {
		transfer->retry_after = MIN(seconds, RETRY_AFTER_LIMIT_S) * 1000;
		endpoint->quiet_until = clock_now() + transfer->retry_after;
	}

	json_auto_t *status = NULL;
	struct error unreadable; /* The code alone then says what is wrong. */

	object_parse(transfer->reply, transfer->size, NULL, &status, &unreadable);
	if (endpoint->credentials.of_person)
		return refusal(code, status, object, code == 401 ? " (log in to the cluster again)" : "",
			       err);
	return api_status_error(code, status, object, err);
}
