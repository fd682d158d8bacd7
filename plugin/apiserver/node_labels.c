#include "plugin/apiserver/node_labels.h"

#include "base/json.h"
#include "base/text.h"
#include "plugin/apiserver/request.h"
#include "plugin/config/node_selector.h"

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
	*ret = node_selector_labels(reply);
	return 0;
}
