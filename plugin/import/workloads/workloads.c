/* Finds the workloads that use networks or their resources, and has each rewritten. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "plugin/import/notes.h"
#include "plugin/import/workloads/workload.h"

static const struct workload_kind {
	const char *api_group, *name;
	const char *template; /* the path of the pod's metadata and spec; NULL for the object itself */
	const char *maker;    /* the kind that makes these, with its own name and perhaps a suffix */
	bool updates;         /* kubectl apply merges its template with the old one */
	bool disposable;      /* its controller would only make it again */
} kinds[] = {
	{ "", "Pod", NULL, .disposable = true },
	{ "", "ReplicationController", "spec.template", .updates = true, .disposable = true },
	{ "apps", "ReplicaSet", "spec.template", "Deployment", .updates = true, .disposable = true },
	{ "apps", "Deployment", "spec.template", .updates = true },
	{ "apps", "StatefulSet", "spec.template", .updates = true },
	{ "apps", "DaemonSet", "spec.template", .updates = true },
	{ "batch", "Job", "spec.template", "CronJob", .disposable = true },
	{ "batch", "CronJob", "spec.jobTemplate.spec.template", .updates = true },
	{ "kubevirt.io", "VirtualMachineInstance", NULL, "VirtualMachine", .disposable = true },
	{ "kubevirt.io", "VirtualMachine", .template = "spec.template" },
};

static const struct workload_kind *kind_named(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
		if (text_equal(kinds[i].name, name))
			return &kinds[i];
	return NULL;
}

static const struct workload_kind *kind_of(const struct source *source)
{
	const struct workload_kind *kind = kind_named(source->kind);

	return kind && source_is(source, kind->api_group, kind->name) ? kind : NULL;
}

static bool is_machine(const json_t *template)
{
	return json_is_object(json_at(template, "spec.domain.devices"));
}

static bool is_template(const json_t *value)
{
	return is_machine(value) || json_is_array(json_at(value, "spec.containers"));
}

static void gather_templates(json_t *value, json_t *found)
{
	const char *key;
	json_t *inner;
	size_t i;

	if (is_template(value)) {
		json_array_append(found, value);
		return;
	}
	json_object_foreach(value, key, inner)
		gather_templates(inner, found);
	json_array_foreach(value, i, inner)
		gather_templates(inner, found);
}

/* An array, which the caller owns, for the source's value or a copy of it. An operator's kind, such as an
 * MPIJob, may have several templates anywhere in its spec. */
static json_t *templates_of(const struct source *source, json_t *object)
{
	const struct workload_kind *kind = kind_of(source);
	json_t *found = json_array();
	json_t *template = kind && kind->template ? json_at(object, kind->template) : object;

	if (!kind && *source->kind)
		gather_templates(json_at(object, "spec"), found);
	else if (kind && is_template(template))
		json_array_append(found, template);
	return found;
}

static bool template_uses_networks(const struct import *import, const json_t *template)
{
	return (is_machine(template) ? machine_uses_networks : pod_uses_networks)(import, template);
}

static bool uses_networks(const struct source *source)
{
	json_auto_t *templates = templates_of(source, source->value);

	for (size_t i = 0; i < json_array_size(templates); i++)
		if (template_uses_networks(source->import, json_array_get(templates, i)))
			return true;
	return false;
}

static char *key_of(const char *kind, const char *namespace, const char *name)
{
	return xasprintf("%s %s/%s", kind, namespace, name);
}

static struct source *find(const struct string_set *all, const char *kind, const char *namespace,
			   const char *name)
{
	AUTO_FREE char *key = key_of(kind, namespace, name);

	return string_set_value(all, key);
}

const struct source *workload_find(const struct workload *workload, const char *kind, const char *name)
{
	return find(workload->objects, kind, workload->source->namespace, name);
}

static const json_t *controller_of(const struct source *source)
{
	const json_t *owner;
	size_t i;

	json_array_foreach(json_at(source->value, "metadata.ownerReferences"), i, owner)
		if (json_true_at(owner, "controller") && json_text_at(owner, "kind") &&
		    json_text_at(owner, "name"))
			return owner;
	return NULL;
}

/* A dump of Deployments and pods lacks the ReplicaSets between them, and one of machines their instances. */
static struct source *find_owner(const struct string_set *all, const char *namespace, const char *kind,
				 const char *name)
{
	const struct workload_kind *known = kind_named(kind);
	const char *dash = known && known->template ? strrchr(name, '-') : NULL;
	AUTO_FREE char *stem = xstrndup(name, dash ? (size_t)(dash - name) : strlen(name));
	struct source *owner = find(all, kind, namespace, name);

	return !owner && known && known->maker ? find(all, known->maker, namespace, stem) : owner;
}

