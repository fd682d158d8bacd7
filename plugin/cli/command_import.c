/* `nicdra import`. */
#include "plugin/import/import.h"

#include <stdlib.h>

#include "plugin/cli/commands.h"
#include "plugin/config/yaml.h"

int command_import(const struct options *options)
{
	const struct import_options settings = { options->driver_name, options->resource_prefix,
						 options->resource_api, options->take_over_vfs };
	json_auto_t *documents = NULL;
	AUTO(drop_names) char **notes = NULL;
	struct error err;

	if (options->argument_count == 0)
		return command_fail(
			error_set(&err, EXIT_USAGE, "import takes files, or - for standard input"), &err);
	if (import_files(&settings, options->arguments, &documents, &notes, &err) < 0)
		return command_fail(EXIT_USAGE, &err);

	for (size_t i = 0; notes[i]; i++)
		fprintf(stderr, "nicdra: %s\n", notes[i]);
	for (size_t i = 0; i < json_array_size(documents); i++) {
		if (i > 0)
			puts("---");
		if (yaml_print(stdout, json_array_get(documents, i), &err) < 0)
			return command_fail(EXIT_FAILURE, &err);
	}
	return EXIT_SUCCESS;
}
