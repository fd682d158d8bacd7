#include "plugin/config/node_config.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/config/nic_schema.h"
#include "plugin/config/node_schema.h"
#include "plugin/config/selector.h"
#include "plugin/config/values.h"
#include "plugin/config/yaml.h"

struct node_config {
	atomic_int references;
	json_t *json; /* the normal form; all below is borrowed from it */
	const json_t *exclusions, *group_rules, *attribute_rules;
	struct group *groups; /* one for each of group_rules */
	struct address_pool *pools;
	size_t group_count, pool_count;
};

static struct group group_from(const json_t *json)
{
	struct group group = {
		.name = json_text_at(json, "name"),
		.take_from_host = json_true_at(json, "takeFromHost"),
		.reserved = json_true_at(json, "reserved"),
		.evicts = text_equal(json_text_at(json, "taintEffect"), "NoExecute"),
		.resource_name = json_text_at(json, "resourceName"),
		.defaults = json_at(json, "defaults"),
		.allow = json_at(json, "allow"),
		.pf_num_vfs = (int)json_int_at(json, "pf.numVfs", -1),
		.pf_mtu = (int)json_int_at(json, "pf.mtu", -1),
		.share_claims = (int)json_int_at(json, "share.claims", 0),
		.share_mode = json_text_at(json, "share.mode"),
		.share_parent = json_text_at(json, "share.parent"),
		.bundled = json_true_at(json, "bundled"),
		.namespaces = json_at(json, "namespaces"),
		.lldp = json_true_at(json, "lldp") || json_at(json, "expect.switch"),
		.expect.devices = (int)json_int_at(json, "expect.devices", 0),
		.expect.min_speed_mbps = (int)json_int_at(json, "expect.minSpeedMbps", 0),
		.expect.full_pcie_width = json_true_at(json, "expect.fullPcieWidth"),
		.expect.max_errors_per_minute = (int)json_int_at(json, "expect.maxErrorsPerMinute", -1),
		.expect.switch_name = json_text_at(json, "expect.switch"),
	};

	node_schema_guid_range(json_text_at(json, "pf.guids"), group.pf_guids);
	return group;
}

/* Takes over the normal form. */
static struct node_config *config_new(json_t *json)
{
	struct node_config *config = xcalloc(1, sizeof(*config));
	json_t *entry;
	size_t index;

	atomic_init(&config->references, 1);
	config->json = json;
	config->exclusions = json_at(json, "exclude");
	config->group_rules = json_at(json, "groups");
	config->attribute_rules = json_at(json, "attributes");
	json_array_foreach(config->group_rules, index, entry)
		*APPEND(config->groups, config->group_count) = group_from(entry);
	json_array_foreach(json_at(json, "addressPools"), index, entry)
		*APPEND(config->pools, config->pool_count) = address_pool_from(entry);
	return config;
}

int node_config_parse(const char *name, const char *data, size_t size, struct node_config **ret,
		      struct error *err)
{
	json_auto_t *value = NULL;
	json_auto_t *source = NULL;
	json_t *normal;
	int rc = yaml_parse(name, data, size, &value, &source, err);

	if (rc < 0)
		return rc;

	/* An empty file is not the defaults: it may be one that is still being written, and the defaults
	 * would publish what the last config excluded. */
	struct config_node root = { .value = value, .source = source, .file = name };
	if (json_is_null(value))
		return config_node_fail(
			&root, err,
			"the file is empty; it needs at least \"apiVersion: " CONFIG_API_VERSION
			"\" and \"kind: NodeConfig\"");
	if ((rc = schema_read(&node_schema, &root, &normal, err)) < 0)
		return rc;
	*ret = config_new(normal);
	return 0;
}

int node_config_load(const char *path, struct node_config **ret, struct error *err)
{
	static const char defaults[] = "{apiVersion: " CONFIG_API_VERSION ", kind: NodeConfig}";
	AUTO_FREE char *data = NULL;
	size_t size;

	if (!path)
		return node_config_parse("the defaults", defaults, sizeof(defaults) - 1, ret, err);

	int rc = file_read(path, YAML_MAX_BYTES, &data, &size, err);
	return rc < 0 ? rc : node_config_parse(path, data, size, ret, err);
}

struct node_config *node_config_ref(struct node_config *config)
{
	atomic_fetch_add(&config->references, 1);
	return config;
}

void node_config_unref(struct node_config *config)
{
	if (!config || atomic_fetch_sub(&config->references, 1) > 1)
		return;
	json_decref(config->json);
	free(config->groups);
	for (size_t i = 0; i < config->pool_count; i++)
		address_pool_clear(&config->pools[i]);
	free(config->pools);
	free(config);
}

bool node_config_equal(const struct node_config *a, const struct node_config *b)
{
	return json_equal(a->json, b->json);
}

bool node_config_publishes_all(const struct node_config *config)
{
	return text_equal(json_text_at(config->json, "publish"), "all");
}

bool node_config_wants_metadata_files(const struct node_config *config)
{
	return !json_is_false(json_at(config->json, "metadataFiles"));
}

static bool needs_labels(const json_t *rule)
{
	return json_object_size(json_at(rule, "nodeSelector")) > 0;
}

bool node_config_needs_labels(const struct node_config *config)
{
	const json_t *lists[] = { config->exclusions, config->group_rules, config->attribute_rules,
				  json_at(config->json, "addressPools") };

	for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
		for (size_t j = 0; j < json_array_size(lists[i]); j++) {
			if (needs_labels(json_array_get(lists[i], j)))
				return true;
		}
	}
	return false;
}

