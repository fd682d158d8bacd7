#include "plugin/kubelet/unix_socket.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/text.h"

static int new_socket(const char *path, struct sockaddr_un *ret_address, struct error *err)
{
	*ret_address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	if (!text_copy(ret_address->sun_path, sizeof(ret_address->sun_path), path))
		return error_set(err, -ENAMETOOLONG, "socket path %s is longer than %d bytes", path,
				 UNIX_SOCKET_PATH_MAX);

	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	return fd < 0 ? error_sys(err, -errno, "create a socket for %s", path) : fd;
}

int unix_socket_connect(const char *path, struct error *err)
{
	struct sockaddr_un address;
	AUTO_FD int fd = new_socket(path, &address, err);

	if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
		return error_sys(err, -errno, "connect to %s", path);
	return TAKE_FD(fd);
}

bool unix_socket_is_live(const char *path)
{
	struct error ignored;
	AUTO_FD int fd = unix_socket_connect(path, &ignored);

	return fd >= 0 || fd == -EAGAIN; /* The latter: its backlog is full. */
}

int unix_socket_listen(const char *path, struct error *err)
{
	struct sockaddr_un address;
	AUTO_FD int fd = new_socket(path, &address, err);

	if (fd < 0)
		return fd;
	if (unix_socket_is_live(path))
		return error_set(err, -EBUSY, "another daemon listens on %s; stop it first", path);
	if (unlink(path) < 0 && errno != ENOENT)
		return error_sys(err, -errno, "remove the old %s", path);

	/* The file takes its mode from the descriptor, so it is never open to others, whatever the umask. */
	if (fchmod(fd, 0600) < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
	    listen(fd, SOMAXCONN) < 0)
		return error_sys(err, -errno, "listen on %s", path);
	return TAKE_FD(fd);
}
