#include "cdi/selinux.h"

#include <errno.h>
#include <sys/xattr.h>

#include "base/log.h"

/* With no categories, since the pod's are chosen after prepare, and a claim may serve several pods. */
static const char label[] = "system_u:object_r:container_file_t:s0";

void selinux_share(const char *path)
{
	if (lsetxattr(path, "security.selinux", label, sizeof(label), 0) == 0)
		return;

	/* The file system has no labels, or the policy has no such type. */
	bool needless = errno == EOPNOTSUPP || errno == EINVAL;

	log_write(needless ? LOG_LEVEL_DEBUG : LOG_LEVEL_WARN, "cannot label %s for SELinux: %m", path);
}
