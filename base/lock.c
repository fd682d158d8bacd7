#include "base/lock.h"

#include <fcntl.h>

#include "base/text.h"
#include "base/workers.h"

static int take(short type, const char *file, const char *name, msec_t deadline, struct error *err)
{
	struct flock range = { .l_type = type, .l_start = (off_t)(text_hash(name) >> 2), .l_len = 1 };
	AUTO_FD int fd = open(file, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	msec_t pause = 0;

	if (fd < 0)
		return error_sys(err, -errno, "open %s", file);

	/* Polled, because a blocking wait could be timed only with a signal. */
	while (fcntl(fd, F_OFD_SETLK, &range) < 0) {
		if (errno != EAGAIN && errno != EACCES)
			return error_sys(err, -errno, "lock %s", file);
		if (clock_until(deadline) == 0)
			return error_set(err, -ETIMEDOUT, "%s is busy with another operation", name);
		workers_sleep(clock_backoff(&pause, 1, LOCK_POLL_MAX));
	}
	return TAKE_FD(fd);
}

int lock_take(const char *file, const char *name, msec_t deadline, struct error *err)
{
	return take(F_WRLCK, file, name, deadline, err);
}

int lock_take_shared(const char *file, const char *name, msec_t deadline, struct error *err)
{
	return take(F_RDLCK, file, name, deadline, err);
}
