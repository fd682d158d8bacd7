/* Finds the workloads that use networks or their resources, and has each rewritten. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "plugin/import/notes.h"
#include "plugin/import/workload.h"

static const struct workload_kind {
	const char *api_group, *name;
	const char
		*template; /* the path of what has the pod's metadata and spec; NULL for the object itself */
	const char *maker; /* the kind that makes these, with names of its own name and a suffix */
	bool machine;
	bool updates;    /* its template can be changed in place */
	bool disposable; /* its controller would only make it again */
} kinds[] = {
	{ "", "Pod", NULL, .disposable = true },
	{ "", "ReplicationController", "spec.template", .updates = true, .disposable = true },
	{ "apps", "ReplicaSet", "spec.template", "Deployment", .updates = true, .disposable = true },
	{ "apps", "Deployment", "spec.template", .updates = true },
	{ "apps", "StatefulSet", "spec.template", .updates = true },
	{ "apps", "DaemonSet", "spec.template", .updates = true },
	{ "batch", "Job", "spec.template", "CronJob", .disposable = true },
	{ "batch", "CronJob", "spec.jobTemplate.spec.template", .updates = true },
	{ "kubevirt.io", "VirtualMachineInstance", NULL, .machine = true, .disposable = true },
	{ "kubevirt.io", "VirtualMachine", "spec.template", .machine = true, .updates = true },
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

static json_t *template_of(const struct workload_kind *kind, json_t *object)
{
	return kind->template ? json_at(object, kind->template) : object;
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

/* A dump of Deployments and pods has not the ReplicaSets between them. */
static bool has_owner(const struct string_set *all, const char *namespace, const char *kind, const char *name)
{
	const struct workload_kind *known = kind_named(kind);
	const char *dash = strrchr(name, '-');
	AUTO_FREE char *stem = xstrndup(name, dash ? (size_t)(dash - name) : 0);

	return find(all, kind, namespace, name) ||
	       (known && known->maker && find(all, known->maker, namespace, stem));
}

static bool is_to_be_written(struct source *source, const struct workload_kind *kind,
			     const struct string_set *all)
{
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
	if (has_owner(all, source->namespace, owner_kind, owner_name))
		return false;
	if (text_equal(owner_kind, "Node"))
		source_left(source, "a static pod cannot have claims; make it a DaemonSet");
	else if (!kind->disposable)
		source_advise(source, "its owner, %s %s, may undo the change", owner_kind, owner_name);
	else if (kind_named(owner_kind))
		source_left(source,
			    "it is not rewritten, since %s %s makes it; import that, or what owns that",
			    owner_kind, owner_name);
	else
		source_left(source, "it is not rewritten, since %s %s makes it; give that the claims by hand",
			    owner_kind, owner_name);
	return !kind->disposable;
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
	json_decref(workload->object);
}

static void rewrite(struct source *source, const struct workload_kind *kind)
{
	AUTO(workload_clear) struct workload workload = { .source = source, .object = source_copy(source) };

	workload.old_template = template_of(kind, source->value);
	workload.template = template_of(kind, workload.object);
	workload.patches = kind->updates && json_at(source->value, "metadata.uid") &&
			   !json_text_in(source->value, "metadata.annotations", LAST_APPLIED_ANNOTATION);
	if (!json_at(workload.object, "apiVersion") || !json_is_object(json_at(workload.template, "spec"))) {
		source_refuse(source, "it lacks an apiVersion or a spec");
		return;
	}
	if (!source->names_namespace)
		json_set_text(workload_mapping(workload.object, "metadata"), "namespace",
			      source->import->options->namespace);
	if (!(kind->machine ? machine_rewrite : pod_rewrite)(&workload))
		return;
	workload_clean(&workload);
	json_array_append(source->import->workloads, workload.object);
}

void import_workloads(struct import *import)
{
	AUTO(string_set_clear) struct string_set all = { 0 };

	for (size_t i = 0; i < import->source_count; i++) {
		struct source *source = import->sources[i];
		AUTO_FREE char *key = key_of(source->kind, source->namespace, source->name);

		if (kind_of(source))
			string_set_add(&all, key)->value = source;
	}
	for (size_t i = 0; i < import->source_count; i++) {
		struct source *source = import->sources[i];
		const struct workload_kind *kind = kind_of(source);

		if (kind &&
		    (kind->machine ? machine_uses_networks
				   : pod_uses_networks)(import, template_of(kind, source->value)) &&
		    is_to_be_written(source, kind, &all))
			rewrite(source, kind);
	}
	string_set_clear(&import->templates);
}
