#include "plugin/claims/pieces.h"

#include "base/json.h"
#include "plugin/apiserver/request.h"

static int check_node(struct claims *claims, const struct address_pool *pool, msec_t deadline,
		      struct error *err)
{
	const char *name = claims->options.host.node;
	AUTO_FREE char *path = xasprintf("/api/v1/nodes/%s", name);
	const struct api_request call = { NULL, path, name, .metadata_only = true, .deadline = deadline };
	json_auto_t *node = NULL;
	int rc = api_call(claims->options.api, &call, &node, err);

	if (rc == 0 && !address_pool_is_for_node(pool, json_at(node, "metadata.labels")))
		return error_set(err, -EPERM, "its nodeSelector does not select node %s", name);
	return rc;
}

int pieces_pool_here(struct claims *claims, struct node_config *config, const struct address_pool *pool,
		     const struct record *record, msec_t deadline, struct address_pool *ret, struct error *err)
{
	const char *pinned = json_string_value(json_object_get(pool->pinned, claims->options.host.node));
	int rc = address_pool_needs_labels(pool) ? check_node(claims, pool, deadline, err) : 0;
	struct ip piece;

	*ret = *pool;
	if (rc < 0 || !pool->piece_prefix)
		return rc;
	if (!pinned || ip_parse(pinned, &piece) < 0)
		return error_set(err, -EADDRNOTAVAIL, "no piece is pinned to this node");
	*ret = address_pool_piece(pool, &piece);
	return 0;
}
