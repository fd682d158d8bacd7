/* The values of an expression, and the functions on them. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/memory.h"

/* The letters spell the signatures in cel_functions.c. */
enum cel_type {
	CEL_ERROR = '!',   /* Kubernetes' evaluation fails here too. text is the cause. */
	CEL_UNSURE = '?',  /* This evaluator cannot tell. text is what it lacks. */
	CEL_BOOL = 'b',    /* integer */
	CEL_INT = 'i',     /* integer */
	CEL_STRING = 's',  /* text */
	CEL_VERSION = 'v', /* text */
	CEL_QUANTITY = 'q',
	CEL_LIST = 'l',
	CEL_OPTIONAL = 'o', /* a list of at most one */
	CEL_DEVICE = 'D',
	CEL_DOMAINS = 'd', /* json is a device's attributes or capacity */
	CEL_NAMES = 'n',   /* those of them in the domain text */
};

struct cel_value {
	enum cel_type type;
	int64_t integer;
	long double quantity;
	const char *text;
	const json_t *json;
	const struct cel_value *items;
	size_t count;
};

/* One evaluation. It owns whatever its values point to, but for the program and the device. */
struct cel_run {
	const char *driver;
	const json_t *device;
	void **memory;
	size_t memory_count;
	size_t cost; /* A tenant writes the expression, so its steps and bytes are limited. */
};

#define CEL_VALUE(of_type, ...) ((struct cel_value){ .type = (of_type), __VA_ARGS__ })
#define CEL_BOOLEAN(truth) CEL_VALUE(CEL_BOOL, .integer = !!(truth))

static inline bool cel_is_trouble(struct cel_value value)
{
	return value.type == CEL_ERROR || value.type == CEL_UNSURE;
}

/* Each result lasts as long as the run. */
struct cel_value cel_printf(struct cel_run *run, enum cel_type type, const char *format, ...)
	PRINTF_LIKE(3, 4);
struct cel_value *cel_items(struct cel_run *run, size_t count);
void cel_run_clear(struct cel_run *run);

struct cel_value cel_quantity(struct cel_run *run, const char *text);
struct cel_value cel_equal(struct cel_run *run, struct cel_value a, struct cel_value b);

/* container[key], as an optional. */
struct cel_value cel_find(struct cel_run *run, struct cel_value container, struct cel_value key);

/* Calls a function or an operator. A method's receiver is its first argument, and none is a trouble. */
struct cel_value cel_call(struct cel_run *run, const char *name, const struct cel_value *args, size_t count);
