/* Finds the networks of the input: attachment definitions, the operators' kinds, and CNI config files. */
#include <string.h>

#include "base/path.h"
#include "base/text.h"
#include "plugin/import/networks/network.h"
#include "plugin/import/networks/operator_networks.h"

static bool is_cni_file(const struct source *source)
{
	return !*source->kind && (json_is_string(source_peek(source, source->value, "type")) ||
				  json_is_array(source_peek(source, source->value, "plugins")));
}

static const char *name_of_file(const struct source *file)
{
	return json_string_value(source_peek(file, file->value, "name")) ?: "";
}

static const char *annotation(const struct source *definition, const char *key)
{
	const char *text = json_text_in(definition->value, "metadata.annotations", key);

	return text && *text ? text : NULL;
}

/* For a definition with no config, Multus looks on the node for a file whose config has that name. */
static struct source *config_of(struct source *definition, const struct string_set *files)
{
	const json_t *spec = take_object(definition, definition->value, "spec");
	const json_t *given = source_peek(definition, spec, "config");
	const char *text = json_string_value(given);
	struct source *config = take_json(definition, spec, "config");
	struct source *file = string_set_value(files, definition->name);

	if (config)
		return config;
	if (given && !text) {
		source_refuse(definition, "its spec.config is not a text");
	} else if (!text_is_blank(text)) {
		source_refuse(definition, "its spec.config cannot be read");
	} else if (!file) {
		source_refuse(definition,
			      "it has no spec.config; import the nodes' CNI config file that has its "
			      "name along with it");
	} else {
		take_rest(file, file->value);
		return source_derive(definition, file->file, json_incref(file->value));
	}
	return NULL;
}

static void read_definition(struct source *definition, const struct string_set *files)
{
	struct network *network = network_new(definition, definition->namespace, definition->name,
					      annotation(definition, RESOURCE_ANNOTATION));

	if (!network)
		return;
	network->node_selector = annotation(definition, "k8s.v1.cni.cncf.io/nodeSelector");
	network_read(network, config_of(definition, files));
}

/* One with no name goes by its file's. */
static void read_file(struct source *file)
{
	const char *base = path_last(file->file);
	AUTO_FREE char *stem = xstrndup(base, strcspn(base, "."));
	struct network *network =
		network_new(file, file->namespace, *name_of_file(file) ? name_of_file(file) : stem, NULL);

	if (network)
		network_read(network, file);
}

void import_networks(struct import *import)
{
	AUTO(string_set_clear) struct string_set files = { 0 };

	for (size_t i = import->source_count; i-- > 0;) /* so that the first of a name stays */
		if (is_cni_file(import->sources[i]))
			string_set_add(&files, name_of_file(import->sources[i]))->value = import->sources[i];
	SOURCE_FOREACH(definition, import, MULTUS_GROUP, "NetworkAttachmentDefinition")
		read_definition(definition, &files);
	import_operator_networks(import);
	SOURCE_FOREACH(file, import, "", "")
		if (is_cni_file(file) && file->outcome == OUTCOME_UNREAD)
			read_file(file);
}
