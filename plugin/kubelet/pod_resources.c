#include "plugin/kubelet/pod_resources.h"

#include "base/json.h"
#include "plugin/kubelet/rpc_client.h"
#include "proto/pod_resources.pb-c.h"

#define LISTER "/v1.PodResourcesLister/"

static int open_client(const char *kubelet_dir, struct rpc_client **ret, struct error *err)
{
	AUTO_FREE char *path = xasprintf("%s/pod-resources/kubelet.sock", kubelet_dir);

	return rpc_client_open(path, ret, err);
}

static const Pods__Request request = PODS__REQUEST__INIT;

static int list_allocatable(struct rpc_client *client, msec_t deadline, ProtobufCMessage **ret,
			    struct error *err)
{
	return rpc_client_call(client, LISTER "GetAllocatableResources", &request.base,
			       &pods__allocatable__descriptor, deadline, ret, err);
}

static int list_pods(struct rpc_client *client, msec_t deadline, ProtobufCMessage **ret, struct error *err)
{
	return rpc_client_call(client, LISTER "List", &request.base, &pods__list__descriptor, deadline, ret,
			       err);
}

static void add_devices(json_t *found, Pods__Devices *const *devices, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		for (size_t j = 0; j < devices[i]->n_ids; j++)
			json_object_set_new(found, devices[i]->ids[j], json_string(devices[i]->resource));
	}
}

int pod_resources_plugin_devices(const char *kubelet_dir, msec_t deadline, json_t **ret, struct error *err)
{
	AUTO(drop_rpc_client) struct rpc_client *client = NULL;
	AUTO(drop_message) ProtobufCMessage *offered = NULL;
	AUTO(drop_message) ProtobufCMessage *in_use = NULL;
	int rc = open_client(kubelet_dir, &client, err);

	/* Both are needed: a pod keeps a device that has turned unhealthy, or whose plugin has gone. */
	rc = rc ?: list_allocatable(client, deadline, &offered, err);
	rc = rc ?: list_pods(client, deadline, &in_use, err);
	if (rc != 0)
		return error_wrap(err, rc, "ask the kubelet for the devices of device plugins");

	const Pods__Allocatable *allocatable = (const Pods__Allocatable *)offered;
	const Pods__List *list = (const Pods__List *)in_use;
	json_t *found = json_object();

	add_devices(found, allocatable->devices, allocatable->n_devices);
	for (size_t i = 0; i < list->n_pods; i++) {
		const Pods__Pod *pod = list->pods[i];

		for (size_t j = 0; j < pod->n_containers; j++)
			add_devices(found, pod->containers[j]->devices, pod->containers[j]->n_devices);
	}
	*ret = found;
	return 0;
}

static void add_claim(json_t *users, const Pods__Claim *claim, const char *pod, const char *container)
{
	for (size_t i = 0; i < claim->n_devices; i++) {
		for (size_t j = 0; j < claim->devices[i]->n_cdi_devices; j++) {
			const char *id = claim->devices[i]->cdi_devices[j]->id;

			if (!json_object_get(users, id))
				json_object_set_new(users, id,
						    json_pack("{ss ss}", "pod", pod, "container", container));

			json_t *pods = json_ensure_array(json_object_get(users, id), "pods");
			if (!json_array_has_text(pods, pod))
				json_array_append_new(pods, json_text(pod));
		}
	}
}

int pod_resources_claim_users(const char *kubelet_dir, msec_t deadline, json_t **ret, struct error *err)
{
	AUTO(drop_rpc_client) struct rpc_client *client = NULL;
	AUTO(drop_message) ProtobufCMessage *reply = NULL;
	int rc = open_client(kubelet_dir, &client, err);

	rc = rc ?: list_pods(client, deadline, &reply, err);
	if (rc != 0)
		return error_wrap(err, rc, "ask the kubelet which containers have claims");

	const Pods__List *list = (const Pods__List *)reply;

	*ret = json_object();
	for (size_t i = 0; i < list->n_pods; i++) {
		for (size_t j = 0; j < list->pods[i]->n_containers; j++) {
			const Pods__Container *container = list->pods[i]->containers[j];

			for (size_t k = 0; k < container->n_claims; k++)
				add_claim(*ret, container->claims[k], list->pods[i]->name, container->name);
		}
	}
	return 0;
}
