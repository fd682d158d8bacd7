/* The SR-IOV network operator's SriovNetworkNodePolicy. */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/text.h"
#include "plugin/config/node_selector.h"
#include "plugin/config/values.h"
#include "plugin/import/devices/devices.h"
#include "plugin/import/devices/nic_models.h"
#include "plugin/import/devices/pf_merge.h"
#include "plugin/import/devices/selectors.h"

#define PRIORITY_LAST 99
#define POLICIES_MAX GROUPS_MAX /* Each is compared with all others. */

static const char *first_of(const json_t *selector, const char *key)
{
	return json_string_value(json_array_get(json_at(selector, key), 0));
}

static bool is_vfio(const struct node_policy *policy)
{
	return text_equal(json_text_at(policy->spec, "deviceType"), "vfio-pci");
}

/* Returns why it selects nothing, which the caller frees, or NULL. */
static char *read_nic_selector(struct node_policy *policy)
{
	static const char *const keys[] = { "", "vendor", "deviceID", "pfNames", "rootDevices", "netFilter" };
	static const char *const ours[] = { "", "vendors", "devices", "pfNames", "rootDevices" };
	const json_t *nic = take_object(policy->source, policy->spec, "nicSelector");
	const struct selector_copy copy = { policy->source, policy->resource, nic, policy->pfs, true };
	const char *key;
	json_t *value;

	json_object_foreach((json_t *)nic, key, value) {
		int position = text_position(key, keys, ARRAY_SIZE(keys));

		/* The API server refuses the key, or drops it before the operator sees the policy. */
		if (!position)
			source_left(
				policy->source,
				"the operator knows no nicSelector.%.80s, and goes by the other keys alone: "
				"vendor, deviceID, pfNames, rootDevices and netFilter",
				key);
		if (!position || text_equal(json_string_value(value), "") || text_equal(key, "netFilter"))
			take_whole(policy->source, nic, key);
		else if (!selector_copy_key(&copy, key, ours[position]))
			return xasprintf("nicSelector.%s matches no NIC", key);
	}
	value = json_at(nic, "netFilter");
	if (value && !json_is_string(value))
		return xstrdup("nicSelector.netFilter is not text");
	return json_object_size(policy->pfs) || json_string_length(value)
		       ? NULL
		       : xstrdup("its nicSelector is empty");
}

static char *read_nodes(struct node_policy *policy, const json_t *served)
{
	json_t *own = take_whole(policy->source, policy->spec, "nodeSelector");

	if (own && !json_is_object(own))
		return xstrdup("its nodeSelector is not a mapping of labels");
	if (node_selectors_exclude(own, served))
		return xstrdup("its nodeSelector contradicts the operator's configDaemonNodeSelector");
	json_object_update(policy->nodes, own);
	json_object_update(policy->nodes, (json_t *)served);
	return NULL;
}

/* Returns why the policy offers nothing, which the caller frees, or NULL. */
static char *read_policy(struct node_policy *policy, const json_t *served)
{
	struct source *source = policy->source;
	const json_t *spec = policy->spec;
	const char *type = take_text(source, spec, "deviceType") ?: "netdevice";
	json_int_t priority = take_int(source, spec, "priority", 0),
		   count = take_int(source, spec, "numVfs", -1);
	json_int_t mtu = take_int(source, spec, "mtu", 0);
	char *obstacle = read_nic_selector(policy) ?: read_nodes(policy, served);

	if (obstacle)
		return obstacle;
	if (text_equal(source->name, "default"))
		return xstrdup("the operator ignores the policy of that name");
	if (!text_equal(type, "netdevice") && !is_vfio(policy))
		return xstrdup("its deviceType is neither netdevice nor vfio-pci");
	if (count < 0 || count > UINT16_MAX)
		return xstrdup("its numVfs is not a number of VFs");
	/* With none, the operator offers the PFs themselves by their deviceID. */
	if (count == 0 && (!json_at(policy->pfs, "devices") || selector_names_pfs(policy->pfs)))
		return xstrdup("it makes no VFs");
	if (mtu && (mtu < MTU_MIN || mtu > MTU_MAX))
		source_left(source, "mtu: %lld is not one that a link can have", mtu);
	else
		policy->mtu = (int)mtu;
	policy->priority = priority >= 0 && priority <= PRIORITY_LAST ? (int)priority : PRIORITY_LAST;
	policy->vf_count = (int)count;
	return NULL;
}

