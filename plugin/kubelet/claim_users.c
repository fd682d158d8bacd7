#include "plugin/kubelet/claim_users.h"

#include "plugin/kubelet/rpc_client.h"
#include "proto/claim_users.pb-c.h"

static void add_claim(json_t *users, const Users__Claim *claim, const char *pod, const char *container)
{
	for (size_t i = 0; i < claim->n_devices; i++) {
		for (size_t j = 0; j < claim->devices[i]->n_cdi_devices; j++) {
			const char *id = claim->devices[i]->cdi_devices[j]->id;

			if (!json_object_get(users, id))
				json_object_set_new(users, id,
						    json_pack("{ss ss}", "pod", pod, "container", container));
		}
	}
}

int claim_users_list(const char *kubelet_dir, msec_t deadline, json_t **ret, struct error *err)
{
	AUTO_FREE char *path = xasprintf("%s/pod-resources/kubelet.sock", kubelet_dir);
	AUTO(drop_rpc_client) struct rpc_client *client = NULL;
	AUTO(drop_message) ProtobufCMessage *reply = NULL;
	const Users__Request request = USERS__REQUEST__INIT;
	int rc = rpc_client_open(path, &client, err);

	if (rc == 0)
		rc = rpc_client_call(client, "/v1.PodResourcesLister/List", &request.base,
				     &users__list__descriptor, deadline, &reply, err);
	if (rc != 0)
		return error_wrap(err, rc, "ask the kubelet which containers have claims");

	const Users__List *list = (const Users__List *)reply;

	*ret = json_object();
	for (size_t i = 0; i < list->n_pods; i++) {
		for (size_t j = 0; j < list->pods[i]->n_containers; j++) {
			const Users__Container *container = list->pods[i]->containers[j];

			for (size_t k = 0; k < container->n_claims; k++)
				add_claim(*ret, container->claims[k], list->pods[i]->name, container->name);
		}
	}
	return 0;
}
