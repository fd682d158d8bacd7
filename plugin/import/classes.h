/* The classes of an import. */
#pragma once

#include "plugin/import/source.h"

struct import_class {
	const char *name;
	char *resource;
	json_t *config; /* a NicConfig, or NULL */
};

/* NULL if there is none. */
struct import_class *import_find_class(const struct import *import, const char *name);

/* Checks the class, which must be new, as the daemon would. config may be NULL, and is shared. */
int import_add_class(struct import *import, const char *name, const char *resource, json_t *config,
		     struct error *err);

/* An array of documents, which the caller owns. */
json_t *import_write_classes(const struct import *import);
void import_clear_classes(struct import *import);
