#include "plugin/cli/output.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/cli/commands.h"
#include "plugin/config/yaml.h"

int command_fail(int status, const struct error *err)
{
	fprintf(stderr, "nicdra: %s\n", err->text);
	return status;
}

json_t *output_row(const char *const *cells, size_t count)
{
	json_t *row = json_array();

	for (size_t i = 0; i < count; i++) {
		AUTO_FREE char *cell = text_sanitize(xstrdup(cells[i] ?: "-"));

		json_array_append_new(row, json_string(cell));
	}
	return row;
}

void output_table(const json_t *rows)
{
	size_t columns = json_array_size(json_array_get(rows, 0)), line, column;
	AUTO_FREE size_t *widths = xcalloc(columns, sizeof(*widths));
	const json_t *row, *cell;

	json_array_foreach(rows, line, row) {
		for (column = 0; column + 1 < columns; column++)
			widths[column] =
				MAX(widths[column], json_string_length(json_array_get(row, column)) + 2);
	}
	json_array_foreach(rows, line, row) {
		for (column = 0; column < columns && (cell = json_array_get(row, column)); column++)
			printf("%-*s", (int)widths[column], json_string_value(cell));
		putchar('\n');
	}
}

int output_document(const char *format, const json_t *value)
{
	struct error err;

	if (text_equal(format, "yaml"))
		return yaml_print(stdout, value, &err) < 0 ? command_fail(EXIT_FAILURE, &err) : EXIT_SUCCESS;
	json_dumpf(value, stdout, JSON_INDENT(2));
	putchar('\n');
	return EXIT_SUCCESS; /* main() checks the stream */
}

json_t *output_device(const struct device *device)
{
	json_t *entry = json_pack("{ss sb}", "name", device->name, "published", !device->withheld);

	json_set_text(entry, "reason", device->withheld);
	json_set_text(entry, "unhealthy", device->unhealthy);
	if (device->cordoned && !device->withheld)
		json_object_set_new(entry, "cordoned", json_true());
	json_object_set_new(entry, "attributes", device_attributes_json(device));
	return entry;
}
