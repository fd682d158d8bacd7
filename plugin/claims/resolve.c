#include "plugin/claims/resolve.h"

#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/claims/interface_names.h"
#include "plugin/config/nic_config.h"
#include "plugin/model/offer.h"

#define RESULTS_MAX 256 /* The API allows 32. */

static bool spans_classes(const struct allocation *allocation)
{
	for (size_t i = 1; i < allocation->count; i++) {
		if (!text_equal(allocation->results[i].class_name, allocation->results[0].class_name))
			return true;
	}
	return false;
}

static int find_device(const struct resolve_input *input, const struct allocation_result *result,
		       struct device **ret, int *ret_slot, struct error *err)
{
	if (result->pool && *result->pool && !text_equal(result->pool, input->host->node))
		return error_set(err, -ENODEV, "it belongs to node %.253s, and this is %s", result->pool,
				 input->host->node);

	struct device *device = offer_resolve(input->devices, result->device, ret_slot);
	if (!device)
		return error_set(err, -ENODEV,
				 "it has gone from this node; delete the pod to have it rescheduled");
	if (device->withheld)
		return error_set(err, -EBUSY, "it is no longer offered: %s", device->withheld);
	if (device->retired)
		return error_set(err, -EBUSY, "the node config no longer shares it");
	*ret = device;
	return 0;
}

static int find_group(const struct resolve_input *input, const struct device *device,
		      const struct group **ret, struct error *err)
{
	const struct group *group = device->group ? node_config_group(input->config, device->group) : NULL;

	/* A device in use keeps the group that it had, whatever the config says now. */
	if (device->group && (!group || (device->share_claims > 0) != (group->share_claims > 0)))
		return error_set(err, -EBUSY,
				 "its group \"%s\" has changed in the node config since it was taken",
				 device->group);
	if (group && !group_admits(group, input->claim->namespace))
		return error_set(err, -EPERM, "its group \"%s\" is not open to namespace %s", group->name,
				 input->claim->namespace);
	*ret = group;
	return 0;
}

static const char *default_attach(const struct device *device, const struct group *group,
				  const json_t *config)
{
	bool whole_infiniband = text_equal(device_string(device, "type"), "pf") &&
				text_equal(device_string(device, "linkType"), "infiniband");

	/* Settings for an interface say that one is wanted; without a netdev that then fails in words. */
	if (json_object_size(json_at(config, "interface")) > 0)
		return "pod";
	if (device->share_claims)
		return group && text_equal(group->share_mode, "none") ? "none" : "pod";
	return whole_infiniband || !device_string(device, "ifName") ? "none" : "pod";
}

/* On a function that is bound to vfio already, attach: cni gives the same nodes as attach: vfio. */
static int check_cni_on_vfio(struct nic_config_sources sources, const struct device *device,
			     const json_t *config, struct error *err)
{
	json_auto_t *without_claim = NULL;

	if (!text_equal(json_text_at(config, "attach"), "cni") ||
	    !strstr(device_string(device, "driver") ?: "", "vfio") ||
	    (sources.group && json_true_at(sources.group->allow, "vfio")))
		return 0;
	sources.claim_config = NULL;
	if (nic_config_resolve(&sources, &without_claim, err) == 0 &&
	    text_equal(json_text_at(without_claim, "attach"), "cni"))
		return 0;
	return error_set(err, -EPERM,
			 "attach: cni gives the vfio nodes of this device, so a claim may ask for it only "
			 "with allow.vfio");
}

static int resolve_config(const struct resolve_input *input, const struct allocation_result *result,
			  const struct device *device, const struct group *group, json_t **ret,
			  struct error *err)
{
	const struct nic_config_sources sources = {
		.group = group,
		.class_config = result->class_config,
		.claim_config = result->claim_config,
		.ambiguous_config = spans_classes(input->allocation) ? result->unscoped_class_config : NULL,
		.shared = device->share_claims > 0,
	};
	json_auto_t *config = NULL;
	int rc =
		nic_config_resolve(&sources, &config, err) ?: check_cni_on_vfio(sources, device, config, err);

	if (rc < 0)
		return rc;
	if (result->admin) {
		json_object_del(config, "interface");
		json_object_del(config, "vf");
		json_set_text(config, "attach", "none");
	} else if (!json_at(config, "attach")) {
		json_set_text(config, "attach", default_attach(device, group, config));
	}
	*ret = TAKE(config);
	return 0;
}

static size_t count_with(const json_t *entries, const char *path, const char *value)
{
	size_t count = 0;

	for (size_t i = 0; i < json_array_size(entries); i++)
		count += text_equal(json_text_at(json_array_get(entries, i), path), value);
	return count;
}

/* Multus takes what follows the '=' of a CDI ID as the device's address. A name may stand only once in a
 * spec, and two shares of one NIC must stay apart, since each may be for another container. */
static char *cdi_name(const json_t *entries, const struct device *device, const char *offer, const char *key)
{
	const char *name = (device->share_claims ? NULL : device_string(device, "pciAddress")) ?: offer;

	return count_with(entries, "cdiName", name) ? xasprintf("%s.%s", name, key) : xstrdup(name);
}

static bool repeats_a_device(const json_t *entries, const struct allocation_result *result, bool by_capacity)
{
	for (size_t i = 0; !result->admin && !by_capacity && i < json_array_size(entries); i++) {
		const json_t *entry = json_array_get(entries, i);

		if (text_equal(json_text_at(entry, "offer"), result->device) && !json_true_at(entry, "admin"))
			return true;
	}
	return false;
}

/* The claim for a pod's extended resources serves all its containers, with requests named
 * "container-<n>-request-<m>". Returns the first half, or NULL for any other claim. */
