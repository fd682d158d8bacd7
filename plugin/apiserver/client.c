/* The pool of connections, and retries. */
#include "plugin/apiserver/client.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/param.h>

#include "base/json.h"
#include "base/log.h"
#include "base/metrics.h"
#include "base/text.h"
#include "base/thread.h"
#include "plugin/apiserver/stream.h"
#include "plugin/apiserver/transfer.h"
#include "plugin/apiserver/versions.h"

#define PAGE_ITEMS 500 /* as kubectl asks for */
#define MAX_CONNECTIONS 8
#define SPARE_CONNECTIONS 2 /* a prepare, and the status of the one before */
#define IDLE_LIMIT_MS 90000 /* when the API server hangs up anyway */
#define WARM_PERIOD_MS 80000
/* How long the server may be silent before a request moves to a new connection. It doubles each time. */
#define FIRST_PATIENCE_MS 3000
#define LAST_PATIENCE_MS 15000
/* A person's lists are long, and the person would rather hear of a failure than wait for it to pass. */
#define PERSON_PATIENCE_MS 60000
#define PERSON_ATTEMPTS 2

/* The multi handle keeps the socket between requests, and lets api_cancel() interrupt a wait. */
struct connection {
	CURLM *multi;
	struct transfer *transfer;
};

struct api {
	struct endpoint endpoint;
	struct discovery discovery;
	atomic_bool cancelled;
	int cancel_fd; /* readable once cancelled */

	pthread_mutex_t mutex;
	pthread_cond_t returned;
	struct connection idle[MAX_CONNECTIONS]; /* the last used is on top */
	size_t idle_count, busy_count;
};

struct reply {
	char *text;
	size_t size;
	msec_t retry_after;
	long connects; /* 0 if it came on a kept connection */
};

static int open_client(const char *kubeconfig, bool as_user, const char *context, struct api **ret,
		       struct error *err)
{
	if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
		return error_set(err, -EIO, "libcurl does not start");

	AUTO(drop_api) struct api *api = xcalloc(1, sizeof(*api));
	struct credentials *credentials = &api->endpoint.credentials;

	pthread_mutex_init(&api->mutex, NULL);
	pthread_cond_init(&api->returned, NULL);
	api->cancel_fd = eventfd(0, EFD_CLOEXEC);
	if (api->cancel_fd < 0)
		return error_sys(err, -errno, "create an eventfd");

	credentials->context = context && *context ? context : NULL;

	int rc = as_user                     ? credentials_of_person(kubeconfig, credentials, err)
		 : kubeconfig && *kubeconfig ? credentials_from_kubeconfig(kubeconfig, credentials, err)
					     : credentials_in_cluster(credentials, err);
	if (rc < 0)
		return rc;
	if (credentials->insecure)
		log_warn("the API server's certificate is not checked: insecure-skip-tls-verify is set");
	endpoint_init(&api->endpoint);
	*ret = TAKE(api);
	return 0;
}

int api_open(const char *kubeconfig, struct api **ret, struct error *err)
{
	return open_client(kubeconfig, false, NULL, ret, err);
}

int api_open_as_user(const char *kubeconfig, const char *context, struct api **ret, struct error *err)
{
	return open_client(kubeconfig, true, context, ret, err);
}

const char *api_namespace(const struct api *api)
{
	return api->endpoint.credentials.namespace ?: "default";
}

void api_cancel(struct api *api)
{
	WITH_MUTEX(&api->mutex);
	api->cancelled = true;
	eventfd_write(api->cancel_fd, 1);
	pthread_cond_broadcast(&api->returned);
}

static void connection_close(struct connection connection)
{
	transfer_free(connection.transfer);
	curl_multi_cleanup(connection.multi);
}

/* Leaves the `spare` connections that were used last, if that was after `unused_since`. */
static void close_idle(struct api *api, size_t spare, msec_t unused_since)
{
	WITH_MUTEX(&api->mutex);
	size_t kept = 0;

	for (size_t i = 0; i < api->idle_count; i++) {
		if (i + spare < api->idle_count || api->idle[i].transfer->last_heard <= unused_since)
			connection_close(api->idle[i]);
		else
			api->idle[kept++] = api->idle[i];
	}
	api->idle_count = kept;
}

void api_trim(struct api *api)
{
	close_idle(api, SPARE_CONNECTIONS, clock_now() - IDLE_LIMIT_MS);
}

void api_close(struct api *api)
{
	if (!api)
		return;
	close_idle(api, 0, NEVER);
	endpoint_clear(&api->endpoint);
	drop_fd(&api->cancel_fd);
	free(api);
	curl_global_cleanup();
}

struct endpoint *api_endpoint(struct api *api)
{
	return &api->endpoint;
}

struct discovery *api_discovery(struct api *api)
{
	return &api->discovery;
}

static int cancelled(struct error *err)
{
	return error_set(err, -ECANCELED, "the daemon is stopping");
}

