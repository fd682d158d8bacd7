/* A pod's list of networks, as Multus reads it: "a, space/b@name", or the same as JSON with more keys. */
#include <string.h>

#include "base/text.h"
#include "plugin/import/workloads/workload.h"

#define DEFAULT_NETWORK_ANNOTATION "v1.multus-cni.io/default-network"
#define MULTUS_NAMESPACE "kube-system"

struct attachment *workload_attach(struct workload *workload, const char *namespace, const char *name,
				   const char *interface, json_t *entry)
{
	struct attachment *attachment = APPEND(workload->attachments, workload->attachment_count);

	*attachment = (struct attachment){
		.namespace = xstrdup(namespace),
		.name = xstrdup(name),
		.interface = xstrdup(interface),
		.network = import_find_network(workload->source->import, namespace, name),
		.entry = entry,
	};
	return attachment;
}

/* One item of the comma form as one of the JSON form, or NULL. */
static json_t *entry_of_item(char *item)
{
	char *namespace = strchr(item, '/') ? strsep(&item, "/") : NULL;
	char *name = strsep(&item, "@");

	if (strchr(name, '/') || (item && strpbrk(item, "/@")))
		return NULL;
	return json_pack("{ss ss* ss*}", "name", text_trim(name), "namespace",
			 namespace ? text_trim(namespace) : NULL, "interface", item ? text_trim(item) : NULL);
}

/* Go ignores the case of keys. NULL for what is no object. */
static json_t *entry_of_object(json_t *object)
{
	json_t *entry = json_is_object(object) ? json_object() : NULL, *value;
	const char *key;

	json_object_foreach(object, key, value)
		json_object_set(entry, attachment_key_known(key) ?: key, value);
	return entry;
}

static bool is_comma_form(const char *text)
{
	return !strpbrk(text, "[{\"");
}

/* An array, with null for each item that cannot be read; or NULL if it is no list. */
static json_t *read_entries(struct source *source, const json_t *annotations, const char *key)
{
	AUTO_FREE char *text = xstrdup(json_string_value(json_object_get(annotations, key)) ?: "");
	json_auto_t *entries = json_array();
	json_t *item;
	size_t i;

	if (is_comma_form(text)) {
		for (char *rest = *text_trim(text) ? text : NULL, *each; (each = strsep(&rest, ","));)
			json_array_append_new(entries, entry_of_item(each) ?: json_null());
		return TAKE(entries);
	}

	struct source *inner = take_json(source, annotations, key);
	if (!inner || !json_is_array(inner->value))
		return NULL;
	json_array_foreach(inner->value, i, item) {
		take_rest(inner, item);
		json_array_append_new(entries, entry_of_object(item) ?: json_null());
	}
	return TAKE(entries);
}

static const char *text_of(const json_t *entry, const char *key)
{
	const char *text = json_text_at(entry, key);

	return text && *text ? text : NULL;
}

static bool read_annotation(struct workload *workload, const json_t *annotations, bool primary)
{
	const char *key = primary ? DEFAULT_NETWORK_ANNOTATION : NETWORKS_ANNOTATION;
	const char *namespace = primary ? MULTUS_NAMESPACE : workload->source->namespace;
	json_auto_t *entries = read_entries(workload->source, annotations, key);
	json_t *entry;
	size_t i;

	if (!entries || json_array_size(entries) > WORKLOAD_REQUESTS_MAX) {
		source_refuse(workload->source, "%s is not a list of up to %d networks", key,
			      WORKLOAD_REQUESTS_MAX);
		return false;
	}
	json_array_foreach(entries, i, entry) {
		AUTO_FREE char *usual = primary ? xstrdup("eth0") : xasprintf("net%zu", i + 1);
		const char *interface = text_of(entry, "interface") ?: text_of(entry, "interfaceRequest");

		if (!text_of(entry, "name")) {
			source_refuse(workload->source, "item %zu of %s does not name a network", i + 1, key);
			return false;
		}
		workload_attach(workload, text_of(entry, "namespace") ?: namespace, text_of(entry, "name"),
				interface ?: usual, json_incref(entry))
			->primary = primary;
	}
	return true;
}

bool networks_annotation_read(struct workload *workload)
{
	const json_t *template = workload->old_template;
	const json_t *annotations = json_at(template, "metadata.annotations");

	workload->comma_form =
		is_comma_form(json_text_in(template, "metadata.annotations", NETWORKS_ANNOTATION) ?: "");
	return read_annotation(workload, annotations, true) && read_annotation(workload, annotations, false);
}

void networks_annotation_write(struct workload *workload)
{
	json_t *annotations = json_at(workload->template, "metadata.annotations");
	json_auto_t *entries = json_array();
	AUTO_FREE char *items = NULL;
	bool changes = false;

	for (size_t i = 0; i < workload->attachment_count; i++) {
		const struct attachment *each = &workload->attachments[i];
		const char *namespace = text_of(each->entry, "namespace");

		changes |= !each->stays;
		if (!each->stays || each->primary)
			continue;
		json_set_text(each->entry, "interface", each->interface);
		json_array_append(entries, each->entry);
		text_append(&items, ",", "%s%s%s@%s", namespace ?: "", namespace ? "/" : "", each->name,
			    each->interface);
	}

	AUTO_FREE char *as_json = json_dumps(entries, JSON_COMPACT);
	if (changes && items)
		json_set_text(annotations, NETWORKS_ANNOTATION, workload->comma_form ? items : as_json);
	else if (changes)
		workload_remove(workload, annotations, NETWORKS_ANNOTATION);
}
