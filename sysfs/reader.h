/* Reading sysfs, with "is not there" kept apart from "could not be read".
 *
 * Absence is ordinary: a driver refuses a read, a file comes late, a device leaves halfway. It gives NULL,
 * -1, false or an empty list, as does everything below a folder that is absent.
 *
 * A failure gives the same, but is noted in the reader, as ferror() does for a stream. So a run of reads
 * needs one check, at its end, and nothing that it read may be used before that:
 *
 *   struct sysfs_reader reader = { .err = err };
 *   AUTO_DIR link = reader_start(&reader, "%s/class/net/%s", root, name);
 *   int mtu = reader_number(link, "mtu", 10);
 *
 *   if (reader.rc < 0)
 *           return reader.rc;
 */
#pragma once

#include <stdbool.h>

#include "base/file.h"

struct sysfs_reader {
	struct error *err;
	int rc;   /* the first failure, which err explains */
	bool gap; /* A detail could not be read. err explains the first, unless there is a failure. */
};

struct sysfs_dir {
	int fd; /* negative if it is absent or did not open */
	struct sysfs_reader *reader;
};

#define AUTO_DIR AUTO(drop_sysfs_dir) struct sysfs_dir
void drop_sysfs_dir(struct sysfs_dir *dir);

/* Whether a negative errno says that the file is not there, or that its driver has no such value. */
bool errno_is_absence(int rc);
/* Whether it is about this process or this moment, and says nothing of the file. */
bool errno_is_shortage(int rc);

/* These open a folder: by its whole path, or below another. */
struct sysfs_dir reader_start(struct sysfs_reader *reader, const char *format, ...) PRINTF_LIKE(2, 3);
struct sysfs_dir reader_open(struct sysfs_dir dir, const char *format, ...) PRINTF_LIKE(2, 3);

bool reader_exists(struct sysfs_dir dir, const char *path);

/* The caller frees each of these three. NULL if absent or empty. */
char *reader_text(struct sysfs_dir dir, const char *path); /* trimmed */
char *reader_link(struct sysfs_dir dir, const char *path);
char *reader_link_name(struct sysfs_dir dir, const char *path); /* the last part of the link's target */

/* A number that is not negative, or -1. */
int reader_number(struct sysfs_dir dir, const char *path, int base);

/* The names in a folder that start with prefix, in no order, ending in NULL. Free with names_free(). */
char **reader_list(struct sysfs_dir dir, const char *path, const char *prefix);

/* For a detail: a file that some driver can never answer, and without which its device is still of use. Only
 * a shortage is a failure here. Any other error is noted as a gap; then *value stays as it was, and the
 * result is false. Otherwise *value is replaced, and an old text freed. */
bool reader_detail(struct sysfs_dir dir, const char *path, char **value);
bool reader_detail_number(struct sysfs_dir dir, const char *path, int base, int *value);
