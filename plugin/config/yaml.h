/* YAML, and so JSON, to and from jansson's values. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>

#include "base/error.h"

#define YAML_MAX_BYTES (1024 * 1024) /* what a ConfigMap or a Secret can hold */
#define YAML_MAX_DEPTH 32
/* These two count what an alias stands for each time that it is used. */
#define YAML_MAX_VALUES 100000
#define YAML_MAX_TEXT (4 * YAML_MAX_BYTES)

/* For a dump of a cluster's objects, among which may be the schema of a custom resource. */
#define YAML_STREAM_MAX_BYTES (64 * YAML_MAX_BYTES)
#define YAML_STREAM_MAX_DEPTH 128
#define YAML_STREAM_MAX_VALUES 4000000

/* Reads a file of one document, with plain scalars typed as YAML 1.2 types them. Errors name the file and
 * the line, and never quote its content, which may be a credential. */
int yaml_read_file(const char *path, json_t **ret, struct error *err);

/* The same from memory; name is for errors. An empty document is JSON's null, and values that come from one
 * anchor are shared, so copy before changing them. ret_source may be NULL; else the caller owns it too. It
 * says where each value stood and how it was spelled: 0x15B3 and 1e10 are numbers to YAML, but not to the
 * author of a selector. */
int yaml_parse(const char *name, const char *data, size_t size, json_t **ret, json_t **ret_source,
	       struct error *err);

/* The same for any number of documents, as an array of [value, source]. Of a repeated key the last counts, as
 * for kubectl. The values and text may be in proportion to the size, and with_aliases allows YAML_MAX_VALUES
 * and YAML_MAX_TEXT more. */
int yaml_parse_all(const char *name, const char *data, size_t size, bool with_aliases, json_t **ret,
		   struct error *err);

/* A deep copy, which the caller owns, with plain scalars as kubectl reads them: that is YAML 1.1, where yes
 * is true and 0644 is octal. */
json_t *yaml_as_kubectl(const json_t *value, const json_t *source);
/* 1 or 0 for a word that is true or false to kubectl; otherwise, also for NULL, -1. */
int yaml_kubectl_truth(const char *text);

/* These walk a source beside its value. Each accepts NULL, and then gives NULL or 0. */
const json_t *yaml_source_member(const json_t *source, const char *key);
const json_t *yaml_source_item(const json_t *source, size_t index);
int yaml_source_line(const json_t *source);         /* for a member, the line of its key */
const char *yaml_source_text(const json_t *source); /* NULL unless it is an unquoted scalar */
int yaml_source_earlier_line(const json_t *source); /* of the same key, if a member has replaced one */

/* Prints one document in block style, quoting the strings that would read back as something else. */
int yaml_print(FILE *out, const json_t *value, struct error *err);
