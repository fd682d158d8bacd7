#include "sysfs/attr.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"

int attr_open(int dir, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	AUTO_FREE char *path = xvasprintf(format, args);
	va_end(args);

	int fd = openat(dir, path, O_PATH | O_DIRECTORY | O_CLOEXEC);

	return fd < 0 ? -errno : fd;
}

bool attr_exists(int dir, const char *path)
{
	return faccessat(dir, path, F_OK, 0) == 0;
}

char *attr_text(int dir, const char *path)
{
	AUTO_FD int fd = openat(dir, path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	char text[256];
	ssize_t size = fd < 0 ? -1 : TEMP_FAILURE_RETRY(read(fd, text, sizeof(text) - 1));

	if (size < 0)
		return NULL;
	text[size] = '\0';
	return *text_trim(text) ? xstrdup(text) : NULL;
}

char *attr_link(int dir, const char *path)
{
	char target[PATH_MAX];
	ssize_t size = readlinkat(dir, path, target, sizeof(target));

	return size > 0 && (size_t)size < sizeof(target) ? xstrndup(target, size) : NULL;
}

char *attr_link_name(int dir, const char *path)
{
	AUTO_FREE char *target = attr_link(dir, path);

	return target ? xstrdup(path_last(target)) : NULL;
}

int attr_number(int dir, const char *path, int base)
{
	AUTO_FREE char *text = attr_text(dir, path);
	long long number = -1;

	return text && text_to_int(text, base, 0, INT_MAX, &number) == 0 ? (int)number : -1;
}

char **attr_list(int dir, const char *path, const char *prefix)
{
	AUTO_FD int fd = openat(dir, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	DIR *stream = fd < 0 ? NULL : fdopendir(fd);
	char **names = NULL;
	size_t count = 0;

	if (stream) {
		fd = -1; /* The stream owns it now. */
		for (const struct dirent *entry; (entry = readdir(stream));) {
			const char *name = entry->d_name;

			if (text_starts_with(name, prefix) && !text_equal(name, ".") &&
			    !text_equal(name, ".."))
				*APPEND(names, count) = xstrdup(name);
		}
		closedir(stream);
	}
	*APPEND(names, count) = NULL;
	return names;
}

const char *path_last(const char *path)
{
	const char *slash = strrchr(path, '/');

	return slash ? slash + 1 : path;
}

bool path_cut(char *path)
{
	char *slash = strrchr(path, '/');

	if (slash)
		*slash = '\0';
	return slash != NULL;
}
