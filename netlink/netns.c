#include "netlink/netns.h"

#include <ctype.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/file.h"

#define OWN_NETNS "/proc/thread-self/ns/net"

int netns_open(const char *path, struct netns **ret, struct error *err)
{
	AUTO(drop_netns) struct netns *netns = xcalloc(1, sizeof(*netns));
	struct statfs filesystem;
	struct stat status;

	netns->fd = open(path ?: OWN_NETNS, O_RDONLY | O_CLOEXEC);
	if (netns->fd < 0 || fstatfs(netns->fd, &filesystem) < 0 || fstat(netns->fd, &status) < 0)
		return error_sys(err, -errno, "open the network namespace %s", path ?: OWN_NETNS);
	if (filesystem.f_type != NSFS_MAGIC)
		return error_set(err, -ENOENT, "%s is not a network namespace", path ?: OWN_NETNS);
	netns->inode = status.st_ino;

	int rc = path ? netns_socket(netns, NETLINK_ROUTE, &netns->route, err)
		      : netlink_open(NETLINK_ROUTE, &netns->route, err);
	if (rc < 0)
		return rc;
	*ret = TAKE(netns);
	return 0;
}

void netns_close(struct netns *netns)
{
	if (!netns)
		return;
	netlink_close(netns->route);
	drop_fd(&netns->fd);
	free(netns);
}

int netns_enter(const struct netns *netns, struct error *err)
{
	AUTO_FD int outside = open(OWN_NETNS, O_RDONLY | O_CLOEXEC);

	if (outside < 0 || setns(netns->fd, CLONE_NEWNET) < 0)
		return error_sys(err, -errno, "enter a network namespace");
	return TAKE_FD(outside);
}

void netns_leave(int *outside)
{
	/* A thread that stayed would go on to treat a pod's links as the host's. */
	if (*outside >= 0 && setns(*outside, CLONE_NEWNET) < 0)
		abort();
	drop_fd(outside);
}

int netns_socket(const struct netns *netns, int protocol, struct netlink **ret, struct error *err)
{
	AUTO(netns_leave) int outside = netns_enter(netns, err);

	return outside < 0 ? outside : netlink_open(protocol, ret, err);
}

int netns_sysfs(const struct netns *netns, char **ret, struct error *err)
{
	AUTO(netns_leave) int outside = netns_enter(netns, err);

	if (outside < 0)
		return outside;

	AUTO_FD int context = fsopen("sysfs", FSOPEN_CLOEXEC);
	if (context < 0 || fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
		return error_sys(err, -errno, "set up the pod's sysfs");

	int root = fsmount(context, FSMOUNT_CLOEXEC, MOUNT_ATTR_RDONLY);
	if (root < 0)
		return error_sys(err, -errno, "mount the pod's sysfs");
	*ret = xasprintf("/proc/self/fd/%d", root);
	return root;
}

int netns_pin(const struct netns *netns, const char *path, struct error *err)
{
	AUTO_FREE char *source = xasprintf("/proc/self/fd/%d", netns->fd);
	AUTO_FD int file = open(path, O_RDONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);

	if (file < 0 || mount(source, path, "none", MS_BIND, NULL) < 0)
		return error_sys(err, -errno, "pin the pod's network namespace at %s", path);
	return 0;
}

int netns_unpin(const char *path, struct error *err)
{
	/* Whether that worked shows below: a mount point cannot be removed. Removing the file also ends the
	 * copies of the mount in other mount namespaces. */
	while (umount2(path, MNT_DETACH | UMOUNT_NOFOLLOW) == 0)
		;
	if (unlink(path) < 0 && errno != ENOENT)
		return error_sys(err, -errno, "unpin the network namespace at %s", path);
	return 0;
}

ino_t namespace_of(pid_t pid, const char *kind)
{
	AUTO_FREE char *path =
		pid ? xasprintf("/proc/%d/ns/%s", pid, kind) : xasprintf("/proc/thread-self/ns/%s", kind);
	struct stat status;

	return stat(path, &status) < 0 ? 0 : status.st_ino;
}

bool namespace_has_process(const char *kind, ino_t inode)
{
	AUTO(drop_names) char **names = NULL;
	struct error ignored;

	if (dir_list("/proc", &names, &ignored) < 0 || !names[0])
		return true;
	for (char **name = names; *name; name++) {
		if (!isdigit((unsigned char)**name))
			continue;

		AUTO_FREE char *path = xasprintf("/proc/%s/ns/%s", *name, kind);
		struct stat status;

		if (stat(path, &status) < 0 ? errno != ENOENT && errno != ESRCH : status.st_ino == inode)
			return true;
	}
	return false;
}
