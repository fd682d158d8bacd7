#include "sysfs/attr.h"

#include <fcntl.h>
#include <string.h>

#include "sysfs/reader.h"

int attr_open(int dir, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	AUTO_FREE char *path = xvasprintf(format, args);
	va_end(args);

	int fd = openat(dir, path, O_PATH | O_DIRECTORY | O_CLOEXEC);

	return fd < 0 ? -errno : fd;
}

/* A reader that has failed already explains no more. */
#define UNCHECKED(dir) ((struct sysfs_dir){ (dir), &(struct sysfs_reader){ .rc = -EIO } })

bool attr_exists(int dir, const char *path)
{
	return reader_exists(UNCHECKED(dir), path);
}

char *attr_text(int dir, const char *path)
{
	return reader_text(UNCHECKED(dir), path);
}

char **attr_list(int dir, const char *path, const char *prefix)
{
	return reader_list(UNCHECKED(dir), path, prefix);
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