/* The lowest number sets a PF up. Among equals, the plugin gave a VF to the first name. */
static int compare_policies(const void *one, const void *other)
{
	const struct node_policy *a = one, *b = other;
	int order = a->priority - b->priority ?: strcmp(a->source->name, b->source->name);

	return order ?: a->source->line - b->source->line;
}

static void policy_clear(struct node_policy *policy)
{
	free(policy->resource);
	json_decref(policy->pfs);
	json_decref(policy->nodes);
}

/* Our selector for the VFs of these PFs, which the caller owns. */
static json_t *select_vfs(const struct node_policy *policy, const json_t *pfs, const json_t *models)
{
	struct source *source = policy->source;
	const char *pf_id = first_of(pfs, "devices"),
		   *link_type = take_text(source, policy->spec, "linkType");
	json_t *vf_id = pf_id ? json_object_get(models, pf_id) : NULL;
	json_t *selector = json_pack("{s[s]}", "types", policy->vf_count ? "vf" : "pf");

	json_object_update(selector, (json_t *)pfs);
	if (vf_id && policy->vf_count)
		json_object_set_new(selector, "devices", json_pack("[O]", vf_id));
	else if (policy->vf_count)
		json_object_del(selector, "devices");
	/* A guest's virtio or ENA function has no PF. It is its own root device. */
	if (text_equal(pf_id, json_string_value(vf_id)) && pf_id && !json_at(pfs, "pfNames")) {
		json_object_set_new(selector, "types", json_pack("[ss]", "vf", "pf"));
		json_object_set(selector, "pciAddresses", json_at(pfs, "rootDevices"));
		json_object_del(selector, "rootDevices");
	}
	if (link_type && !is_vfio(policy))
		json_object_set_new(selector, "linkTypes",
				    json_pack("[s]", strcasecmp(link_type, "ib") ? "ether" : "infiniband"));
	if (take_bool(source, policy->spec, "isRdma", false))
		json_object_set_new(selector, "isRdma", json_true());
	if (is_vfio(policy) && !source->import->options->take_over_vfs)
		json_object_set_new(selector, "drivers", json_pack("[s]", "vfio-pci"));
	return selector;
}

static json_t *group_fields(json_t *selector, json_t *nodes)
{
	return json_pack("{s[O] sO*}", "select", selector, "nodeSelector",
			 json_object_size(nodes) ? nodes : NULL);
}

/* Returns true if the policy's VFs cannot be told from others, or cannot be given out. They are kept back. */
static bool park_if_unclear(const struct node_policy *policy, const json_t *models)
{
	const char *pf_id = first_of(policy->pfs, "devices"), *why, *remedy;

	if (take_text(policy->source, policy->spec, "vdpaType")) {
		why = "vdpaType is not carried over, since nicdra gives out no vDPA devices";
		remedy = "keep the operator for this policy";
	} else if (json_string_length(json_at(policy->spec, "nicSelector.netFilter"))) {
		why = "netFilter is not carried over, since nicdra does not read a cloud's metadata";
		remedy = "import the operator's ConfigMap device-plugin-config too, which has each node's "
			 "devices";
	} else if (pf_id && policy->vf_count && !json_object_get(models, pf_id) &&
		   !selector_names_pfs(policy->pfs)) {
		why = "its deviceID is not of a model that the operator supports, so its VFs' ID is unknown";
		remedy = "import the operator's ConfigMap supported-nic-ids too, or give the policy pfNames";
	} else {
		return false;
	}

	json_auto_t *selector = select_vfs(policy, policy->pfs, models);
	import_park(policy->source, policy->resource, group_fields(selector, policy->nodes), why, remedy);
	take_rest(policy->source, policy->spec);
	return true;
}

