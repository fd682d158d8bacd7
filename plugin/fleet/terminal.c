#include "plugin/fleet/terminal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/text.h"

#define COLUMN_GAP 2

struct terminal_cell {
	char *text;
	enum tone tone;
	size_t column;
};

char *terminal_clean(char *text)
{
	/* U+202A to U+202E, and U+2066 to U+2069. */
	for (char *at = text_sanitize(text); (at = strchr(at, '\xe2')); at += 3) {
		unsigned point = (at[1] & 0x3fU) << 6 | (at[2] & 0x3fU);

		if ((point >= 0x2a && point <= 0x2e) || (point >= 0x66 && point <= 0x69))
			memset(at, '?', 3);
	}
	return text;
}

static bool has_colour(void)
{
	const char *refusal = getenv("NO_COLOR");

	return !(refusal && *refusal) && !text_equal(getenv("TERM"), "dumb") && isatty(STDOUT_FILENO);
}

static void put(enum tone tone, const char *text)
{
	static const char *const codes[] = {
		[TONE_STRONG] = "1", [TONE_GOOD] = "32", [TONE_WARNING] = "33", [TONE_ERROR] = "1;31"
	};

	if (tone != TONE_PLAIN && has_colour())
		printf("\033[%sm%s\033[0m", codes[tone], text);
	else
		fputs(text, stdout);
}

/* The arguments of the calling function after format, as clean text on the heap. */
#define FORMATTED(format)                                                                                    \
	({                                                                                                   \
		va_list args_;                                                                               \
		va_start(args_, format);                                                                     \
		char *text_ = terminal_clean(xvasprintf((format), args_));                                   \
		va_end(args_);                                                                               \
		text_;                                                                                       \
	})

void terminal_print(enum tone tone, const char *format, ...)
{
	AUTO_FREE char *text = FORMATTED(format);

	put(tone, text);
}

void terminal_line(enum tone tone, const char *format, ...)
{
	AUTO_FREE char *text = FORMATTED(format);

	put(tone, text);
	putchar('\n');
}

void terminal_cell(struct terminal_table *table, enum tone tone, const char *format, ...)
{
	char *text = FORMATTED(format);

	*APPEND(table->cells, table->count) = (struct terminal_cell){ text, tone, table->column++ };
}

void terminal_end_row(struct terminal_table *table)
{
	table->column = 0;
}

void terminal_heading(struct terminal_table *table, const char *titles)
{
	AUTO_FREE char *copy = xstrdup(titles);

	for (char *rest = copy; rest;)
		terminal_cell(table, TONE_STRONG, "%s", strsep(&rest, "\t"));
	terminal_end_row(table);
}

static size_t character_count(const char *text)
{
	size_t count = 0;

	for (; *text; text++)
		count += (*text & 0xc0) != 0x80;
	return count;
}

void terminal_flush(struct terminal_table *table)
{
	AUTO_FREE size_t *widths = xcalloc(table->count + 1, sizeof(*widths));
	struct terminal_cell *end = table->cells + table->count;

	for (const struct terminal_cell *cell = table->cells; cell < end; cell++)
		widths[cell->column] = MAX(widths[cell->column], character_count(cell->text));
	for (struct terminal_cell *cell = table->cells; cell < end; cell++) {
		put(cell->tone, cell->text);
		if (cell + 1 == end || cell[1].column == 0)
			putchar('\n');
		else
			printf("%*s", (int)(widths[cell->column] - character_count(cell->text)) + COLUMN_GAP,
			       "");
		free(cell->text);
	}
	free(table->cells);
	*table = (struct terminal_table){ 0 };
}
