/* Finding the name that someone meant. */
#pragma once

#include <stddef.h>

/* How many letters must be added, dropped, changed or swapped to make one name the other, whatever their
 * case. SIZE_MAX if either is too long to be worth comparing. */
size_t edit_distance(const char *a, const char *b);
