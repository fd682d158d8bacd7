/* Kubernetes' way of writing amounts. */
#pragma once

#include <stdbool.h>

/* A quantity such as "25G", "1.5Gi", "100m" or "1e9". Returns false if the text is none. */
bool quantity_parse(const char *text, long double *ret);
