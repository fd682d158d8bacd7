/* Reads a cluster for a person's command. It sends only GETs, and keeps note of the rights that it lacked, so
 * that the command can go on with the rest and say what it did not see. */
#pragma once

#include "base/string_set.h"
#include "plugin/apiserver/versions.h"

struct fleet {
	struct api *api;
	const char *driver;
	const struct resource_version *version;
	/* Such as `list resourceclaims in the group resource.k8s.io, in the namespace "a"`. */
	struct string_set lacked_rights;
};

/* Takes over the client, and finds the server's version of resource.k8s.io. Clear *fleet either way. */
int fleet_start(struct fleet *fleet, struct api *api, const char *driver, struct error *err);
void fleet_clear(struct fleet *fleet);

/* The texts may come from anywhere: they are escaped. */
struct fleet_query {
	const char *group; /* NULL for the core. The version is v1, or the server's for RESOURCE_GROUP. */
	const char *resource;
	const char *namespace;       /* NULL for all of them, or for a resource that is in none */
	const char *name;            /* for fleet_get() */
	const char *labels, *fields; /* selectors, or NULL */
	const char *const *keys;     /* as in struct api_request */
	bool metadata_only;
	int page_items;      /* 0 for the usual number */
	const char *version; /* in place of the group's usual one, or NULL */
};

/* The codes are those of request.h. -EPERM adds to lacked_rights, and err names the right. -EOPNOTSUPP: the
 * cluster has no such resource.
 *
 * A list hands over each object once, borrowed. If it outlasts the server's history, its later pages are of
 * a later moment. After a failure, some objects may have been handed over. */
int fleet_list(struct fleet *fleet, const struct fleet_query *query, api_item_fn *on_item, void *context,
	       struct error *err);
int fleet_get(struct fleet *fleet, const struct fleet_query *query, json_t **ret, struct error *err);
