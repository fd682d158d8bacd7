/* Conveniences on top of jansson. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/file.h"

/* Follows a dotted path of keys ("status.allocation"). Borrowed; NULL if any step is missing or null. */
json_t *json_at(const json_t *root, const char *path);

/* The value at the path; NULL, or the fallback, if it is missing or of another type. */
const char *json_text_at(const json_t *root, const char *path);
json_int_t json_int_at(const json_t *root, const char *path, json_int_t fallback);
bool json_true_at(const json_t *root, const char *path);

/* The text under key in the object at the path, or NULL. The key may have dots, as a label's does. */
const char *json_text_in(const json_t *root, const char *path, const char *key);

/* Whether both have the same text at the path, or neither has any. */
bool json_same_text(const json_t *a, const json_t *b, const char *path);

/* The object or array under key, which is added if it is missing. Borrowed. */
json_t *json_ensure_object(json_t *parent, const char *key);
json_t *json_ensure_array(json_t *parent, const char *key);

/* A string from text that may not be UTF-8, such as a link's name; NULL for NULL. */
json_t *json_text(const char *text);

/* Sets key to json_text(text), or does nothing for NULL. */
void json_set_text(json_t *object, const char *key, const char *text);

bool json_array_has_text(const json_t *array, const char *text);
bool json_array_has(const json_t *array, const json_t *value);

/* The first item that has that text at the path, borrowed; or NULL. */
json_t *json_array_find(const json_t *array, const char *path, const char *text);
/* Its position, or the array's size. */
size_t json_array_position(const json_t *array, const char *path, const char *text);

/* A new reference to an array: the value itself, or one that holds it. NULL gives an empty one. */
json_t *json_as_array(json_t *value);

/* A text that is the same for equal values, which the caller frees; NULL for NULL. */
char *json_canonical(const json_t *value);

/* flags are those of json_loadb(). */
int json_read_file(const char *path, size_t limit, size_t flags, json_t **ret, struct error *err);

/* file_replace() with the value as indented JSON. */
int json_write_file(const char *path, const json_t *value, mode_t mode, enum file_sync sync,
		    struct error *err);
