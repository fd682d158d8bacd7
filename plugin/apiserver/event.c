#include "plugin/apiserver/event.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/apiserver/moment.h"
#include "plugin/apiserver/node.h"

/* The only one in which the API server takes an Event about an object that has none. */
#define NODE_EVENTS_NAMESPACE "default"

static bool is_valid(const struct event_pod *pod)
{
	return pod->namespace && pod->name && pod->uid && text_is_dns_label(pod->namespace) &&
	       text_is_dns_subdomain(pod->name) && text_is_dns_label(pod->uid);
}

/* The kubelet too gives a Node's name as its UID, and `kubectl describe node` looks for that. */
static json_t *reference_to(const struct event_pod *pod, const char *node)
{
	return json_pack("{ss ss ss* ss ss}", "apiVersion", "v1", "kind", pod ? "Pod" : "Node", "namespace",
			 pod ? pod->namespace : NULL, "name", pod ? pod->name : node, "uid",
			 pod ? pod->uid : node);
}

json_t *event_to_json(struct event_source source, const struct event *event)
{
	const struct event_pod *pod = event->pod;

	if (pod && !is_valid(pod))
		return NULL;

	AUTO_FREE char *owner = pod ? xstrdup(pod->uid) : node_label_value(source.node);
	AUTO_FREE char *identity = xasprintf("%s %s %s%s", source.driver, event->reason,
					     event->topic ?: event->message, event->devices ?: "");
	json_t *metadata = json_pack("{ss so}", "namespace", pod ? pod->namespace : NODE_EVENTS_NAMESPACE,
				     "name", json_sprintf("%s.%016" PRIx64, owner, text_hash(identity)));
	json_auto_t *now = api_time_now();

	if (event->devices)
		json_set_text(json_ensure_object(metadata, "annotations"), EVENT_DEVICES_KEY, event->devices);
	return json_pack("{ss ss so so ss ss so s{ss ss} ss ss si sO sO}", "apiVersion", "v1", "kind",
			 "Event", "metadata", metadata, "involvedObject", reference_to(pod, source.node),
			 "type", event->normal ? "Normal" : "Warning", "reason", event->reason, "message",
			 json_text(event->message), "source", "component", source.driver, "host", source.node,
			 "reportingComponent", source.driver, "reportingInstance", source.node, "count", 1,
			 "firstTimestamp", now, "lastTimestamp", now);
}

void event_count_in(json_t *event, const json_t *earlier)
{
	json_int_t count = json_int_at(event, "count", 1) + json_int_at(earlier, "count", 0);

	json_object_set_new(event, "count", json_integer(MIN(count, INT32_MAX)));
	json_set_text(event, "firstTimestamp", json_text_at(earlier, "firstTimestamp"));
}

int event_write(struct api *api, const struct api_request *like, const json_t *event, bool maybe_written,
		struct error *err)
{
	static const char *const keys[] = { "count", "firstTimestamp", "lastTimestamp", NULL };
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

	const char *written = json_text_at(earlier, "lastTimestamp");

	if (maybe_written && written && strcmp(written, json_text_at(event, "lastTimestamp") ?: "") >= 0)
		return 0;

	json_auto_t *body = json_deep_copy(event);

	event_count_in(body, earlier);
	text_append(&path, "", "?fieldManager=%s&force=true", json_text_at(event, "reportingComponent"));
	request.method = "PATCH";
	request.path = path;
	request.body = body;
	return api_call(api, &request, NULL, err);
}
