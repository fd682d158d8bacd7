/* Printing a command's result. */
#pragma once

#include <jansson.h>

#include "plugin/model/device.h"

/* rows is an array of arrays of strings, the first being the heading. A missing value shows as "-". */
void output_table(const json_t *rows);

/* One row of such a table, from count strings that may be NULL. */
json_t *output_row(const char *const *cells, size_t count);

/* As "json" or "yaml". Returns the exit status. */
int output_document(const char *format, const json_t *value);

/* A device as `list -o json` has it, in a new object. */
json_t *output_device(const struct device *device);
