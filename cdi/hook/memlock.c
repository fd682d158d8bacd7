#include "cdi/hook/memlock.h"

#include <limits.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/resource.h>

#include "base/json.h"
#include "base/text.h"

unsigned long long memlock_asked(const struct nic_settings *settings)
{
	const char *text = settings->rdma.memlock;

	return !text ? 0 : text_equal(text, "unlimited") ? RLIM_INFINITY : strtoull(text, NULL, 10);
}

/* runc sets the limits of the container's config after it has run the hooks. */
static int check_config(const struct container_config *config, unsigned long long bytes, struct error *err)
{
	const json_t *limit;
	size_t i;

	json_array_foreach(json_at(config->json, "process.rlimits"), i, limit) {
		double soft = json_number_value(json_at(limit, "soft"));

		if (text_equal(json_text_at(limit, "type"), "RLIMIT_MEMLOCK") &&
		    soft < (double)MIN(bytes, LLONG_MAX))
			return error_set(
				err, -EPERM,
				"the runtime's own config limits locked memory to %.0f bytes; raise or "
				"remove that in its default_ulimits or base_runtime_spec",
				soft);
	}
	return 0;
}

int memlock_set(pid_t pid, const struct container_config *config, unsigned long long bytes, struct error *err)
{
	const struct rlimit limit = { bytes, bytes };
	int rc = check_config(config, bytes, err);

	if (rc == 0 && prlimit(pid, RLIMIT_MEMLOCK, &limit, NULL) < 0)
		rc = error_sys(err, -errno, "set the container's limit");
	return rc < 0 ? error_wrap(err, rc, "rdma.memlock") : 0;
}
