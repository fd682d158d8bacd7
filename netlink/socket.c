#include "netlink/socket.h"

#include <linux/rtnetlink.h>
#include <netlink/attr.h>
#include <netlink/msg.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define DUMP_TRIES 50
#define DATAGRAM_BYTES 32768 /* the most that the kernel puts in a datagram of small messages */

struct netlink {
	int fd;
	unsigned sequence;
	bool mid_dump; /* The last request was abandoned, and the kernel runs one dump per socket. */
	char *buffer;
	size_t capacity;
};

int netlink_open(int protocol, struct netlink **ret, struct error *err)
{
	static const int options[] = { NETLINK_EXT_ACK, NETLINK_CAP_ACK, NETLINK_GET_STRICT_CHK };
	AUTO_FD int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, protocol);
	const int on = 1;

	if (fd < 0)
		return error_sys(err, -errno, "open a netlink socket");
	/* Older kernels lack these, which costs only detail in errors and filtering of dumps. */
	for (size_t i = 0; i < ARRAY_SIZE(options); i++)
		setsockopt(fd, SOL_NETLINK, options[i], &on, sizeof(on));

	*ret = xcalloc(1, sizeof(**ret));
	(*ret)->fd = TAKE_FD(fd);
	return 0;
}

void netlink_close(struct netlink *netlink)
{
	if (!netlink)
		return;
	close(netlink->fd);
	free(netlink->buffer);
	free(netlink);
}

int netlink_fd(const struct netlink *netlink)
{
	return netlink->fd;
}

struct nl_msg *netlink_message(int type, int flags, const void *header, size_t header_size)
{
	struct nl_msg *message = nlmsg_alloc_simple(type, NLM_F_REQUEST | flags);

	if (!message || (header && nlmsg_append(message, (void *)header, header_size, NLMSG_ALIGNTO) < 0))
		abort();
	return message;
}

/* NLMSG_ERROR and NLMSG_DONE both start with a code, and may carry the kernel's words after it. */
static int parse_verdict(struct nlmsghdr *reply, struct error *err)
{
	int code = 0;

	if (nlmsg_datalen(reply) >= (int)sizeof(code))
		memcpy(&code, nlmsg_data(reply), sizeof(code));
	else if (reply->nlmsg_type == NLMSG_ERROR)
		return error_set(err, -EBADMSG, "the kernel's acknowledgement is cut short");
	if (code >= 0)
		return 1;
	if (code < -4095)
		code = -EBADMSG;

	int header = reply->nlmsg_type == NLMSG_ERROR ? sizeof(struct nlmsgerr) : sizeof(code);
	const struct nlattr *words = NULL;
	char buffer[128];
	const char *meaning = strerror_r(-code, buffer, sizeof(buffer));

	if (reply->nlmsg_flags & NLM_F_ACK_TLVS && nlmsg_valid_hdr(reply, header))
		words = nlmsg_find_attr(reply, header, NLMSGERR_ATTR_MSG);
	if (words)
		return error_set(err, code, "%.*s (%s)", nla_len(words), (char *)nla_data(words), meaning);
	return error_set(err, code, "%s", meaning);
}

int netlink_parse_datagram(void *data, size_t size, unsigned sequence, netlink_reply_fn *on_reply,
			   void *context, struct error *err)
{
	for (size_t offset = 0; offset < size;) {
		struct nlmsghdr *reply = (struct nlmsghdr *)((char *)data + offset);
		size_t left = size - offset;

		if (left < NLMSG_HDRLEN || reply->nlmsg_len < NLMSG_HDRLEN || reply->nlmsg_len > left)
			return error_set(err, -EBADMSG, "a netlink reply is cut short");
		offset += NLMSG_ALIGN(reply->nlmsg_len);

		if (reply->nlmsg_seq != sequence || reply->nlmsg_type == NLMSG_NOOP)
			continue;
		if (reply->nlmsg_flags & NLM_F_DUMP_INTR)
			return error_set(err, -EAGAIN, "the kernel's table changed while it was being read");
		if (reply->nlmsg_type == NLMSG_ERROR || reply->nlmsg_type == NLMSG_DONE)
			return parse_verdict(reply, err);

		int rc = on_reply ? on_reply(reply, context) : 0;
		if (rc < 0)
			return error_sys(err, rc, "read a netlink reply");
	}
	return 0;
}

