/* Allocation and scope-bound cleanup.
 *
 * Running out of memory aborts. Every change to a device is recorded before it is made, so a restart
 * is a path that has to work anyway, and no caller needs a second, untested one. */
#pragma once

#include <stdarg.h>
#include <stddef.h>

#define PRINTF_LIKE(format_arg, first_arg) __attribute__((format(printf, format_arg, first_arg)))
#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))

/* Initialise an AUTO variable where it is declared. jansson's json_auto_t works the same way. */
#define AUTO(drop) __attribute__((cleanup(drop)))
#define AUTO_FREE AUTO(drop_memory)
#define AUTO_FD AUTO(drop_fd)

/* Defines drop_NAME() for AUTO, given a function that frees a TYPE and accepts NULL. */
#define DEFINE_DROP(name, type, release)                                                                     \
	static inline __attribute__((unused)) void drop_##name(__typeof__(type) **pointer)                   \
	{                                                                                                    \
		release(*pointer);                                                                           \
	}

/* Move a value out of an AUTO variable. */
#define TAKE(pointer)                                                                                        \
	({                                                                                                   \
		__auto_type taken_ = (pointer);                                                              \
		(pointer) = NULL;                                                                            \
		taken_;                                                                                      \
	})
#define TAKE_FD(fd)                                                                                          \
	({                                                                                                   \
		int taken_ = (fd);                                                                           \
		(fd) = -1;                                                                                   \
		taken_;                                                                                      \
	})

/* Adds a zeroed element to a heap array that only ever grows this way, and returns its address. */
#define APPEND(array, count) ((array) = xgrow((array), (count), sizeof(*(array))), &(array)[(count)++])

void drop_memory(void *pointer_to_pointer);
void drop_fd(int *fd); /* Keeps errno. */

/* Makes jansson abort likewise. Call first in main(). */
void memory_init(void);

__attribute__((returns_nonnull)) void *xcalloc(size_t count, size_t size);
__attribute__((returns_nonnull)) void *xreallocarray(void *memory, size_t count, size_t size);
__attribute__((returns_nonnull)) void *xgrow(void *array, size_t count, size_t size);
char *xstrdup(const char *text); /* NULL stays NULL. */
__attribute__((returns_nonnull)) char *xstrndup(const char *text, size_t length);
__attribute__((returns_nonnull)) char *xasprintf(const char *format, ...) PRINTF_LIKE(1, 2);
__attribute__((returns_nonnull)) char *xvasprintf(const char *format, va_list args) PRINTF_LIKE(1, 0);
