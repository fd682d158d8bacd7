#include "plugin/import/networks/network.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "plugin/import/classes.h"
#include "plugin/import/devices/groups.h"
#include "plugin/import/networks/cni_plugins.h"
#include "plugin/import/networks/host_links.h"

struct network *import_find_network(const struct import *import, const char *namespace, const char *name)
{
	AUTO_FREE char *key = xasprintf("%s/%s", namespace, name);

	return string_set_value(&import->networks, key);
}

void import_clear_networks(struct import *import)
{
	STRING_SET_FOREACH(member, &import->networks) {
		struct network *network = member->value;

		free(network->namespace);
		free(network->name);
		free(network->class);
		free(network->resource);
		free(network->written_resource);
		free(network->group);
		json_decref(network->config);
		json_decref(network->links);
		json_decref(network->subnets);
		json_decref(network->gateways);
	}
	string_set_free_values(&import->networks);
}

/* A namespace has no dot, so two networks never have the same plain name. A resource's class or one of the
 * chart's may have it. */
static char *class_name(const struct import *import, const char *namespace, const char *name, const char *key)
{
	AUTO_FREE char *plain = xasprintf("%s.%s", name, namespace);
	AUTO_FREE char *of_chart = xasprintf(".%s", import->options->driver);

	if (text_is_dns_label(namespace) && text_is_dns_subdomain(plain) &&
	    !import_find_class(import, plain) && !text_ends_with(plain, of_chart))
		return TAKE(plain);

	AUTO_FREE char *first = import_label(name);
	AUTO_FREE char *last = import_label(namespace);
	return xasprintf("%s-%08x.%s", *first ? first : "network", (unsigned)text_hash(key),
			 *last ? last : "default");
}

/* No group can have one without a prefix. */
static char *full_resource(const struct import *import, const char *name)
{
	if (!name)
		return NULL;

	AUTO_FREE char *full = strchr(name, '/') || import_find_resource(import, name)
				       ? xstrdup(name)
				       : import_operator_resource(import, name);
	return xstrdup(import_resource_name(import, full));
}

struct network *network_new(struct source *source, const char *namespace, const char *name,
			    const char *resource)
{
	AUTO_FREE char *key = xasprintf("%s/%s", namespace, name);
	struct string_member *member = string_set_add(&source->import->networks, key);
	struct network *network = member->value;

	if (network) {
		source_refuse(source, "the network %s is at %s:%d already", key, network->source->file,
			      network->source->line);
		return NULL;
	}
	network = member->value = xcalloc(1, sizeof(*network));
	*network = (struct network){
		.source = source,
		.namespace = xstrdup(namespace),
		.name = xstrdup(name),
		.class = class_name(source->import, namespace, name, key),
		.resource = full_resource(source->import, resource),
		.written_resource = xstrdup(resource),
		.config = import_new_config(NULL),
		.subnets = json_array(),
		.gateways = json_array(),
	};
	return network;
}

json_t *network_interface(struct network *network)
{
	return json_ensure_object(network->config, "interface");
}

static void set_field(json_t *config, const char *field, json_t *value)
{
	AUTO_FREE char *section = xstrndup(field, strcspn(field, "."));

	json_object_set(json_ensure_object(config, section), field + strlen(section) + 1, value);
}

int network_try(struct network *network, const char *field, json_t *value, struct error *err)
{
	json_auto_t *alone = import_new_config(NULL);

	if (json_at(network->config, "vf.vlan")) /* which others need */
		set_field(alone, "vf.vlan", json_at(network->config, "vf.vlan"));
	set_field(alone, field, value);

	int rc = import_check_config(alone, err);
	if (rc == 0)
		set_field(network->config, field, value);
	return rc;
}

void network_set(struct network *network, struct source *plugin, const char *key, const char *field,
		 json_t *value)
{
	struct error err;

	if (value && network_try(network, field, value, &err) < 0)
		source_left(plugin, "%s is not carried over: %s", key, err.text);
}

const char *network_resource(const struct network *network)
{
	return network->group ? NULL : network->resource;
}

