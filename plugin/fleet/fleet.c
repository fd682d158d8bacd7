#include "plugin/fleet/fleet.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

#define REQUEST_LIMIT_MS 60000

int fleet_start(struct fleet *fleet, struct api *api, const char *driver, struct error *err)
{
	const struct api_request like = { .deadline = clock_now() + REQUEST_LIMIT_MS };

	*fleet = (struct fleet){ .api = api, .driver = driver };
	return api_resource_version(api, &like, &fleet->version, err);
}

void fleet_clear(struct fleet *fleet)
{
	api_close(TAKE(fleet->api));
	string_set_clear(&fleet->lacked_rights);
}

/* Appends the prefix and the text, escaped for a URL, unless the text is NULL. */
static void add_escaped(char **path, const char *prefix, const char *text)
{
	if (text)
		text_append(path, "", "%s", prefix);
	for (const char *at = text; at && *at; at++) {
		/* A dot at the start could make a segment that leads elsewhere. */
		bool plain = isalnum((unsigned char)*at) || *at == '-' || (*at == '.' && at > text);

		text_append(path, "", plain ? "%c" : "%%%02X", (unsigned char)*at);
	}
}

static char *path_of(const struct fleet *fleet, const struct fleet_query *query)
{
	const char *version = text_equal(query->group, RESOURCE_GROUP) ? fleet->version->name : "v1";
	char *path = query->group ? xasprintf("/apis/%s/%s", query->group, query->version ?: version)
				  : xstrdup("/api/v1");

	add_escaped(&path, "/namespaces/", query->namespace);
	add_escaped(&path, "/", query->resource);
	add_escaped(&path, "/", query->name);
	add_escaped(&path, "?labelSelector=", query->labels);
	add_escaped(&path, query->labels ? "&fieldSelector=" : "?fieldSelector=", query->fields);
	return path;
}

static int explain(struct fleet *fleet, const struct fleet_query *query, int rc, struct error *err)
{
	const char *verb = query->name ? "get" : "list";

	if (rc != -EPERM)
		return rc < 0 ? error_wrap(err, rc, "%s %s", verb, query->resource) : 0;

	AUTO_FREE char *right = xasprintf("%s %s in the %s%s", verb, query->resource,
					  query->group ? "group " : "core group", query->group ?: "");
	if (query->namespace)
		text_append(&right, ", ", "in the namespace \"%s\"", query->namespace);
	string_set_add(&fleet->lacked_rights, text_sanitize(right));
	return error_set(err, rc, "you lack the right to %s", right);
}

static struct api_request request_for(const struct fleet_query *query, const char *path)
{
	return (struct api_request){ .path = path,
				     .object = query->name,
				     .metadata_only = query->metadata_only,
				     .deadline = clock_now() + REQUEST_LIMIT_MS,
				     .keys = query->keys,
				     .page_items = query->page_items,
				     .piecemeal = true };
}

int fleet_list(struct fleet *fleet, const struct fleet_query *query, api_item_fn *on_item, void *context,
	       struct error *err)
{
	AUTO_FREE char *path = path_of(fleet, query);
	const struct api_request request = request_for(query, path);

	return explain(fleet, query, api_list(fleet->api, &request, on_item, context, NULL, err), err);
}

int fleet_get(struct fleet *fleet, const struct fleet_query *query, json_t **ret, struct error *err)
{
	AUTO_FREE char *path = path_of(fleet, query);
	const struct api_request request = request_for(query, path);

	return explain(fleet, query, api_call(fleet->api, &request, ret, err), err);
}
