/* Which attachments can leave Multus, and those that are built on others: bonds, and VLANs in the pod.
 *
 * Multus has finished before nicdra begins, and nicdra builds only on the links of one claim. So a layer and
 * the links beneath it leave together, or stay together. */
#include <string.h>

#include "base/text.h"
#include "plugin/import/classes.h"
#include "plugin/import/workloads/workload.h"
#include "settings/layers.h"

static bool is_layer(const struct attachment *attachment)
{
	return attachment->network && attachment->network->role == NETWORK_LAYER;
}

static bool is_bond(const struct attachment *attachment)
{
	return is_layer(attachment) && json_at(attachment->network->config, "interface.bond");
}

/* Only an earlier attachment can have made it. */
static struct attachment *lower_link(const struct workload *workload, const struct attachment *upper,
				     size_t index)
{
	const char *name = json_string_value(json_array_get(upper->network->links, index));

	for (struct attachment *each = workload->attachments; each < upper; each++)
		if (text_equal(each->interface, name))
			return each;
	return NULL;
}

static size_t lower_count(const struct attachment *attachment)
{
	const struct network *network = attachment->network;

	return network && network->role != NETWORK_DEVICE ? json_array_size(network->links) : 0;
}

void attachment_keep(struct workload *workload, struct attachment *attachment, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	AUTO_FREE char *why = xvasprintf(format, args);
	va_end(args);
	if (!attachment->stays)
		source_left(workload->source, "%.40s (%.63s/%.253s) stays with Multus, since %s",
			    attachment->interface, attachment->namespace, attachment->name, why);
	attachment->stays = true;
}

static bool can_be_named(const char *name)
{
	json_auto_t *config = import_new_config(json_pack("{s{ss}}", "interface", "name", name));
	struct error ignored;

	return !strchr(name, '%') && import_check_config(config, &ignored) == 0;
}

static bool name_is_repeated(const struct workload *workload, const struct attachment *attachment)
{
	for (size_t i = 0; i < workload->attachment_count; i++)
		if (&workload->attachments[i] != attachment &&
		    text_equal(workload->attachments[i].interface, attachment->interface))
			return true;
	return false;
}

static void check_alone(struct workload *workload, struct attachment *each)
{
	if (each->primary)
		attachment_keep(workload, each, "it is the pod's default network");
	else if (!each->network)
		attachment_keep(workload, each, "the input does not have that network");
	else if (each->network->role == NETWORK_LEFT)
		attachment_keep(workload, each, "that network was not imported");
	else if (!can_be_named(each->interface))
		attachment_keep(workload, each, "nicdra does not give a link such a name");
	else if (name_is_repeated(workload, each))
		attachment_keep(workload, each, "another link of the pod has that name");
}

static void check_port(struct workload *workload, struct attachment *bond, struct attachment *port)
{
	const struct attachment *first = lower_link(workload, bond, 0);
	const json_t *interface = json_at(port->network->config, "interface");

	if (is_layer(port) || port->network->vfio || port->bond || json_at(interface, "child") ||
	    json_at(interface, "bond"))
		attachment_keep(workload, bond, "its port %s is not a device that it has to itself",
				port->interface);
	else if (!claims_can_mix_classes(workload->source->import) && first &&
		 (first->network != port->network || json_at(port->entry, "mac")))
		attachment_keep(workload, bond,
				"its ports differ, and before Kubernetes 1.32 a claim has one class");
	else
		port->bond = bond;
}

static bool can_carry_vlan(const struct attachment *lower)
{
	const char *child = json_text_at(lower->network->config, "interface.child.type");

	if (is_layer(lower))
		return is_bond(lower);
	return !lower->bond && !lower->network->vfio && !text_equal(child, "ipvlan") &&
	       !text_equal(child, "ipoib");
}

