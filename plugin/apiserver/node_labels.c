#include "plugin/apiserver/node_labels.h"

#include "base/json.h"
#include "base/text.h"
#include "plugin/apiserver/request.h"

int api_node_labels(struct api *api, const char *node, msec_t deadline, json_t **ret, struct error *err)
{
	if (!text_is_dns_subdomain(node))
		return error_set(err, -EINVAL, "\"%.80s\" is not a node's name", node);

	AUTO_FREE char *path = xasprintf("/api/v1/nodes/%s", node);
	const struct api_request request = {
		.path = path, .object = node, .metadata_only = true, .once = true, .deadline = deadline
	};
	json_auto_t *reply = NULL;
	int rc = api_call(api, &request, &reply, err);

	if (rc < 0)
		return error_wrap(err, rc, "read node %s", node);
	*ret = json_object();
	json_object_update(*ret, json_at(reply, "metadata.labels"));
	return 0;
}
