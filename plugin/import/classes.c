/* A class selects the devices of one resource, group or link, by an attribute. The names have been
 * checked, so they are safe inside CEL's quotes. */
#include "plugin/import/classes.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "plugin/config/nic_config.h"
#include "plugin/config/values.h"

#define PARAMETERS_NAMESPACE "nicdra"
#define RESOURCE_NAME_MAX (253 + 1 + 63)

struct import_class *import_find_class(const struct import *import, const char *name)
{
	return string_set_value(&import->classes, name);
}

json_t *import_new_config(json_t *fields)
{
	json_t *config = json_pack("{ss ss}", "apiVersion", "nic.dra/v1", "kind", "NicConfig");

	json_object_update_new(config, fields);
	return config;
}

int import_check_config(json_t *config, struct error *err)
{
	json_auto_t *layers = json_pack("[O*]", config);
	json_auto_t *merged = NULL;
	struct error whole;
	int rc = nic_config_resolve(&(struct nic_config_sources){ .class_config = layers }, &merged, &whole);

	/* The text begins with the layer that is at fault, and there is only one. */
	return rc < 0 ? error_set(err, rc, "%s", strstr(whole.text, ": ") + strlen(": ")) : 0;
}

int import_check_resource(const char *resource, struct error *err)
{
	if (!value_made_of(resource, ALPHANUMERIC "_./-", RESOURCE_NAME_MAX))
		return error_set(err, -EINVAL, "\"%.80s\" is not a resource's name", resource);
	return 0;
}

int import_add_attribute_class(struct import *import, const char *name, const char *attribute,
			       const char *value, json_t *config, struct error *err)
{
	if (!text_is_dns_subdomain(name))
		return error_set(err, -EINVAL, "\"%.80s\" is not a valid name for a class", name);

	int rc = import_check_config(config, err);
	if (rc < 0)
		return rc;

	struct string_member *member = string_set_add(&import->classes, name);
	struct import_class *class = member->value = xcalloc(1, sizeof(*class));
	*class = (struct import_class){ member->text, attribute, xstrdup(value), json_incref(config) };
	return 0;
}

int import_add_class(struct import *import, const char *name, const char *resource, json_t *config,
		     struct error *err)
{
	int rc = import_check_resource(resource, err);

	return rc ?: import_add_attribute_class(import, name, NULL, resource, config, err);
}

void import_clear_classes(struct import *import)
{
	STRING_SET_FOREACH(member, &import->classes) {
		struct import_class *class = member->value;

		free(class->value);
		json_decref(class->config);
	}
	string_set_free_values(&import->classes);
}

static void write_resource_class(const struct import *import, const struct import_class *class,
				 json_t *documents)
{
	const char *driver = import->options->driver, *version = "resource.k8s.io/v1alpha2";
	json_t *config = class->config;
	const char *key = class->attribute ?: "resource-name";
	json_t *selector = json_sprintf("\"%s\" in attributes.string && attributes.string[\"%s\"] == \"%s\"",
					key, key, class->value);

	json_array_append_new(documents,
			      json_pack("{ss ss s{ss} ss sb s{ss ss ss ss}}", "apiVersion", version, "kind",
					"ResourceClass", "metadata", "name", class->name, "driverName",
					driver, "structuredParameters", true, "parametersRef", "apiGroup",
					"resource.k8s.io", "kind", "ResourceClassParameters", "name",
					class->name, "namespace", PARAMETERS_NAMESPACE));
	json_array_append_new(
		documents,
		json_pack("{ss ss s{ss ss} s[{ss s{so}}] so*}", "apiVersion", version, "kind",
			  "ResourceClassParameters", "metadata", "name", class->name, "namespace",
			  PARAMETERS_NAMESPACE, "filters", "driverName", driver, "namedResources", "selector",
			  selector, "vendorParameters",
			  config ? json_pack("[{ss sO}]", "driverName", driver, "parameters", config)
				 : NULL));
}

static void write_device_class(const struct import *import, const struct import_class *class,
			       json_t *documents)
{
	const char *driver = import->options->driver;
	json_t *config = class->config;
	const char *domain = class->attribute ? driver : MULTUS_GROUP;
	const char *key = class->attribute ?: "resourceName";
	json_t *selector = json_sprintf("device.driver == \"%s\" && \"%s\" in device.attributes[\"%s\"] && "
					"device.attributes[\"%s\"].%s == \"%s\"",
					driver, key, domain, domain, key, class->value);
	json_t *spec = json_pack("{s[{s{so}}]}", "selectors", "cel", "expression", selector);

	if (config)
		json_object_set_new(
			spec, "config",
			json_pack("[{s{ss sO}}]", "opaque", "driver", driver, "parameters", config));
	else if (text_equal(import->options->resource_api, "v1") && !import->options->no_extended_resources)
		json_set_text(spec, "extendedResourceName", class->value);
	json_array_append_new(
		documents, json_pack("{so ss s{ss} so}", "apiVersion",
				     json_sprintf("resource.k8s.io/%s", import->options->resource_api),
				     "kind", "DeviceClass", "metadata", "name", class->name, "spec", spec));
}

json_t *import_write_classes(const struct import *import)
{
	json_t *documents = json_array();

	STRING_SET_FOREACH(member, &import->classes) {
		if (text_equal(import->options->resource_api, "v1alpha2"))
			write_resource_class(import, member->value, documents);
		else
			write_device_class(import, member->value, documents);
	}
	return documents;
}
