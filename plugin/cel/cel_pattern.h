/* The regular expressions of matches(), as far as RE2's mean the same as the C library's. */
#pragma once

#include "plugin/cel/cel_value.h"

struct cel_pattern;

/* NULL for one outside that part, or that could be costly to compile. */
struct cel_pattern *cel_pattern_new(const char *text);
void cel_pattern_free(struct cel_pattern *pattern); /* Accepts NULL. */

struct cel_value cel_pattern_match(const struct cel_pattern *pattern, const char *text);
