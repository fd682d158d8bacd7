/* A bond or a VLAN on links of the pod has no class, and only a pod says which networks make those links. One
 * that no pod of the input uses gets a claim template to start from. All its settings are the claim's own, so
 * it gives nothing that a tenant could not have asked for. */
#include <stdlib.h>

#include "base/text.h"
#include "plugin/import/workload.h"

/* Maps each namespace to its one network that gives a function's link, or to NULL if it has several. */
static void find_only_networks(const struct import *import, struct string_set *only)
{
	STRING_SET_FOREACH(member, &import->networks) {
		struct network *network = member->value;
		bool is_first = !string_set_has(only, network->namespace);

		if (network->role == NETWORK_DEVICE && !network->group && !network->vfio)
			string_set_add(only, network->namespace)->value = is_first ? network : NULL;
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

static void write_template(const struct network *layer, const struct network *lower)
{
	const struct import *import = layer->source->import;
	AUTO_FREE char *any_vf = xasprintf("vf.%s", import->options->driver);
	AUTO_FREE char *about = import_label(layer->name);
	json_auto_t *config = claim_config(layer);
	json_auto_t *pod = json_pack("{s{ss} s{}}", "metadata", "namespace", layer->namespace, "spec");
	struct workload workload = { layer->source, pod, pod, .request_count = 1 };
	bool is_vlan = json_at(config, "interface.vlans");

	workload.requests[0] = (struct workload_request){ .name = is_vlan ? "link" : "ports",
							  .about = *about ? about : "layer",
							  .class = lower ? lower->class : any_vf,
							  .config = config,
							  .count = (int)json_array_size(layer->links),
							  .claim = REQUEST_BIT(0) };
	workload_add_claim(&workload, REQUEST_BIT(0));

	const json_t *claim = json_array_get(json_at(pod, "spec.resourceClaims"), 0);
	source_advise(
		layer->source,
		"no pod of the input says which networks are beneath it, so the template %s builds it on "
		"the class %s%s; import it with its pods to have theirs",
		json_text_at(json_at(claim, "source") ?: claim, "resourceClaimTemplateName"),
		workload.requests[0].class,
		is_vlan                            ? ", whose groups must have allow.vlans"
		: json_at(config, "interface.mac") ? ", whose groups must have allow.mac"
						   : "");
}

void import_lone_layers(struct import *import)
{
	AUTO(string_set_clear) struct string_set only = { 0 };

	find_only_networks(import, &only);
	STRING_SET_FOREACH(member, &import->networks) {
		const struct network *network = member->value;

		if (network->role == NETWORK_LAYER && !network->used && text_is_dns_label(network->namespace))
			write_template(network, string_set_value(&only, network->namespace));
	}
}
