#include "plugin/claims/sandbox_news.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/file_watch.h"
#include "base/json.h"
#include "base/text.h"

#define NODE_ROOT "/proc/1/root" /* The daemon's pod has hostPID, so it needs no mount for these. */
#define RESULTS "/var/lib/cni/results"
#define LOGS "/var/log/containers"
#define LOG_STEM_MAX 251 /* where the kubelet cuts a name */
#define RESULT_SIZE_MAX (1 << 20)

void sandbox_clear(struct sandbox *sandbox)
{
	free(TAKE(sandbox->pod_uid));
	free(TAKE(sandbox->path));
	drop_fd(&sandbox->netns);
}

/* An absolute link on the way, as /var/run is, must not lead into the daemon's own container. */
static int open_on_node(const char *path, int flags)
{
	struct open_how how = { .flags = flags | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT };
	AUTO_FD int root = open(NODE_ROOT, O_PATH | O_DIRECTORY | O_CLOEXEC);

	return root < 0 ? -1 : (int)syscall(SYS_openat2, root, path, &how, sizeof(how));
}

static int watch_on_node(int watch, const char *name, struct error *err)
{
	AUTO_FD int folder = open_on_node(name, O_PATH | O_DIRECTORY);

	if (folder < 0)
		return error_sys(err, -errno, "open the node's %s", name);

	AUTO_FREE char *path = xasprintf("/proc/self/fd/%d", folder);

	return file_watch_add(watch, path, err);
}

int sandbox_news_watch(int watch, struct error *err)
{
	int rc = watch_on_node(watch, LOGS, err);

	return rc < 0 ? rc : watch_on_node(watch, RESULTS, err);
}

static json_t *read_result(const char *name)
{
	AUTO_FREE char *path = xasprintf(RESULTS "/%s", name);
	AUTO_FD int fd = open_on_node(path, O_RDONLY | O_NONBLOCK);
	AUTO_FREE char *text = NULL;
	struct error ignored;
	size_t size;

	if (fd < 0 || file_read_fd(fd, path, RESULT_SIZE_MAX, &text, &size, &ignored) < 0)
		return NULL;
	return json_loadb(text, size, 0, NULL);
}

static const char *pod_uid_in(const json_t *result)
{
	const json_t *pair;
	size_t i;

	json_array_foreach(json_at(result, "cniArgs"), i, pair)
		if (text_equal(json_string_value(json_array_get(pair, 0)), "K8S_POD_UID"))
			return json_string_value(json_array_get(pair, 1));
	return NULL;
}

/* Before libcni 1.2, only the plugin's own answer has it. */
static const char *netns_in(const json_t *result)
{
	const char *path = json_text_at(result, "netns");
	const json_t *link;
	size_t i;

	json_array_foreach(json_at(result, "result.interfaces"), i, link)
		if (json_equal(json_at(link, "name"), json_at(result, "ifName")))
			path = path ?: json_text_at(link, "sandbox");
	return path;
}

bool sandbox_news_read(const char *name, struct sandbox *ret)
{
	json_auto_t *result = read_result(name);
	const char *pod_uid = pod_uid_in(result), *netns = netns_in(result);

	/* containerd sets the loopback up beside the pod's network, whose plugins a move would hold up. */
	if (!text_equal(json_text_at(result, "kind"), "cniCacheV1") || !pod_uid || !netns ||
	    text_equal(json_text_at(result, "ifName"), "lo"))
		return false;
	*ret = (struct sandbox){ xstrdup(pod_uid), xstrdup(netns),
				 open_on_node(netns, O_RDONLY | O_NONBLOCK) };
	return ret->netns >= 0;
}

bool sandbox_news_is_start(const char *name, const char *namespace, const char *pod)
{
	AUTO_FREE char *start = xasprintf("%s_%s_", pod, namespace);

	if (strncmp(name, start, MIN(strlen(start), LOG_STEM_MAX)) != 0)
		return false;

	/* One that has gone was of an earlier pod of that name. */
	AUTO_FREE char *path = xasprintf(LOGS "/%s", name);
	AUTO_FD int fd = open_on_node(path, O_PATH | O_NOFOLLOW);

	return fd >= 0;
}
