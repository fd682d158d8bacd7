#include "base/file.h"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"

int file_read_fd(int fd, const char *name, size_t limit, char **ret, size_t *ret_size, struct error *err)
{
	size_t size = 0, capacity = 4096;
	AUTO_FREE char *data = xreallocarray(NULL, capacity, 1);

	for (;;) {
		ssize_t got = TEMP_FAILURE_RETRY(read(fd, data + size, capacity - size - 1));

		if (got < 0)
			return error_sys(err, -errno, "read %s", name);
		if (got == 0)
			break;
		size += got;
		if (size > limit)
			return error_set(err, -EFBIG, "%s is larger than the limit of %zu bytes", name,
					 limit);
		if (size + 1 == capacity)
			data = xreallocarray(data, capacity *= 2, 1);
	}
	data[size] = '\0';
	*ret = TAKE(data);
	if (ret_size)
		*ret_size = size;
	return 0;
}

int file_read(const char *path, size_t limit, char **ret, size_t *ret_size, struct error *err)
{
	AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return error_sys(err, -errno, "open %s", path);
	return file_read_fd(fd, path, limit, ret, ret_size, err);
}

int dir_sync(const char *path, struct error *err)
{
	AUTO_FD int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	return fd < 0 || fsync(fd) < 0 ? error_sys(err, -errno, "sync %s", path) : 0;
}

static int sync_parent(const char *path, enum file_sync sync, struct error *err)
{
	if (sync != FILE_DURABLE)
		return 0;

	AUTO_FREE char *copy = xstrdup(path);

	return dir_sync(dirname(copy), err);
}

static int write_new(const char *path, const char *data, size_t size, mode_t mode, enum file_sync sync)
{
	AUTO_FD int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, mode);

	if (fd < 0)
		return -errno;
	while (size > 0) {
		ssize_t done = TEMP_FAILURE_RETRY(write(fd, data, size));

		if (done < 0)
			return -errno;
		data += done;
		size -= done;
	}
	if (sync == FILE_DURABLE && fsync(fd) < 0)
		return -errno;
	/* The mark is the time 0: it reaches the disk with the file's name, and any write clears it. */
	if (sync == FILE_DEFERRED && futimens(fd, (struct timespec[2]){ 0 }) < 0)
		return -errno;
	return close(TAKE_FD(fd)) < 0 ? -errno : 0;
}

/* ext4 starts to write a file out when it is renamed over another, but not when the two change places. */
static int put_in_place(const char *temporary, const char *path, enum file_sync sync)
{
	if (sync == FILE_FLEETING && renameat2(AT_FDCWD, temporary, AT_FDCWD, path, RENAME_EXCHANGE) == 0) {
		unlink(temporary);
		return 0;
	}
	return rename(temporary, path) < 0 ? -errno : 0;
}

int file_replace(const char *path, const void *data, size_t size, mode_t mode, enum file_sync sync,
		 struct error *err)
{
	AUTO_FREE char *temporary = xasprintf("%s.tmp", path);
	int rc = write_new(temporary, data, size, mode, sync);

	rc = rc ?: put_in_place(temporary, path, sync);
	if (rc < 0) {
		unlink(temporary);
		return error_sys(err, rc, "write %s", path);
	}
	return sync_parent(path, sync, err);
}

bool file_awaits_sync(const char *path)
{
	struct stat status;

	return lstat(path, &status) == 0 && status.st_mtim.tv_sec == 0 && status.st_mtim.tv_nsec == 0;
}

int file_sync(const char *path, struct error *err)
{
	AUTO_FD int fd = open(path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);

	if (fd < 0 ? errno != ENOENT : fsync(fd) < 0 || futimens(fd, NULL) < 0)
		return error_sys(err, -errno, "sync %s", path);
	return 0;
}

int file_overwrite(const char *path, const char *text, struct error *err)
{
	AUTO_FD int fd = open(path, O_WRONLY | O_NOFOLLOW | O_CLOEXEC);
	struct stat status;

	if (fd < 0 || fstat(fd, &status) < 0)
		return error_sys(err, -errno, "open %s", path);

	AUTO_FREE char *padded = xasprintf("%-*s", (int)status.st_size, text);
	ssize_t done = TEMP_FAILURE_RETRY(write(fd, padded, strlen(padded)));

	if (done != (ssize_t)strlen(padded))
		return error_sys(err, done < 0 ? -errno : -ENOSPC, "write %s", path);
	return 0;
}

int file_remove(const char *path, enum file_sync sync, struct error *err)
{
	AUTO_FREE char *temporary = xasprintf("%s.tmp", path);

	/* Looking, because a read-only file system refuses to unlink even what is not there. */
	if (file_exists(temporary) && unlink(temporary) < 0)
		return error_sys(err, -errno, "remove %s", temporary);
	if (unlink(path) == 0)
		return sync_parent(path, sync, err);

	int rc = -errno;

	if (!file_exists(path) && (errno == ENOENT || errno == ENOTDIR))
		return 0;
	return error_sys(err, rc, "remove %s", path);
}

int file_write_setting(const char *path, const char *value, struct error *err)
{
	AUTO_FD int fd = open(path, O_WRONLY | O_TRUNC | O_CLOEXEC);

	if (fd < 0 || write(fd, value, strlen(value)) < 0)
		return error_sys(err, -errno, "write \"%s\" to %s", value, path);
	return 0;
}

bool file_exists(const char *path)
{
	struct stat status;

	return lstat(path, &status) == 0;
}

int dir_make(const char *path, mode_t mode, enum file_sync sync, struct error *err)
{
	struct stat status;

	if (stat(path, &status) == 0)
		return S_ISDIR(status.st_mode) ? 0 : error_sys(err, -ENOTDIR, "create folder %s", path);

	AUTO_FREE char *copy = xstrdup(path);
	const char *parent = dirname(copy);
	int rc = text_equal(parent, path) ? 0 : dir_make(parent, mode, sync, err);

	if (rc < 0)
		return rc;
	if (mkdir(path, mode) < 0 && errno != EEXIST)
		return error_sys(err, -errno, "create folder %s", path);
	return sync_parent(path, sync, err);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	(void)status, (void)walk;
	return (type == FTW_DP ? rmdir(path) : unlink(path)) < 0 && errno != ENOENT ? -1 : 0;
}

int dir_remove(const char *path, struct error *err)
{
	if (rmdir(path) == 0 || errno == ENOENT)
		return 0;
	if (nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS | FTW_MOUNT) < 0 && errno != ENOENT &&
	    errno != ENOTDIR)
		return error_sys(err, -errno, "remove folder %s", path);
	return 0;
}

static int compare_names(const void *a, const void *b)
{
	return strverscmp(*(char *const *)a, *(char *const *)b);
}

int dir_list(const char *path, char ***ret, struct error *err)
{
	DIR *dir = opendir(path);
	char **names = NULL;
	size_t count = 0;
	int rc = dir || errno == ENOENT ? 0 : -errno;

	while (dir) {
		errno = 0;
		const struct dirent *entry = readdir(dir);

		if (!entry) {
			rc = -errno;
			closedir(dir);
			break;
		}
		if (!text_equal(entry->d_name, ".") && !text_equal(entry->d_name, ".."))
			*APPEND(names, count) = xstrdup(entry->d_name);
	}
	*APPEND(names, count) = NULL;
	if (rc < 0) {
		names_free(names);
		return error_sys(err, rc, "list %s", path);
	}
	qsort(names, count - 1, sizeof(*names), compare_names);
	*ret = names;
	return 0;
}

void names_free(char **names)
{
	for (char **name = names; name && *name; name++)
		free(*name);
	free(names);
}