static void check_layer(struct workload *workload, struct attachment *layer)
{
	if (is_bond(layer) && lower_count(layer) < 2)
		attachment_keep(workload, layer, "nicdra makes no bond of one link");
	for (size_t i = 0; i < lower_count(layer); i++) {
		struct attachment *lower = lower_link(workload, layer, i);

		if (!lower)
			attachment_keep(workload, layer, "no earlier network of the pod makes its link %.40s",
					json_string_value(json_array_get(layer->network->links, i)) ?: "");
		else if (lower->stays)
			attachment_keep(workload, layer, "its link %s does", lower->interface);
		else if (is_bond(layer) && lower->bond != layer)
			check_port(workload, layer, lower);
		else if (!is_bond(layer) && !can_carry_vlan(lower))
			attachment_keep(workload, layer, "nicdra puts no VLAN on a link such as %s",
					lower->interface);
	}
}

static size_t count_staying(const struct workload *workload)
{
	size_t count = 0;

	for (size_t i = 0; i < workload->attachment_count; i++)
		count += workload->attachments[i].stays;
	return count;
}

void attachments_choose(struct workload *workload)
{
	struct attachment *all = workload->attachments;
	size_t before;

	for (size_t i = 0; i < workload->attachment_count; i++)
		check_alone(workload, &all[i]);
	do {
		before = count_staying(workload);
		for (size_t i = 0; i < workload->attachment_count; i++) {
			if (is_layer(&all[i]) && !all[i].stays)
				check_layer(workload, &all[i]);
			for (size_t j = 0; all[i].stays && j < lower_count(&all[i]); j++) {
				struct attachment *lower = lower_link(workload, &all[i], j);

				if (lower)
					attachment_keep(workload, lower, "%.40s is built on it",
							all[i].interface);
			}
		}
	} while (count_staying(workload) > before);
}

json_t *attachment_link(const struct attachment *attachment)
{
	json_t *interface = json_ensure_object(attachment->wanted, "interface");

	return is_layer(attachment) && !is_bond(attachment) ? json_array_get(json_at(interface, "vlans"), 0)
							    : interface;
}

static void fold_vlan(struct workload *workload, const struct attachment *vlan)
{
	json_t *beneath = attachment_link(lower_link(workload, vlan, 0)), *link = attachment_link(vlan);

	json_set_text(link, "name", vlan->interface);
	json_array_append(json_ensure_array(beneath, "vlans"), link);
}

/* A port that has none has the usual MTU, which is then the least. */
static json_int_t least_mtu(const struct workload *workload, const struct attachment *bond)
{
	json_int_t least = INT32_MAX;

	for (size_t i = 0; i < lower_count(bond); i++) {
		json_int_t mtu = json_int_at(lower_link(workload, bond, i)->wanted, "interface.mtu", 0);

		least = mtu < least ? mtu : least;
	}
	return least;
}

static void fold_bond(struct workload *workload, const struct attachment *bond)
{
	json_t *shared = attachment_link(bond), *value;
	json_int_t mtu = json_int_at(shared, "mtu", least_mtu(workload, bond));
	const char *key;
	void *next;

	json_object_del(shared, "name");
	json_set_text(json_at(shared, "bond"), "name", bond->interface);
	if (mtu)
		json_object_set_new(shared, "mtu", json_integer(mtu));
	for (size_t i = 0; i < lower_count(bond); i++) {
		const struct attachment *port = lower_link(workload, bond, i);
		json_t *own = attachment_link(port);

		json_object_foreach_safe(own, next, key, value) {
			if (layers_key_is_only_on_port(key) ||
			    json_equal(value, json_object_get(shared, key)))
				continue;
			if (!text_equal(key, "mtu"))
				source_left(workload->source, "%s loses its own %s, as a port of %s",
					    port->interface, key, bond->interface);
			json_object_del(own, key);
		}
		json_object_update_new(own, json_deep_copy(shared));
	}
}

void attachments_fold_layers(struct workload *workload)
{
	const struct attachment *all = workload->attachments;

	for (size_t i = 0; i < workload->attachment_count; i++)
		if (!all[i].stays && is_layer(&all[i]) && !is_bond(&all[i]))
			fold_vlan(workload, &all[i]);
	for (size_t i = 0; i < workload->attachment_count; i++)
		if (!all[i].stays && is_bond(&all[i]))
			fold_bond(workload, &all[i]);
}
