/* Runs a program, and kills it or fails a system call at a chosen step. A step is a call that changes a file,
 * a mount, a link or a VF.
 *
 *   fault FOLDER PROGRAM [ARGUMENT...]
 *
 * FOLDER/plan holds "THREAD FIRST LAST ERRNO". While it exists, each step of a thread of that name adds a
 * line to FOLDER/steps, and those numbered FIRST to LAST fail with ERRNO, or if that is 0 end in SIGKILL. The
 * lines are the count, so it runs on from one process to the next.
 *
 * The program keeps this process's ID. A child answers for it through seccomp, which unlike a preloaded
 * library also works on a static program. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/ethtool_netlink.h>
#include <linux/filter.h>
#include <linux/genetlink.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/rdma_netlink.h>
#include <semaphore.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

/* What a call's argument is. For OPEN it is the path, and the flags follow. */
enum kind { PATH, OPEN, DESCRIPTOR, SEND, SEND_MESSAGE };

#define CALL(name, kind, argument)                                                                           \
	{                                                                                                    \
#name, SYS_##name, kind, argument                                                            \
	}
static const struct call {
	const char *name;
	int number;
	enum kind kind;
	int argument;
} calls[] = {
	CALL(openat, OPEN, 1),
	CALL(write, DESCRIPTOR, 0),
	CALL(writev, DESCRIPTOR, 0),
	CALL(pwrite64, DESCRIPTOR, 0),
	CALL(fsync, DESCRIPTOR, 0),
	CALL(fdatasync, DESCRIPTOR, 0),
	CALL(ftruncate, DESCRIPTOR, 0),
	CALL(fchmod, DESCRIPTOR, 0),
	CALL(fchmodat, PATH, 1),
	CALL(renameat, PATH, 3),
	CALL(renameat2, PATH, 3),
	CALL(unlinkat, PATH, 1),
	CALL(mkdirat, PATH, 1),
	CALL(mknodat, PATH, 1),
	CALL(symlinkat, PATH, 2),
	CALL(linkat, PATH, 3),
	CALL(mount, PATH, 1),
	CALL(umount2, PATH, 0),
	CALL(sendto, SEND, 1),
	CALL(sendmsg, SEND_MESSAGE, 1),
#ifdef SYS_rename /* Newer architectures have only the calls above. */
	CALL(open, OPEN, 0),
	CALL(rename, PATH, 1),
	CALL(unlink, PATH, 0),
	CALL(mkdir, PATH, 0),
	CALL(rmdir, PATH, 0),
	CALL(symlink, PATH, 1),
	CALL(link, PATH, 1),
	CALL(chmod, PATH, 0),
#endif
};
#define CALL_COUNT (sizeof(calls) / sizeof(calls[0]))

static const char *folder;
static int listener, process; /* the latter a pidfd */
static pid_t process_id;
static sem_t listening;

static _Noreturn void die(const char *what)
{
	perror(what);
	_exit(125);
}

/* Reads what there is, with a NUL after it. */
static bool read_at(const char *path, off_t offset, char *buffer, size_t size)
{
	int fd = open(path, O_RDONLY);

	memset(buffer, 0, size);
	if (fd < 0)
		return false;

	ssize_t got = pread(fd, buffer, size - 1, offset);
	close(fd);
	return got > 0;
}

static bool read_of_thread(pid_t thread, const char *file, off_t offset, void *buffer, size_t size)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/%s", thread, file);
	return read_at(path, offset, buffer, size);
}

/* The thread may be that of a child of the program. */
static int borrow_descriptor(pid_t thread, int theirs)
{
	char status[1024];
	const char *line = read_of_thread(thread, "status", 0, status, sizeof(status))
				   ? strstr(status, "\nTgid:")
				   : NULL;
	int owner = line ? (int)syscall(SYS_pidfd_open, strtol(line + strlen("\nTgid:"), NULL, 10), 0) : -1;

	if (owner < 0)
		return -1;

	int fd = (int)syscall(SYS_pidfd_getfd, owner, theirs, 0);
	close(owner);
	return fd;
}

/* -1 for another kind of socket. */
static int netlink_protocol(pid_t thread, int theirs)
{
	int fd = borrow_descriptor(thread, theirs), domain = 0, protocol = -1;
	socklen_t size = sizeof(int);

	if (fd < 0)
		return -1;
	if (getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &size) == 0 && domain == AF_NETLINK)
		getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &size);
	close(fd);
	return protocol;
}

/* A request that is not known to be a question counts as a change. */
static bool only_asks(int protocol, int type, int command)
{
	static const char ethtool[] = { ETHTOOL_MSG_STRSET_GET,    ETHTOOL_MSG_FEATURES_GET,
					ETHTOOL_MSG_PRIVFLAGS_GET, ETHTOOL_MSG_RINGS_GET,
					ETHTOOL_MSG_CHANNELS_GET,  ETHTOOL_MSG_COALESCE_GET,
					ETHTOOL_MSG_PAUSE_GET };

	if (protocol == NETLINK_ROUTE)
		return type % 4 == 2; /* The types come in fours: new, delete, get, set. */
	if (protocol == NETLINK_RDMA)
		return RDMA_NL_GET_OP(type) == RDMA_NLDEV_CMD_GET ||
		       RDMA_NL_GET_OP(type) == RDMA_NLDEV_CMD_SYS_GET;
	return type == GENL_ID_CTRL || memchr(ethtool, command, sizeof(ethtool));
}

