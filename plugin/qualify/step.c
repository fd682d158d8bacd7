#include "plugin/qualify/step.h"

#include <fcntl.h>

int step_open_node(const struct device_node *node, enum step_verdict *ret, struct error *words)
{
	int fd = open(node->host_path, O_RDWR | O_CLOEXEC);

	if (fd >= 0)
		return fd;
	*ret = errno == EPERM || errno == EACCES ? STEP_NOT_TRIED : STEP_FAILED;
	if (*ret == STEP_FAILED)
		return error_sys(words, -errno, "open %s", node->host_path);
	return error_set(
		words, -EPERM,
		"this process may not open %s; run qualify on the host, or in a privileged container",
		node->host_path);
}

bool step_is_refusal(int rc)
{
	return rc == -EOPNOTSUPP || rc == -EPROTONOSUPPORT || rc == -EINVAL || rc == -ERANGE ||
	       rc == -EPERM || rc == -EACCES;
}
