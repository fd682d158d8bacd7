#include "base/memory.h"

#include <errno.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void *checked(void *memory)
{
	if (!memory) {
		fputs("nicdra: out of memory\n", stderr);
		abort();
	}
	return memory;
}

static void *checked_malloc(size_t size)
{
	return checked(malloc(size ?: 1));
}

void memory_init(void)
{
	json_set_alloc_funcs(checked_malloc, free);
	json_object_seed(0); /* Seeding on first use would race between threads. */
}

void drop_memory(void *pointer_to_pointer)
{
	free(*(void **)pointer_to_pointer);
}

void drop_fd(int *fd)
{
	int saved = errno;

	if (*fd >= 0)
		close(*fd);
	*fd = -1;
	errno = saved;
}

void *xcalloc(size_t count, size_t size)
{
	return checked(calloc(count ?: 1, size ?: 1));
}

void *xreallocarray(void *memory, size_t count, size_t size)
{
	return checked(reallocarray(memory, count ?: 1, size ?: 1));
}

void *xgrow(void *array, size_t count, size_t size)
{
	/* The capacity is implied: the next power of two. */
	if (!array || (count & (count - 1)) == 0)
		array = xreallocarray(array, count ? count * 2 : 1, size);
	memset((char *)array + count * size, 0, size);
	return array;
}

char *xstrdup(const char *text)
{
	return text ? checked(strdup(text)) : NULL;
}

char *xstrndup(const char *text, size_t length)
{
	return checked(strndup(text, length));
}

char *xvasprintf(const char *format, va_list args)
{
	char *text;

	return checked(vasprintf(&text, format, args) < 0 ? NULL : text);
}

char *xasprintf(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	char *text = xvasprintf(format, args);
	va_end(args);
	return text;
}
