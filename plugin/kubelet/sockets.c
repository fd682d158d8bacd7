#include "plugin/kubelet/sockets.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/lock.h"
#include "base/log.h"
#include "base/path.h"
#include "base/text.h"
#include "plugin/kubelet/message.h"
#include "plugin/kubelet/socket_paths.h"
#include "plugin/kubelet/unix_socket.h"

#define LOCK_WAIT_MS 1000        /* for a predecessor that is just dying */
#define REPAIR_FIRST_MS 200      /* lets an "rm -r" finish */
#define REREGISTER_FIRST_MS 1000 /* after a refusal */
#define BACKOFF_LIMIT_MS 30000
#define UNWATCHED_CHECK_MS 10000 /* without inotify, whose instances can run out */

/* In the order of opening: the kubelet may call the service as soon as it has seen the registration. */
enum { SERVICE, REGISTRATION, SOCKET_COUNT };
enum registration_status { NOT_NOTIFIED, ACCEPTED, REFUSED };

struct listener {
	char *folder, *path;
	int fd;
	struct stat file; /* tells our socket from another at the same path */
};

struct sockets {
	const struct kubelet_options *options;
	struct listener listeners[SOCKET_COUNT];
	char *lock_path;
	int lock, inotify, wake;
	_Atomic enum registration_status status;
	msec_t repair_at, repair_backoff, repaired_at;
	msec_t reregister_at, reregister_backoff;
};

static char *path_of(const struct kubelet_options *options, int which)
{
	return which == SERVICE
		       ? socket_service_path(options->kubelet_dir, options->driver, options->pod_uid)
		       : socket_registration_path(options->kubelet_dir, options->driver, options->pod_uid);
}

int sockets_check(const struct kubelet_options *options, struct error *err)
{
	if (options->kubelet_dir[0] != '/' || !message_text_is_valid(options->kubelet_dir))
		return error_set(
			err, -EINVAL,
			"--kubelet-dir \"%s\" must be an absolute path in UTF-8, such as /var/lib/kubelet",
			options->kubelet_dir);
	if (options->pod_uid && !text_is_dns_label(options->pod_uid))
		return error_set(err, -EINVAL,
				 "--pod-uid \"%.80s\" is not a UID; pass the pod's metadata.uid",
				 options->pod_uid);

	for (int i = 0; i < SOCKET_COUNT; i++) {
		AUTO_FREE char *path = path_of(options, i);

		if (strlen(path) > UNIX_SOCKET_PATH_MAX)
			return error_set(err, -ENAMETOOLONG,
					 "socket path %.300s is too long (%zu bytes, and the limit is %d); "
					 "shorten --kubelet-dir%s",
					 path, strlen(path), UNIX_SOCKET_PATH_MAX,
					 i != SERVICE       ? ""
					 : options->pod_uid ? " or --driver-name, or leave out --pod-uid"
							    : " or --driver-name");
	}
	return 0;
}

static bool is_same_file(const char *path, const struct stat *known)
{
	struct stat now;

	return stat(path, &now) == 0 && now.st_dev == known->st_dev && now.st_ino == known->st_ino;
}

static bool listener_owns_path(const struct listener *listener)
{
	return listener->fd >= 0 && is_same_file(listener->path, &listener->file);
}

static void listener_close(struct listener *listener)
{
	if (listener_owns_path(listener))
		unlink(listener->path);
	drop_fd(&listener->fd);
	listener->fd = -1;
}

static int listener_open(struct listener *listener, struct error *err)
{
	listener_close(listener);

	int fd = unix_socket_listen(listener->path, err);

	if (fd < 0)
		return fd;
	listener->fd = fd;
	return stat(listener->path, &listener->file) < 0 ? error_sys(err, -errno, "stat %s", listener->path)
							 : 0;
}