static bool names_links(const json_t *selector)
{
	return json_at(selector, "ifNames") || json_at(selector, "pfNames");
}

bool node_config_names_links(const struct node_config *config)
{
	const json_t *lists[] = { config->exclusions, config->group_rules, config->attribute_rules };
	json_t *rule, *selector;
	size_t at, index;
	bool found = false;

	for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
		json_array_foreach(lists[i], at, rule) {
			found |= names_links(rule) || json_at(rule, "share.parent");
			json_array_foreach(json_at(rule, "select"), index, selector)
				found |= names_links(selector);
		}
	}
	return found;
}

bool group_needs_labels(const struct node_config *config, const struct group *group)
{
	return needs_labels(json_array_get(config->group_rules, group - config->groups));
}

bool group_is_for_node(const struct node_config *config, const struct group *group, const json_t *labels)
{
	return selector_rule_applies(json_array_get(config->group_rules, group - config->groups), labels);
}

bool node_config_excludes(const struct node_config *config, const struct selector_subject *subject,
			  const json_t *labels)
{
	json_t *rule;
	size_t index;

	json_array_foreach(config->exclusions, index, rule) {
		if (selector_rule_applies(rule, labels) && selector_excludes(rule, subject))
			return true;
	}
	return false;
}

static bool rule_selects(const json_t *rule, const struct selector_subject *subject, const json_t *labels,
			 bool (*test)(const json_t *selector, const struct selector_subject *subject))
{
	json_t *selectors = json_at(rule, "select"), *selector;
	size_t index;

	json_array_foreach(selectors, index, selector) {
		if (test(selector, subject))
			return selector_rule_applies(rule, labels);
	}
	return false;
}

const struct group *node_config_group_for(const struct node_config *config,
					  const struct selector_subject *subject, const json_t *labels)
{
	for (size_t i = 0; i < config->group_count; i++) {
		if (rule_selects(json_array_get(config->group_rules, i), subject, labels, selector_selects))
			return &config->groups[i];
	}
	return NULL;
}

const struct group *node_config_group_for_pf(const struct node_config *config,
					     const struct selector_subject *pf, const json_t *labels)
{
	for (size_t i = 0; i < config->group_count; i++) {
		const json_t *rule = json_array_get(config->group_rules, i);

		if (json_object_size(json_at(rule, "pf")) &&
		    rule_selects(rule, pf, labels, selector_means_pf))
			return &config->groups[i];
	}
	return NULL;
}

json_t *node_config_attributes(const struct node_config *config, const struct selector_subject *subject,
			       const json_t *labels)
{
	json_auto_t *attributes = json_object();
	json_t *rule;
	size_t index;

	json_array_foreach(config->attribute_rules, index, rule) {
		if (rule_selects(rule, subject, labels, selector_matches))
			json_object_update(attributes, json_at(rule, "set"));
	}
	if (json_object_size(attributes) == 0)
		return TAKE(attributes);

	/* A copy sorted by name, so that the order of a file's keys does not show in the slices. */
	AUTO_FREE char *sorted = json_dumps(attributes, JSON_SORT_KEYS);
	return json_loads(sorted, 0, NULL);
}

const struct group *node_config_group(const struct node_config *config, const char *name)
{
	for (size_t i = 0; i < config->group_count; i++) {
		if (text_equal(config->groups[i].name, name))
			return &config->groups[i];
	}
	return NULL;
}

bool node_config_has_pools(const struct node_config *config)
{
	return config->pool_count > 0;
}

const struct address_pool *node_config_pool_with(const struct node_config *config, const struct ip *ip)
{
	for (size_t i = 0; i < config->pool_count; i++) {
		if (address_pool_has(&config->pools[i], ip))
			return &config->pools[i];
	}
	return NULL;
}

const struct address_pool *node_config_pool_with_gateway(const struct node_config *config,
							 const struct ip *ip)
{
	for (size_t i = 0; i < config->pool_count; i++) {
		if (address_pool_has_gateway_at(&config->pools[i], ip))
			return &config->pools[i];
	}
	return NULL;
}

const struct address_pool *node_config_pool(const struct node_config *config, const char *name)
{
	for (size_t i = 0; i < config->pool_count; i++) {
		if (text_equal(config->pools[i].name, name))
			return &config->pools[i];
	}
	return NULL;
}

const struct address_pool *node_config_pool_at(const struct node_config *config, size_t index)
{
	return index < config->pool_count ? &config->pools[index] : NULL;
}

const struct group *node_config_group_at(const struct node_config *config, size_t index)
{
	return index < config->group_count ? &config->groups[index] : NULL;
}

const char *group_share_mode(const struct group *group)
{
	return json_text_at(group->defaults, "interface.child.type") ?: group->share_mode;
}

bool group_gives_no_verbs(const struct group *group)
{
	return group && json_is_false(json_at(group->defaults, "rdma.verbs"));
}

bool group_admits(const struct group *group, const char *namespace)
{
	return !group || !group->namespaces || json_array_has_text(group->namespaces, namespace);
}

bool node_config_needs_lldp(const struct node_config *config)
{
	for (size_t i = 0; i < config->group_count; i++) {
		if (config->groups[i].lldp)
			return true;
	}
	return false;
}

bool expectations_are_measured(const struct expectations *expect)
{
	return expect->min_speed_mbps || expect->full_pcie_width || expect->max_errors_per_minute >= 0;
}
