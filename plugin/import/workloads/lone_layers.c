/* Only a pod says which networks make the links beneath a bond or a VLAN in the pod. One that no pod of the
 * input uses gets a claim template to start from. Its settings are the claim's own, so it gives nothing that
 * a tenant could not have asked for, unless it has a resource to itself: then they are a class's. */
#include <stdlib.h>

#include "base/text.h"
#include "plugin/import/workloads/workload.h"

/* Each key maps to its one network that gives a function's link, or to NULL if it has several or another. */
struct lower_networks {
	struct string_set by_namespace, by_resource;
};

static void note_network(struct string_set *set, const char *key, struct network *network)
{
	bool is_first = !string_set_has(set, key);

	string_set_add(set, key)->value = is_first ? network : NULL;
}

static void find_lower_networks(const struct import *import, struct lower_networks *lowers)
{
	STRING_SET_FOREACH(member, &import->networks) {
		struct network *network = member->value;
		const char *resource = network->role == NETWORK_LAYER ? NULL : network_resource(network);
		bool gives_link = network->role == NETWORK_DEVICE && !network->vfio;

		if (resource)
			note_network(&lowers->by_resource, resource, gives_link ? network : NULL);
		if (resource && gives_link)
			note_network(&lowers->by_namespace, network->namespace, network);
	}
}

/* Multus would have numbered it after its links. */
static json_t *claim_config(const struct network *layer)
{
	json_t *interface = json_deep_copy(json_at(layer->config, "interface"));
	json_t *link = json_at(interface, "bond") ?: json_array_get(json_at(interface, "vlans"), 0);

	json_object_set_new(link, "name", json_sprintf("net%zu", json_array_size(layer->links) + 1));
	json_set_text(interface, "name", "net%d");
	/* The addresses and routes of the ports' class would become the bond's. */
	if (json_at(interface, "bond") && !json_at(interface, "pool") && !json_at(interface, "dhcp"))
		json_object_update_missing_new(interface, json_pack("{s[]}", "addresses"));
	if (json_at(interface, "bond"))
		json_object_update_missing_new(interface, json_pack("{s[]}", "routes"));
	return json_pack("{ss so}", "attach", "pod", "interface", interface);
}

/* Moves config into a class of the layer's resource. Beside another network of that resource, such a class
 * would be a way round that one's VLAN. */
static bool add_class(const struct network *layer, const struct lower_networks *lowers, json_t *config)
{
	const char *resource = network_resource(layer);
	json_auto_t *whole = json_copy(layer->config);
	struct error err;

	json_object_update(whole, config);
	if (!resource || string_set_has(&lowers->by_resource, resource) ||
	    network_add_class(layer, layer->class, whole, &err) < 0)
		return false;
	network_advise(layer);
	json_object_clear(config);
	return true;
}

/* The class of the network that is most likely beneath it, or NULL. */
static const char *lower_class(const struct network *layer, const struct lower_networks *lowers)
{
	const char *resource = network_resource(layer);
	const struct network *lower = resource ? string_set_value(&lowers->by_resource, resource) : NULL;

	if (!lower || !text_equal(lower->namespace, layer->namespace))
		lower = string_set_value(&lowers->by_namespace, layer->namespace);
	return lower ? lower->class : NULL;
}

static void write_template(const struct network *layer, const struct lower_networks *lowers)
{
	const struct import *import = layer->source->import;
	AUTO_FREE char *any_vf = xasprintf("vf.%s", import->options->driver);
	AUTO_FREE char *about = import_label(layer->name);
	json_auto_t *config = claim_config(layer);
	json_auto_t *pod = json_pack("{s{ss} s{}}", "metadata", "namespace", layer->namespace, "spec");
	struct workload workload = { layer->source, pod, pod, .request_count = 1 };
	bool is_vlan = json_at(config, "interface.vlans");
	const char *class = add_class(layer, lowers, config) ? layer->class : lower_class(layer, lowers);

	workload.requests[0] = (struct workload_request){ .name = is_vlan ? "link" : "ports",
							  .about = *about ? about : "layer",
							  .class = class ?: any_vf,
							  .config = config,
							  .count = (int)json_array_size(layer->links),
							  .claim = REQUEST_BIT(0) };
	workload_add_claim(&workload, REQUEST_BIT(0));

	const json_t *claim = json_array_get(json_at(pod, "spec.resourceClaims"), 0);
	source_advise(
		layer->source,
		"no pod of the input says which networks are beneath it, so the template %s builds it on "
		"the class %s%s%s; import it with its pods to have theirs",
		json_text_at(json_at(claim, "source") ?: claim, "resourceClaimTemplateName"),
		workload.requests[0].class, class ? "" : ", which has no VF of a network's resource",
		json_at(config, "interface.vlans") ? "; its groups must have allow.vlans"
		: json_at(config, "interface.mac") ? "; its groups must have allow.mac"
						   : "");
}

void import_lone_layers(struct import *import)
{
	struct lower_networks lowers = { 0 };

	find_lower_networks(import, &lowers);
	STRING_SET_FOREACH(member, &import->networks) {
		const struct network *network = member->value;

		if (network->role == NETWORK_LAYER && !network->used && text_is_dns_label(network->namespace))
			write_template(network, &lowers);
	}
	string_set_clear(&lowers.by_namespace);
	string_set_clear(&lowers.by_resource);
}