static bool describe_send(const struct seccomp_notif *event, enum kind kind, char *text, size_t size)
{
	int protocol = netlink_protocol((pid_t)event->pid, (int)event->data.args[0]);
	off_t address = (off_t)event->data.args[1];
	pid_t thread = (pid_t)event->pid;
	union {
		struct msghdr message;
		struct iovec part;
		struct {
			struct nlmsghdr header;
			struct genlmsghdr generic;
		};
		char room[sizeof(struct msghdr) + 1];
	} data;

	if (protocol < 0 || !read_of_thread(thread, "mem", address, &data, sizeof(data)))
		return false;
	if (kind == SEND_MESSAGE) {
		read_of_thread(thread, "mem", (off_t)data.message.msg_iov, &data, sizeof(data));
		read_of_thread(thread, "mem", (off_t)data.part.iov_base, &data, sizeof(data));
	}
	snprintf(text, size, "netlink protocol %d type %d", protocol, data.header.nlmsg_type);
	return !only_asks(protocol, data.header.nlmsg_type, data.generic.cmd);
}

/* Says what the call acts on, or returns false if it is no step. */
static bool describe(const struct seccomp_notif *event, const struct call *call, char *text, size_t size)
{
	const __u64 *argument = &event->data.args[call->argument];
	char link[64];

	if (call->kind == SEND || call->kind == SEND_MESSAGE)
		return describe_send(event, call->kind, text, size);
	if (call->kind != DESCRIPTOR)
		return read_of_thread((pid_t)event->pid, "mem", (off_t)*argument, text, size);
	snprintf(link, sizeof(link), "/proc/%u/fd/%d", event->pid, (int)*argument);
	memset(text, 0, size);
	return (int)*argument > STDERR_FILENO && readlink(link, text, size - 1) > 0 && text[0] == '/';
}

/* Returns the step's number, from 1. */
static long log_step(const char *call, const char *object)
{
	char path[PATH_MAX];
	long count = 0;

	snprintf(path, sizeof(path), "%s/steps", folder);

	FILE *file = fopen(path, "a+");
	if (!file)
		die(path);
	fprintf(file, "%s %s\n", call, object);
	fseek(file, 0, SEEK_SET);
	for (int c; (c = getc(file)) != EOF;)
		count += c == '\n';
	fclose(file);
	return count;
}

/* Returns the errno for the call, or 0 to let it through. */
static int judge(const struct seccomp_notif *event)
{
	char path[PATH_MAX], plan[128], thread[32], object[512], *rest;
	const struct call *call = calls;

	while (call->number != event->data.nr)
		call++;
	if (call->kind == OPEN && !(event->data.args[call->argument + 1] & (O_ACCMODE | O_CREAT | O_TRUNC)))
		return 0;
	snprintf(path, sizeof(path), "%s/plan", folder);
	if (!read_at(path, 0, plan, sizeof(plan)) ||
	    !read_of_thread((pid_t)event->pid, "comm", 0, thread, sizeof(thread)))
		return 0;
	thread[strcspn(thread, "\n")] = ' ';
	if (strncmp(plan, thread, strlen(thread)) != 0 || !describe(event, call, object, sizeof(object)))
		return 0;

	long first = strtol(plan + strlen(thread), &rest, 10);
	long last = strtol(rest, &rest, 10);
	int error = (int)strtol(rest, NULL, 10);
	long number = log_step(call->name, object);

	if (number < first || number > last)
		return 0;
	if (!error)
		kill(process_id, SIGKILL);
	return error ?: EINTR;
}

static _Noreturn void supervise(void)
{
	struct pollfd waits[] = { { listener, POLLIN, 0 }, { process, POLLIN, 0 } };

	while (poll(waits, 2, -1) > 0 && !waits[1].revents && waits[0].revents & POLLIN) {
		struct seccomp_notif event = { 0 };

		if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &event) < 0)
			continue; /* The caller has died. */

		int error = judge(&event);
		struct seccomp_notif_resp answer = { .id = event.id,
						     .error = -error,
						     .flags = error ? 0 : SECCOMP_USER_NOTIF_FLAG_CONTINUE };
		ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
	}
	_exit(0);
}

/* A filter binds only the thread that sets it, so a child of this older thread is free of it. */
static void *start_supervisor(void *unused)
{
	sem_wait(&listening);

	pid_t child = fork();
	if (child < 0)
		die("fork");
	if (child == 0)
		supervise();
	return unused;
}

static int set_filter(void)
{
	struct sock_filter code[CALL_COUNT + 3] = {
		[0] = BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), /* the call's number */
		[CALL_COUNT + 1] = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
		[CALL_COUNT + 2] = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
	};
	const struct sock_fprog program = { CALL_COUNT + 3, code };

	for (size_t i = 0; i < CALL_COUNT; i++)
		code[i + 1] =
			(struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ, calls[i].number, CALL_COUNT - i, 0);
	return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &program);
}

int main(int argc, char **argv)
{
	pthread_t thread;

	if (argc < 3) {
		fputs("usage: fault FOLDER PROGRAM [ARGUMENT...]\n", stderr);
		return 2;
	}
	folder = argv[1];
	process_id = getpid();
	process = (int)syscall(SYS_pidfd_open, process_id, 0);
	sem_init(&listening, 0, 0);
	if (process < 0 || pthread_create(&thread, NULL, start_supervisor, NULL) != 0)
		die("start the supervisor");
	listener = set_filter();
	if (listener < 0)
		die("set a seccomp filter");
	sem_post(&listening);
	pthread_join(thread, NULL);
	execvp(argv[2], argv + 2);
	die(argv[2]);
}
