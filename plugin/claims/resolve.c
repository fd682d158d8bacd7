#include "plugin/claims/resolve.h"

#include <string.h>
#include <sys/socket.h>

#include "base/address.h"
#include "base/json.h"
#include "base/string_set.h"
#include "base/text.h"
#include "plugin/claims/bonds.h"
#include "plugin/claims/interface_names.h"
#include "plugin/claims/stable_address.h"
#include "plugin/config/nic_config.h"
#include "plugin/model/offer.h"
#include "settings/layers.h"

#define RESULTS_MAX 256 /* The API allows 32. */
#define SAME_FOR_TWO " is the same for devices %s and %s: give each a request and a config of its own"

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
	if (device->contested && !result->admin)
		return error_set(err, -EBUSY, "it is no longer offered: %s", device->contested);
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
				 "its group \"%s\" has changed in the node config since it was taken; "
				 "put the group back, or delete the pod to have it rescheduled",
				 device->group);
	if (group && !group_admits(group, input->claim->namespace))
		return error_set(err, -EPERM, "its group \"%s\" is not open to namespace %s", group->name,
				 input->claim->namespace);
	*ret = group;
	return 0;
}

static enum attach default_attach(const struct record_device *device)
{
	const struct device_facts *facts = &device->facts;
	bool whole_infiniband = facts->type == SYSFS_PF && facts->link_type == SYSFS_LINK_INFINIBAND;

	/* Settings for an interface say that one is wanted; without a netdev that then fails in words. */
	if (nic_config_wants_link(device->settings.json))
		return ATTACH_POD;
	if (device->share_claims)
		return text_equal(device->share_mode, "none") ? ATTACH_NONE : ATTACH_POD;
	return whole_infiniband || !*facts->ifname ? ATTACH_NONE : ATTACH_POD;
}

/* On a function that is bound to vfio already, attach: cni gives the same nodes as attach: vfio. */
static int check_cni_on_vfio(struct nic_config_sources sources, const json_t *config, struct error *err)
{
	json_auto_t *without_claim = NULL;

	if (!text_equal(json_text_at(config, "attach"), "cni") || !sources.on_vfio ||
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
		.on_vfio = strstr(device->facts.driver, "vfio"),
		.admin = result->admin,
	};
	json_auto_t *config = NULL;
	int rc = nic_config_resolve(&sources, &config, err);

	rc = rc ?: check_cni_on_vfio(sources, config, err);
	if (rc == 0)
		*ret = TAKE(config);
	return rc;
}

/* These three look at the devices that the record has so far. */
static int count_of_request(const struct record *record, const char *request)
{
	int count = 0;

	for (size_t i = 0; i < record->device_count; i++)
		count += text_equal(record->devices[i].request, request);
	return count;
}

/* Multus takes what follows the '=' of a CDI ID as the device's address. A name may stand only once in a
 * spec, and two shares of one NIC must stay apart, since each may be for another container. */
static char *cdi_name(const struct record *record, const struct record_device *device)
{
	const char *name = !device->share_claims && *device->facts.pci_address ? device->facts.pci_address
									       : device->offer;

	for (size_t i = 0; i < record->device_count; i++)
		if (text_equal(record->devices[i].cdi_name, name))
			return xasprintf("%s.%s", name, device->key);
	return xstrdup(name);
}

static bool repeats_a_device(const struct record *record, const struct allocation_result *result,
			     bool by_capacity)
{
	for (size_t i = 0; !result->admin && !by_capacity && i < record->device_count; i++)
		if (text_equal(record->devices[i].offer, result->device) && !record->devices[i].admin)
			return true;
	return false;
}

/* The claim for a pod's extended resources serves all its containers, with requests named
 * "container-<n>-request-<m>". Returns the first half, or NULL for any other claim. */
static char *container_of_request(const struct resolve_input *input, const char *request)
{
	const char *end = input->metadata->extended && request ? strstr(request, "-request-") : NULL;

	return end ? xstrndup(request, (size_t)(end - request)) : NULL;
}

