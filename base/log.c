#include "base/log.h"

#include <errno.h>
#include <jansson.h>
#include <stdio.h>
#include <time.h>

#include "base/text.h"

static const char *const level_names[] = { "debug", "info", "warn", "error" };
static enum log_level threshold = LOG_LEVEL_INFO;
static bool as_json;
static _Thread_local const struct log_context *current;

int log_setup(const char *level, bool json)
{
	as_json = json;
	for (size_t i = 0; i < ARRAY_SIZE(level_names); i++) {
		if (text_equal(level, level_names[i])) {
			threshold = i;
			return 0;
		}
	}
	return -EINVAL;
}

const struct log_context *log_swap_context(const struct log_context *context)
{
	const struct log_context *outer = current;

	current = context;
	return outer;
}

void log_restore_context(const struct log_context **context)
{
	current = *context;
}

static void format_time(char *buffer, size_t size)
{
	struct timespec now;
	struct tm utc;

	clock_gettime(CLOCK_REALTIME, &now);
	size_t length = strftime(buffer, size, "%FT%T", gmtime_r(&now.tv_sec, &utc));
	snprintf(buffer + length, size - length, ".%03dZ", (int)(now.tv_nsec / 1000000));
}

static json_t *context_fields(void)
{
	const struct log_context context = current ? *current : (struct log_context){ 0 };
	const char *fields[][2] = { { "claim", context.claim },
				    { "pod", context.pod },
				    { "device", context.device } };
	json_t *object = json_object();

	for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
		AUTO_FREE char *value = xstrdup(fields[i][1]);

		if (value)
			json_object_set_new(object, fields[i][0], json_string(text_sanitize(value)));
	}
	return object;
}

void log_write(enum log_level level, const char *format, ...)
{
	if (level < threshold)
		return;

	int saved = errno;
	char time[40];
	va_list args;

	va_start(args, format);
	AUTO_FREE char *message = text_sanitize(xvasprintf(format, args));
	va_end(args);
	format_time(time, sizeof(time));

	json_auto_t *fields = context_fields();
	AUTO_FREE char *line = NULL;

	if (as_json) {
		json_auto_t *entry =
			json_pack("{ss ss ss}", "time", time, "level", level_names[level], "msg", message);

		json_object_update(entry, fields);
		line = json_dumps(entry, JSON_COMPACT);
	} else {
		const char *key;
		json_t *value;

		line = xasprintf("%s %-5s %s", time, level_names[level], message);
		json_object_foreach(fields, key, value)
			text_append(&line, " ", "%s=%s", key, json_string_value(value));
	}
	fprintf(stderr, "%s\n", line);
	errno = saved;
}
