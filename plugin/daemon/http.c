#include "plugin/daemon/http.h"

#include <microhttpd.h>
#include <stdlib.h>
#include <string.h>

#include "base/address.h"
#include "base/text.h"
#include "base/thread.h"
#include "plugin/daemon/scrape.h"

#define CONNECTIONS_MAX 32U
#define CONNECTIONS_PER_PEER 8U
#define IDLE_SECONDS 10U

struct http {
	const struct daemon *daemon;
	struct MHD_Daemon *server;
	pthread_mutex_t scraping; /* One at a time bounds what the port's callers can cost. */
};

int http_parse_address(const char *text, struct sockaddr_in6 *ret, struct error *err)
{
	const char *colon = strrchr(text, ':');
	size_t bracket = colon && text[0] == '[' && colon[-1] == ']';
	AUTO_FREE char *host = xstrndup(text + bracket, colon ? colon - text - 2 * bracket : 0);
	const char *number = !*host ? "::" : text_equal(host, "localhost") ? "127.0.0.1" : host;
	long long port;
	struct ip ip;

	if (!colon || text_to_int(colon + 1, 10, 1, 65535, &port) < 0 || ip_parse(number, &ip) < 0)
		return error_set(
			err, -EINVAL,
			"--http-address is \"%s\", but must be like :9177, 192.0.2.1:9177 or [::1]:9177",
			text);

	*ret = (struct sockaddr_in6){ .sin6_family = AF_INET6, .sin6_port = htons(port) };
	if (ip.family == AF_INET)
		memset(ret->sin6_addr.s6_addr + 10, 0xff, 2);
	memcpy(ret->sin6_addr.s6_addr + 16 - ip_size(&ip), ip.bytes, ip_size(&ip));
	return 0;
}

static int listen_on(const struct sockaddr_in6 *address, struct error *err)
{
	struct sockaddr_in as_ipv4 = { .sin_family = AF_INET, .sin_port = address->sin6_port };
	const int type = SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, on = 1, off = 0;
	bool ipv4 = IN6_IS_ADDR_V4MAPPED(&address->sin6_addr);
	AUTO_FD int fd = ipv4 ? -1 : socket(AF_INET6, type, 0);

	/* "All addresses" also works on a kernel without IPv6. */
	if (ipv4 || (fd < 0 && IN6_IS_ADDR_UNSPECIFIED(&address->sin6_addr))) {
		ipv4 = true;
		memcpy(&as_ipv4.sin_addr, address->sin6_addr.s6_addr + 12, sizeof(as_ipv4.sin_addr));
		fd = socket(AF_INET, type, 0);
	}
	/* Two daemons share the port while one replaces the other. */
	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEPORT, &on, sizeof(on)) < 0 ||
	    (!ipv4 && setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof(off)) < 0) ||
	    (ipv4 ? bind(fd, &as_ipv4, sizeof(as_ipv4)) : bind(fd, address, sizeof(*address))) < 0 ||
	    listen(fd, CONNECTIONS_MAX) < 0)
		return error_sys(err, -errno, "listen on --http-address");
	return TAKE_FD(fd);
}

/* Takes over the body. */
static enum MHD_Result reply(struct MHD_Connection *connection, unsigned status, char *body)
{
	struct MHD_Response *response =
		MHD_create_response_from_buffer(strlen(body), body, MHD_RESPMEM_MUST_FREE);

	if (!response)
		abort();
	MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE,
				"text/plain; version=0.0.4; charset=utf-8");

	enum MHD_Result result = MHD_queue_response(connection, status, response);
	MHD_destroy_response(response);
	return result;
}

static enum MHD_Result reply_to_probe(struct MHD_Connection *connection, const char *fault)
{
	return reply(connection, fault ? MHD_HTTP_SERVICE_UNAVAILABLE : MHD_HTTP_OK,
		     xasprintf("%s\n", fault ?: "ok"));
}

static char *scrape(struct http *http)
{
	char *text = NULL;
	size_t size;
	FILE *out = open_memstream(&text, &size);

	if (!out)
		abort();

	WITH_MUTEX(&http->scraping);
	scrape_print(out, http->daemon);
	fclose(out);
	return text;
}

static enum MHD_Result serve(void *context, struct MHD_Connection *connection, const char *url,
			     const char *method, const char *version, const char *upload, size_t *upload_size,
			     void **state)
{
	struct http *http = context;

	(void)version, (void)upload, (void)upload_size, (void)state;
	if (!text_equal(method, "GET") && !text_equal(method, "HEAD"))
		return reply(connection, MHD_HTTP_METHOD_NOT_ALLOWED, xstrdup("only GET\n"));
	if (text_equal(url, "/metrics"))
		return reply(connection, MHD_HTTP_OK, scrape(http));
	if (text_equal(url, "/healthz"))
		return reply_to_probe(connection, daemon_why_unhealthy(http->daemon));
	if (text_equal(url, "/readyz"))
		return reply_to_probe(connection, daemon_why_unready(http->daemon));
	return reply(connection, MHD_HTTP_NOT_FOUND, xstrdup("try /metrics, /healthz or /readyz\n"));
}

int http_start(const struct daemon *daemon, const struct sockaddr_in6 *address, struct http **ret,
	       struct error *err)
{
	AUTO_FD int fd = listen_on(address, err);

	if (fd < 0)
		return fd;

	AUTO_FREE struct http *http = xcalloc(1, sizeof(*http));

	*http = (struct http){ .daemon = daemon, .scraping = PTHREAD_MUTEX_INITIALIZER };
	/* A thread for each connection, so that a probe never waits behind a scrape. */
	http->server = MHD_start_daemon(
		MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_THREAD_PER_CONNECTION | MHD_USE_ITC, 0, NULL, NULL,
		serve, http, MHD_OPTION_LISTEN_SOCKET, TAKE_FD(fd), MHD_OPTION_CONNECTION_LIMIT,
		CONNECTIONS_MAX, MHD_OPTION_PER_IP_CONNECTION_LIMIT, CONNECTIONS_PER_PEER,
		MHD_OPTION_CONNECTION_TIMEOUT, IDLE_SECONDS, MHD_OPTION_END);
	if (!http->server)
		return error_set(err, -EIO, "the HTTP server does not start");
	*ret = TAKE(http);
	return 0;
}

void http_stop(struct http *http)
{
	if (http)
		MHD_stop_daemon(http->server);
	free(http);
}
