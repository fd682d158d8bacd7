/* Small checks and conversions on strings. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/memory.h"

/* Either may be NULL, which equals only NULL. */
bool text_equal(const char *a, const char *b);
bool text_starts_with(const char *text, const char *prefix);
bool text_ends_with(const char *text, const char *suffix);
bool text_is_blank(const char *text); /* NULL, or nothing but white space */

/* Where text stands in a table of an enum's names; 0 if it is none of them. */
int text_position(const char *text, const char *const *names, size_t count);

/* Copies, always terminating. Returns false if the text did not fit. */
bool text_copy(char *buffer, size_t size, const char *text);

/* Appends to a heap string, which may be NULL. The separator goes in unless it was. */
void text_append(char **text, const char *separator, const char *format, ...) PRINTF_LIKE(3, 4);

/* Cuts white space from both ends, in place. Returns its argument. */
char *text_trim(char *text);

/* To lower case, in place. Returns its argument, which may be NULL. */
char *text_lower(char *text);

/* To upper case with '_' for each character in separators, in place. Returns its argument. */
char *text_as_variable(char *text, const char *separators);

/* Replaces control characters and invalid UTF-8 with '?', in place. Returns its argument. */
char *text_sanitize(char *text);

/* The whole text as an integer in [min, max]. Returns 0, -EINVAL or -ERANGE. */
int text_to_int(const char *text, int base, long long min, long long max, long long *ret);

/* Kubernetes' two kinds of name. Neither can hold '/' or be "..", so both are safe in paths and URLs. */
bool text_is_dns_label(const char *text);
bool text_is_dns_subdomain(const char *text);

/* A name that the kernel accepts for a link, and does not treat as a pattern. */
bool text_is_ifname(const char *text);

/* FNV-1a. It ends up in device names and lock offsets, so it must never change. */
uint64_t text_hash(const char *text);
