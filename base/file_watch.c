#include "base/file_watch.h"

#include <sys/inotify.h>
#include <unistd.h>

int file_watch_open(struct error *err)
{
	int fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);

	if (fd < 0)
		return error_sys(err, -errno, "watch files (is fs.inotify.max_user_instances too low?)");
	return fd;
}

int file_watch_add(int fd, const char *path, struct error *err)
{
	int watch = inotify_add_watch(fd, path, IN_CLOSE_WRITE | IN_CREATE | IN_MOVE | IN_DELETE);

	if (watch < 0 && errno == ENOSPC)
		return error_set(err, -ENOSPC, "watch %s: raise fs.inotify.max_user_watches", path);
	return watch < 0 ? error_sys(err, -errno, "watch %s", path) : watch;
}

void file_watch_drain(int fd, file_watch_event_fn *on_event, void *context)
{
	_Alignas(struct inotify_event) char buffer[4096];

	for (ssize_t size; (size = read(fd, buffer, sizeof(buffer))) > 0;) {
		for (const char *at = buffer; at < buffer + size;) {
			const struct inotify_event *event = (const struct inotify_event *)at;

			on_event(context, event->wd, event->len ? event->name : "");
			at += sizeof(*event) + event->len;
		}
	}
}
