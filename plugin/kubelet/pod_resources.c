#include "plugin/kubelet/pod_resources.h"

#include "plugin/kubelet/rpc_client.h"
#include "proto/pod_resources.pb-c.h"

#define LISTER "/v1.PodResourcesLister/"

static void add_devices(json_t *found, Pods__Devices *const *devices, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		for (size_t j = 0; j < devices[i]->n_ids; j++)
			json_object_set_new(found, devices[i]->ids[j], json_string(devices[i]->resource));
	}
}

int pod_resources_plugin_devices(const char *kubelet_dir, msec_t deadline, json_t **ret, struct error *err)
{
	AUTO_FREE char *path = xasprintf("%s/pod-resources/kubelet.sock", kubelet_dir);
	AUTO(drop_rpc_client) struct rpc_client *client = NULL;
	AUTO(drop_message) ProtobufCMessage *offered = NULL;
	AUTO(drop_message) ProtobufCMessage *in_use = NULL;
	const Pods__Request request = PODS__REQUEST__INIT;
	int rc = rpc_client_open(path, &client, err);

	/* Neither call is enough: a pod keeps a device that has turned unhealthy, or whose plugin has gone.
	 */
	if (rc == 0)
		rc = rpc_client_call(client, LISTER "GetAllocatableResources", &request.base,
				     &pods__allocatable__descriptor, deadline, &offered, err);
	if (rc == 0)
		rc = rpc_client_call(client, LISTER "List", &request.base, &pods__list__descriptor, deadline,
				     &in_use, err);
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
