/* `nicdra import`. */
#include <stdlib.h>

#include "base/file.h"
#include "base/text.h"
#include "plugin/cli/commands.h"
#include "plugin/config/yaml.h"
#include "plugin/import/import.h"

static int print_documents(FILE *out, const json_t *documents, struct error *err)
{
	int rc = 0;

	for (size_t i = 0; rc == 0 && i < json_array_size(documents); i++) {
		if (i > 0)
			fputs("---\n", out);
		rc = yaml_print(out, json_array_get(documents, i), err);
	}
	return rc;
}

static int write_documents(const char *folder, const char *part, const json_t *documents, struct error *err)
{
	AUTO_FREE char *path = xasprintf("%s/%s.yaml", folder, part);
	AUTO_FREE char *text = NULL;
	size_t size = 0;
	FILE *out = open_memstream(&text, &size);

	if (!out)
		abort();

	int rc = print_documents(out, documents, err);
	fclose(out);
	return rc ?: file_replace(path, text, size, 0644, FILE_VOLATILE, err);
}

/* The documents of each part, by the part's name. */
static json_t *parts_of(const struct import_result *result, const char *driver)
{
	json_t *values = json_pack("{sO ss}", "nodeConfig", result->node_config, "driverName", driver);

	return json_pack("{s[o] sO sO}", "values", values, "classes", result->classes, "workloads",
			 result->workloads);
}

static int deliver(const struct options *options, const struct import_result *result, struct error *err)
{
	json_auto_t *parts = parts_of(result, options->driver_name);
	json_auto_t *all = json_pack("[O]", result->node_config);
	json_t *documents;
	const char *part;

	json_array_extend(all, result->classes);
	json_array_extend(all, result->workloads);
	if (!options->output_dir)
		return print_documents(stdout, options->emit ? json_object_get(parts, options->emit) : all,
				       err);

	/* An empty part is written too, so that none of an earlier import stays behind. */
	int rc = dir_make(options->output_dir, 0755, FILE_VOLATILE, err);
	json_object_foreach(parts, part, documents) {
		if (!options->emit || text_equal(options->emit, part))
			rc = rc ?: write_documents(options->output_dir, part, documents, err);
	}
	return rc;
}

int command_import(const struct options *options)
{
	long long share = 0;
	int odd_share = options->pool_share ? text_to_int(options->pool_share, 10, 1, 100, &share) : 0;
	const struct import_options settings = {
		.driver = options->driver_name,
		.resource_prefix = options->resource_prefix,
		.operator_prefix = options->operator_prefix,
		.rdma_prefix = options->rdma_prefix,
		.resource_api = options->resource_api,
		.namespace = options->namespace,
		.pool_share = (unsigned)share,
		.take_over_vfs = options->take_over_vfs,
		.no_extended_resources = options->no_extended_resources,
		.strict = options->strict,
	};
	AUTO(import_result_clear) struct import_result result = { 0 };
	struct error err;

	if (options->argument_count == 0)
		return command_fail(
			error_set(&err, EXIT_USAGE, "import takes files, or - for standard input"), &err);
	if (odd_share < 0)
		return command_fail(error_set(&err, EXIT_USAGE, "--pool-share takes a number from 1 to 100"),
				    &err);
	if (options->namespace && !text_is_dns_label(options->namespace))
		return command_fail(error_set(&err, EXIT_USAGE,
					      "--namespace: \"%.80s\" is not a namespace's name",
					      options->namespace),
				    &err);

	int status =
		import_files(&settings, options->arguments, &result, &err) < 0 ? EXIT_USAGE : EXIT_SUCCESS;
	if (status == EXIT_SUCCESS && deliver(options, &result, &err) < 0)
		status = EXIT_FAILURE;
	fflush(stdout);
	for (size_t i = 0; i < json_array_size(result.report); i++)
		fprintf(stderr, "nicdra: %s\n", json_string_value(json_array_get(result.report, i)));
	return status == EXIT_SUCCESS ? status : command_fail(status, &err);
}
