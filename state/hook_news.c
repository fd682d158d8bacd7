#include "state/hook_news.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/json.h"

#define NEWS_SIZE_MAX (64 << 10)

static const struct json_member members[] = {
	JSON_MEMBER(struct failed_start, cause, "cause"),
	JSON_MEMBER(struct failed_start, namespace, "namespace"),
	JSON_MEMBER(struct failed_start, pod, "pod"),
	JSON_MEMBER(struct failed_start, pod_uid, "podUid"),
	{ 0 },
};

void failed_start_clear(struct failed_start *failure)
{
	json_struct_clear(members, failure);
}

/* Not by way of a temporary file, which the daemon would take for a marker. */
void hook_news_mark(const char *state_dir, const char *uid, const struct failed_start *failure)
{
	AUTO_FREE char *path = state_path(state_dir, STATE_STATUS_MARKERS, uid);
	AUTO_FD int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | (failure ? O_TRUNC : 0), 0600);

	if (fd < 0 || !failure)
		return;

	json_auto_t *json = json_struct_write(members, failure, json_object());
	AUTO_FREE char *text = json_dumps(json, JSON_COMPACT);
	struct error ignored;

	file_overwrite(path, text ?: "", &ignored);
}

bool hook_news_is_failure(const char *state_dir, const char *uid)
{
	AUTO_FREE char *path = state_path(state_dir, STATE_STATUS_MARKERS, uid);
	struct stat status;

	return lstat(path, &status) == 0 && status.st_size > 0;
}

int hook_news_read(const char *state_dir, const char *uid, struct failed_start *ret, struct error *err)
{
	AUTO_FREE char *path = state_path(state_dir, STATE_STATUS_MARKERS, uid);
	json_auto_t *json = NULL;
	int rc = json_read_file(path, NEWS_SIZE_MAX, 0, &json, err);

	json_struct_read(members, json, ret);
	return rc == -ENOENT || rc == -EBADMSG || rc == -EFBIG || rc == -EISDIR ? 0 : rc;
}

void hook_news_set_failure(const struct record *record, const struct record_device *device, const char *cause)
{
	AUTO_FREE char *path = record_run_path(record, device, RUN_FAILURE);
	struct error ignored;

	if (cause)
		file_replace(path, cause, strlen(cause), 0600, FILE_VOLATILE, &ignored);
	else
		unlink(path);
}

int hook_news_get_failure(const struct record *record, const struct record_device *device, char **ret,
			  struct error *err)
{
	AUTO_FREE char *path = record_run_path(record, device, RUN_FAILURE);
	int rc = file_read(path, NEWS_SIZE_MAX, ret, NULL, err);

	return rc == -ENOENT ? 0 : rc;
}
