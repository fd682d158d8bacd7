/* KubeVirt's machines. KubeVirt makes the pod, and finds a claim's device in the standard metadata file.
 *
 * An interface of type sriov keeps its place if its network can name a claim. KubeVirt permits that only in a
 * machine with no network from Multus; in any other, the function becomes a host device. */
#include <string.h>

#include "base/text.h"
#include "plugin/import/devices/groups.h"
#include "plugin/import/workloads/workload.h"

#define INTERFACES "spec.domain.devices.interfaces"
#define HOST_DEVICES "spec.domain.devices.hostDevices"

static json_t *item_named(const json_t *template, const char *path, const char *name)
{
	return json_array_find(json_at(template, path), "name", name);
}

static bool is_sriov(const json_t *template, const json_t *network)
{
	const char *name = json_text_at(network, "name");

	return name && json_text_at(network, "multus.networkName") &&
	       json_at(item_named(template, INTERFACES, name), "sriov");
}

static const struct import_resource *host_device_resource(const struct import *import, const json_t *device)
{
	return import_find_resource(import, json_text_at(device, "deviceName"));
}

bool machine_uses_networks(const struct import *import, const json_t *template)
{
	const json_t *each;
	size_t i;

	json_array_foreach(json_at(template, "spec.networks"), i, each)
		if (is_sriov(template, each))
			return true;
	json_array_foreach(json_at(template, HOST_DEVICES), i, each)
		if (host_device_resource(import, each))
			return true;
	return false;
}

static const char *reason_to_stay(const struct import *import, const struct attachment *attachment)
{
	const struct network *network = attachment->network;

	if (!network)
		return "the input does not have that network";
	if (network->role != NETWORK_DEVICE || json_at(network->config, "interface.child") || network->links)
		return "that network was not imported as a function of its own";

	const struct import_resource *resource = import_find_resource(import, network->resource);
	return resource && resource->driver == RESOURCE_KERNEL ? "its devices are not bound to vfio" : NULL;
}

static void read_network(struct workload *workload, const json_t *network)
{
	const char *name = json_text_at(network, "name");
	const json_t *interface = item_named(workload->template, INTERFACES, name);
	AUTO_FREE char *text = xstrdup(json_text_at(network, "multus.networkName"));
	char *rest = text;
	const char *namespace = strchr(text, '/') ? strsep(&rest, "/") : workload->source->namespace;
	struct attachment *attachment = workload_attach(
		workload, namespace, rest, name, json_pack("{sO*}", "mac", json_at(interface, "macAddress")));
	const char *why = json_true_at(network, "multus.default")
				  ? "it is the default network"
				  : reason_to_stay(workload->source->import, attachment);

	if (why)
		attachment_keep(workload, attachment, "%s", why);
}

/* Each device has a claim of its own, and KubeVirt's one container names them all. */
static json_t *claim_for(struct workload *workload, struct workload_request *request)
{
	request_unlist(request);
	return json_pack("{ss ss}", "claimName", workload_add_claim(workload, request->claim), "requestName",
			 request->name);
}

static void move_to_host_devices(struct workload *workload, const char *name, json_t *claim)
{
	json_t *devices = json_at(workload->template, "spec.domain.devices");
	json_t *interfaces = json_at(devices, "interfaces");
	json_t *networks = json_at(workload->template, "spec.networks");
	json_t *interface = item_named(workload->template, INTERFACES, name), *value;
	json_t *device = json_pack("{ss sO*}", "name", name, "tag", json_at(interface, "tag"));
	const char *key;

	json_object_foreach(interface, key, value)
		if (!json_object_get(device, key) && !text_equal(key, "sriov") &&
		    !text_equal(key, "macAddress"))
			source_left(workload->source, "%.63s: a host device has no %.63s", name, key);
	json_object_update_new(device, claim);
	json_array_append_new(workload_list(devices, "hostDevices"), device);
	json_array_remove(interfaces, json_array_position(interfaces, "name", name));
	json_array_remove(networks, json_array_position(networks, "name", name));
	source_left(workload->source,
		    "%.63s has become a host device, since another network stays with Multus; KubeVirt "
		    "does not migrate a running machine that has one",
		    name);
}

static void write_request(struct workload *workload, struct workload_request *request, bool keeps_multus)
{
	const char *name = request->attachment->interface;
	json_t *network = item_named(workload->template, "spec.networks", name);

	if (keeps_multus) {
		move_to_host_devices(workload, name, claim_for(workload, request));
		return;
	}
	json_object_del(network, "multus");
	json_object_set_new(network, "resourceClaim", claim_for(workload, request));
}

static bool add_requests(struct workload *workload)
{
	const json_t *device;
	size_t i;

	for (i = 0; i < workload->attachment_count; i++)
		if (!workload->attachments[i].stays &&
		    !request_for_attachment(workload, &workload->attachments[i]))
			return false;
	json_array_foreach(json_at(workload->template, HOST_DEVICES), i, device) {
		const struct import_resource *resource =
			host_device_resource(workload->source->import, device);

		if (resource && !request_for_devices(workload, resource->name, 1))
			return false;
	}
	return workload->request_count > 0;
}

bool machine_rewrite(struct workload *workload)
{
	struct import *import = workload->source->import;
	size_t i, with_multus = 0, moved = 0;
	json_t *each;

	if (!text_equal(import->options->resource_api, "v1")) {
		source_left(workload->source,
			    "it stays as it is, since KubeVirt's claims need --resource-api v1");
		return false;
	}
	json_array_foreach(json_at(workload->template, "spec.networks"), i, each) {
		with_multus += json_at(each, "multus") != NULL;
		if (is_sriov(workload->template, each))
			read_network(workload, each);
	}
	attachments_settle(workload);
	if (!add_requests(workload))
		return false;
	while (moved < workload->request_count && workload->requests[moved].attachment)
		moved++;

	struct workload_request *request = workload->requests + moved;
	json_array_foreach(json_at(workload->template, HOST_DEVICES), i, each) {
		if (!host_device_resource(import, each))
			continue;
		json_object_del(each, "deviceName");
		json_object_update_new(each, claim_for(workload, request++));
	}
	for (i = 0; i < moved; i++)
		write_request(workload, &workload->requests[i], with_multus > moved);
	if (moved > 0 && with_multus == moved)
		source_advise(workload->source,
			      "it needs KubeVirt 1.9 or later, with the gate NetworkDevicesWithDRA");
	if ((moved > 0 && with_multus > moved) || workload->request_count > moved)
		source_advise(workload->source,
			      "it needs KubeVirt 1.8 or later, with the gate HostDevicesWithDRA");
	return true;
}