static bool is_to_be_written(struct source *source, const struct string_set *all)
{
	bool disposable = kind_of(source) && kind_of(source)->disposable;
	const struct source *last =
		*source->name ? find(all, source->kind, source->namespace, source->name) : source;
	const json_t *owner = controller_of(source);
	const char *owner_kind = json_text_at(owner, "kind"), *owner_name = json_text_at(owner, "name");

	take_rest(source, source->value);
	if (last != source) {
		if (!json_equal(last->value, source->value))
			source_refuse(source, "%s:%d has another of that name", last->file, last->line);
		return false;
	}
	if (!owner)
		return true;

	const struct source *maker = find_owner(all, source->namespace, owner_kind, owner_name);
	/* A Deployment keeps the ReplicaSets of its earlier templates, and KubeVirt writes a pod's
	 * annotation. */
	if (maker && (uses_networks(maker) || text_equal(maker->api_group, "kubevirt.io") ||
		      (kind_of(maker) && !text_equal(source->kind, "Pod"))))
		return false;
	if (text_equal(owner_kind, "Node"))
		source_left(source, "a static pod cannot have claims; make it a DaemonSet");
	else if (!disposable)
		source_advise(source, "its owner, %s %s, may undo the change", owner_kind, owner_name);
	else if (!maker)
		source_left(source,
			    "it is not rewritten, since %s %s makes it; import that, or what owns that",
			    owner_kind, owner_name);
	else
		source_left(
			source,
			"it is not rewritten, since %s %s makes it, and has no template with its networks",
			maker->kind, maker->name);
	return !disposable;
}

static void workload_clear(struct workload *workload)
{
	for (size_t i = 0; i < workload->attachment_count; i++) {
		struct attachment *attachment = &workload->attachments[i];

		free(attachment->namespace);
		free(attachment->name);
		free(attachment->interface);
		json_decref(attachment->entry);
		json_decref(attachment->wanted);
	}
	for (size_t i = 0; i < workload->request_count; i++) {
		free(workload->requests[i].name);
		free(workload->requests[i].about);
		json_decref(workload->requests[i].config);
	}
	free(workload->attachments);
}

static bool rewrite_template(struct source *source, const struct string_set *all, json_t *object,
			     const json_t *old, json_t *template)
{
	const struct workload_kind *kind = kind_of(source);
	AUTO(workload_clear)
	struct workload workload = {
		.source = source,
		.object = object,
		.template = template,
		.old_template = old,
		/* Also if it was applied: the annotation or a resource may have been patched in since. */
		.patches = (!kind || kind->updates) && json_at(object, "metadata.uid"),
		.objects = all,
	};

	if (!template_uses_networks(source->import, old) ||
	    !(is_machine(old) ? machine_rewrite : pod_rewrite)(&workload))
		return false;
	workload_clean_template(&workload);
	return true;
}

static void rewrite(struct source *source, const struct string_set *all)
{
	json_auto_t *object = source_copy(source);
	json_auto_t *old = templates_of(source, source->value), *templates = templates_of(source, object);
	bool changed = false;

	if (!json_at(object, "apiVersion")) {
		source_refuse(source, "it has no apiVersion");
		return;
	}
	if (!source->names_namespace)
		json_set_text(workload_mapping(object, "metadata"), "namespace",
			      source->import->options->namespace);
	for (size_t i = 0; i < json_array_size(templates); i++)
		changed |= rewrite_template(source, all, object, json_array_get(old, i),
					    json_array_get(templates, i));
	if (!changed || source->outcome == OUTCOME_LEFT)
		return;
	if (!kind_of(source))
		source_advise(source,
			      "its operator must be new enough to pass resourceClaims on to its pods");
	workload_clean(source->kind, object);
	json_array_append(source->import->workloads, object);
}

void import_workloads(struct import *import)
{
	AUTO(string_set_clear) struct string_set all = { 0 };

	for (size_t i = 0; i < import->source_count; i++) {
		struct source *source = import->sources[i];
		AUTO_FREE char *key = key_of(source->kind, source->namespace, source->name);

		string_set_add(&all, key)->value = source;
	}
	for (size_t i = 0; i < import->source_count; i++)
		if (uses_networks(import->sources[i]) && is_to_be_written(import->sources[i], &all))
			rewrite(import->sources[i], &all);
	string_set_clear(&import->templates);
}
