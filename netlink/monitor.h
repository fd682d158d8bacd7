/* The kernel's news of links, addresses, routes, nexthop objects and devices. What a process sends is
 * ignored. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

struct monitor;
struct nlmsghdr;

struct monitor_handlers {
	void *context;
	/* An rtnetlink message. */
	void (*on_route)(void *context, struct nlmsghdr *message);
	/* A device came, went or changed. name is its folder's. A rename is told under both names. */
	void (*on_device)(void *context, const char *subsystem, const char *name);
};

/* Adds the monitor's sockets to an epoll set, which is then readable while there is news. */
int monitor_open(int epoll, struct monitor **ret, struct error *err);
void monitor_close(struct monitor *monitor);

/* Hands over what is waiting, without blocking. Returns false if events were lost, after which everything
 * must be read anew. */
bool monitor_read(struct monitor *monitor, const struct monitor_handlers *handlers);

/* Returns a descriptor that can be read once a link has changed in the calling thread's namespace, which it
 * keeps alive. It is only a bell: the second throws away what it has heard. */
int monitor_links_open(struct error *err);
void monitor_links_drain(int fd);
