#include "plugin/apiserver/event.h"

#include <inttypes.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/apiserver/moment.h"

json_t *event_warning(struct event_source source, struct event_pod pod, const char *reason,
		      const char *message)
{
	if (!pod.namespace || !pod.name || !pod.uid || !text_is_dns_label(pod.namespace) ||
	    !text_is_dns_subdomain(pod.name) || !text_is_dns_label(pod.uid))
		return NULL;

	AUTO_FREE char *identity = xasprintf("%s %s %s", source.driver, reason, message);
	json_t *name = json_sprintf("%s.%016" PRIx64, pod.uid, text_hash(identity));

	return json_pack("{ss ss s{ss so} s{ss ss ss ss ss} ss ss so s{ss ss} ss ss}", "apiVersion", "v1",
			 "kind", "Event", "metadata", "namespace", pod.namespace, "name", name,
			 "involvedObject", "apiVersion", "v1", "kind", "Pod", "namespace", pod.namespace,
			 "name", pod.name, "uid", pod.uid, "type", "Warning", "reason", reason, "message",
			 json_text(message), "source", "component", source.driver, "host", source.node,
			 "reportingComponent", source.driver, "reportingInstance", source.node);
}

int event_write(struct api *api, const struct api_request *like, json_t *event, struct error *err)
{
	static const char *const keys[] = { "count", "firstTimestamp", NULL };
	const char *name = json_text_at(event, "metadata.name");
	AUTO_FREE char *path =
		xasprintf("/api/v1/namespaces/%s/events/%s", json_text_at(event, "metadata.namespace"), name);
	struct api_request request = {
		.path = path, .object = name, .once = like->once, .deadline = like->deadline, .keys = keys
	};
	json_auto_t *earlier = NULL;
	int rc = api_call(api, &request, &earlier, err);

	if (rc < 0 && rc != -ENOENT)
		return rc;

	json_auto_t *now = api_time_now();
	json_int_t count = json_int_at(earlier, "count", 0);

	json_object_set_new(event, "count", json_integer(count < INT32_MAX ? count + 1 : count));
	json_object_set(event, "firstTimestamp", json_at(earlier, "firstTimestamp") ?: now);
	json_object_set(event, "lastTimestamp", now);
	text_append(&path, "", "?fieldManager=%s&force=true", json_text_at(event, "reportingComponent"));
	request.method = "PATCH";
	request.path = path;
	request.body = event;
	return api_call(api, &request, NULL, err);
}
