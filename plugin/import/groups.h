/* The groups of an import, and the resources that they stand for. */
#pragma once

#include "plugin/import/source.h"

/* "<prefix>/<name>", which the caller frees. The pool's own prefix wins, then the flag's, then fallback. */
char *import_resource_name(struct source *source, const json_t *pool, const char *fallback);

/* Copies the values that a device plugin could match from one key of its selector to one of ours. Returns
 * false if it named values and none can match, so that the selector selects nothing. */
bool import_selector_key(struct source *source, const char *about, const json_t *from, const char *from_key,
			 json_t *to, const char *to_key);

/* Adds a group for the resource, with the keys of fields, and the resource's class. Takes over fields.
 * Returns false, with a note, if the daemon would not take it. */
bool import_add_group(struct source *source, const char *resource, json_t *fields);

/* The fields for devices that Multus attaches and that containers find in PCIDEVICE_*. */
json_t *import_multus_fields(json_t *select, bool vhost_net);

/* Keeps later groups from devices that may be the resource's, and lets nobody have them. Takes over fields.
 */
void import_park(struct source *source, const char *resource, json_t *fields);

bool import_has_resource(const struct import *import, const char *resource);
