#include "base/error.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

/* An overlong text loses its middle: the context is at the front and the cause at the end. */
static void store(struct error *err, const char *whole)
{
	size_t length = strlen(whole);
	int half = sizeof(err->text) / 2 - 4;

	if (length < sizeof(err->text))
		memcpy(err->text, whole, length + 1);
	else
		snprintf(err->text, sizeof(err->text), "%.*s ... %s", half, whole, whole + length - half);
	text_sanitize(err->text);
}

void error_format(struct error *err, int code, const char *format, ...)
{
	char buffer[128];
	va_list args;

	va_start(args, format);
	AUTO_FREE char *message = xvasprintf(format, args);
	va_end(args);
	if (code)
		text_append(&message, ": ", "%s", strerror_r(-code, buffer, sizeof(buffer)));
	store(err, message);
}

void error_prefix(struct error *err, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	AUTO_FREE char *message = xvasprintf(format, args);
	va_end(args);
	text_append(&message, ": ", "%s", err->text);
	store(err, message);
}