static char *container_of_request(const struct resolve_input *input, const char *request)
{
	const char *end = input->metadata->extended && request ? strstr(request, "-request-") : NULL;

	return end ? xstrndup(request, (size_t)(end - request)) : NULL;
}

static int add_device(const struct resolve_input *input, const struct allocation_result *result,
		      json_t *entries, struct error *err)
{
	const struct group *group = NULL;
	struct device *device = NULL;
	json_auto_t *config = NULL;
	int slot = -1;

	if (result->request && !text_is_dns_label(result->request))
		return error_set(err, -EINVAL, "\"%.80s\" is not a request's name", result->request);

	int rc = find_device(input, result, &device, &slot, err);
	if (rc < 0)
		return rc;
	rc = find_group(input, device, &group, err)
		     ?: resolve_config(input, result, device, group, &config, err);
	if (rc < 0)
		return rc;
	if (repeats_a_device(entries, result, device->share_claims && slot < 0))
		return error_set(err, -EINVAL, "it is allocated twice in this claim");

	int index = (int)count_with(entries, "request", result->request);
	AUTO_FREE char *key = xasprintf("%s-%d", result->request ?: "nic", index);
	AUTO_FREE char *name = cdi_name(entries, device, result->device, key);
	AUTO_FREE char *container = container_of_request(input, result->request);
	json_t *entry = json_pack("{ss si ss si ss sb sb so sO s{}}", "offer", result->device, "slot", slot,
				  "key", key, "index", index, "cdiName", name, "admin", result->admin,
				  "takeFromHost", group && group->take_from_host, "published",
				  device_to_json(device), "config", config, "found");

	json_set_text(entry, "request", result->request);
	json_set_text(entry, "shareId", result->share_id);
	json_set_text(entry, "container", container);
	json_set_text(entry, "className", input->metadata->class_name);
	if (group)
		json_set_text(entry, "resourceName", group->resource_name);
	if (group && device->share_claims) {
		json_set_text(entry, "shareMode", group->share_mode);
		json_set_text(entry, "shareParent", group->share_parent);
	}
	json_array_append_new(entries, entry);
	return 0;
}

/* One config covers all the devices of a request, but these values can be only one device's. */
static int check_unique(const struct record *record, struct error *err)
{
	static const char *const paths[] = { "interface.addresses", "vf.mac", "vf.guid" };

	for (size_t p = 0; p < ARRAY_SIZE(paths); p++) {
		for (size_t i = 0; i < record->device_count; i++) {
			const json_t *value = json_at(record->devices[i].config, paths[p]);

			if (!json_is_string(value) && json_array_size(value) == 0)
				continue;
			for (size_t j = 0; j < i; j++) {
				if (json_equal(value, json_at(record->devices[j].config, paths[p])))
					return error_set(err, -EINVAL,
							 "%s is the same for devices %s and %s: give each a "
							 "request and a config of its own",
							 paths[p], record->devices[j].offer,
							 record->devices[i].offer);
			}
		}
	}
	return 0;
}

static json_t *host_json(const struct record_host *host)
{
	return json_pack("{ss ss ss ss ss ss ss}", "driver", host->driver, "node", host->node, "sysfsRoot",
			 host->sysfs_root, "devRoot", host->dev_root, "cdiDir", host->cdi_dir, "devinfoDir",
			 host->devinfo_dir, "hook", host->hook);
}

int resolve_record(const struct resolve_input *input, struct record **ret, struct error *err)
{
	const struct allocation *allocation = input->allocation;
	const struct claim_ref *claim = input->claim;
	const char *alias = input->metadata->pod_claim_name ?: claim->name, *boot_id;
	AUTO(drop_record) struct record *record = NULL;
	json_auto_t *entries = json_array();
	int rc = record_boot_id(&boot_id, err);

	if (rc < 0)
		return rc;
	if (allocation->count == 0)
		return error_set(err, -ENODEV,
				 "its allocation has no device of driver %s (on Kubernetes 1.30, the "
				 "ResourceClass needs structuredParameters: true)",
				 input->host->driver);
	if (allocation->count > RESULTS_MAX)
		return error_set(err, -E2BIG, "it has more than the limit of %d devices", RESULTS_MAX);
	if (!text_is_dns_subdomain(alias))
		return error_set(err, -EINVAL,
				 "annotation resource.kubernetes.io/pod-claim-name: \"%.80s\" is not a name",
				 alias);

	for (size_t i = 0; i < allocation->count; i++) {
		rc = add_device(input, &allocation->results[i], entries, err);
		if (rc < 0)
			return error_wrap(err, rc, "device %.80s", allocation->results[i].device);
	}

	json_auto_t *json = json_pack("{s{ss ss ss ss so} ss so sO}", "claim", "namespace", claim->namespace,
				      "name", claim->name, "uid", claim->uid, "alias", alias, "pods",
				      json_deep_copy(input->metadata->pods), "bootId", boot_id, "host",
				      host_json(input->host), "devices", entries);
	rc = record_from_json(input->state_dir, json, &record, err);
	if (rc < 0)
		return rc;
	rc = check_unique(record, err) ?: interface_names_assign(record, err);
	if (rc < 0)
		return rc;
	*ret = TAKE(record);
	return 0;
}

bool record_matches_allocation(const struct record *record, const struct allocation *allocation)
{
	for (size_t i = 0; i < record->device_count && i < allocation->count; i++) {
		const struct allocation_result *result = &allocation->results[i];
		const struct record_device *device = &record->devices[i];
		bool elsewhere =
			result->pool && *result->pool && !text_equal(result->pool, record->host.node);

		if (elsewhere || !text_equal(result->device, device->offer) ||
		    !text_equal(result->share_id, device->share_id) || result->admin != device->admin)
			return false;
	}
	return record->device_count == allocation->count;
}
