/* What a pod asks of one network, in its annotation, on top of what the network sets. A key counts only where
 * a plugin of the network read it. */
#include <netinet/in.h>
#include <string.h>

#include "base/address.h"
#include "base/text.h"
#include "plugin/import/classes.h"
#include "plugin/import/networks/cni_plugins.h"
#include "plugin/import/networks/ipam.h"
#include "plugin/import/workloads/workload.h"

#define CNI_ARGS "cni-args."

/* One key that a pod has written. */
struct asked_key {
	struct source *source;
	struct attachment *attachment;
	const char *name;
	json_t *value;
	struct error err;
};

/* Changes attachment->wanted. Returns 0, -ENOENT if the network ignored the key too, or another error. */
typedef int key_reader(struct asked_key *key);

static int read_mac(struct asked_key *key)
{
	unsigned can = key->attachment->network->capabilities;

	if (!(can & (NETWORK_VF_MAC | NETWORK_LINK_MAC)))
		return -ENOENT;
	json_object_del(attachment_link(key->attachment), "mac");
	json_object_set(can & NETWORK_VF_MAC ? json_ensure_object(key->attachment->wanted, "vf")
					     : attachment_link(key->attachment),
			"mac", key->value);
	return 0;
}

static int read_guid(struct asked_key *key)
{
	if (!(key->attachment->network->capabilities & NETWORK_GUID))
		return -ENOENT;
	json_object_set(json_ensure_object(key->attachment->wanted, "vf"), "guid", key->value);
	return 0;
}

static int read_ips(struct asked_key *key)
{
	json_auto_t *ips = json_as_array(key->value);

	if (json_array_size(ips) == 0)
		return 0;
	if (!(key->attachment->network->capabilities & NETWORK_IPS))
		return -ENOENT;
	return ipam_request_addresses(key->attachment->network, ips, attachment_link(key->attachment),
				      &key->err);
}

static bool is_default_route(const json_t *route)
{
	struct ip destination;

	return !json_at(route, "table") &&
	       ip_parse(json_text_at(route, "destination") ?: "", &destination) == 0 &&
	       destination.prefix == 0;
}

static void remove_default_routes(json_t *link)
{
	json_t *routes = json_at(link, "routes");

	for (size_t i = json_array_size(routes); i-- > 0;)
		if (is_default_route(json_array_get(routes, i)))
			json_array_remove(routes, i);
}

/* With no gateways, the network's own default routes become the pod's. */
static int read_default_route(struct asked_key *key)
{
	json_t *link = attachment_link(key->attachment), *item;
	struct ip gateway;
	size_t i;

	if (!json_is_array(key->value))
		return error_set(&key->err, -EINVAL, "it is not a list");
	if (json_array_size(key->value) > 0)
		remove_default_routes(link);
	json_array_foreach(json_at(link, "routes"), i, item)
		if (is_default_route(item))
			json_object_del(item, "metric");
	json_array_foreach(key->value, i, item) {
		if (ip_parse(json_string_value(item) ?: "", &gateway) < 0)
			return error_set(&key->err, -EINVAL, "item %zu is not an address", i + 1);
		json_array_append_new(json_ensure_array(link, "routes"),
				      json_pack("{ss sO}", "destination",
						gateway.family == AF_INET ? "0.0.0.0/0" : "::/0", "gateway",
						item));
	}
	source_changed(
		key->source,
		"%s: default-route: eth0 keeps its default route, behind this one and for its own address",
		key->attachment->interface);
	return 0;
}

/* Multus prefers the device of the network's resource. */
static int read_device(struct asked_key *key)
{
	return key->attachment->network->resource
		       ? -ENOENT
		       : error_set(&key->err, -ENOTSUP, "the network's class chooses the device");
}

static int read_unsupported(struct asked_key *key)
{
	return error_set(&key->err, -ENOTSUP, "nicdra has nothing like it");
}

/* A mapping has been read key by key. */
static int read_odd_arguments(struct asked_key *key)
{
	return json_is_object(key->value) ? 0 : error_set(&key->err, -EINVAL, "it is not a mapping");
}

static json_t *renamed_sysctls(const struct asked_key *key)
{
	json_t *sysctls = json_object(), *value;
	const char *written;

	json_object_foreach(key->value, written, value) {
		AUTO_FREE char *name =
			cni_sysctl_name(key->source, key->value, written, key->attachment->interface);

		json_object_set(sysctls, name, value);
	}
	return sysctls;
}