static int borrow(struct api *api, msec_t deadline, struct connection *ret, struct error *err)
{
	WITH_MUTEX(&api->mutex);

	while (!api->cancelled && api->busy_count == MAX_CONNECTIONS) {
		if (clock_until(deadline) == 0)
			return error_set(err, -EAGAIN, "the API server has yet to answer earlier requests");
		thread_wait_until(&api->returned, &api->mutex, deadline);
	}
	if (api->cancelled)
		return cancelled(err);
	api->busy_count++;
	if (api->idle_count)
		*ret = api->idle[--api->idle_count];
	else
		*ret = (struct connection){ curl_multi_init(), transfer_new(&api->endpoint) };
	return 0;
}

static void give_back(struct api *api, struct connection connection)
{
	WITH_MUTEX(&api->mutex);
	api->busy_count--;
	api->idle[api->idle_count++] = connection;
	pthread_cond_signal(&api->returned);
}

/* Returns CURLE_OPERATION_TIMEDOUT if the transfer was given up. */
static CURLcode run(struct api *api, struct connection connection, msec_t deadline, msec_t patience)
{
	struct curl_waitfd cancel = { .fd = api->cancel_fd, .events = CURL_WAIT_POLLIN };
	CURLcode result = CURLE_OPERATION_TIMEDOUT;
	int count;

	curl_multi_add_handle(connection.multi, connection.transfer->curl);
	while (!api->cancelled && curl_multi_perform(connection.multi, &count) == CURLM_OK) {
		const CURLMsg *done = curl_multi_info_read(connection.multi, &count);
		int left = clock_until(MIN(deadline, connection.transfer->last_heard + patience));

		if (done)
			result = done->data.result;
		if (done || left == 0)
			break;
		curl_multi_poll(connection.multi, &cancel, 1, left, NULL);
	}
	curl_multi_remove_handle(connection.multi, connection.transfer->curl);
	return result;
}

static void count_request(const char *method, long status)
{
	static const struct metric requests = { "nicdra_api_requests_total",
						"counter",
						"Requests to the API server, other than watches.",
						{ "method", "code" } };
	AUTO_FREE char *code = status ? xasprintf("%ld", status) : xstrdup("none");

	metrics_add(&requests, LABELS(method ?: "GET", code), 1);
}

static int attempt(struct api *api, const struct api_request *request, msec_t patience, struct reply *reply,
		   struct error *err)
{
	struct connection connection;
	int rc = borrow(api, request->deadline, &connection, err);

	if (rc < 0)
		return rc;

	struct transfer *transfer = connection.transfer;
	transfer_begin(transfer, request);

	CURLcode result = run(api, connection, request->deadline, patience);
	if (result != CURLE_OPERATION_TIMEDOUT)
		rc = transfer_result(transfer, result, request->object, err);
	else if (api->cancelled)
		rc = cancelled(err);
	else
		rc = error_set(err, -EAGAIN, "the API server at %s does not answer",
			       api->endpoint.credentials.server);

	count_request(request->method, transfer_status(transfer));
	reply->retry_after = transfer->retry_after;
	curl_easy_getinfo(transfer->curl, CURLINFO_NUM_CONNECTS, &reply->connects);
	if (request->ret_date)
		*request->ret_date = transfer_date(transfer);
	if (rc == 0) {
		reply->text = TAKE(transfer->reply);
		reply->size = transfer->size;
	} else if ((rc == -EINVAL || rc == -ESTALE) && request->ret_invalid) {
		struct error unreadable; /* There is then no Status to give. */

		object_parse(transfer->reply, transfer->size, NULL, request->ret_invalid, &unreadable);
	}
	transfer_reset(transfer);
	give_back(api, connection);
	/* What killed this connection has probably killed the idle ones, and each would cost a wait. */
	if (result != CURLE_OK)
		close_idle(api, 0, NEVER);
	return rc;
}

static msec_t last_heard(struct api *api)
{
	WITH_MUTEX(&api->mutex);
	return api->idle_count ? api->idle[api->idle_count - 1].transfer->last_heard : clock_now();
}

msec_t api_keep_warm(struct api *api)
{
	/* Every account may read this, and the server answers it from memory. */
	const struct api_request request = { .path = "/version",
					     .deadline = clock_now() + FIRST_PATIENCE_MS };
	msec_t due = last_heard(api) + WARM_PERIOD_MS;
	struct reply reply = { 0 };
	struct error ignored;

	if (clock_until(due) > 0)
		return due;
	/* Behind a proxy that hangs up sooner, each of these would cost a handshake and save none. */
	if (attempt(api, &request, FIRST_PATIENCE_MS, &reply, &ignored) < 0 || reply.connects)
		close_idle(api, 0, NEVER);
	free(reply.text);
	return clock_now() + WARM_PERIOD_MS;
}

