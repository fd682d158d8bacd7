/* What the sections of the overview's text share. */
#pragma once

#include "plugin/fleet/overview.h"
#include "plugin/fleet/terminal.h"

struct overview_page {
	const struct overview *overview;
	size_t row_limit; /* of each table */
	struct terminal_table table;
};

/* Prints the table after an empty line, and says how many of the things it leaves out. */
void page_end_table(struct overview_page *page, size_t count, const char *thing);

enum tone problem_tone(const struct fleet_problem *problem); /* problem may be NULL */

void page_print_grid(struct overview_page *page);
