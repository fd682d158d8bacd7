/* A partition key on its way to the kernel. No lab has an IPoIB link, so the request itself is read. */
#include "tests/unit/unit.h"

#include <linux/rtnetlink.h>
#include <netlink/attr.h>
#include <netlink/msg.h>
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#include "netlink/link.h"

struct listener {
	int fd;
	uint32_t request[256];
};

/* Acknowledges every request, and keeps the last one. */
static void *acknowledge(void *argument)
{
	struct listener *listener = argument;
	struct {
		struct nlmsghdr header;
		struct nlmsgerr body;
	} reply = { .header = { .nlmsg_len = sizeof(reply), .nlmsg_type = NLMSG_ERROR } };

	while (recv(listener->fd, listener->request, sizeof(listener->request), 0) > 0) {
		reply.header.nlmsg_seq = ((struct nlmsghdr *)listener->request)->nlmsg_seq;
		send(listener->fd, &reply, sizeof(reply), MSG_NOSIGNAL);
	}
	return NULL;
}

static struct nlattr *nested(struct nlattr *outer, int type)
{
	return outer ? nla_find(nla_data(outer), nla_len(outer), type) : NULL;
}

/* The key in the request that makes an IPoIB child, or -1 if it has none. */
static int key_sent_for(int pkey)
{
	const struct link_child child = { .kind = "ipoib", .name = "child", .parent = 7, .pkey = pkey };
	AUTO(drop_netlink) struct netlink *route = NULL;
	pthread_t thread;
	struct error err;
	int pair[2];

	assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair), 0);

	struct listener listener = { .fd = pair[1] };
	int next = dup(pair[0]); /* the descriptor that the socket will get */

	close(next);
	assert_ok(netlink_open(NETLINK_ROUTE, &route, &err), err);
	assert_int_equal(dup2(pair[0], next), next);
	assert_int_equal(pthread_create(&thread, NULL, acknowledge, &listener), 0);
	assert_ok(link_create_child(route, &child, &err), err);
	shutdown(pair[0], SHUT_WR);
	pthread_join(thread, NULL);
	close(pair[0]);
	close(pair[1]);

	struct nlattr *info =
		nlmsg_find_attr((struct nlmsghdr *)listener.request, sizeof(struct ifinfomsg), IFLA_LINKINFO);
	struct nlattr *key = nested(nested(info, IFLA_INFO_DATA), IFLA_IPOIB_PKEY);

	assert_string_equal(nla_get_string(nested(info, IFLA_INFO_KIND)), "ipoib");
	return key ? nla_get_u16(key) : -1;
}

static void a_child_is_made_in_the_partition_that_was_asked(void **state)
{
	const int pkey = 0x8010;

	(void)state;
	assert_int_equal(key_sent_for(pkey), pkey);
	assert_int_equal(key_sent_for(-1), -1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_child_is_made_in_the_partition_that_was_asked),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
