/* Standard output for people. Whatever is printed here is text: it cannot move the cursor, start a line or
 * reverse the direction of writing. Colour is only for a terminal, and NO_COLOR or TERM=dumb turns it off. */
#pragma once

#include <stdbool.h>

#include "base/memory.h"

enum tone { TONE_PLAIN, TONE_STRONG, TONE_GOOD, TONE_WARNING, TONE_ERROR };

/* text_sanitize(), and the marks that change the direction of writing too. Returns its argument. */
char *terminal_clean(char *text);

/* A line break in the format is replaced like any other, so end a line with terminal_line(). */
void terminal_print(enum tone tone, const char *format, ...) PRINTF_LIKE(2, 3);
void terminal_line(enum tone tone, const char *format, ...) PRINTF_LIKE(2, 3);

/* Zero is an empty table. */
struct terminal_table {
	struct terminal_cell *cells;
	size_t count, column;
};

void terminal_cell(struct terminal_table *table, enum tone tone, const char *format, ...) PRINTF_LIKE(3, 4);
void terminal_end_row(struct terminal_table *table);
/* A whole row, from titles with a tab between them. */
void terminal_heading(struct terminal_table *table, const char *titles);
/* Prints the rows with their columns aligned, and empties the table. */
void terminal_flush(struct terminal_table *table);

static inline const char *plural(size_t count)
{
	return count == 1 ? "" : "s";
}
