/* An error that gains context on its way up. It usually ends in a pod's events, where it is all that
 * the user sees, so it names the cause and, where it can, what to do.
 *
 * Functions that can fail return 0 or a negative errno, fill the caller's struct error on failure,
 * and write their outputs (named ret) only on success. The text is always one line of valid UTF-8. */
#pragma once

#include <errno.h>

#include "base/memory.h"

struct error {
	char text[768];
};

void error_format(struct error *err, int code, const char *format, ...) PRINTF_LIKE(3, 4);
void error_prefix(struct error *err, const char *format, ...) PRINTF_LIKE(2, 3);

/* Each of these yields its code. They are macros so that static analysis sees a failure as one. */

/* The message as it is. */
#define error_set(err, code, ...) (error_format((err), 0, __VA_ARGS__), (code))

/* "message: text of the code", for a code that comes from the system, such as -errno. */
#define error_sys(err, code, ...)                                                                            \
	({                                                                                                   \
		int code_ = (code);                                                                          \
		code_ = code_ < 0 ? code_ : -EIO;                                                            \
		error_format((err), code_, __VA_ARGS__);                                                     \
		code_;                                                                                       \
	})

/* "message: what err said before". */
#define error_wrap(err, code, ...) (error_prefix((err), __VA_ARGS__), (code))
