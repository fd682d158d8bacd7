/* Runs the phases, accounts for what none has read, and checks the result as the daemon would. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "plugin/config/node_config.h"
#include "plugin/config/yaml.h"
#include "plugin/import/classes.h"
#include "plugin/import/notes.h"

#define LABEL_MAX 48

char *import_label(const char *text)
{
	char *label = xstrndup(text, LABEL_MAX);

	for (char *at = label; *at; at++)
		*at = isalnum((unsigned char)*at) ? (char)tolower((unsigned char)*at) : '-';
	for (size_t end = strlen(label); end > 0 && label[end - 1] == '-'; end--)
		label[end - 1] = '\0';

	size_t dashes = strspn(label, "-");
	memmove(label, label + dashes, strlen(label + dashes) + 1);
	return label;
}

static json_t *new_node_config(void)
{
	return json_pack("{ss ss ss}", "apiVersion", "nic.dra/v1", "kind", "NodeConfig", "publish", "groups");
}

char *import_as_yaml(const json_t *value)
{
	char *text = NULL;
	size_t size;
	struct error ignored;
	FILE *out = open_memstream(&text, &size);

	if (!out)
		abort();
	(void)yaml_print(out, value, &ignored); /* Printing the output reports that. */
	fclose(out);
	return text;
}

/* Takes over text. */
static int check_node_config(const char *name, char *text, struct error *err)
{
	AUTO(drop_node_config) struct node_config *parsed = NULL;
	int rc = node_config_parse(name, text, strlen(text), &parsed, err);

	free(text);
	return rc;
}

int import_check_entry(const char *list, const json_t *entry, struct error *err)
{
	json_auto_t *config = new_node_config();
	struct error whole;

	json_object_set_new(config, list, json_pack("[O]", entry));

	int rc = check_node_config("", json_dumps(config, JSON_COMPACT), &whole);
	if (rc == 0)
		return 0;

	/* The place in this made-up file would mean nothing to the user. */
	const char *cause = strstr(whole.text, "[0]");
	return error_set(err, rc, "%s", cause ? cause + strspn(cause, "[0].: ") : whole.text);
}

/* A kind that is new to one of the tools that nicdra replaces is a loss. Anything else is unrelated. */
static void account_for(struct source *source)
{
	static const char *const groups[] = {
		"",
		MULTUS_GROUP,
		SRIOV_OPERATOR_GROUP,
		SRIOV_DRA_GROUP,
		NVIDIA_OPERATOR_GROUP,
		NV_IPAM_GROUP,
		WHEREABOUTS_GROUP,
	};

	if (source->outcome == OUTCOME_UNREAD && text_position(source->api_group, groups, ARRAY_SIZE(groups)))
		source_refuse(source, "nicdra has nothing that takes the place of this kind");
	else if (source->outcome == OUTCOME_UNREAD && !*source->kind)
		source_refuse(source, "it has no kind, and is not a config that nicdra knows");
	source_name_unread(source);
}

static void run_phases(struct import *import)
{
	import_devices(import);
	import_pools(import);
	import_networks(import);
	import_workloads(import);
	import_lone_layers(import);
	import_place_masters(import);
	import_leases(import);
	import_write_pools(import);
	for (size_t i = 0; i < import->source_count; i++)
		account_for(import->sources[i]);
}

static int judge(const struct import *import, const json_t *node_config, struct error *err)
{
	size_t left = import_count_outcome(import, OUTCOME_LEFT);
	size_t lossy = left + import_count_outcome(import, OUTCOME_PARTLY);

	if (left + import_count_outcome(import, OUTCOME_UNREAD) == import->source_count)
		return error_set(err, -ENODATA,
				 "found no device pool, policy or network to import, and no workload that "
				 "uses one; give a workload along with its pools and networks");
	if (import->options->strict && lossy > 0)
		return error_set(err, -EINVAL, "--strict: %zu of the objects cannot be carried over whole",
				 lossy);
	return check_node_config("the imported node config", import_as_yaml(node_config), err);
}

static void import_clear(struct import *import)
{
	for (size_t i = 0; i < import->source_count; i++)
		source_free(import->sources[i]);
	free(import->sources);
	string_set_clear(&import->notes);
	string_set_clear(&import->group_names);
	import_clear_pools(import);
	import_clear_networks(import);
	string_set_free_values(&import->host_links);
	import_clear_classes(import);
	import_clear_resources(import);
	json_decref(import->groups);
	json_decref(import->attributes);
	json_decref(import->pools);
	json_decref(import->workloads);
}

int import_files(const struct import_options *options, char *const *paths, struct import_result *result,
		 struct error *err)
{
	AUTO(import_clear)
	struct import import = {
		options,
		.groups = json_array(),
		.attributes = json_array(),
		.pools = json_array(),
		.workloads = json_array(),
	};
	int rc = import_read_inputs(&import, paths, err);

	if (rc < 0)
		return rc;
	run_phases(&import);

	result->node_config = new_node_config();
	json_object_set(result->node_config, "groups", import.groups);
	if (json_array_size(import.attributes) > 0)
		json_object_set(result->node_config, "attributes", import.attributes);
	if (json_array_size(import.pools) > 0)
		json_object_set(result->node_config, "addressPools", import.pools);
	result->classes = import_write_classes(&import);
	result->workloads = json_incref(import.workloads);
	result->report = import_report(&import);
	return judge(&import, result->node_config, err);
}

void import_result_clear(struct import_result *result)
{
	json_decref(result->node_config);
	json_decref(result->classes);
	json_decref(result->workloads);
	json_decref(result->report);
}
