/* What the readers of this folder share. Each adds to the import what it can, and a note for the rest. */
#pragma once

#include "base/json.h"
#include "plugin/import/import.h"

struct import_class {
	char *name, *resource;
	json_t *config; /* a NicConfig, or NULL */
};

struct import {
	const struct import_options *options;
	json_t *groups, *pools; /* of the node config */
	struct import_class *classes;
	char **notes;
	size_t class_count, note_count;
};

void import_sriov_plugin(struct import *import, const json_t *config);
void import_shared_plugin(struct import *import, const json_t *config);
void import_node_policies(struct import *import, const json_t *policies);
void import_attachment(struct import *import, const json_t *definition);

/* NULL if there is none. */
const struct import_class *import_find_class(const struct import *import, const char *name);
/* Takes over config, which may be NULL. */
void import_add_class(struct import *import, const char *name, const char *resource, json_t *config);

/* The documents of the classes, appended to documents. */
void import_write_classes(const struct import *import, json_t *documents);

void import_note(struct import *import, const char *about, const char *format, ...) PRINTF_LIKE(3, 4);

/* Notes each key of object that is not in known, a list with a space before and after each key. */
void import_note_others(struct import *import, const char *about, const json_t *object, const char *known);

/* A member, whatever the case of its key, as Go reads JSON. Borrowed; NULL if missing or null. */
json_t *import_member(const json_t *object, const char *key);
const char *import_text(const json_t *object, const char *key); /* NULL if empty too */

/* "<prefix>/<name>", which the caller frees. The pool's own prefix wins, then the flag's, then fallback. */
char *import_resource_name(const struct import *import, const json_t *pool, const char *fallback);

/* Copies the values that a device plugin could match from one key of its selector to one of ours. Returns
 * false if it named values and none can match, so that the selector selects nothing. */
bool import_selector_key(struct import *import, const char *about, const json_t *from, const char *from_key,
			 json_t *to, const char *to_key);

/* Adds a group for the resource and its class, and takes over select. Returns the group, borrowed. */
json_t *import_add_group(struct import *import, const char *resource, json_t *select);

/* The same, for devices that Multus attaches and that containers find in PCIDEVICE_*. */
json_t *import_add_multus_group(struct import *import, const char *resource, json_t *select, bool vhost_net);

/* Keeps later groups from devices that may be the resource's, and lets nobody have them. Takes over select.
 */
void import_park(struct import *import, const char *resource, json_t *select);

/* A DNS label made from any text, which the caller frees. */
char *import_label(const char *text);
