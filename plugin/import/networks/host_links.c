#include "plugin/import/networks/host_links.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/text.h"
#include "plugin/config/values.h"
#include "plugin/import/devices/groups.h"
#include "plugin/import/networks/cni_plugins.h"

#define ATTRIBUTE_NAMES 16 /* of the 28 that a node config may have */
#define RULES_MAX 1024     /* as many as a selector's names */
#define MASTER_CLAIMS 256

/* Rules with attributes of their own cannot overrule each other, if they mean one link by two names. */
static bool mark(struct network *network, struct source *plugin, const char *value, json_t *names)
{
	struct import *import = plugin->import;
	size_t count = string_set_count(&import->host_links);
	struct host_links links = { .source = network->source };
	struct error err;

	network->host_links = string_set_value(&import->host_links, value);
	if (network->host_links)
		return true;
	snprintf(links.attribute, sizeof(links.attribute), "link%zu", 1 + count % ATTRIBUTE_NAMES);

	json_auto_t *rule =
		json_pack("{s{sO} s{ss}}", "select", "ifNames", names, "set", links.attribute, value);
	int rc = count < RULES_MAX
			 ? import_check_entry("attributes", rule, &err)
			 : error_set(&err, -E2BIG, "the networks name more than %d links", RULES_MAX);
	if (rc < 0) {
		source_refuse(plugin, "its link cannot be selected: %s", err.text);
		return false;
	}
	json_array_append(import->attributes, rule);

	struct string_member *member = string_set_add(&import->host_links, value);
	links.value = member->text;
	member->value = xcalloc(1, sizeof(links));
	network->host_links = memcpy(member->value, &links, sizeof(links));
	return true;
}

static bool add_master(struct source *plugin, json_t *name)
{
	struct import *import = plugin->import;

	if (import->masters)
		return json_array_append(json_at(import->masters, "select.ifNames"), name) == 0;
	import->masters = import_add_group(plugin, "masters",
					   json_pack("{s{s[O]} sb s{si ss} s{s{sb}}}", "select", "ifNames",
						     name, "reserved", true, "share", "claims", MASTER_CLAIMS,
						     "mode", "none", "defaults", "rdma", "verbs", false));
	if (import->masters)
		import_advise(
			import,
			"group %s gives each master room for %d links in pods; raise its share.claims if "
			"a node needs more",
			json_text_at(import->masters, "name"), MASTER_CLAIMS);
	return import->masters;
}

bool network_use_master(struct network *network, struct source *plugin, const char *name)
{
	struct import *import = plugin->import;
	json_auto_t *names = json_pack("[o]", json_text(name));
	bool is_new = !string_set_has(&import->host_links, name);

	/* It goes between CEL's quotes. */
	if (!value_made_of(name, ALPHANUMERIC "_.-@+=,", ATTRIBUTE_VALUE_MAX)) {
		source_refuse(plugin,
			      "a class cannot select its master \"%.80s\"; give that link a plainer "
			      "alternative name",
			      name);
		return false;
	}
	if (!mark(network, plugin, name, names))
		return false;
	if (is_new ? !add_master(plugin, json_array_get(names, 0)) : !import->masters) {
		source_refuse(plugin, "its master has no group");
		return false;
	}
	network->group = xstrdup(json_text_at(import->masters, "name"));
	return true;
}

bool network_use_ports(struct network *network, struct source *plugin)
{
	AUTO_FREE char *names = json_dumps(network->links, JSON_COMPACT);
	AUTO_FREE char *value = xasprintf("ports:%08x", (unsigned)text_hash(names));
	const json_t *name;
	size_t i;

	json_array_foreach(network->links, i, name)
		if (!cni_use_device(network, plugin, "ifNames", json_string_value(name)))
			return false;
	return mark(network, plugin, value, network->links);
}

/* A master that the group selects by name, or NULL. */
static const struct host_links *named_master(const struct import *import, const json_t *group)
{
	json_auto_t *selectors = json_as_array(json_at(group, "select"));
	const json_t *selector, *name;
	const struct host_links *master = NULL;
	size_t i, j;

	json_array_foreach(selectors, i, selector)
		json_array_foreach(json_at(selector, "ifNames"), j, name)
			master = master
					 ?: string_set_value(&import->host_links,
							     json_string_value(name) ?: "");
	return master;
}

/* The networks' links count against the same number as the pool's claims. */
static void make_room(struct import *import, json_t *pool, const char *name)
{
	json_t *share = json_at(pool, "share");
	json_int_t claims = json_int_at(share, "claims", 0),
		   raised = MIN(claims + MASTER_CLAIMS, SHARE_CLAIMS_MAX);

	json_object_set_new(share, "claims", json_integer(raised));
	import_advise(
		import,
		"%s: on a NIC that is a network's master too, each pod's link takes one of share.claims; "
		"group %s has %lld where rdmaHcaMax was %lld",
		json_text_at(pool, "resourceName"), name, raised, claims);
}

/* A pool's group that stands for it ahead of the masters' own, borrowed; or NULL. One that does not name its
 * NICs would take VFs from other pools there, so it gets a twin for the masters alone. */
static json_t *pool_for_masters(struct import *import, json_t *pool, struct source *source)
{
	json_auto_t *selectors = json_as_array(json_at(pool, "select"));
	json_auto_t *twin = json_deep_copy(pool);
	AUTO_FREE char *about = xasprintf("%s-masters", json_text_at(pool, "name"));

	if (json_at(json_array_get(selectors, 0), "ifNames")) {
		if (named_master(import, pool))
			make_room(import, pool, json_text_at(pool, "name"));
		return pool;
	}

	json_auto_t *narrowed = json_as_array(json_at(twin, "select"));
	for (size_t i = 0; i < json_array_size(narrowed); i++)
		json_object_set(json_array_get(narrowed, i), "ifNames",
				json_at(import->masters, "select.ifNames"));
	json_object_del(twin, "name");

	json_t *added = import_add_group(source, about, TAKE(twin));
	if (added)
		make_room(import, added, json_text_at(added, "name"));
	return added;
}

/* An SR-IOV pool may select a master along with its VFs, and would then keep it from being shared. */
void import_place_masters(struct import *import)
{
	const struct host_links *first = import->masters ? named_master(import, import->masters) : NULL;
	json_auto_t *groups = json_copy(import->groups), *front = json_array(), *rest = json_array();
	json_t *group;
	size_t i;

	if (!first)
		return;
	json_array_foreach(groups, i, group) {
		if (group == import->masters)
			continue;

		bool shared = json_at(group, "share");
		json_t *ahead = shared ? pool_for_masters(import, group, first->source) : NULL;
		const struct host_links *rival = shared ? NULL : named_master(import, group);

		json_array_append(front, ahead);
		if (ahead != group)
			json_array_append(rest, group);
		if (rival)
			source_left(
				rival->source,
				"its master %s stays on the host, so group %s can no longer give it to a pod",
				rival->value, json_text_at(group, "name"));
	}
	json_array_append(front, import->masters);
	json_array_extend(front, rest);
	json_array_clear(import->groups);
	json_array_extend(import->groups, front);
}
