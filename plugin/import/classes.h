/* The classes of an import. */
#pragma once

#include "plugin/import/source.h"

struct import_class {
	const char *name;
	const char *attribute; /* of the driver's own, by which it selects; or NULL for the resource's name */
	char *value;
	json_t *config; /* a NicConfig, or NULL */
};

/* NULL if there is none. */
struct import_class *import_find_class(const struct import *import, const char *name);

/* Checks the class, which must be new, as the daemon would. config may be NULL, and is shared. */
int import_add_class(struct import *import, const char *name, const char *resource, json_t *config,
		     struct error *err);

/* The same for a class that selects by another attribute, such as group. That name is borrowed. */
int import_add_attribute_class(struct import *import, const char *name, const char *attribute,
			       const char *value, json_t *config, struct error *err);

/* A new NicConfig with the keys of fields, which it takes over and which may be NULL. */
json_t *import_new_config(json_t *fields);

/* Whether the daemon would take that NicConfig from a class. */
int import_check_config(json_t *config, struct error *err);

/* Whether it has only characters that a resource's name may have. */
int import_check_resource(const char *resource, struct error *err);

/* An array of documents, which the caller owns. */
json_t *import_write_classes(const struct import *import);
void import_clear_classes(struct import *import);