static void note_operator_work(const struct node_policy *policy)
{
	struct source *source = policy->source;

	if (text_equal(take_text(source, policy->spec, "eSwitchMode"), "switchdev"))
		devices_leave_to_operator(source, "eSwitchMode", "put a PF in switchdev mode");
	if (json_at(take_whole(source, policy->spec, "bridge"), "ovs"))
		devices_leave_to_operator(source, "bridge", "make Open vSwitch bridges");
}

static void add_part(const struct node_policy *policy, const json_t *part, const json_t *models, bool sets_pf)
{
	struct source *source = policy->source;
	json_auto_t *selector = select_vfs(policy, json_at(part, "pfs"), models);

	/* A VF's device ID fits several cards, so it cannot say which PFs are to have VFs. */
	if (sets_pf)
		json_object_set(selector, "pfDevices", json_at(part, "pfs.devices"));

	json_t *fields = group_fields(selector, json_at(part, "nodes"));
	json_t *defaults = import_plugin_defaults(json_at(selector, "isRdma"),
						  take_bool(source, policy->spec, "needVhostNet", false));
	/* A stronger policy may have left the PF with less. */
	int mtu = is_vfio(policy) || json_int_at(part, "pf.mtu", 0) < policy->mtu ? 0 : policy->mtu;

	/* The operator bound each VF, or gave it its MTU, also where others made them. */
	if (is_vfio(policy) && source->import->options->take_over_vfs)
		json_set_text(defaults, "attach", "vfio");
	if (mtu && source->import->options->take_over_vfs)
		json_object_set_new(defaults, "interface", json_pack("{si}", "mtu", mtu));
	if (sets_pf)
		json_object_set(fields, "pf", json_at(part, "pf"));
	json_object_set_new(fields, "defaults", defaults);

	struct import_resource *resource = import_add_to_resource(
		source, policy->resource, fields, is_vfio(policy) ? RESOURCE_VFIO : RESOURCE_KERNEL);
	if (!resource)
		return;
	resource->aligned |= !take_bool(source, policy->spec, "excludeTopology", false);
	resource->mtu = json_array_size(resource->groups) == 1 || resource->mtu == mtu ? mtu : 0;
}

static void add_policy(const struct node_policy *policies, size_t count, struct node_policy *policy,
		       const json_t *models)
{
	struct source *source = policy->source;
	const char *pf_id = first_of(policy->pfs, "devices");
	bool in_guest = pf_id && text_equal(pf_id, json_string_value(json_object_get(models, pf_id)));
	bool sets_pf = !take_bool(source, policy->spec, "externallyManaged", false) &&
		       source->import->options->take_over_vfs && policy->vf_count > 0 && !in_guest;

	policy->added = true;
	if (park_if_unclear(policy, models)) {
		if (sets_pf)
			source_left(source, "its group creates no VFs");
		return;
	}
	note_operator_work(policy);

	json_auto_t *parts = pf_merge(policies, count, policy);
	for (size_t i = 0; sets_pf && i < json_array_size(parts); i++)
		add_part(policy, json_array_get(parts, i), models, true);
	if (sets_pf)
		return;
	if (!source->import->options->take_over_vfs && !json_true_at(policy->spec, "externallyManaged"))
		import_advise(source->import,
			      "the SR-IOV operator still makes the VFs, so a node that leaves it has them "
			      "only until it reboots; with --take-over-vfs nicdra makes them");

	/* Others set the PFs up, so one group will do. */
	json_int_t mtu = policy->mtu;
	for (size_t i = 0; i < json_array_size(parts); i++)
		mtu = MIN(mtu, json_int_at(json_array_get(parts, i), "pf.mtu", 0));

	json_auto_t *whole =
		json_pack("{sO sO s{sI}}", "pfs", policy->pfs, "nodes", policy->nodes, "pf", "mtu", mtu);
	add_part(policy, whole, models, false);
}

