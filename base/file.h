/* Whole files and folders. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/error.h"

/* Reads to the end, or fails with -EFBIG past limit bytes. The caller frees *ret, which has a NUL
 * after it. ret_size may be NULL. */
int file_read(const char *path, size_t limit, char **ret, size_t *ret_size, struct error *err);
int file_read_fd(int fd, const char *name, size_t limit, char **ret, size_t *ret_size, struct error *err);

enum file_sync {
	FILE_VOLATILE, /* Survives the process, but perhaps not a power cut. */
	FILE_FLEETING, /* Faster to replace, but a power cut may leave it empty. */
	FILE_DURABLE,  /* On the disk, with its folder entry, before the call returns. */
	FILE_DEFERRED, /* Volatile until file_sync(), and till then file_awaits_sync() says so. */
};

/* Readers see the old content or the new, never a part. The temporary file is "<path>.tmp", so writers
 * of one path must exclude each other; file_remove() clears one that a crash left. */
int file_replace(const char *path, const void *data, size_t size, mode_t mode, enum file_sync sync,
		 struct error *err);

/* The first makes a file's content durable, if there is one. The second does so for a folder's names. */
int file_sync(const char *path, struct error *err);
int dir_sync(const char *path, struct error *err);

/* Also after a power cut, when the file's content may be lost. */
bool file_awaits_sync(const char *path);

/* For a full disk, where file_replace() fails: writes text over a file that is no shorter, and fills the rest
 * with spaces. */
int file_overwrite(const char *path, const char *text, struct error *err);

/* Succeeds if the file is already gone. */
int file_remove(const char *path, enum file_sync sync, struct error *err);

/* One write to a file that exists, as sysfs and /proc/sys want it. */
int file_write_setting(const char *path, const char *value, struct error *err);

bool file_exists(const char *path);

/* Creates a folder and its missing parents. */
int dir_make(const char *path, mode_t mode, enum file_sync sync, struct error *err);

/* Removes a folder and all in it, without following links or entering mounts. Succeeds if it is gone. */
int dir_remove(const char *path, struct error *err);

/* The names in a folder, without "." and "..", sorted by strverscmp, ending in NULL. A folder that does
 * not exist is empty. The caller frees *ret with names_free(). */
int dir_list(const char *path, char ***ret, struct error *err);
void names_free(char **names);
DEFINE_DROP(names, char *, names_free)
