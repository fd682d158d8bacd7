/* One line per event on stderr, as text or JSON. Safe from any thread; no message can break its line. */
#pragma once

#include <stdbool.h>

#include "base/memory.h"

enum log_level { LOG_LEVEL_DEBUG, LOG_LEVEL_INFO, LOG_LEVEL_WARN, LOG_LEVEL_ERROR };

/* Call before any thread starts. Returns -EINVAL unless level is debug, info, warn or error. */
int log_setup(const char *level, bool json);

/* What the calling thread is working on; its lines carry these fields. Each may be NULL. */
struct log_context {
	const char *claim, *pod, *device;
};

/* Borrows context until the next call, and returns the one before it. See LOG_SCOPE. */
const struct log_context *log_swap_context(const struct log_context *context);
void log_restore_context(const struct log_context **context);

/* LOG_SCOPE(.claim = name) holds until the end of the block. */
#define LOG_SCOPE(...)                                                                                       \
	const struct log_context log_scope_ = { __VA_ARGS__ };                                               \
	AUTO(log_restore_context) const struct log_context *log_outer_ = log_swap_context(&log_scope_)

void log_write(enum log_level level, const char *format, ...) PRINTF_LIKE(2, 3);

#define log_debug(...) log_write(LOG_LEVEL_DEBUG, __VA_ARGS__)
#define log_info(...) log_write(LOG_LEVEL_INFO, __VA_ARGS__)
#define log_warn(...) log_write(LOG_LEVEL_WARN, __VA_ARGS__)
#define log_error(...) log_write(LOG_LEVEL_ERROR, __VA_ARGS__)
