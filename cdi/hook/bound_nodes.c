#include "cdi/hook/bound_nodes.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/json.h"
#include "base/text.h"

static bool has_user_namespace(const struct container_config *config)
{
	const json_t *namespace;
	size_t i;

	json_array_foreach(json_at(config->json, "linux.namespaces"), i, namespace)
		if (text_equal(json_text_at(namespace, "type"), "user"))
			return true;
	return false;
}

void bound_nodes_hold(const struct container_config *config, struct bound_nodes *ret)
{
	const json_t *devices = has_user_namespace(config) ? json_at(config->json, "linux.devices") : NULL;
	const json_t *device;
	struct stat status;
	size_t i;

	json_array_foreach(devices, i, device) {
		const char *path = json_text_at(device, "path") ?: "";
		int fd = text_starts_with(path, "/dev/infiniband/") ? open(path, O_PATH | O_CLOEXEC) : -1;

		if (fd >= 0 && fstat(fd, &status) == 0 && S_ISCHR(status.st_mode))
			*APPEND(ret->items, ret->count) = (struct bound_node){ fd, status.st_mode & 0777 };
		else
			drop_fd(&fd);
	}
}

int bound_nodes_revive(const struct bound_nodes *nodes, struct error *err)
{
	for (size_t i = 0; i < nodes->count; i++) {
		AUTO_FREE char *path = xasprintf("/proc/self/fd/%d", nodes->items[i].fd);
		struct stat status;

		if (stat(path, &status) < 0 ||
		    (status.st_nlink == 0 && chmod(path, nodes->items[i].mode) < 0))
			return error_sys(err, -errno, "give the container's RDMA node its permissions back");
	}
	return 0;
}

void bound_nodes_clear(struct bound_nodes *nodes)
{
	for (size_t i = 0; i < nodes->count; i++)
		drop_fd(&nodes->items[i].fd);
	free(nodes->items);
}
