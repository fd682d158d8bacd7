#pragma once

#include "plugin/import/source.h"

char *import_resource_name(struct source *source, const json_t *pool, const char *fallback);

/* Copies the values that a device plugin could match from one key of its selector to one of ours. Returns
 * false if it named values and none can match, so that the selector selects nothing. */
bool import_selector_key(struct source *source, const char *about, const json_t *from, const char *from_key,
			 json_t *to, const char *to_key);
