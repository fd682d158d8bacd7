/* Finds out what each document is, hands it to its reader, and checks the result as the daemon would. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "plugin/config/nic_config.h"
#include "plugin/config/node_config.h"
#include "plugin/config/yaml.h"
#include "plugin/import/sources.h"

struct inputs {
	json_t *sriov, *shared, *policies, *attachments;
	bool in_config_map;
};

static int sort_text(struct import *import, const struct inputs *inputs, const char *name, const char *text,
		     size_t size, struct error *err);

static int sort_config_map(struct import *import, const struct inputs *inputs, const char *name,
			   const json_t *map, struct error *err)
{
	struct inputs within = *inputs;
	const char *key;
	json_t *value;
	int rc = 0;

	/* Each level would get the limits on aliases anew, and so multiply them. */
	if (inputs->in_config_map)
		return error_set(err, -EINVAL,
				 "%s: a ConfigMap within a ConfigMap; import the inner one by itself", name);
	within.in_config_map = true;
	json_object_foreach(json_at(map, "data"), key, value) {
		AUTO_FREE char *inner = xasprintf("%s: data.%s", name, key);
		const char *text = json_string_value(value) ?: "";

		rc = rc ?: sort_text(import, &within, inner, text, json_string_length(value), err);
	}
	/* The operator's has a config for each node. */
	if (json_object_size(json_at(map, "data")) > 1)
		import_note(import, name,
			    "the ConfigMap's entries are merged for all nodes; if they differ by node, "
			    "import the policies instead");
	return rc;
}

static int sort_document(struct import *import, const struct inputs *inputs, const char *name,
			 json_t *document, struct error *err)
{
	const char *kind = json_text_at(document, "kind") ?: "";
	const json_t *items = json_at(document, "items");
	json_t *list = NULL;
	int rc = 0;

	if (text_equal(kind, "ConfigMap"))
		return sort_config_map(import, inputs, name, document, err);
	if (text_ends_with(kind, "List")) {
		for (size_t i = 0; rc == 0 && i < json_array_size(items); i++)
			rc = sort_document(import, inputs, name, json_array_get(items, i), err);
		return rc;
	}

	if (text_equal(kind, "SriovNetworkNodePolicy"))
		list = inputs->policies;
	else if (text_equal(kind, "NetworkAttachmentDefinition"))
		list = inputs->attachments;
	else if (import_member(document, "resourceList"))
		list = inputs->sriov;
	else if (import_member(document, "configList"))
		list = inputs->shared;
	else
		import_note(import, name, "skipped a %.60s, which is nothing that nicdra imports",
			    *kind ? kind : "document");

	for (size_t i = 0; i < json_array_size(list); i++) {
		if (json_equal(json_array_get(list, i), document))
			return 0;
	}
	json_array_append(list, document);
	return 0;
}

static int sort_text(struct import *import, const struct inputs *inputs, const char *name, const char *text,
		     size_t size, struct error *err)
{
	json_auto_t *documents = NULL;
	int rc = yaml_parse_all(name, text, size, &documents, err);

	for (size_t i = 0; rc == 0 && i < json_array_size(documents); i++)
		rc = sort_document(import, inputs, name, json_array_get(documents, i), err);
	return rc;
}

static int read_all(struct import *import, char *const *paths, struct error *err)
{
	json_auto_t *sriov = json_array();
	json_auto_t *shared = json_array();
	json_auto_t *policies = json_array();
	json_auto_t *attachments = json_array();
	const struct inputs inputs = { sriov, shared, policies, attachments, false };

	for (; *paths; paths++) {
		const char *path = text_equal(*paths, "-") ? "/dev/stdin" : *paths;
		AUTO_FREE char *text = NULL;
		size_t size = 0;
		int rc = file_read(path, YAML_MAX_BYTES, &text, &size, err);

		rc = rc ?: sort_text(import, &inputs, path, text, size, err);
		if (rc < 0)
			return rc;
	}
	import_node_policies(import, policies);
	for (size_t i = 0; i < json_array_size(sriov); i++)
		import_sriov_plugin(import, json_array_get(sriov, i));
	for (size_t i = 0; i < json_array_size(shared); i++)
		import_shared_plugin(import, json_array_get(shared, i));
	for (size_t i = 0; i < json_array_size(attachments); i++)
		import_attachment(import, json_array_get(attachments, i));
	return 0;
}

static bool has_resource(const struct import *import, const char *resource)
{
	for (size_t i = 0; i < json_array_size(import->groups); i++) {
		if (text_equal(json_text_at(json_array_get(import->groups, i), "resourceName"), resource))
			return true;
	}
	return false;
}

static int check_class(struct import *import, const struct import_class *class, struct error *err)
{
	const char *name = class->name, *resource = class->resource;
	json_auto_t *layers = json_pack("[O*]", class->config);
	json_auto_t *merged = NULL;

	if (!text_is_dns_subdomain(name))
		return error_set(err, -EINVAL, "that is not a valid name");
	if (resource[strspn(resource, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_./-")])
		return error_set(err, -EINVAL, "\"%.80s\" is not a resource's name", resource);
	if (!has_resource(import, resource))
		import_note(import, name,
			    "no group has the resourceName %s; import the device plugin's config too",
			    resource);
	return nic_config_resolve(&(struct nic_config_sources){ .class_config = layers }, &merged, err);
}

static int check(struct import *import, const json_t *config, struct error *err)
{
	AUTO_FREE char *text = json_dumps(config, JSON_COMPACT);
	AUTO(drop_node_config) struct node_config *parsed = NULL;

	if (import->class_count == 0)
		return error_set(err, -ENODATA,
				 "found no device pool, policy or attachment definition to import%s%s",
				 import->note_count ? ": " : "", import->note_count ? import->notes[0] : "");

	int rc = node_config_parse("the imported node config", text, strlen(text), &parsed, err);
	if (rc < 0)
		return rc;
	for (size_t i = 0; i < import->class_count; i++) {
		rc = check_class(import, &import->classes[i], err);
		if (rc < 0)
			return error_wrap(err, rc, "the imported class %s", import->classes[i].name);
	}
	return 0;
}

static void import_clear(struct import *import)
{
	for (size_t i = 0; i < import->class_count; i++) {
		free(import->classes[i].name);
		free(import->classes[i].resource);
		json_decref(import->classes[i].config);
	}
	for (size_t i = 0; i < import->note_count; i++)
		free(import->notes[i]);
	free(import->classes);
	free(import->notes);
}

int import_files(const struct import_options *options, char *const *paths, json_t **ret_documents,
		 char ***ret_notes, struct error *err)
{
	json_auto_t *groups = json_array();
	json_auto_t *pools = json_array();
	AUTO(import_clear) struct import import = { options, .groups = groups, .pools = pools };
	int rc = read_all(&import, paths, err);

	if (rc < 0)
		return rc;

	json_auto_t *config =
		json_pack("{ss ss ss sO sO*}", "apiVersion", "nic.dra/v1", "kind", "NodeConfig", "publish",
			  "groups", "groups", groups, "addressPools", json_array_size(pools) ? pools : NULL);
	rc = check(&import, config, err);
	if (rc < 0)
		return rc;
	*ret_documents = json_pack("[O]", config);
	import_write_classes(&import, *ret_documents);
	*APPEND(import.notes, import.note_count) = NULL;
	*ret_notes = TAKE(import.notes);
	import.note_count = 0;
	return 0;
}