/* A link's reply grows with its VFs and names, past any fixed buffer, so its size is asked for first. */
static ssize_t receive(struct netlink *netlink, bool any_size, int flags)
{
	ssize_t size =
		any_size ? TEMP_FAILURE_RETRY(recv(netlink->fd, NULL, 0, MSG_PEEK | MSG_TRUNC | flags)) : 0;

	if (size < 0)
		return -errno;
	if (!netlink->buffer || (size_t)size > netlink->capacity) {
		netlink->capacity = size > DATAGRAM_BYTES ? size : DATAGRAM_BYTES;
		netlink->buffer = xreallocarray(netlink->buffer, netlink->capacity, 1);
	}
	size = TEMP_FAILURE_RETRY(recv(netlink->fd, netlink->buffer, netlink->capacity, MSG_TRUNC | flags));
	if (size < 0)
		return -errno;
	return (size_t)size > netlink->capacity ? -EMSGSIZE : size;
}

struct exchange {
	netlink_reply_fn *on_reply;
	void *context;
	bool answered;
};

static int pass_on(struct nlmsghdr *reply, void *context)
{
	struct exchange *exchange = context;

	exchange->answered = true;
	return exchange->on_reply ? exchange->on_reply(reply, exchange->context) : 0;
}

/* Without NLM_F_ACK, the one reply ends the exchange. */
static int converse(struct netlink *netlink, struct nlmsghdr *request, struct exchange exchange,
		    struct error *err)
{
	int rc = 0;

	while (netlink->mid_dump && receive(netlink, true, MSG_DONTWAIT) > 0)
		;
	request->nlmsg_seq = ++netlink->sequence;
	if (TEMP_FAILURE_RETRY(send(netlink->fd, request, request->nlmsg_len, 0)) < 0)
		rc = error_sys(err, -errno, "send a netlink request");

	while (rc == 0 && (request->nlmsg_flags & NLM_F_ACK || !exchange.answered)) {
		ssize_t size = receive(netlink, request->nlmsg_type == RTM_GETLINK, 0);

		if (size < 0)
			rc = error_sys(err, (int)size, "receive a netlink reply");
		else
			rc = netlink_parse_datagram(netlink->buffer, size, netlink->sequence, pass_on,
						    &exchange, err);
	}
	netlink->mid_dump = rc < 0 && (request->nlmsg_flags & NLM_F_DUMP) == NLM_F_DUMP;
	return rc < 0 ? rc : 0;
}

int netlink_request(struct netlink *netlink, struct nl_msg *request, netlink_reply_fn *on_reply,
		    void *context, struct error *err)
{
	nlmsg_hdr(request)->nlmsg_flags |= NLM_F_ACK;

	int rc = converse(netlink, nlmsg_hdr(request), (struct exchange){ on_reply, context, false }, err);

	nlmsg_free(request);
	return rc;
}

int netlink_read(struct netlink *netlink, struct nl_msg *request, netlink_reply_fn *on_reply,
		 void (*start_over)(void *context), void *context, struct error *err)
{
	struct nlmsghdr *header = nlmsg_hdr(request);
	int rc = -EAGAIN;

	if (header->nlmsg_flags & NLM_F_DUMP)
		header->nlmsg_flags |= NLM_F_ACK;
	for (int i = 0; i < DUMP_TRIES && rc == -EAGAIN; i++) {
		if (i > 0 && start_over)
			start_over(context);
		rc = converse(netlink, header, (struct exchange){ on_reply, context, false }, err);
	}
	nlmsg_free(request);
	return rc;
}
