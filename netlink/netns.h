/* Network namespaces: holding one open, working inside it, and keeping it alive. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "netlink/socket.h"

struct netns {
	int fd;
	ino_t inode; /* tells live namespaces apart; a dead one's is used again */
	struct netlink *route;
};

/* path is /proc/PID/ns/net or a pin, or NULL for the calling thread's. -ENOENT: no namespace is there. */
int netns_open(const char *path, struct netns **ret, struct error *err);
void netns_close(struct netns *netns);
DEFINE_DROP(netns, struct netns, netns_close)

/* Moves the calling thread, and returns a descriptor for netns_leave(), or a negative errno:
 *
 *	AUTO(netns_leave) int outside = netns_enter(pod, err);
 */
int netns_enter(const struct netns *netns, struct error *err);
void netns_leave(int *outside);

/* netlink_open() inside the namespace. */
int netns_socket(const struct netns *netns, int protocol, struct netlink **ret, struct error *err);

/* sysfs shows the links and RDMA devices of the namespace that it was mounted in. This mounts one that is
 * attached nowhere, and returns a descriptor that keeps it; the caller frees *ret, the path of its root. */
int netns_sysfs(const struct netns *netns, char **ret, struct error *err);

/* A bind mount at path keeps the namespace alive. Unpinning succeeds if there is no mount, or no file. */
int netns_pin(const struct netns *netns, const char *path, struct error *err);
int netns_unpin(const char *path, struct error *err);

/* The inode of a process's namespace of that kind ("net", "ipc", "pid"), or 0. pid 0 is the caller. */
ino_t namespace_of(pid_t pid, const char *kind);

/* Whether any process that /proc shows is in that namespace. True when in doubt. */
bool namespace_has_process(const char *kind, ino_t inode);