static void apply_group(const struct group *group, struct record_device *device)
{
	device->take_from_host = group->take_from_host;
	device->resource_name = xstrdup(group->resource_name);
	if (device->share_claims) {
		device->share_mode = xstrdup(group->share_mode);
		device->share_parent = xstrdup(group->share_parent);
	}
}

/* Groups with one resourceName are one pool to those who claim from it. */
static void add_bundle(const struct resolve_input *input, const struct group *own,
		       struct record_device *device)
{
	for (size_t i = 0; i < input->devices->count; i++) {
		const struct device *other = input->devices->devices[i];
		const struct group *group =
			other->group ? node_config_group(input->config, other->group) : NULL;

		if (!group || !group->bundled || !group_admits(group, input->claim->namespace))
			continue;
		if (group != own &&
		    !(own->resource_name && text_equal(group->resource_name, own->resource_name)))
			continue;
		if (other->share_claims && !other->withheld && !other->retired && *other->facts.rdma_device &&
		    !text_equal(other->name, device->name))
			*APPEND(device->bundle, device->bundle_count) =
				(struct bundled_device){ xstrdup(other->name), xstrdup(other->id) };
	}
}

static int add_device(const struct resolve_input *input, const struct allocation_result *result,
		      struct record *record, struct error *err)
{
	const struct group *group = NULL;
	struct device *offered = NULL;
	json_auto_t *config = NULL;
	int slot = -1, index = count_of_request(record, result->request);

	if (result->request && !text_is_dns_label(result->request))
		return error_set(err, -EINVAL, "\"%.80s\" is not a request's name", result->request);

	int rc = find_device(input, result, &offered, &slot, err);
	rc = rc ?: find_group(input, offered, &group, err);
	rc = rc ?: resolve_config(input, result, offered, group, &config, err);
	if (rc < 0)
		return rc;
	if (repeats_a_device(record, result, offered->share_claims && slot < 0))
		return error_set(err, -EINVAL, "it is allocated twice in this claim");

	json_auto_t *published = device_to_json(offered);
	struct record_device *device = record_add_device(record, published, config);

	device->offer = xstrdup(result->device);
	device->slot = slot;
	device->share_id = xstrdup(result->share_id);
	device->request = xstrdup(result->request);
	device->subrequest = xstrdup(result->subrequest);
	device->index = index;
	device->key = xasprintf("%s-%d", result->request ?: RECORD_NAMELESS_REQUEST, index);
	device->cdi_name = cdi_name(record, device);
	device->admin = result->admin;
	device->class_name = xstrdup(input->metadata->class_name);
	device->container = container_of_request(input, result->request);
	if (group)
		apply_group(group, device);
	if (group && group->bundled && !device->admin && !device->settings.rdma.no_verbs)
		add_bundle(input, group, device);
	if (device->admin)
		nic_settings_make_passive(&device->settings);
	else if (device->settings.attach == ATTACH_UNSET)
		nic_settings_set_attach(&device->settings, default_attach(device));
	return 0;
}

static bool is_link_local(const struct ip *ip)
{
	return ip->family == AF_INET ? ip->bytes[0] == 169 && ip->bytes[1] == 254 : ip_is_ipv6_link_local(ip);
}

/* Whatever the prefix lengths. A link-local address is its link's own, and any other its VRF's. */
static int note_addresses(struct string_set *seen, const struct record_device *device,
			  const json_t *addresses, const char *path, struct error *err)
{
	const char *vrf = json_text_at(device->settings.interface.vrf, "name");
	const json_t *text;
	struct ip address;
	size_t i;

	json_array_foreach(addresses, i, text) {
		if (ip_parse(json_string_value(text), &address) < 0 || is_link_local(&address))
			continue;

		AUTO_FREE char *key = xasprintf("%s %s", ip_text(&address).text, vrf ?: "");
		struct string_member *member = string_set_add(seen, key);

		if (member->value == device->offer)
			return error_set(err, -EINVAL, "%s: %s is on another link of device %s too", path,
					 ip_text(&address).text, device->offer);
		if (member->value)
			return error_set(err, -EINVAL, "one of %s" SAME_FOR_TWO, path, (char *)member->value,
					 device->offer);
		member->value = device->offer;
	}
	return 0;
}

