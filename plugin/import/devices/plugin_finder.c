/* Finds the device plugins' configs, bare or in ConfigMaps, and the nodes that each was for. */
#include <string.h>

#include "base/text.h"
#include "plugin/import/devices/devices.h"
#include "plugin/import/devices/selectors.h"

#define OPERATOR_CONFIG_MAP "device-plugin-config"

static const char *const list_keys[] = { [PLUGIN_SRIOV] = "resourceList", [PLUGIN_SHARED] = "configList" };

struct config_search {
	struct device_import *devices;
	json_t *mounts; /* by "namespace/name" of a ConfigMap: the positions of DaemonSets that mount it */
	const char *prefix; /* the first that any DaemonSet gives, for a config that none mounts */
	/* Configs as text: those in NVIDIA's policies, those in ConfigMaps, and all with their prefix and
	 * nodes. */
	struct string_set of_nvidia, of_maps, known;
};

void devices_add_config(struct device_import *devices, struct plugin_config config)
{
	*APPEND(devices->configs, devices->config_count) = config;
}

static void index_daemon_set(struct config_search *search, size_t position)
{
	const struct source *source = search->devices->import->sources[position];
	json_t *volume;
	size_t i;

	json_array_foreach(json_at(source->value, "spec.template.spec.volumes"), i, volume) {
		const char *name = json_text_at(volume, "configMap.name");
		AUTO_FREE char *key = name ? xasprintf("%s/%s", source->namespace, name) : NULL;

		if (key)
			json_array_append_new(json_ensure_array(search->mounts, key),
					      json_pack("{sI sO*}", "by", (json_int_t)position, "items",
							json_at(volume, "configMap.items")));
	}
	if (!search->prefix && !text_equal(source->name, SRIOV_OPERATOR_PLUGIN))
		search->prefix = devices_prefix_argument(source->value);
}

/* The DaemonSet, which then counts as read; NULL for NULL. */
static const json_t *take_mounter(const struct config_search *search, const json_t *mount)
{
	struct source *source = mount ? search->devices->import->sources[json_int_at(mount, "by", 0)] : NULL;

	if (source)
		take_rest(source, source->value);
	return source ? source->value : NULL;
}

/* Adds the config as each kind that it is, unless it is a copy. Takes over how.nodes. */
static void add_once(struct config_search *search, struct plugin_config how)
{
	struct source *source = how.source;
	json_auto_t *nodes = how.nodes;
	json_auto_t *whole = json_pack("[O s? O?]", source->value, how.prefix, nodes);
	AUTO_FREE char *content = json_canonical(source->value);
	AUTO_FREE char *identity = json_canonical(whole);

	if (string_set_has(&search->of_nvidia, content) || string_set_has(&search->known, identity))
		return take_rest(source, source->value);
	string_set_add(&search->known, identity);
	if (source->outer)
		string_set_add(&search->of_maps, content);
	for (how.kind = PLUGIN_SRIOV; how.kind <= PLUGIN_SHARED; how.kind++) {
		if (!source_peek(source, source->value, list_keys[how.kind]))
			continue;
		how.nodes = json_incref(nodes);
		devices_add_config(search->devices, how);
	}
	/* A node with no pools has null here. */
	take_list(source, source->value, list_keys[PLUGIN_SRIOV]);
}

static struct plugin_config as_run_by(struct source *config, const json_t *daemon_set)
{
	const json_t *pod = json_at(daemon_set, "spec.template.spec");

	return (struct plugin_config){
		.source = config,
		.prefix = devices_prefix_argument(daemon_set),
		.nodes = selector_of_pod(json_at(pod, "nodeSelector"), json_at(pod, "affinity.nodeAffinity")),
	};
}

static bool mounts_entry(const json_t *mount, const char *key)
{
	const json_t *items = json_at(mount, "items");

	return json_array_size(items) == 0 || json_array_find(items, "key", key);
}

static const json_t *mounts_of(const struct config_search *search, const struct source *map)
{
	AUTO_FREE char *key = xasprintf("%s/%s", map->namespace, map->name);

	return json_object_get(search->mounts, key);
}

static void add_entry(struct config_search *search, struct source *map, const char *key)
{
	struct source *config = take_json(map, json_at(map->value, "data"), key);
	const json_t *mounts = mounts_of(search, map);
	bool mounted = false;

	for (size_t i = 0; config && i < json_array_size(mounts); i++) {
		const json_t *mount = json_array_get(mounts, i);

		if (!mounts_entry(mount, key))
			continue;
		add_once(search, as_run_by(config, take_mounter(search, mount)));
		mounted = true;
	}
	if (config && !mounted)
		add_once(search, (struct plugin_config){ config, .prefix = search->prefix });
}

static void list_operator_pools(struct device_import *devices, const struct source *config)
{
	json_t *pool;
	size_t i;

	json_array_foreach(json_at(config->value, "resourceList"), i, pool)
		string_set_add(&devices->listed, json_text_at(pool, "resourceName") ?: "");
}

