#include "plugin/claims/pod_watch.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "base/thread.h"
#include "netlink/monitor.h"
#include "netlink/netns.h"
#include "nic/pod_trouble.h"

#define EVENTS_PER_RUN 64

struct watched_pod {
	char *uid, *pin;
	ino_t inode; /* No other namespace can have it while the socket is open. */
	int socket;
};

struct pod_watch {
	void (*changed)(void *context, const char *uid);
	void *context;
	int epoll;

	pthread_mutex_t mutex;
	int mounts; /* tells of every mount and unmount; -1 while there is no pod */
	struct watched_pod *pods;
	size_t count;
};

int pod_watch_open(void (*changed)(void *context, const char *uid), void *context, struct pod_watch **ret,
		   struct error *err)
{
	int epoll = epoll_create1(EPOLL_CLOEXEC);

	if (epoll < 0)
		return error_sys(err, -errno, "set up the watch on the pods' links");
	*ret = xcalloc(1, sizeof(**ret));
	**ret = (struct pod_watch){ changed, context, epoll, PTHREAD_MUTEX_INITIALIZER, .mounts = -1 };
	return 0;
}

static void drop_pod(struct pod_watch *watch, size_t position)
{
	struct watched_pod *pod = &watch->pods[position];

	close(pod->socket);
	free(pod->uid);
	free(pod->pin);
	*pod = watch->pods[--watch->count];
}

void pod_watch_close(struct pod_watch *watch)
{
	if (!watch)
		return;
	while (watch->count)
		drop_pod(watch, 0);
	drop_fd(&watch->mounts);
	close(watch->epoll);
	free(watch->pods);
	free(watch);
}

static int listen_to(const struct pod_watch *watch, int operation, int fd, uint32_t events, struct error *err)
{
	struct epoll_event event = { .events = events, .data.fd = fd };

	return epoll_ctl(watch->epoll, operation, fd, &event) < 0 ? error_sys(err, -errno, "epoll_ctl") : 0;
}

static int watch_mounts(struct pod_watch *watch, struct error *err)
{
	AUTO_FD int fd = open("/proc/self/mountinfo", O_RDONLY | O_CLOEXEC);
	int rc = fd < 0 ? error_sys(err, -errno, "open /proc/self/mountinfo")
			: listen_to(watch, EPOLL_CTL_ADD, fd, EPOLLPRI, err);

	if (rc == 0)
		watch->mounts = TAKE_FD(fd);
	return rc;
}

static void stop_if_no_pod(struct pod_watch *watch)
{
	if (!watch->count)
		drop_fd(&watch->mounts);
}

static int subscribe(const struct netns *netns, struct error *err)
{
	AUTO(netns_leave) int outside = netns_enter(netns, err);

	return outside < 0 ? outside : monitor_links_open(err);
}

static int add_pod(struct pod_watch *watch, const char *uid, const char *pin, struct error *err)
{
	AUTO(drop_netns) struct netns *netns = NULL;
	int rc = watch->mounts < 0 ? watch_mounts(watch, err) : 0;

	if (rc < 0)
		return rc;
	rc = netns_open(pin, &netns, err);
	if (rc < 0)
		return rc == -ENOENT ? 0 : rc;

	AUTO_FD int fd = subscribe(netns, err);

	rc = fd < 0 ? fd : listen_to(watch, EPOLL_CTL_ADD, fd, EPOLLIN | EPOLLONESHOT, err);
	if (rc < 0)
		return rc;
	watch->pods = xreallocarray(watch->pods, watch->count + 1, sizeof(*watch->pods));
	watch->pods[watch->count++] =
		(struct watched_pod){ xstrdup(uid), xstrdup(pin), netns->inode, TAKE_FD(fd) };
	return 0;
}

static int follow_pin(struct pod_watch *watch, const char *uid, const char *pin, struct error *err)
{
	struct stat status;

	if (stat(pin, &status) < 0)
		return errno == ENOENT ? 0 : error_sys(err, -errno, "read %s", pin);

	WITH_MUTEX(&watch->mutex);
	for (const struct watched_pod *pod = watch->pods; pod < watch->pods + watch->count; pod++) {
		if (pod->inode == status.st_ino && text_equal(pod->uid, uid)) {
			monitor_links_drain(pod->socket);
			return listen_to(watch, EPOLL_CTL_MOD, pod->socket, EPOLLIN | EPOLLONESHOT, err);
		}
	}

	int rc = add_pod(watch, uid, pin, err);

	stop_if_no_pod(watch); /* A pin's file outlasts its mount. */
	return rc;
}

int pod_watch_follow(struct pod_watch *watch, const struct record *record, struct error *err)
{
	int rc = 0;

	for (size_t i = 0; rc == 0 && i < record->device_count; i++) {
		AUTO_FREE char *pin = record_run_path(record, &record->devices[i], RUN_PIN);

		if (pod_trouble_follows_link(&record->devices[i]))
			rc = follow_pin(watch, record->uid, pin, err);
	}
	return rc < 0 ? error_wrap(err, rc, "watch the pod's links") : 0;
}

int pod_watch_fd(const struct pod_watch *watch)
{
	return watch->epoll;
}

/* The news of an unmount is used up by the poll() that found it, so every run looks at all the pins. */
void pod_watch_run(struct pod_watch *watch)
{
	struct epoll_event events[EVENTS_PER_RUN];

	WITH_MUTEX(&watch->mutex);
	int count = epoll_wait(watch->epoll, events, EVENTS_PER_RUN, 0);

	for (size_t i = watch->count; i-- > 0;) {
		const struct watched_pod *pod = &watch->pods[i];
		struct stat status;
		bool unpinned = stat(pod->pin, &status) < 0 || status.st_ino != pod->inode, heard = false;

		for (int k = 0; k < count; k++)
			heard |= events[k].data.fd == pod->socket;
		if (heard || unpinned)
			watch->changed(watch->context, pod->uid);
		if (unpinned)
			drop_pod(watch, i);
	}
	stop_if_no_pod(watch);
}
