/* The parts of a path. */
#pragma once

#include <stdbool.h>

/* What follows the last '/', borrowed. */
const char *path_last(const char *path);
/* Removes the last part, in place. Returns false if there is only one. */
bool path_cut(char *path);