/* NULL if the network has none, or the input does not have it. */
static struct import_resource *resource_of(const struct network *network)
{
	return import_find_resource(network->source->import, network_resource(network));
}

bool network_is_vfio(const struct network *network)
{
	const struct import_resource *resource = resource_of(network);

	return network->vfio || (resource && resource->driver == RESOURCE_VFIO);
}

int network_add_class(const struct network *network, const char *name, json_t *config, struct error *err)
{
	struct import *import = network->source->import;
	const struct host_links *links = network->host_links;

	if (links)
		return import_add_attribute_class(import, name, links->attribute, links->value, config, err);
	if (network->group)
		return import_add_attribute_class(import, name, "group", network->group, config, err);
	return import_add_class(import, name, network->resource, config, err);
}

/* Before addresses and chained plugins are read, since those depend on whether there is a link. */
static void choose_attach(struct network *network, const struct import_resource *resource)
{
	network->vfio = network_is_vfio(network);
	json_set_text(network->config, "attach", network->vfio ? "vfio" : "pod");
	json_set_text(network_interface(network), "name", "net%d");
	if (network->vfio)
		json_object_del(network->config, "keepVfio");
	else if (network_resource(network) && (!resource || resource->driver == RESOURCE_EITHER))
		json_object_set_new(network->config, "keepVfio", json_true());
	if (!network->vfio && resource && resource->mtu && !json_at(network->config, "interface.mtu"))
		json_object_set_new(network_interface(network), "mtu", json_integer(resource->mtu));
}

/* Only sbr made a default route of a range's gateway. The IPAM's own routes name theirs. */
static void drop_gateway_route(struct network *network)
{
	json_t *interface = network_interface(network);

	if (!network->vfio && json_at(interface, "pool") && !json_at(interface, "mainRoutes"))
		json_object_set_new(interface, "gatewayRoute", json_false());
}

void network_advise(const struct network *network)
{
	struct import *import = network->source->import;
	AUTO_FREE char *plain = xasprintf("%s.%s", network->name, network->namespace);
	const char *resource = network_resource(network);

	if (!text_equal(plain, network->class))
		source_advise(network->source, "its class is %s, since the usual name is taken or not valid",
			      network->class);
	if (resource && !strchr(network->written_resource, '/'))
		import_advise(import, "the resourceName %s has no prefix, so its networks' classes select %s",
			      network->written_resource, resource);
	if (resource && !import_find_resource(import, resource))
		import_advise(
			import,
			"no group has the resourceName %s, so its networks' classes have no devices yet; "
			"import its device plugin's config or its policy too",
			resource);
	import_advise(import, "a network's class is open to every namespace; if Multus ran with "
			      "namespaceIsolation, give the groups their namespaces");
}

static bool read_config(struct network *network, struct source *config)
{
	struct error err;

	if (network->resource && import_check_resource(network->written_resource, &err) < 0) {
		source_refuse(network->source, "%s", err.text);
		return false;
	}
	if (!cni_read_main(network, config))
		return false;

	const struct import_resource *resource = resource_of(network);
	if (network->role == NETWORK_DEVICE && resource && resource->shared) {
		source_refuse(network->source,
			      "%s is the shared RDMA plugin's, and gave %s no device to move",
			      network->resource, network->type);
		return false;
	}
	if (network->role == NETWORK_DEVICE)
		choose_attach(network, resource);
	if (!cni_read_rest(network, config))
		return false;
	drop_gateway_route(network);
	if (network->role == NETWORK_LAYER)
		return true;
	if (network_add_class(network, network->class, network->config, &err) < 0) {
		source_refuse(network->source, "%s", err.text);
		return false;
	}
	network_advise(network);
	return true;
}

void network_read(struct network *network, struct source *config)
{
	network->role = NETWORK_DEVICE;
	if (!config || !read_config(network, config))
		network->role = NETWORK_LEFT;
	/* Also for one that is left: its pods' VFs were never to be had without its VLAN. */
	import_reserve(resource_of(network));
}
