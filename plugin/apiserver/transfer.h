/* One HTTPS exchange with the API server, through libcurl. The error codes are those of request.h. */
#pragma once

#include <curl/curl.h>
#include <pthread.h>
#include <stdatomic.h>

#include "plugin/apiserver/credentials.h"
#include "plugin/apiserver/request.h"

/* The server, and what all transfers to it share. */
struct endpoint {
	struct credentials credentials;
	char *base_url;                /* has the name that the certificate must have */
	struct curl_slist *connect_to; /* the real host, if that is another */
	_Atomic msec_t quiet_until;    /* from Retry-After */

	pthread_mutex_t token_mutex; /* guards token_expiry, and what a file or a plugin renews */
	msec_t token_expiry;
};

/* Call once the credentials are filled in. */
void endpoint_init(struct endpoint *endpoint);
void endpoint_clear(struct endpoint *endpoint);
/* Runs the credential plugin, if there is one and what it gave has expired or was refused. */
int endpoint_log_in(struct endpoint *endpoint, struct error *err);

struct transfer {
	struct endpoint *endpoint;
	CURL *curl;
	struct curl_slist *headers;
	char *upload;

	char *reply; /* the caller may take it, or consume it as it grows */
	size_t size, capacity;
	bool too_big;
	msec_t last_heard;
	msec_t retry_after;
	char problem[CURL_ERROR_SIZE];
};

struct transfer *transfer_new(struct endpoint *endpoint);
void transfer_free(struct transfer *transfer);

/* Sets up transfer->curl, which the caller then runs in a multi handle. */
void transfer_begin(struct transfer *transfer, const struct api_request *request);
long transfer_status(const struct transfer *transfer); /* 0 until the server has answered */
time_t transfer_date(const struct transfer *transfer); /* its Date header, or else the node's time */
/* Judges a transfer that libcurl ended with that result. object is the request's. */
int transfer_result(struct transfer *transfer, CURLcode result, const char *object, struct error *err);
/* Frees all that belongs to the last exchange. */
void transfer_reset(struct transfer *transfer);

/* The error for an HTTP status and the Status object, perhaps NULL, that came with it. */
int api_status_error(long code, const json_t *status, const char *object, struct error *err);