/* Whether the operator's plugin would have offered VFs of the stronger policy as the weaker one's. It has the
 * weaker pool first, and no pool says which driver it wants. */
static bool takes_vfs_of(const struct node_policy *weaker, const struct node_policy *stronger)
{
	return weaker->priority > stronger->priority && !text_equal(weaker->resource, stronger->resource) &&
	       is_vfio(weaker) == is_vfio(stronger) && policies_may_meet(weaker, stronger);
}

/* Where policies overlap, the one that names its PFs has their VFs, since the other would leave it none. The
 * operator's webhook refuses an overlap of two that both do. */
static void add_policies(struct node_policy *policies, size_t count, const json_t *models)
{
	for (struct node_policy *policy = policies; policy < policies + count; policy++) {
		const struct node_policy *rival = NULL;

		if (policy->added)
			continue;
		for (struct node_policy *other = policy + 1; other < policies + count; other++) {
			if (other->added || !takes_vfs_of(other, policy))
				continue;
			if (!selector_names_pfs(other->pfs))
				rival = rival ?: other;
			else if (!selector_names_pfs(policy->pfs))
				add_policy(policies, count, other, models);
		}
		add_policy(policies, count, policy, models);
		if (rival)
			source_advise(policy->source,
				      "by its priority it has any VFs that policy %.253s selects too; the "
				      "operator's plugin may have offered those as %s",
				      rival->source->name, rival->resource);
	}
}

/* Returns false if there is nothing more to do for the source. */
static bool start_policy(struct device_import *devices, struct source *source, const json_t *served,
			 struct node_policy *policy)
{
	const json_t *spec = take_object(source, source->value, "spec");
	const char *name = take_text(source, spec, "resourceName");

	/* Earlier releases of the operator made an empty policy called default. Only the operator can resolve
	 * a netFilter, and its ConfigMap has the result. */
	if (name ? json_string_length(json_at(spec, "nicSelector.netFilter")) &&
			    string_set_has(&devices->listed, name)
		 : text_equal(source->name, "default")) {
		take_rest(source, spec);
		return false;
	}
	if (!name) {
		source_refuse(source, "it has no resourceName");
		return false;
	}
	string_set_add(&devices->settled, name);
	*policy = (struct node_policy){ source, spec, import_operator_resource(devices->import, name),
					.pfs = json_object(), .nodes = json_object() };

	AUTO_FREE char *obstacle = read_policy(policy, served);
	if (!obstacle)
		return true;
	source_left(source, "it %s for %s, since %s",
		    devices->import->options->take_over_vfs ? "creates no VFs" : "selects no devices",
		    policy->resource, obstacle);
	take_rest(source, spec);
	policy_clear(policy);
	return false;
}

void devices_read_node_policies(struct device_import *devices)
{
	json_auto_t *models = nic_models_read(devices->import);
	const json_t *served = devices_operator_nodes(devices->import);
	AUTO_FREE struct node_policy *policies = NULL;
	size_t count = 0;

	SOURCE_FOREACH(source, devices->import, SRIOV_OPERATOR_GROUP, "SriovNetworkNodePolicy") {
		struct node_policy policy;

		if (start_policy(devices, source, served, &policy))
			*APPEND(policies, count) = policy;
	}
	if (count > 0)
		qsort(policies, count, sizeof(*policies), compare_policies);
	add_policies(policies, MIN(count, POLICIES_MAX), models);
	for (size_t i = POLICIES_MAX; i < count; i++)
		source_refuse(policies[i].source, "a node config holds %d groups", POLICIES_MAX);
	for (size_t i = 0; i < count; i++)
		policy_clear(&policies[i]);
}
