/* The domains before resource names. They are flags of the old tools, so no pool or policy needs to have its
 * own. A flag of ours counts first, then what the rest of the input shows, then the tool's default. */
#include <string.h>

#include "base/text.h"
#include "plugin/import/devices/devices.h"

#define PREFIX_FLAG "-resource-prefix"
#define OPERATOR_DEFAULT "openshift.io"

/* Go takes a flag with one dash or two, and with '=' or a space. It may also stand in a shell's command. */
const char *devices_prefix_argument(const json_t *daemon_set)
{
	static const char *const lists[] = { "command", "args" };
	AUTO_FREE char *line = NULL;
	json_t *container, *word;
	size_t c, w;

	json_array_foreach(json_at(daemon_set, "spec.template.spec.containers"), c, container) {
		for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
			json_array_foreach(json_at(container, lists[i]), w, word)
				text_append(&line, " ", "%s", json_string_value(word) ?: "");
		}
	}

	char *value = line ? strstr(line, PREFIX_FLAG) : NULL;
	if (!value)
		return NULL;
	value += strlen(PREFIX_FLAG);
	value += strspn(value, "= \"'");
	value[strcspn(value, " \n\"'")] = '\0';
	return text_is_dns_subdomain(value) ? string_intern(value) : NULL;
}

/* The operator has it as a variable, and passes it to its plugin. */
static const char *prefix_of_operator_pods(const struct source *source)
{
	json_t *container, *variable;
	size_t c, v;

	if (source_is(source, "apps", "DaemonSet") && text_equal(source->name, SRIOV_OPERATOR_PLUGIN))
		return devices_prefix_argument(source->value);
	if (!source_is(source, "apps", "Deployment") || !strstr(source->name, "sriov"))
		return NULL;
	json_array_foreach(json_at(source->value, "spec.template.spec.containers"), c, container) {
		json_array_foreach(json_at(container, "env"), v, variable) {
			const char *value = json_text_at(variable, "value");

			if (text_equal(json_text_at(variable, "name"), "RESOURCE_PREFIX") && value &&
			    text_is_dns_subdomain(value))
				return value;
		}
	}
	return NULL;
}

static bool is_operator_object(const struct source *source)
{
	static const char *const kinds[] = { "SriovNetworkNodePolicy", "SriovNetwork", "SriovIBNetwork",
					     "OVSNetwork" };

	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		if (source_is(source, SRIOV_OPERATOR_GROUP, kinds[i]))
			return true;
	}
	return false;
}

struct prefix_search {
	struct string_set names;    /* the operator's resources, with no prefix */
	struct string_set prefixes; /* that those are used with, each with the first source that does so */
};

static void note_use(struct prefix_search *search, struct source *source, const char *resource)
{
	const char *slash = resource ? strchr(resource, '/') : NULL;

	if (!slash || !string_set_has(&search->names, slash + 1))
		return;

	AUTO_FREE char *prefix = xstrndup(resource, slash - resource);
	if (text_is_dns_subdomain(prefix) && !string_set_has(&search->prefixes, prefix))
		string_set_add(&search->prefixes, prefix)->value = source;
}

/* An operator's kind may have its pods' templates anywhere. */
static void note_limits(struct prefix_search *search, struct source *source, json_t *value)
{
	const char *key;
	json_t *inner;
	size_t i;

	json_object_foreach(json_object_get(value, "limits"), key, inner)
		note_use(search, source, key);
	json_object_foreach(value, key, inner)
		note_limits(search, source, inner);
	json_array_foreach(value, i, inner)
		note_limits(search, source, inner);
}

static void note_uses(struct prefix_search *search, struct source *source)
{
	const json_t *object = source->value;
	json_t *amount;
	const char *name;

	note_use(search, source, json_text_in(object, "metadata.annotations", RESOURCE_ANNOTATION));
	json_object_foreach(json_at(object, "status.allocatable"), name, amount)
		note_use(search, source, name);
	note_limits(search, source, json_at(object, "spec"));
}

