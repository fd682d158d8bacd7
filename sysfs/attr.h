/* Reading sysfs relative to an open folder.
 *
 * Gaps are ordinary there: a driver refuses a read, a file comes late, a device leaves halfway. So nothing
 * here fails. What cannot be read is unknown, as is everything below a folder that did not open. */
#pragma once

#include <stdbool.h>

#include "base/file.h"

/* Opens a folder, or returns a negative errno. dir may be AT_FDCWD. */
int attr_open(int dir, const char *format, ...) PRINTF_LIKE(2, 3);
bool attr_exists(int dir, const char *path);

/* The caller frees each of these three. NULL if unknown or empty. */
char *attr_text(int dir, const char *path); /* trimmed */
char *attr_link(int dir, const char *path);
char *attr_link_name(int dir, const char *path); /* the last part of the link's target */

/* A number that is not negative, or -1. */
int attr_number(int dir, const char *path, int base);

/* The names in a folder that start with prefix, in no order, ending in NULL. Free with names_free(). */
char **attr_list(int dir, const char *path, const char *prefix);

/* What follows the last '/', borrowed. */
const char *path_last(const char *path);
/* Removes the last part, in place. Returns false if there is only one. */
bool path_cut(char *path);