/* The lock is named after the service socket, so it excludes only a daemon with the same paths. */
static int hold_lock(struct sockets *sockets, struct error *err)
{
	const char *path = sockets->listeners[SERVICE].path;
	struct stat held;

	if (sockets->lock >= 0 && fstat(sockets->lock, &held) == 0 && is_same_file(sockets->lock_path, &held))
		return 0;
	drop_fd(&sockets->lock);
	sockets->lock = lock_take(sockets->lock_path, basename(path), clock_now() + LOCK_WAIT_MS, err);
	if (sockets->lock == -ETIMEDOUT)
		return error_set(
			err, -EBUSY,
			"another daemon is already serving %s; stop it, or give each its own --pod-uid",
			path);
	return MIN(sockets->lock, 0);
}

/* Creates whatever is missing: all of it at the start, and later what somebody has deleted. */
static int create_missing(struct sockets *sockets, struct error *err)
{
	const uint32_t events = IN_DELETE | IN_MOVE | IN_DELETE_SELF | IN_MOVE_SELF;
	bool watched = true;

	for (int i = 0; i < SOCKET_COUNT; i++) {
		struct listener *listener = &sockets->listeners[i];
		int rc = dir_make(listener->folder, 0750, FILE_DURABLE, err);

		if (rc == 0 && i == SERVICE)
			rc = hold_lock(sockets, err);
		if (rc < 0)
			return rc;
		if (inotify_add_watch(sockets->inotify, listener->folder, events) < 0)
			watched = false;
		if (listener_owns_path(listener))
			continue;
		if (listener->fd >= 0)
			log_warn("socket %s was removed; creating it again", listener->path);
		rc = listener_open(listener, err);
		if (rc < 0)
			return rc;
		sockets->repaired_at = clock_now();
	}
	sockets->repair_at = watched ? NEVER : clock_now() + UNWATCHED_CHECK_MS;
	return 0;
}

static void remove_if_stale(const struct sockets *sockets, const char *name)
{
	const struct kubelet_options *options = sockets->options;
	AUTO_FREE char *registration = socket_registration_of(options->kubelet_dir, options->driver, name);

	if (!registration)
		return;

	AUTO_FREE char *service = xasprintf("%s/%s", sockets->listeners[SERVICE].folder, name);
	struct error ignored;
	AUTO_FD int lock = lock_take(sockets->lock_path, name, 0, &ignored);

	if (lock < 0 || unix_socket_is_live(service))
		return;
	log_info("removing %s, which a daemon left behind when it died", service);
	if (!unix_socket_is_live(registration))
		unlink(registration);
	unlink(service);
}

/* Nobody else would remove the sockets of a pod that was killed, and the kubelet would keep dialling them.
 * The search is in the driver's own folder, since names in plugins_registry/ could be another driver's. */
static void remove_stale_sockets(const struct sockets *sockets)
{
	AUTO(drop_names) char **names = NULL;
	struct error ignored;

	if (dir_list(sockets->listeners[SERVICE].folder, &names, &ignored) < 0)
		return;
	for (char **name = names; *name; name++)
		remove_if_stale(sockets, *name);
}

int sockets_open(const struct kubelet_options *options, struct sockets **ret, struct error *err)
{
	struct sockets *sockets = xcalloc(1, sizeof(*sockets));

	sockets->options = options;
	for (int i = 0; i < SOCKET_COUNT; i++) {
		struct listener *listener = &sockets->listeners[i];

		*listener = (struct listener){ .folder = path_of(options, i),
					       .path = path_of(options, i),
					       .fd = -1 };
		path_cut(listener->folder);
	}
	sockets->lock_path = xasprintf("%s/sockets.lock", sockets->listeners[SERVICE].folder);
	sockets->lock = -1;
	sockets->reregister_at = NEVER;
	sockets->inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
	sockets->wake = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);

	int rc = sockets->wake < 0 ? error_sys(err, -errno, "create an eventfd")
				   : create_missing(sockets, err);

	if (rc < 0) {
		sockets_free(sockets);
		return rc;
	}
	remove_stale_sockets(sockets);
	*ret = sockets;
	return 0;
}

const char *sockets_service_path(const struct sockets *sockets)
{
	return sockets->listeners[SERVICE].path;
}

static void schedule_repair(struct sockets *sockets)
{
	msec_t wait = clock_backoff(&sockets->repair_backoff, REPAIR_FIRST_MS, BACKOFF_LIMIT_MS);

	sockets->repair_at = clock_now() + wait;
}