/* A name that some other plugin has too says nothing about the operator. */
static void list_operator_names(const struct device_import *devices, struct string_set *names)
{
	for (size_t i = 0; i < devices->import->source_count; i++) {
		const struct source *source = devices->import->sources[i];

		if (is_operator_object(source) && json_text_at(source->value, "spec.resourceName"))
			string_set_add(names, json_text_at(source->value, "spec.resourceName"));
	}
	STRING_SET_FOREACH(name, &devices->listed)
		string_set_add(names, name->text);
	for (size_t i = 0; i < devices->config_count; i++) {
		const struct plugin_config *config = &devices->configs[i];
		const json_t *value = config->source->value;
		const json_t *pools = json_at(value, "resourceList") ?: json_at(value, "configList");

		for (size_t p = 0; config->runner != RUN_BY_SRIOV_OPERATOR && p < json_array_size(pools); p++)
			string_set_remove(names,
					  json_text_at(json_array_get(pools, p), "resourceName") ?: "");
	}
}

/* NULL unless attachment definitions, pods and nodes agree on one. */
static const char *prefix_in_use(const struct device_import *devices)
{
	struct prefix_search search = { 0 };
	const char *prefix = NULL;

	list_operator_names(devices, &search.names);
	for (size_t i = 0; i < devices->import->source_count; i++)
		note_uses(&search, devices->import->sources[i]);

	const struct string_member *first = search.prefixes.members;
	if (first && string_set_count(&search.prefixes) == 1) {
		const struct source *witness = first->value;

		prefix = string_intern(first->text);
		if (!text_equal(prefix, OPERATOR_DEFAULT))
			import_advise(
				devices->import,
				"the SR-IOV operator's resources are taken to begin with %s, as in %.63s "
				"%.253s; if they do not, give --operator-prefix",
				prefix, witness->kind, witness->name);
	}
	string_set_clear(&search.names);
	string_set_clear(&search.prefixes);
	return prefix;
}

/* These are the namespaces of NVIDIA's guides. A name proves nothing, and NVIDIA's operator also runs beside
 * OpenShift's own, so a hint draws advice and renames no class. */
static bool hints_at_nvidia(const struct source *source)
{
	return source_is(source, NVIDIA_OPERATOR_GROUP, "NicClusterPolicy") ||
	       (is_operator_object(source) && (text_equal(source->namespace, "nvidia-network-operator") ||
					       text_equal(source->namespace, "network-operator")));
}

static const char *operator_prefix(const struct device_import *devices, bool needed)
{
	struct import *import = devices->import;
	const char *prefix = import->options->operator_prefix ?: import->options->resource_prefix;
	bool nvidia = false;

	for (size_t i = 0; !prefix && i < import->source_count; i++) {
		prefix = prefix_of_operator_pods(import->sources[i]);
		nvidia |= hints_at_nvidia(import->sources[i]);
		if (prefix && needed)
			take_rest(import->sources[i], import->sources[i]->value);
	}
	if (!prefix && needed)
		prefix = prefix_in_use(devices);
	if (!prefix && needed && nvidia)
		import_advise(import,
			      "the SR-IOV operator's resources are taken to begin with " OPERATOR_DEFAULT
			      "; if NVIDIA's chart installed it, give --operator-prefix nvidia.com");
	return prefix ?: OPERATOR_DEFAULT;
}

void devices_choose_prefixes(struct device_import *devices)
{
	struct import *import = devices->import;
	const struct import_options *options = import->options;
	bool has_operator = string_set_count(&devices->listed) > 0, has_flag = false, has_sriov = false;

	for (size_t i = 0; i < import->source_count; i++)
		has_operator |= is_operator_object(import->sources[i]);
	for (size_t i = 0; i < devices->config_count; i++) {
		has_sriov |= devices->configs[i].kind == PLUGIN_SRIOV;
		has_flag |=
			devices->configs[i].kind == PLUGIN_SRIOV && devices->configs[i].runner == RUN_BY_HAND;
	}
	import->operator_prefix = operator_prefix(devices, has_operator);

	/* The shared plugin has no such flag, and NVIDIA's operator passes none. --resource-prefix is taken
	 * to mean one of them only where it can mean nothing else. */
	const char *spare = has_operator || has_flag ? NULL : options->resource_prefix;
	for (size_t i = 0; i < devices->config_count; i++) {
		struct plugin_config *config = &devices->configs[i];

		if (config->kind == PLUGIN_SHARED)
			config->prefix = options->rdma_prefix ?: (has_sriov ? NULL : spare) ?: "rdma";
		else if (config->runner == RUN_BY_SRIOV_OPERATOR)
			config->prefix = import->operator_prefix;
		else if (config->runner == RUN_BY_NVIDIA_OPERATOR)
			config->prefix = spare ?: "intel.com";
		else
			config->prefix = options->resource_prefix ?: config->prefix ?: "intel.com";
	}
}
