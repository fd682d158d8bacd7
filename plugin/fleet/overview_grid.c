/* The grid of nodes by rail. Nodes that have no rail in common get grids of their own, so that several kinds
 * of machine do not make one wide grid of gaps. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "plugin/fleet/overview_page.h"

#define COLUMNS_MAX 12 /* A grid with more rails goes on below. */

struct node_grid {
	struct string_set rails;
	const struct overview_row **rows;
	size_t row_count;
};

/* The worst problem of each "node/rail". */
static struct string_set index_problems(const struct overview *overview)
{
	struct string_set worst = { 0 };

	CENSUS_EACH(problem, overview->problems.items, overview->problems.count) {
		if (!problem->node || !problem->rail)
			continue;

		AUTO_FREE char *key = xasprintf("%s/%s", problem->node->name, problem->rail);
		struct string_member *member = string_set_add(&worst, key);

		member->value = member->value ?: problem;
	}
	return worst;
}

static struct string_set rails_of(const struct overview *overview, const struct overview_row *row)
{
	struct string_set rails = { 0 };

	CENSUS_EACH(device, row->node->devices, row->node->device_count) {
		if (overview_shows_device(overview, device))
			string_set_add(&rails, device->rail);
	}
	for (const struct fleet_problem *problem = row->worst;
	     problem && problem < overview->problems.items + overview->problems.count; problem++) {
		if (problem->node == row->node && problem->rail)
			string_set_add(&rails, problem->rail);
	}
	return rails;
}

/* A node with no rails fits any grid. */
static bool fits(const struct node_grid *grid, const struct string_set *rails)
{
	size_t common = 0;

	STRING_SET_FOREACH(rail, rails)
		common += string_set_has(&grid->rails, rail->text);
	return common * 2 >= MIN(string_set_count(rails), string_set_count(&grid->rails));
}

static void add_cell(struct overview_page *page, const struct census_node *node, const char *rail,
		     const struct string_set *worst)
{
	AUTO_FREE char *key = xasprintf("%s/%s", node->name, rail);
	const struct fleet_problem *problem = string_set_value(worst, key);
	const char *mark = !problem ? "" : problem->kind < PROBLEM_FIRST_WARNING ? "!" : "~";
	struct device_counts counts = { 0 };

	CENSUS_EACH(device, node->devices, node->device_count) {
		if (strcmp(device->rail, rail) == 0)
			device_counts_add(&counts, device);
	}
	if (!problem && counts.cordoned)
		mark = "c";
	if (!counts.devices)
		terminal_cell(&page->table, problem_tone(problem), "-%s", mark);
	else if (page->overview->census->unread[CENSUS_CLAIMS])
		terminal_cell(&page->table, problem_tone(problem), "?/%" PRId64 "%s", counts.devices, mark);
	else
		terminal_cell(&page->table, problem || !counts.free ? problem_tone(problem) : TONE_GOOD,
			      "%" PRId64 "/%" PRId64 "%s", counts.free, counts.devices, mark);
}

static void print_columns(struct overview_page *page, const struct node_grid *grid, const char *const *rails,
			  size_t count, const struct string_set *worst)
{
	terminal_cell(&page->table, TONE_STRONG, "NODE");
	terminal_cell(&page->table, TONE_STRONG, "STATE");
	for (size_t i = 0; i < count; i++)
		terminal_cell(&page->table, TONE_STRONG, "%s", rails[i]);
	terminal_end_row(&page->table);
	CENSUS_EACH(each, grid->rows, grid->row_count) {
		const struct overview_row *row = *each;

		terminal_cell(&page->table, TONE_PLAIN, "%s", row->node->name);
		terminal_cell(&page->table, problem_tone(row->worst), "%s",
			      row->worst ? problem_kind_names[row->worst->kind] : "ok");
		for (size_t i = 0; i < count; i++)
			add_cell(page, row->node, rails[i], worst);
		terminal_end_row(&page->table);
	}
	page_end_table(page, 0, NULL);
}

static int by_version(const void *a, const void *b)
{
	return strverscmp(*(const char *const *)a, *(const char *const *)b);
}

static void print_one_grid(struct overview_page *page, const struct node_grid *grid,
			   const struct string_set *worst)
{
	AUTO_FREE const char **rails = xcalloc(string_set_count(&grid->rails) + 1, sizeof(*rails));
	size_t count = 0, first = 0;

	STRING_SET_FOREACH(rail, &grid->rails)
		rails[count++] = rail->text;
	qsort(rails, count, sizeof(*rails), by_version);
	do
		print_columns(page, grid, rails + first, MIN(count - first, COLUMNS_MAX), worst);
	while ((first += COLUMNS_MAX) < count);
}

void page_print_grid(struct overview_page *page)
{
	const struct overview *overview = page->overview;
	AUTO(string_set_clear) struct string_set worst = index_problems(overview);
	AUTO_FREE struct node_grid *grids = NULL;
	size_t grid_count = 0, shown = MIN(overview->row_count, page->row_limit);

	CENSUS_EACH(row, overview->rows, shown) {
		AUTO(string_set_clear) struct string_set rails = rails_of(overview, row);
		size_t i = 0;

		while (i < grid_count && !fits(&grids[i], &rails))
			i++;

		struct node_grid *grid = i < grid_count ? &grids[i] : APPEND(grids, grid_count);
		*APPEND(grid->rows, grid->row_count) = row;
		STRING_SET_FOREACH(rail, &rails)
			string_set_add(&grid->rails, rail->text);
	}
	CENSUS_EACH(grid, grids, grid_count) {
		print_one_grid(page, grid, &worst);
		string_set_clear(&grid->rails);
		free(grid->rows);
	}
	if (shown < overview->row_count)
		terminal_line(TONE_PLAIN, "... and %zu more node%s%s; --all shows them",
			      overview->row_count - shown, plural((int64_t)(overview->row_count - shown)),
			      overview->rows[shown].worst ? "" : " with no problem");
	if (shown)
		terminal_line(TONE_PLAIN, "(free/all devices; ! error, ~ warning, c cordoned, - none)");
}
