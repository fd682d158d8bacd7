#include "plugin/apiserver/node.h"

#include <inttypes.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"

#define HASH_DIGITS 16
#define LABEL_LIMIT 63

int api_node_get(struct api *api, const char *node, msec_t deadline, json_t **ret, struct error *err)
{
	if (!text_is_dns_subdomain(node))
		return error_set(err, -ENOENT, "no Node can be called \"%.253s\"", node);

	AUTO_FREE char *path = xasprintf("/api/v1/nodes/%s", node);
	const struct api_request request = { NULL, path, node, .metadata_only = true, .deadline = deadline };
	json_auto_t *object = NULL;
	int rc = api_call(api, &request, &object, err);

	if (rc == 0 && !json_text_at(object, "metadata.uid"))
		rc = error_set(err, -EPROTO, "it has no UID");
	if (rc < 0)
		return error_wrap(err, rc, "read node %s", node);
	*ret = TAKE(object);
	return 0;
}

int api_nodes_list(struct api *api, msec_t deadline, api_item_fn *on_node, void *context, struct error *err)
{
	const struct api_request request = { .path = "/api/v1/nodes",
					     .metadata_only = true,
					     .deadline = deadline };
	int rc = api_list(api, &request, on_node, context, NULL, err);

	return rc < 0 ? error_wrap(err, rc, "list the nodes") : 0;
}

json_t *node_owner_references(const char *node, const char *uid)
{
	return json_pack("[{ss ss ss ss sb}]", "apiVersion", "v1", "kind", "Node", "name", node, "uid", uid,
			 "controller", 1);
}

char *node_short_name(const char *node, size_t limit)
{
	if (strlen(node) <= limit)
		return xstrdup(node);
	/* With no dash before the hash, the result is a valid name even if the cut follows a dot. */
	return xasprintf("%.*s%0*" PRIx64, (int)limit - HASH_DIGITS, node, HASH_DIGITS, text_hash(node));
}

char *node_label_value(const char *node)
{
	return node_short_name(node, LABEL_LIMIT);
}
