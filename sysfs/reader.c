#include "sysfs/reader.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/path.h"
#include "base/text.h"

#define KERNEL_ENOTSUPP 524 /* not meant to leave the kernel, but drivers return it */

bool errno_is_absence(int rc)
{
	return rc == -ENOENT || rc == -ENOTDIR || rc == -ENODEV || rc == -ENXIO || rc == -ENODATA ||
	       rc == -EINVAL || rc == -EOPNOTSUPP || rc == -KERNEL_ENOTSUPP;
}

bool errno_is_shortage(int rc)
{
	return rc == -EMFILE || rc == -ENFILE || rc == -ENOMEM || rc == -ENOBUFS || rc == -EINTR;
}

static void explain(struct sysfs_dir dir, const char *path, int rc)
{
	AUTO_FREE char *descriptor = xasprintf("/proc/self/fd/%d", dir.fd);
	char folder[PATH_MAX];
	ssize_t size = readlink(descriptor, folder, sizeof(folder));

	if (size > 0 && *path != '/')
		error_format(dir.reader->err, rc, "read %.*s/%s", (int)size, folder, path);
	else
		error_format(dir.reader->err, rc, "read %s", path);
}

static void note(struct sysfs_dir dir, const char *path, int rc)
{
	if (rc >= 0 || errno_is_absence(rc) || dir.reader->rc < 0)
		return;
	dir.reader->rc = rc;
	explain(dir, path, rc);
}

static bool is_open(struct sysfs_dir dir)
{
	return dir.fd >= 0 || dir.fd == AT_FDCWD;
}

static int open_below(struct sysfs_dir dir, const char *path, int flags)
{
	if (!is_open(dir))
		return -1;

	int fd = openat(dir.fd, path, flags | O_DIRECTORY | O_CLOEXEC);

	if (fd < 0)
		note(dir, path, -errno);
	return fd;
}

void drop_sysfs_dir(struct sysfs_dir *dir)
{
	drop_fd(&dir->fd);
}

struct sysfs_dir reader_start(struct sysfs_reader *reader, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	AUTO_FREE char *path = xvasprintf(format, args);
	va_end(args);
	return (struct sysfs_dir){ open_below((struct sysfs_dir){ AT_FDCWD, reader }, path, O_PATH), reader };
}

struct sysfs_dir reader_open(struct sysfs_dir dir, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	AUTO_FREE char *path = xvasprintf(format, args);
	va_end(args);
	return (struct sysfs_dir){ open_below(dir, path, O_PATH), dir.reader };
}

bool reader_exists(struct sysfs_dir dir, const char *path)
{
	if (!is_open(dir))
		return false;
	if (faccessat(dir.fd, path, F_OK, 0) == 0)
		return true;
	note(dir, path, -errno);
	return false;
}

static int read_text(struct sysfs_dir dir, const char *path, char **ret)
{
	if (!is_open(dir))
		return -ENOENT;

	AUTO_FD int fd = openat(dir.fd, path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	char text[256];
	ssize_t size = fd < 0 ? -1 : TEMP_FAILURE_RETRY(read(fd, text, sizeof(text) - 1));

	if (size < 0)
		return -errno;
	text[size] = '\0';
	*ret = *text_trim(text) ? xstrdup(text) : NULL;
	return 0;
}

char *reader_text(struct sysfs_dir dir, const char *path)
{
	char *text = NULL;

	note(dir, path, read_text(dir, path, &text));
	return text;
}

char *reader_link(struct sysfs_dir dir, const char *path)
{
	char target[PATH_MAX];
	ssize_t size = is_open(dir) ? readlinkat(dir.fd, path, target, sizeof(target)) : 0;

	if (size < 0)
		note(dir, path, -errno);
	return size > 0 && (size_t)size < sizeof(target) ? xstrndup(target, size) : NULL;
}

char *reader_link_name(struct sysfs_dir dir, const char *path)
{
	AUTO_FREE char *target = reader_link(dir, path);

	return target ? xstrdup(path_last(target)) : NULL;
}

static int to_number(const char *text, int base)
{
	long long number = -1;

	return text && text_to_int(text, base, 0, INT_MAX, &number) == 0 ? (int)number : -1;
}

int reader_number(struct sysfs_dir dir, const char *path, int base)
{
	AUTO_FREE char *text = reader_text(dir, path);

	return to_number(text, base);
}

char **reader_list(struct sysfs_dir dir, const char *path, const char *prefix)
{
	AUTO_FD int fd = open_below(dir, path, O_RDONLY);
	DIR *stream = fd < 0 ? NULL : fdopendir(fd);
	char **names = NULL;
	size_t count = 0;

	if (stream)
		fd = -1; /* The stream owns it now. */
	else if (fd >= 0)
		note(dir, path, -errno);
	while (stream) {
		errno = 0;
		const struct dirent *entry = readdir(stream);

		if (!entry) {
			note(dir, path, -errno);
			closedir(stream);
			break;
		}
		if (text_starts_with(entry->d_name, prefix) && !text_equal(entry->d_name, ".") &&
		    !text_equal(entry->d_name, ".."))
			*APPEND(names, count) = xstrdup(entry->d_name);
	}
	*APPEND(names, count) = NULL;
	return names;
}

bool reader_detail(struct sysfs_dir dir, const char *path, char **value)
{
	char *text = NULL;
	int rc = read_text(dir, path, &text);

	if (rc == 0 || errno_is_absence(rc)) {
		free(*value);
		*value = text;
		return true;
	}
	if (errno_is_shortage(rc))
		note(dir, path, rc);
	else if (dir.reader->rc == 0 && !dir.reader->gap)
		explain(dir, path, rc);
	dir.reader->gap = true;
	return false;
}

bool reader_detail_number(struct sysfs_dir dir, const char *path, int base, int *value)
{
	AUTO_FREE char *text = NULL;
	bool read = reader_detail(dir, path, &text);

	if (read)
		*value = to_number(text, base);
	return read;
}
