#include "plugin/claims/runtime_check.h"

#include <string.h>

#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "plugin/apiserver/request.h"

#define READ_WAIT 5000

/* 1.7.0 and 1.7.1 look for CDI devices in annotations, which only the kubelet of 1.30 still writes. */
static bool lacks_cdi(const char *runtime, const char *kubelet)
{
	const char *least = text_starts_with(kubelet, "v1.30.") ? "containerd://1.7" : "containerd://1.7.2";

	return text_starts_with(runtime, "containerd://") && strverscmp(runtime, least) < 0;
}

/* Leaves the verdict as it was if the Node cannot be read. */
static int judge(struct claims *claims, struct api_request request, struct error *err)
{
	static const char *const keys[] = { "status", "nodeInfo", "containerRuntimeVersion", "kubeletVersion",
					    NULL };
	AUTO_FREE char *path = xasprintf("/api/v1/nodes/%s", claims->options.host.node);
	json_auto_t *node = NULL;

	request.path = path;
	request.keys = keys;

	int rc = api_call(claims->options.api, &request, &node, err);
	if (rc < 0)
		return error_wrap(err, rc, "read which container runtime the node has");

	const char *runtime = json_text_at(node, "status.nodeInfo.containerRuntimeVersion") ?: "";
	const char *kubelet = json_text_at(node, "status.nodeInfo.kubeletVersion") ?: "";

	claims->runtime = lacks_cdi(runtime, kubelet) ? RUNTIME_UNUSABLE : RUNTIME_USABLE;
	if (claims->runtime == RUNTIME_USABLE)
		return 0;
	return error_set(err, -ENOEXEC,
			 "the node's runtime is %.80s, which takes no CDI devices from the kubelet and would "
			 "start containers without them; upgrade to containerd 2, or to 1.7.2 or later with "
			 "enable_cdi = true",
			 runtime);
}

void runtime_check_once(struct claims *claims)
{
	struct api_request request = { .once = true, .deadline = clock_now() + READ_WAIT };
	struct error err;

	if (claims->runtime == RUNTIME_UNKNOWN && judge(claims, request, &err) == -ENOEXEC)
		log_error("%s", err.text);
}

int runtime_check(struct claims *claims, msec_t deadline, struct error *err)
{
	return claims->runtime == RUNTIME_UNUSABLE
		       ? judge(claims, (struct api_request){ .deadline = deadline }, err)
		       : 0;
}
