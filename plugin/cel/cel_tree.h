/* The syntax tree. Each node is a program of its own. */
#pragma once

#include "plugin/cel/cel.h"
#include "plugin/cel/cel_pattern.h"
#include "plugin/cel/cel_value.h"

enum cel_form {
	CEL_CONSTANT, /* value */
	CEL_VARIABLE, /* binder gives it its value */
	CEL_ITEMS,    /* [a, b, ...] */
	CEL_AND,      /* a && b && ... */
	CEL_OR,       /* a || b || ... */
	CEL_CHOICE,   /* a ? b : c */
	CEL_FIELD,    /* a.b and a[b] */
	CEL_MAYBE,    /* a.?b and a[?b] */
	CEL_HAS,      /* has(a.b) */
	CEL_OR_VALUE, /* a.orValue(b) */
	CEL_BIND,     /* cel.bind(name, a, b) */
	CEL_ALL,      /* a.all(name, b) */
	CEL_EXISTS,   /* a.exists(name, b) */
	CEL_MATCHES,  /* a.matches(pattern) */
	CEL_FUNCTION, /* name(a, ...), a.name(...), and the other operators */
};

struct cel_program {
	enum cel_form form;
	struct cel_program **operands;
	size_t count;
	char *name; /* also owns the text of value */
	struct cel_value value;
	const struct cel_program *binder;
	struct cel_pattern *pattern;

	int height;
	size_t from, to; /* where it stands in the source */
	char *text;      /* that part, for the root and its terms */
};
