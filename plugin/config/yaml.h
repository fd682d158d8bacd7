/* YAML, and so JSON, to and from jansson's values. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "base/error.h"

#define YAML_MAX_BYTES (1024 * 1024) /* what a ConfigMap or a Secret can hold */
#define YAML_MAX_DEPTH 32
/* These two count what an alias stands for each time that it is used. */
#define YAML_MAX_VALUES 100000
#define YAML_MAX_TEXT (4 * YAML_MAX_BYTES)

/* Reads a file of one document, with plain scalars typed as YAML 1.2 types them. Errors name the file and
 * the line, and never quote its content, which may be a credential. */
int yaml_read_file(const char *path, json_t **ret, struct error *err);

/* The same from memory; name is for errors. An empty document is JSON's null, and values that come from one
 * anchor are shared, so copy before changing them. ret_source may be NULL; else the caller owns it too. It
 * says where each value stood and how it was spelled: 0x15B3 and 1e10 are numbers to YAML, but not to the
 * author of a selector. */
int yaml_parse(const char *name, const char *data, size_t size, json_t **ret, json_t **ret_source,
	       struct error *err);

/* The same for any number of documents, as an array. The limits hold for them together. */
int yaml_parse_all(const char *name, const char *data, size_t size, json_t **ret, struct error *err);

/* These walk a source beside its value. Each accepts NULL, and then gives NULL or 0. */
const json_t *yaml_source_member(const json_t *source, const char *key);
const json_t *yaml_source_item(const json_t *source, size_t index);
int yaml_source_line(const json_t *source);         /* for a member, the line of its key */
const char *yaml_source_text(const json_t *source); /* NULL unless it is an unquoted scalar */

/* Prints one document in block style, quoting the strings that would read back as something else. */
int yaml_print(FILE *out, const json_t *value, struct error *err);
