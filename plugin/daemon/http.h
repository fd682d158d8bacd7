/* The HTTP port: /metrics, /healthz and /readyz, served on threads of its own. */
#pragma once

#include <netinet/in.h>

#include "plugin/daemon/daemon.h"

struct http;

/* "HOST:PORT", where HOST is an IP address, "localhost", or empty for all. */
int http_parse_address(const char *text, struct sockaddr_in6 *ret, struct error *err);

int http_start(const struct daemon *daemon, const struct sockaddr_in6 *address, struct http **ret,
	       struct error *err);
void http_stop(struct http *http); /* Accepts NULL. */
