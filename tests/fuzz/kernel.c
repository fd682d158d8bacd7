/* A made-up kernel behind the netlink sockets. tests/fuzz.mk has the linker send these calls here. */
#include <linux/netlink.h>
#include <sanitizer/asan_interface.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <sys/socket.h>

#include "tests/fuzz/fuzz.h"

int __wrap_socket(int domain, int type, int protocol);
int __wrap_bind(int fd, const struct sockaddr *address, socklen_t size);
ssize_t __wrap_send(int fd, const void *data, size_t size, int flags);
ssize_t __wrap_recv(int fd, char *buffer, size_t capacity, int flags);
ssize_t __wrap_recvfrom(int fd, char *buffer, size_t capacity, int flags, struct sockaddr *from,
			socklen_t *from_size);

static struct {
	struct nlmsghdr header;
	struct nlmsgerr body;
} acknowledgement = { .header = { .nlmsg_len = sizeof(acknowledgement), .nlmsg_type = NLMSG_ERROR } };

static struct bytes script, reply;

void fuzz_kernel_says(struct bytes new_script)
{
	script = new_script;
}

int __wrap_socket(int domain, int type, int protocol)
{
	(void)type, (void)protocol;
	PROMISE(domain == AF_NETLINK);
	return eventfd(0, EFD_CLOEXEC);
}

int __wrap_bind(int fd, const struct sockaddr *address, socklen_t size)
{
	(void)fd, (void)address, (void)size;
	return 0;
}

ssize_t __wrap_send(int fd, const void *data, size_t size, int flags)
{
	const struct nlmsghdr *request = data;

	(void)fd, (void)flags;
	PROMISE(request->nlmsg_len == size);
	acknowledgement.header.nlmsg_seq = request->nlmsg_seq;
	reply = fuzz_part(&script);
	return size;
}

/* Spares the fuzzer from guessing: a length of 0 is the rest of the datagram, a sequence of 0 the request's.
 */
static void complete_headers(char *data, size_t size)
{
	for (size_t at = 0; at + NLMSG_HDRLEN <= size;) {
		struct nlmsghdr *header = (struct nlmsghdr *)(data + at);

		header->nlmsg_len = header->nlmsg_len ?: size - at;
		header->nlmsg_seq = header->nlmsg_seq ?: acknowledgement.header.nlmsg_seq;
		at += ((size_t)header->nlmsg_len + 3) & ~(size_t)3;
	}
}

ssize_t __wrap_recv(int fd, char *buffer, size_t capacity, int flags)
{
	const struct bytes next =
		reply.size ? reply : (struct bytes){ (char *)&acknowledgement, sizeof(acknowledgement) };
	size_t size = MIN(next.size, capacity);

	(void)fd;
	errno = EAGAIN;
	if (flags & MSG_DONTWAIT)
		return -1;
	if (flags & MSG_PEEK)
		return next.size;

	/* The buffer is larger than the datagram, which would hide a read past its end. */
	ASAN_UNPOISON_MEMORY_REGION(buffer, capacity);
	memcpy(buffer, next.data, size);
	ASAN_POISON_MEMORY_REGION(buffer + size, capacity - size);
	complete_headers(buffer, size);
	reply.size = 0;
	return next.size;
}

/* For the monitor. An empty part ends the news on one socket. */
ssize_t __wrap_recvfrom(int fd, char *buffer, size_t capacity, int flags, struct sockaddr *from,
			socklen_t *from_size)
{
	const struct bytes next = fuzz_part(&script);

	(void)fd, (void)flags, (void)from, (void)from_size;
	memcpy(buffer, next.data, MIN(next.size, capacity));
	errno = EAGAIN;
	return next.size ? (ssize_t)next.size : -1;
}