static int check_addresses(const struct record *record, struct error *err)
{
	AUTO(string_set_clear) struct string_set seen = { 0 };
	int rc = 0;

	for (size_t i = 0; i < record->device_count; i++) {
		const struct record_device *device = &record->devices[i];
		const json_t *vlan;
		size_t j;

		rc = rc
			     ?: note_addresses(&seen, device, device->settings.interface.addresses,
					       "interface.addresses", err);
		json_array_foreach(device->settings.interface.vlans, j, vlan)
			rc = rc
				     ?: note_addresses(&seen, device, json_at(vlan, "addresses"),
						       "interface.vlans[].addresses", err);
	}
	return rc;
}

/* One config covers all the devices of a request, but these values can be only one device's. The ports of a
 * bond may have one MAC, unless one PF would have to tell them apart. */
static const char *shared_value(const struct record_device *one, const struct record_device *other)
{
	const struct nic_settings *a = &one->settings, *b = &other->settings;
	bool may_share_mac = layers_share_bond(a, b) &&
			     !text_equal(one->facts.pf_pci_address, other->facts.pf_pci_address);

	if (a->vf.mac && text_equal(a->vf.mac, b->vf.mac) && !may_share_mac)
		return "vf.mac";
	return a->vf.guid && text_equal(a->vf.guid, b->vf.guid) ? "vf.guid" : NULL;
}

static int check_unique(const struct record *record, struct error *err)
{
	for (size_t i = 0; i < record->device_count; i++) {
		for (size_t j = 0; j < i; j++) {
			const char *path = shared_value(&record->devices[i], &record->devices[j]);

			if (path)
				return error_set(err, -EINVAL, "%s" SAME_FOR_TWO, path,
						 record->devices[j].offer, record->devices[i].offer);
		}
	}
	return 0;
}

static struct record *new_record(const struct resolve_input *input, const char *alias, const char *boot_id)
{
	struct record *record = record_new(input->state_dir, input->host);
	const json_t *pod;
	size_t i;

	record->namespace = xstrdup(input->claim->namespace);
	record->name = xstrdup(input->claim->name);
	record->uid = xstrdup(input->claim->uid);
	record->alias = xstrdup(alias);
	record->from_template = input->metadata->pod_claim_name != NULL;
	record->metadata_files = node_config_wants_metadata_files(input->config);
	record->iommufd = true;
	record->boot_id = xstrdup(boot_id);
	record->pod_group = xstrdup(input->metadata->pod_group);
	json_array_foreach(input->metadata->pods, i, pod)
		*APPEND(record->pods, record->pod_count) =
			(struct record_pod){ xstrdup(json_text_at(pod, "name")),
					     xstrdup(json_text_at(pod, "uid")) };
	return record;
}

int resolve_record(const struct resolve_input *input, struct record **ret, struct error *err)
{
	const struct allocation *allocation = input->allocation;
	const char *alias = input->metadata->pod_claim_name ?: input->claim->name, *boot_id;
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

	AUTO(drop_record) struct record *record = new_record(input, alias, boot_id);
	for (size_t i = 0; i < allocation->count; i++) {
		rc = add_device(input, &allocation->results[i], record, err);
		if (rc < 0)
			return error_wrap(err, rc, "device %.80s", allocation->results[i].device);
	}
	rc = bonds_assign(record, err);
	if (rc < 0)
		return rc;
	stable_addresses_assign(record, input->metadata->extended);
	rc = check_addresses(record, err);
	rc = rc ?: check_unique(record, err);
	rc = rc ?: interface_names_assign(record, err);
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