/* What changed does not matter: create_missing() looks at everything. */
static void on_folder_changed(struct sockets *sockets)
{
	char events[4096];

	while (read(sockets->inotify, events, sizeof(events)) > 0)
		;
	if (sockets->repair_at != NEVER)
		return;
	if (clock_now() - sockets->repaired_at > sockets->repair_backoff)
		sockets->repair_backoff = 0;
	schedule_repair(sockets);
}

static void on_woken(struct sockets *sockets)
{
	eventfd_t count;

	eventfd_read(sockets->wake, &count);

	enum registration_status status = atomic_exchange(&sockets->status, NOT_NOTIFIED);

	if (status == ACCEPTED) {
		sockets->reregister_at = NEVER;
		sockets->reregister_backoff = 0;
		remove_stale_sockets(sockets);
	} else if (status == REFUSED && sockets->reregister_at == NEVER) {
		sockets->reregister_at = clock_now() + clock_backoff(&sockets->reregister_backoff,
								     REREGISTER_FIRST_MS, BACKOFF_LIMIT_MS);
	}
}

static void run_timers(struct sockets *sockets)
{
	struct error err;

	/* To the kubelet, a new socket at the same path is a new plugin. */
	if (clock_now() >= sockets->reregister_at) {
		listener_close(&sockets->listeners[REGISTRATION]);
		sockets->reregister_at = NEVER;
		sockets->repair_at = 0;
	}
	if (clock_now() >= sockets->repair_at && create_missing(sockets, &err) < 0) {
		log_error("the kubelet cannot reach the plugin: %s; if this lasts, restart the daemon's pod",
			  err.text);
		schedule_repair(sockets);
	}
}

static int accept_from(const struct listener *listener)
{
	int fd = accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

	/* Out of descriptors or memory, the connection stays queued and poll() would not wait. */
	if (fd < 0 && errno != EAGAIN && errno != ECONNABORTED) {
		log_error("accept a connection on %s: %m", listener->path);
		clock_sleep(REPAIR_FIRST_MS);
	}
	return fd;
}

int sockets_accept(struct sockets *sockets, msec_t deadline)
{
	enum { INOTIFY = SOCKET_COUNT, WAKE };

	run_timers(sockets);

	msec_t until = MIN(deadline, MIN(sockets->repair_at, sockets->reregister_at));
	struct pollfd fds[] = {
		[SERVICE] = { .fd = sockets->listeners[SERVICE].fd, .events = POLLIN },
		[REGISTRATION] = { .fd = sockets->listeners[REGISTRATION].fd, .events = POLLIN },
		[INOTIFY] = { .fd = sockets->inotify, .events = POLLIN },
		[WAKE] = { .fd = sockets->wake, .events = POLLIN },
	};

	if (poll(fds, ARRAY_SIZE(fds), clock_until(until)) <= 0)
		return -1;
	if (fds[INOTIFY].revents)
		on_folder_changed(sockets);
	if (fds[WAKE].revents)
		on_woken(sockets);
	if (fds[REGISTRATION].revents)
		return accept_from(&sockets->listeners[REGISTRATION]);
	return fds[SERVICE].revents ? accept_from(&sockets->listeners[SERVICE]) : -1;
}

void sockets_wake(struct sockets *sockets)
{
	eventfd_write(sockets->wake, 1);
}

void sockets_set_accepted(struct sockets *sockets, bool accepted)
{
	sockets->status = accepted ? ACCEPTED : REFUSED;
	sockets_wake(sockets);
}

void sockets_unregister(struct sockets *sockets)
{
	listener_close(&sockets->listeners[REGISTRATION]);
	listener_close(&sockets->listeners[SERVICE]);
}

void sockets_free(struct sockets *sockets)
{
	if (!sockets)
		return;
	sockets_unregister(sockets);
	for (int i = 0; i < SOCKET_COUNT; i++) {
		free(sockets->listeners[i].folder);
		free(sockets->listeners[i].path);
	}
	drop_fd(&sockets->lock);
	drop_fd(&sockets->inotify);
	drop_fd(&sockets->wake);
	free(sockets->lock_path);
	free(sockets);
}
