#include "netlink/monitor.h"

#include <arpa/inet.h>
#include <linux/filter.h>
#include <linux/rtnetlink.h>
#include <netlink/msg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/text.h"

#define QUEUE_BYTES (8 * 1024 * 1024) /* a limit, not an allocation: room for a thousand new VFs */
#define DATAGRAM_BYTES 32768
#define DATAGRAMS_PER_READ 20000 /* so that a flood cannot keep the caller from its other work */
#define DATAGRAMS_PER_DRAIN 16
#define GROUP(number) (1u << ((number)-1))

struct monitor {
	int route, uevent;
};

static int subscribe(int epoll, int protocol, unsigned groups, struct error *err)
{
	AUTO_FD int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, protocol);
	const struct sockaddr_nl address = { .nl_family = AF_NETLINK, .nl_groups = groups };
	struct epoll_event event = { .events = EPOLLIN };
	const int size = QUEUE_BYTES;

	if (fd < 0 || bind(fd, (const struct sockaddr *)&address, sizeof(address)) < 0 ||
	    epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event) < 0)
		return error_sys(err, -errno, "subscribe to the kernel's events");
	if (setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &size, sizeof(size)) < 0)
		setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &size, sizeof(size));
	return TAKE_FD(fd);
}

/* A node that speaks BGP changes routes all day, mostly through nexthop objects, which are signs of use
 * themselves. The kernel drops those routes unheard, unless they are default ones or replace another. */
static void ignore_nexthop_routes(int fd)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_H | BPF_ABS, offsetof(struct nlmsghdr, nlmsg_type)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, htons(RTM_NEWROUTE), 1, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, htons(RTM_DELROUTE), 0, 8),
		BPF_STMT(BPF_LD | BPF_B | BPF_ABS, NLMSG_HDRLEN + offsetof(struct rtmsg, rtm_dst_len)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0, 6, 0),
		BPF_STMT(BPF_LD | BPF_H | BPF_ABS, offsetof(struct nlmsghdr, nlmsg_flags)),
		BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, htons(NLM_F_REPLACE), 4, 0),
		BPF_STMT(BPF_LD | BPF_IMM, NLMSG_SPACE(sizeof(struct rtmsg))),
		BPF_STMT(BPF_LDX | BPF_IMM, RTA_NH_ID),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, SKF_AD_OFF + SKF_AD_NLATTR),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
		BPF_STMT(BPF_RET | BPF_K, 0),
	};
	const struct sock_fprog program = { ARRAY_SIZE(code), code };

	/* Without the filter they are merely read and ignored. */
	setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof(program));
}

int monitor_open(int epoll, struct monitor **ret, struct error *err)
{
	enum { KERNEL_UEVENTS = 1 };
	AUTO_FD int route =
		subscribe(epoll, NETLINK_ROUTE,
			  RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR | RTMGRP_IPV4_ROUTE |
				  RTMGRP_IPV6_ROUTE | GROUP(RTNLGRP_MPLS_ROUTE) | GROUP(RTNLGRP_NEXTHOP),
			  err);
	AUTO_FD int uevent =
		route < 0 ? route : subscribe(epoll, NETLINK_KOBJECT_UEVENT, KERNEL_UEVENTS, err);

	if (uevent < 0)
		return uevent;
	ignore_nexthop_routes(route);
	*ret = xcalloc(1, sizeof(**ret));
	**ret = (struct monitor){ TAKE_FD(route), TAKE_FD(uevent) };
	return 0;
}

void monitor_close(struct monitor *monitor)
{
	if (!monitor)
		return;
	close(monitor->route);
	close(monitor->uevent);
	free(monitor);
}

static void parse_route(char *data, int size, const struct monitor_handlers *handlers)
{
	for (struct nlmsghdr *message = (struct nlmsghdr *)data; nlmsg_ok(message, size);
	     message = nlmsg_next(message, &size))
		handlers->on_route(handlers->context, message);
}

/* A uevent is a run of "KEY=value" strings. */
static void parse_uevent(char *data, int size, const struct monitor_handlers *handlers)
{
	const char *subsystem = NULL, *paths[2] = { NULL, NULL };

	for (const char *field = data; field < data + size; field += strlen(field) + 1) {
		if (text_starts_with(field, "SUBSYSTEM="))
			subsystem = strchr(field, '=') + 1;
		else if (text_starts_with(field, "DEVPATH_OLD="))
			paths[0] = strrchr(field, '/');
		else if (text_starts_with(field, "DEVPATH="))
			paths[1] = strrchr(field, '/');
	}
	for (size_t i = 0; subsystem && i < ARRAY_SIZE(paths); i++) {
		if (paths[i])
			handlers->on_device(handlers->context, subsystem, paths[i] + 1);
	}
}

static bool drain(int fd, void (*parse)(char *, int, const struct monitor_handlers *),
		  const struct monitor_handlers *handlers)
{
	_Alignas(struct nlmsghdr) char data[DATAGRAM_BYTES + 1];
	bool complete = true;

	for (int i = 0; i < DATAGRAMS_PER_READ; i++) {
		struct sockaddr_nl sender = { 0 };
		socklen_t sender_size = sizeof(sender);
		ssize_t size = TEMP_FAILURE_RETRY(recvfrom(fd, data, DATAGRAM_BYTES, MSG_TRUNC,
							   (struct sockaddr *)&sender, &sender_size));

		if (size < 0 && errno != ENOBUFS)
			return complete && errno == EAGAIN;
		if (size >= 0 && sender.nl_pid != 0)
			continue;
		if (size < 0 || size > DATAGRAM_BYTES) {
			complete = false;
			continue;
		}
		data[size] = '\0';
		parse(data, (int)size, handlers);
	}
	return complete;
}

bool monitor_read(struct monitor *monitor, const struct monitor_handlers *handlers)
{
	bool complete = drain(monitor->route, parse_route, handlers);

	return drain(monitor->uevent, parse_uevent, handlers) && complete;
}

int monitor_links_open(struct error *err)
{
	AUTO_FD int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE);
	const struct sockaddr_nl address = { .nl_family = AF_NETLINK, .nl_groups = RTMGRP_LINK };
	const int least = 0; /* One message is enough, and the kernel drops what has no room. */

	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &least, sizeof(least)) < 0 ||
	    bind(fd, (const struct sockaddr *)&address, sizeof(address)) < 0)
		return error_sys(err, -errno, "subscribe to the kernel's news of links");
	return TAKE_FD(fd);
}

void monitor_links_drain(int fd)
{
	for (int i = 0; i < DATAGRAMS_PER_DRAIN && (recv(fd, NULL, 0, 0) >= 0 || errno == ENOBUFS); i++)
		;
}