/* Nodes that have the same config share their groups. */
static void add_entries_by_node(struct config_search *search, struct source *map, const json_t *keys)
{
	const json_t *data = json_at(map->value, "data");
	const json_t *daemon_set = take_mounter(search, json_array_get(mounts_of(search, map), 0));
	bool operators = text_equal(map->name, OPERATOR_CONFIG_MAP);
	json_auto_t *nodes_by_text = json_object();
	json_t *key, *names;
	const char *text;
	size_t i;

	json_array_foreach(keys, i, key) {
		text = json_string_value(json_object_get(data, json_string_value(key)));
		json_array_append(json_ensure_array(nodes_by_text, text), key);
	}
	json_object_foreach(nodes_by_text, text, names) {
		struct source *config = take_json(map, data, json_string_value(json_array_get(names, 0)));

		if (config && operators)
			list_operator_pools(search->devices, config);
		if (config)
			add_once(search, (struct plugin_config){
						 config,
						 .runner = operators ? RUN_BY_SRIOV_OPERATOR : RUN_BY_HAND,
						 .prefix = devices_prefix_argument(daemon_set),
						 .nodes = selector_of_node_names(names),
					 });
	}
}

/* Whether the plugin picks its entry with --config-file=/etc/pcidp/$(NODE_NAME). */
static bool is_by_node(const struct config_search *search, const struct source *map, const json_t *keys)
{
	const json_t *daemon_set = take_mounter(search, json_array_get(mounts_of(search, map), 0));
	AUTO_FREE char *containers = json_canonical(json_at(daemon_set, "spec.template.spec.containers"));

	for (size_t i = 0; i < json_array_size(keys); i++) {
		const char *key = json_string_value(json_array_get(keys, i));

		if (!text_is_dns_subdomain(key) || text_ends_with(key, ".json") ||
		    text_ends_with(key, ".conf"))
			return false;
	}
	if (text_equal(map->name, OPERATOR_CONFIG_MAP))
		return true;
	return containers ? strstr(containers, "/$(") != NULL : json_array_size(keys) > 1;
}

static bool names_a_list(const char *text)
{
	for (size_t i = 0; text && i < ARRAY_SIZE(list_keys); i++) {
		AUTO_FREE char *quoted = xasprintf("\"%s\"", list_keys[i]);

		if (strcasestr(text, quoted) || text_starts_with(text, list_keys[i]))
			return true;
	}
	return false;
}

static void search_config_map(struct config_search *search, struct source *map)
{
	json_auto_t *keys = json_array();
	const char *key;
	json_t *value;

	json_object_foreach(json_at(map->value, "data"), key, value) {
		if (names_a_list(json_string_value(value)))
			json_array_append_new(keys, json_string(key));
	}
	if (json_array_size(keys) == 0)
		return;

	const json_t *data = take_object(map, map->value, "data");
	take_ignored(map, map->value, "immutable");
	for (size_t i = 0; i < json_array_size(keys); i++)
		take_whole(map, data, json_string_value(json_array_get(keys, i)));
	if (is_by_node(search, map, keys))
		return add_entries_by_node(search, map, keys);
	for (size_t i = 0; i < json_array_size(keys); i++)
		add_entry(search, map, json_string_value(json_array_get(keys, i)));
	if (json_array_size(keys) > 1 && !mounts_of(search, map))
		source_advise(map, "its entries are merged for all nodes; if they are for different nodes, "
				   "import the plugin's DaemonSets too");
}

/* The ConfigMap may be for fewer nodes. */
static void drop_bare_copies(const struct config_search *search)
{
	struct device_import *devices = search->devices;
	size_t kept = 0;

	for (size_t i = 0; i < devices->config_count; i++) {
		struct source *source = devices->configs[i].source;
		AUTO_FREE char *content = source->outer ? NULL : json_canonical(source->value);

		if (content && string_set_has(&search->of_maps, content))
			take_rest(source, source->value);
		else
			devices->configs[kept++] = devices->configs[i];
	}
	devices->config_count = kept;
}

void devices_find_configs(struct device_import *devices)
{
	json_auto_t *mounts = json_object();
	struct config_search search = { devices, .mounts = mounts };

	/* NVIDIA's operator copies these into ConfigMaps. */
	devices_read_nvidia_policies(devices);
	for (size_t i = 0; i < devices->config_count; i++) {
		AUTO_FREE char *content = json_canonical(devices->configs[i].source->value);

		string_set_add(&search.of_nvidia, content);
	}
	for (size_t i = 0; i < devices->import->source_count; i++) {
		if (source_is(devices->import->sources[i], "apps", "DaemonSet"))
			index_daemon_set(&search, i);
	}
	for (size_t i = 0; i < devices->import->source_count; i++) {
		struct source *source = devices->import->sources[i];

		if (source_is(source, "", "ConfigMap"))
			search_config_map(&search, source);
		else if (source_is(source, "", "") &&
			 (source_peek(source, source->value, list_keys[PLUGIN_SRIOV]) ||
			  source_peek(source, source->value, list_keys[PLUGIN_SHARED])))
			add_once(&search, (struct plugin_config){ source, .prefix = search.prefix });
	}
	drop_bare_copies(&search);
	string_set_clear(&search.of_nvidia);
	string_set_clear(&search.of_maps);
	string_set_clear(&search.known);
}