static int read_cni_argument(struct asked_key *key)
{
	const char *name = key->name + strlen(CNI_ARGS), *setting = cni_tuning_setting(name);

	if (strcasecmp(name, "ips") == 0)
		return read_ips(key);
	if (!setting)
		return error_set(&key->err, -ENOTSUP, "nicdra does not know it");
	if (!(key->attachment->network->capabilities & NETWORK_TUNING))
		return -ENOENT;

	bool has_names = text_equal(setting, "sysctls") && json_is_object(key->value);
	json_auto_t *change =
		json_pack("{so}", setting, has_names ? renamed_sysctls(key) : json_incref(key->value));
	json_object_update_recursive(attachment_link(key->attachment), change);
	return 0;
}

/* A value that the daemon would refuse is left out, and the rest stands. */
static void apply(struct workload *workload, struct attachment *attachment, const char *key, key_reader *read,
		  json_t *value)
{
	json_auto_t *before = json_deep_copy(attachment->wanted);
	struct asked_key asked = { workload->source, attachment, key, .value = value };
	int rc = read(&asked);

	if (rc == -ENOENT) {
		source_advise(workload->source, "%s: %.80s had no effect on this network, and has none",
			      attachment->interface, key);
		return;
	}
	rc = rc ?: import_check_config(attachment->wanted, &asked.err);
	if (rc == 0)
		return;
	source_left(workload->source, "%s: %.80s is not carried over: %s", attachment->interface, key,
		    asked.err.text);
	json_decref(attachment->wanted);
	attachment->wanted = TAKE(before);
}

/* In the order in which they take effect, after cni-args. */
static const struct {
	const char *key;
	key_reader *read; /* NULL if it is read elsewhere */
} keys[] = {
	{ "name", NULL },
	{ "namespace", NULL },
	{ "interface", NULL },
	{ "interfaceRequest", NULL },
	{ "cni-args", read_odd_arguments },
	{ "mac", read_mac },
	{ "infiniband-guid", read_guid },
	{ "ips", read_ips },
	{ "default-route", read_default_route },
	{ "deviceID", read_device },
	{ "portMappings", read_unsupported },
	{ "bandwidth", read_unsupported },
	{ "ipam-claim-reference", read_unsupported },
};

const char *attachment_key_known(const char *key)
{
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		if (strcasecmp(key, keys[i].key) == 0)
			return keys[i].key;
	return NULL;
}

static void settle(struct workload *workload, struct attachment *attachment)
{
	const char *key;
	json_t *value;

	attachment->wanted = json_deep_copy(attachment->network->config);
	json_object_foreach(json_at(attachment->entry, "cni-args"), key, value) {
		AUTO_FREE char *path = xasprintf(CNI_ARGS "%s", key);

		apply(workload, attachment, path, read_cni_argument, value);
	}
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
		value = json_at(attachment->entry, keys[i].key);
		if (value && keys[i].read && !text_equal(json_string_value(value), ""))
			apply(workload, attachment, keys[i].key, keys[i].read, value);
	}
	json_object_foreach(attachment->entry, key, value)
		if (!attachment_key_known(key))
			source_advise(workload->source,
				      "%s: %.80s is no key that Multus reads, and had no effect",
				      attachment->interface, key);
}

/* Of equal IPv4 default routes the one that was added last is used. Multus went by the annotation's order,
 * but the kubelet passes a container's claims in any, so the earlier networks' routes get metrics. */
static void rank_default_routes(struct workload *workload)
{
	json_int_t later = 0;

	for (size_t i = workload->attachment_count; i-- > 0;) {
		const struct attachment *each = &workload->attachments[i];
		const json_t *link = each->stays || each->bond ? NULL : attachment_link(each);
		bool has_one = false;
		json_t *route;
		size_t j;

		if (json_at(link, "mainRoutes") || json_at(link, "vrf"))
			continue;
		json_array_foreach(json_at(link, "routes"), j, route) {
			if (!is_default_route(route) || json_int_at(route, "metric", 0) ||
			    strchr(json_text_at(route, "destination"), ':'))
				continue;
			has_one = true;
			if (later)
				json_object_set_new(route, "metric", json_integer(later));
		}
		if (has_one && later++)
			source_changed(
				workload->source,
				"%s: its default route gets a metric, so that the last network's still wins",
				each->interface);
	}
}

void attachments_settle(struct workload *workload)
{
	struct attachment *all = workload->attachments;
	bool has_default = false;

	for (size_t i = 0; i < workload->attachment_count; i++) {
		has_default |= json_is_array(json_at(all[i].entry, "default-route"));
		if (!all[i].stays)
			settle(workload, &all[i]);
	}
	/* Where one network is to have the default route, Multus takes it from the others. */
	for (size_t i = 0; has_default && i < workload->attachment_count; i++)
		if (!all[i].stays && !json_at(all[i].entry, "default-route"))
			remove_default_routes(attachment_link(&all[i]));
	rank_default_routes(workload);
}
