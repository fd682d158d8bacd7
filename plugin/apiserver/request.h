/* Requests, for the other files of this folder. Every failure is one of these codes:
 *
 *   -EAGAIN      it may pass: no connection, no answer, a cut reply, 401, 429 or 5xx
 *   -ENOENT      404, and the server names the request's object as what is missing
 *   -EOPNOTSUPP  any other 404: the server does not have this API
 *   -EEXIST      409: the object exists, or has changed since it was read
 *   -ESTALE      410: the resource version is too old
 *   -EPERM       403
 *   -EINVAL      400 or 422
 *   -EPROTO      a certificate that cannot be trusted, or a reply that makes no sense
 *   -EFBIG       a reply past the limit
 *   -EACCES      a person's credential plugin failed
 *   -ECANCELED   api_cancel() */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "plugin/apiserver/client.h"

struct api_request {
	const char *method; /* NULL for GET. A PATCH is a server-side apply. */
	const char *path;   /* with its query */
	const char *object; /* the name of the one object that it is about, or NULL */
	json_t *body;       /* or NULL */
	const char *text;   /* in place of body, JSON that is sent as it is */
	bool metadata_only;
	bool protobuf; /* asks for the reply in that form */
	bool once;     /* Leave -EAGAIN to the caller. Otherwise it is retried until the deadline. */
	msec_t deadline;
	/* If set, only members with these keys are parsed, at any depth of the object or of each item.
	 * Nothing that a tenant put elsewhere can then make the reply unreadable. It ends with NULL. */
	const char *const *keys;
	/* If set, it gets the server's Status when the result is -EINVAL or -ESTALE. The caller releases
	 * that. */
	json_t **ret_invalid;
	time_t *ret_date; /* If not NULL, it gets the time of the answer by the server's clock. */

	int page_items; /* of a list; 0 for the usual number */
	/* A list need not be of one moment: it goes on where the server has forgotten that moment, and each
	 * page has as much time as the first. */
	bool piecemeal;
};

/* ret may be NULL. */
int api_call(struct api *api, const struct api_request *request, json_t **ret, struct error *err);

/* Gives the reply as it came. The caller frees *ret. */
int api_call_raw(struct api *api, const struct api_request *request, char **ret, size_t *ret_size,
		 struct error *err);

/* Asks for a list page by page, and hands over its items one by one, borrowed. After a failure some of them
 * may have been handed over. The caller frees *ret_version; ret_version may be NULL. */
typedef void api_item_fn(void *context, const json_t *item);
int api_list(struct api *api, const struct api_request *request, api_item_fn *on_item, void *context,
	     char **ret_version, struct error *err);

/* When to try again after a request made with once: a growing, jittered wait, and never before the time
 * that the server last asked for in Retry-After. Zero *backoff to start over. */
msec_t api_retry_time(struct api *api, msec_t *backoff);

/* Whether a Status, which may be NULL, gives that field as a cause. */
bool api_status_blames(const json_t *status, const char *field);

/* Closes the idle connections, but for a few that have been used lately. */
void api_trim(struct api *api);

/* Makes a small request if the server would soon close the last idle connection, so that the next prepare
 * needs no handshake. Returns when to call this again. */
msec_t api_keep_warm(struct api *api);

/* What the client's threads share, for versions.c and watch.c. */
struct endpoint *api_endpoint(struct api *api);
struct discovery *api_discovery(struct api *api);
