/* Paths in sysfs, and reads for which "could not be read" is as good as "is not there", such as a counter's.
 * Whatever a decision rests on is read through sysfs/reader.h. */
#pragma once

#include <stdbool.h>

#include "base/file.h"

/* Opens a folder, or returns a negative errno. dir may be AT_FDCWD. */
int attr_open(int dir, const char *format, ...) PRINTF_LIKE(2, 3);

/* As reader_exists(), reader_text() and reader_list(). */
bool attr_exists(int dir, const char *path);
char *attr_text(int dir, const char *path);
char **attr_list(int dir, const char *path, const char *prefix);

/* What follows the last '/', borrowed. */
const char *path_last(const char *path);
/* Removes the last part, in place. Returns false if there is only one. */
bool path_cut(char *path);