static int fetch(struct api *api, const struct api_request *request, struct reply *reply, struct error *err)
{
	struct pollfd cancel = { .fd = api->cancel_fd, .events = POLLIN };
	msec_t backoff = 0, patience = request->once ? LAST_PATIENCE_MS : FIRST_PATIENCE_MS;

	for (;;) {
		msec_t start = clock_now();
		int rc = attempt(api, request, patience, reply, err);

		if (rc != -EAGAIN || request->once)
			return rc;
		if (clock_now() - start >= patience)
			patience = MIN(patience * 2, LAST_PATIENCE_MS);

		/* An attempt with no time left could only replace the real cause with "does not answer". */
		msec_t pause = reply->retry_after + clock_backoff(&backoff, 50, 4000);
		if (pause + 250 >= clock_until(request->deadline))
			return rc;
		log_debug("%s; trying again in %lld ms", err->text, (long long)pause);
		poll(&cancel, 1, (int)pause);
	}
}

static int fetch_for_person(struct api *api, struct api_request request, struct reply *reply,
			    struct error *err)
{
	for (int failures = 0;;) {
		msec_t start = clock_now();
		int rc = endpoint_log_in(&api->endpoint, err);

		/* The time that a person takes to log in is not the server's. */
		if (request.deadline != NEVER)
			request.deadline += clock_now() - start;
		rc = rc ?: attempt(api, &request, PERSON_PATIENCE_MS, reply, err);
		if (rc != -EAGAIN || reply->retry_after + 250 >= clock_until(request.deadline) ||
		    (!reply->retry_after && ++failures == PERSON_ATTEMPTS))
			return rc;
		clock_sleep(reply->retry_after);
	}
}

int api_call_raw(struct api *api, const struct api_request *request, char **ret, size_t *ret_size,
		 struct error *err)
{
	struct reply reply = { 0 };
	int rc = api->endpoint.credentials.of_person ? fetch_for_person(api, *request, &reply, err)
						     : fetch(api, request, &reply, err);

	if (rc == 0) {
		*ret = reply.text;
		*ret_size = reply.size;
	}
	return rc;
}

int api_call(struct api *api, const struct api_request *request, json_t **ret, struct error *err)
{
	AUTO_FREE char *text = NULL;
	size_t size = 0;
	int rc = api_call_raw(api, request, &text, &size, err);

	if (rc < 0 || !ret)
		return rc;
	return object_parse(text, size, request->keys, ret, err);
}

/* Replaces *page with the one that follows it, unless the request fails. */
static int list_next_page(struct api *api, struct api_request request, api_item_fn *on_item, void *context,
			  struct list_page *page, struct error *err)
{
	AUTO_FREE char *path = xasprintf("%s%climit=%d", request.path, strchr(request.path, '?') ? '&' : '?',
					 request.page_items);
	AUTO_FREE char *text = NULL;
	size_t size = 0;

	if (page->next) {
		char *token = curl_easy_escape(NULL, page->next, 0);

		text_append(&path, "&", "continue=%s", token);
		curl_free(token);
	}
	request.path = path;

	int rc = api_call_raw(api, &request, &text, &size, err);
	if (rc < 0)
		return rc;
	list_page_clear(page);
	return list_parse(text, size, request.keys, on_item, context, page, err);
}

/* The refusal of an expired token comes with one that goes on from the same object, at the present moment. */
static bool renew_token(struct list_page *page, const json_t *refusal)
{
	const char *token = json_text_at(refusal, "metadata.continue");

	if (!page->next || !token || !*token || text_equal(token, page->next))
		return false;
	free(page->next);
	page->next = xstrdup(token);
	return true;
}

int api_list(struct api *api, const struct api_request *request, api_item_fn *on_item, void *context,
	     char **ret_version, struct error *err)
{
	AUTO(list_page_clear) struct list_page page = { 0 };
	struct api_request each = *request;
	int page_time = clock_until(request->deadline), rc;

	each.page_items = request->page_items ?: PAGE_ITEMS;
	do {
		json_auto_t *refusal = NULL;

		if (request->piecemeal) {
			each.deadline = clock_now() + page_time;
			each.ret_invalid = &refusal;
		}
		rc = list_next_page(api, each, on_item, context, &page, err);
		if (rc == -ESTALE && renew_token(&page, refusal))
			rc = 0;
	} while (rc == 0 && page.next);
	if (rc == 0 && ret_version)
		*ret_version = TAKE(page.version);
	return rc;
}

bool api_status_blames(const json_t *status, const char *field)
{
	return json_array_find(json_at(status, "details.causes"), "field", field) != NULL;
}

msec_t api_retry_time(struct api *api, msec_t *backoff)
{
	msec_t now = clock_now(), quiet_until = api->endpoint.quiet_until;

	return MAX(now, quiet_until) + clock_backoff(backoff, 200, 15000);
}
