/* A netlink socket that sends one request at a time.
 *
 * Messages are built and parsed with libnl. Replies are read here, so that a failure keeps its errno and
 * the kernel's own explanation, both of which libnl's receive loop discards. */
#pragma once

#include <linux/netlink.h>
#include <stddef.h>

#include "base/error.h"

struct netlink;
struct nl_msg;

/* protocol is NETLINK_ROUTE, NETLINK_RDMA or NETLINK_GENERIC. The socket stays in the network namespace
 * that the calling thread is in now. -EPROTONOSUPPORT: the kernel lacks that family. */
int netlink_open(int protocol, struct netlink **ret, struct error *err);
void netlink_close(struct netlink *netlink);
DEFINE_DROP(netlink, struct netlink, netlink_close)

/* Borrowed, for an ioctl on a link of the socket's namespace. */
int netlink_fd(const struct netlink *netlink);

/* A request that starts with the family's fixed header, if it has one. Add attributes with nla_put(). */
struct nl_msg *netlink_message(int type, int flags, const void *header, size_t header_size);

/* Called for each reply. A negative errno fails the request. */
typedef int netlink_reply_fn(struct nlmsghdr *reply, void *context);

/* Sends the request, frees it, and reads to the acknowledgement or the end of the dump. on_reply may be
 * NULL. err gets only the cause, for the caller to wrap. -EAGAIN: the table changed during a dump, so
 * entries may be missing; discard them and ask again. */
int netlink_request(struct netlink *netlink, struct nl_msg *request, netlink_reply_fn *on_reply,
		    void *context, struct error *err);

/* netlink_request() for a request that only reads: it starts over if the kernel's table changes under it,
 * after calling start_over, which may be NULL. To save a system call it asks for no acknowledgement, so a
 * request that may get no reply must have NLM_F_ACK. */
int netlink_read(struct netlink *netlink, struct nl_msg *request, netlink_reply_fn *on_reply,
		 void (*start_over)(void *context), void *context, struct error *err);

/* For steps that go on after the kernel has refused one: rc = last_failure(rc, step(err)). */
static inline int last_failure(int so_far, int step)
{
	return step < 0 ? step : so_far;
}

/* Handles one datagram of replies to the request numbered sequence. Returns 1 if it ended the exchange,
 * 0 if more must follow, or a negative errno. */
int netlink_parse_datagram(void *data, size_t size, unsigned sequence, netlink_reply_fn *on_reply,
			   void *context, struct error *err);
