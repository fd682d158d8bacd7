/* Finds where JSON values begin and end, so that jansson can be given one at a time, and only the members
 * that are wanted. jansson alone would not do: it parses a reply whole, at up to 80 times the size of the
 * text, and refuses all of it for one number or key, in any tenant's parameters, that it cannot hold.
 *
 * Nothing here decides that a text is valid. What is kept goes through jansson. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/error.h"

struct json_cursor {
	const char *at, *end;
};

/* Passes white space, and then the mark if it comes next. */
bool json_scan_skip(struct json_cursor *cursor, char mark);

/* Parses the text as one value. Unless keys is NULL, members with other keys are left out at every depth.
 * -EFBIG: it has too many values. -EPROTO: it is not JSON. */
int json_scan_parse(struct json_cursor text, const char *const *keys, json_t **ret, struct error *err);

/* The same for the key or value at the cursor, which moves past it. */
int json_scan_next(struct json_cursor *cursor, const char *const *keys, json_t **ret, struct error *err);
