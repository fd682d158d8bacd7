/* Strict reading of a JSON value against a table of types, into its normal form. Private to this folder.
 *
 * Every refusal says where (file and line if known, and the field's path) and what is accepted there. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/error.h"

#define DIGITS "0123456789"
#define HEX_DIGITS DIGITS "abcdefABCDEF"
#define LOWER_CASE "abcdefghijklmnopqrstuvwxyz"
#define ALPHANUMERIC DIGITS LOWER_CASE "ABCDEFGHIJKLMNOPQRSTUVWXYZ"

/* A value and the way to it. Nodes live on the stack, each pointing to its parent. */
struct config_node {
	const json_t *value;
	const json_t *source; /* see yaml_parse(); NULL for JSON from the API */
	const char *file;     /* or NULL */
	const struct config_node *parent;
	const char *key; /* NULL for an item of a list */
	size_t index;
};

struct config_node config_node_member(const struct config_node *at, const char *key);
/* A lone value is its own first item. */
struct config_node config_node_item(const struct config_node *at, size_t index);

/* A scalar as its author spelled it, or NULL. */
const char *config_node_text(const struct config_node *at);

void config_node_error(const struct config_node *at, struct error *err, const char *format, ...)
	PRINTF_LIKE(3, 4);
#define config_node_fail(at, err, ...) (config_node_error((at), (err), __VA_ARGS__), -EINVAL)
/* The same for a member of the node, which need not be there. */
#define member_fail(at, key, err, ...)                                                                       \
	({                                                                                                   \
		struct config_node member_ = config_node_member((at), (key));                                \
		config_node_fail(&member_, (err), __VA_ARGS__);                                              \
	})
/* "<the value> is not accepted; use <accepts>". */
#define config_node_refuse(at, err, accepts) (config_node_error_value((at), (err), (accepts)), -EINVAL)
void config_node_error_value(const struct config_node *at, struct error *err, const char *accepts);

struct type;
typedef int type_reader(const struct type *type, const struct config_node *at, json_t **ret,
			struct error *err);

struct field {
	const char *name;
	const struct type *type;
	bool required;
	const char *fallback; /* JSON that stands in for a missing value */
	const char *refusal;  /* in place of a type: why this well-known key cannot be honoured */
};

struct type {
	type_reader *read; /* one of those below, which say what else they use, or a reader of one's own */
	const char *accepts;
	json_int_t min, max;
	const char *const *choices;         /* ends in NULL */
	json_t *(*parse)(const char *text); /* the normal form, or NULL to refuse */
	const struct field *fields;         /* ends in a field with no name */
	const struct type *key, *item;
	/* A collection that is left blank counts as missing, unless that would quietly widen a rule. */
	bool never_blank;
	/* Runs on the normal form, which it may complete, to compare the parts with each other. */
	int (*check)(const struct config_node *at, json_t *value, struct error *err);
};

type_reader schema_integer; /* min, max */
type_reader schema_choice;  /* choices, in any case */
type_reader schema_text;    /* parse, accepts */
type_reader schema_list;    /* item, and min and max for the length; one value may stand for a list of one */
type_reader schema_map;     /* key, item, and max for the size */
type_reader schema_object;  /* fields */

#define TYPE(...) (&(const struct type){ __VA_ARGS__ })
#define INTEGER(low, high) TYPE(.read = schema_integer, .min = (low), .max = (high))
#define CHOICE(...) TYPE(.read = schema_choice, .choices = (const char *const[]){ __VA_ARGS__, NULL })
#define TEXT(parser, what) TYPE(.read = schema_text, .parse = (parser), .accepts = (what))
#define LIST(of, most) TYPE(.read = schema_list, .item = (of), .max = (most))
#define MAP(from, to, most) TYPE(.read = schema_map, .key = (from), .item = (to), .max = (most))
#define OBJECT(table, checker) TYPE(.read = schema_object, .fields = (table), .check = (checker))

extern const struct type schema_boolean;

/* The caller owns *ret, which shares nothing with the node's value. */
int schema_read(const struct type *type, const struct config_node *at, json_t **ret, struct error *err);
