/* The overview for people. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/text.h"
#include "plugin/fleet/overview_page.h"
#include "plugin/fleet/traits.h"

#define SCREENFUL 20
#define NAMES_IN_CELL 2

enum tone problem_tone(const struct fleet_problem *problem)
{
	return !problem ? TONE_PLAIN : problem->kind < PROBLEM_FIRST_WARNING ? TONE_ERROR : TONE_WARNING;
}

void page_end_table(struct overview_page *page, size_t count, const char *thing)
{
	putchar('\n');
	terminal_flush(&page->table);
	if (count > page->row_limit)
		terminal_line(TONE_PLAIN, "... and %zu more %s%s; --all shows them", count - page->row_limit,
			      thing, plural((int64_t)(count - page->row_limit)));
}

static void add_text(struct overview_page *page, const char *text)
{
	terminal_cell(&page->table, TONE_PLAIN, "%s", text ?: "-");
}

static void add_figure(struct overview_page *page, int64_t figure, enum census_part source)
{
	if (page->overview->census->unread[source])
		add_text(page, "?");
	else
		terminal_cell(&page->table, TONE_PLAIN, "%" PRId64, figure);
}

static void print_summary(const struct overview *overview)
{
	const struct device_counts *counts = &overview->counts;
	size_t warnings = overview->problems.count - overview->errors;
	bool whole = census_is_whole(overview->census);

	if (overview->problems.count)
		terminal_print(overview->errors ? TONE_ERROR : TONE_WARNING, "%zu error%s, %zu warning%s.",
			       overview->errors, plural((int64_t)overview->errors), warnings,
			       plural((int64_t)warnings));
	else
		terminal_print(whole ? TONE_GOOD : TONE_WARNING, "No problems%s.",
			       whole ? "" : " in what could be read");
	if (overview->census->unread[CENSUS_SLICES] ||
	    (overview->filter.problems_only && !overview->row_count)) {
		putchar('\n');
		return;
	}
	terminal_print(TONE_PLAIN, " %zu node%s with %" PRId64 " device%s: ", overview->row_count,
		       plural((int64_t)overview->row_count), counts->devices, plural(counts->devices));
	if (!overview->census->unread[CENSUS_CLAIMS])
		terminal_print(TONE_PLAIN, "%" PRId64 " free, %" PRId64 " held, ", counts->free,
			       counts->held);
	terminal_print(TONE_PLAIN, "%" PRId64 " unhealthy", counts->unhealthy);
	if (counts->cordoned)
		terminal_print(TONE_PLAIN, ", %" PRId64 " cordoned", counts->cordoned);
	if (overview->other_nodes)
		terminal_print(TONE_PLAIN, ". %zu more node%s none", overview->other_nodes,
			       overview->other_nodes == 1 ? " has" : "s have");
	terminal_line(TONE_PLAIN, ".");
}

/* One problem, on however many nodes. */
struct problem_line {
	const struct fleet_problem *first;
	const char *second_node;
	size_t count, claim_count;
};

static void add_problem_line(struct overview_page *page, const struct problem_line *line)
{
	const struct fleet_problem *problem = line->first;
	const struct census_claim *claim = problem->claim;
	AUTO_FREE char *nodes = xstrdup(problem->node ? problem->node->name : "-");
	AUTO_FREE char *text = xstrdup(problem->text);

	if (line->count == NAMES_IN_CELL)
		text_append(&nodes, ", ", "%s", line->second_node);
	else if (line->count > NAMES_IN_CELL)
		text_append(&nodes, " ", "and %zu more", line->count - 1);
	if (claim)
		text_append(&text, "; ", "held by %s %s/%s", claim->pods ? "pod" : "claim", claim->namespace,
			    claim->pods ? claim->pods[0] : claim->name);
	if (line->claim_count > 1)
		text_append(&text, " ", "and %zu more claim%s", line->claim_count - 1,
			    plural((int64_t)line->claim_count - 1));
	terminal_cell(&page->table, problem_tone(problem), "%s",
		      problem->kind < PROBLEM_FIRST_WARNING ? "error" : "warning");
	add_text(page, nodes);
	add_text(page, problem->rail);
	add_text(page, text);
	terminal_end_row(&page->table);
}

static void print_problems(struct overview_page *page)
{
	const struct fleet_problems *problems = &page->overview->problems;
	AUTO(string_set_free_values) struct string_set lines = { 0 };
	size_t count = 0;

	CENSUS_EACH(problem, problems->items, problems->count) {
		const char *node = problem->node ? problem->node->name : "";
		/* With --all, each node has its own line. */
		AUTO_FREE char *key = xasprintf("%s\n%s\n%s", page->row_limit == SIZE_MAX ? node : "",
						problem->rail ?: "", problem->text);
		struct string_member *member = string_set_add(&lines, key);
		struct problem_line *line = member->value = member->value ?: xcalloc(1, sizeof(*line));

		line->first = line->first ?: problem;
		line->claim_count += problem->claim_count;
		if (++line->count == NAMES_IN_CELL)
			line->second_node = node;
	}
	if (!problems->count)
		return;
	terminal_heading(&page->table, "LEVEL\tNODE\tRAIL\tPROBLEM");
	STRING_SET_FOREACH(member, &lines) {
		if (count++ < page->row_limit)
			add_problem_line(page, member->value);
	}
	page_end_table(page, count, "problem");
}

/* The sums, for a grid that does not fit. */
static void print_rails(struct overview_page *page)
{
	const struct overview *overview = page->overview;

	if (overview->row_count <= SCREENFUL || !overview->rail_count)
		return;
	terminal_heading(&page->table, "RAIL\tNODES\tDEVICES\tFREE\tHELD\tUNHEALTHY");
	CENSUS_EACH(rail, overview->rails, MIN(overview->rail_count, page->row_limit)) {
		add_text(page, rail->name);
		add_figure(page, rail->nodes, CENSUS_SLICES);
		add_figure(page, rail->counts.devices, CENSUS_SLICES);
		add_figure(page, rail->counts.free, CENSUS_CLAIMS);
		add_figure(page, rail->counts.held, CENSUS_CLAIMS);
		add_figure(page, rail->counts.unhealthy, CENSUS_SLICES);
		terminal_end_row(&page->table);
	}
	page_end_table(page, overview->rail_count, "rail");
}

static void add_device_line(struct overview_page *page, const struct census_node *node,
			    const struct census_device *device)
{
	add_text(page, node->name);
	add_text(page, device->name);
	add_text(page, device->rail);
	add_text(page, device->port);
	add_text(page, speed_text(device->speed_mbps));
	add_text(page, device->firmware);

	AUTO_FREE char *state = xstrdup(overview_state(page->overview, device));
	if (device->room > 1 && device->holders)
		text_append(&state, " ", "(%d of %d claims)", device->holders, device->room);
	if (device->reason)
		text_append(&state, ": ", "%s", device->reason);
	terminal_cell(&page->table, device->state == CENSUS_UNHEALTHY ? TONE_ERROR : TONE_PLAIN, "%s", state);
	terminal_end_row(&page->table);
}

/* Only for nodes that are asked for by name. */
static void print_devices(struct overview_page *page)
{
	const struct overview *overview = page->overview;

	if (!overview->filter.node_count || !overview->rail_count)
		return;
	terminal_heading(&page->table, "NODE\tDEVICE\tRAIL\tPORT\tSPEED\tFIRMWARE\tSTATE");
	CENSUS_EACH(row, overview->rows, overview->row_count) {
		CENSUS_EACH(device, row->node->devices, row->node->device_count) {
			if (overview_shows_device(overview, device))
				add_device_line(page, row->node, device);
		}
	}
	page_end_table(page, 0, NULL);
}

/* What one claim has on one node. */
struct claim_line {
	const struct census_node *node;
	const struct census_use *uses;
	size_t use_count, shown;
};

static struct claim_line *claim_lines(const struct overview *overview, size_t *ret_count)
{
	struct claim_line *lines = NULL, *line = NULL;
	size_t count = 0;

	CENSUS_EACH(row, overview->rows, overview->row_count) {
		CENSUS_EACH(use, row->node->uses, row->node->use_count) {
			if (!overview_shows_use(overview, row->node, use))
				continue;
			if (!line || line->node != row->node || line->uses->claim != use->claim) {
				line = APPEND(lines, count);
				*line = (struct claim_line){ row->node, .uses = use };
			}
			line->use_count = use + 1 - line->uses;
			line->shown++;
		}
	}
	*ret_count = count;
	return lines;
}

static void add_claim_line(struct overview_page *page, const struct claim_line *line)
{
	const struct census_claim *claim = line->uses->claim;
	bool all = page->row_limit == SIZE_MAX || page->overview->filter.node_count;
	AUTO_FREE char *devices = NULL;
	size_t named = 0;

	CENSUS_EACH(use, line->uses, line->use_count) {
		if (!overview_shows_use(page->overview, line->node, use) || (named == NAMES_IN_CELL && !all))
			continue;
		text_append(&devices, ", ", "%s%s", use->device, use->admin ? " (admin)" : "");
		named++;
	}
	if (named < line->shown)
		text_append(&devices, " ", "and %zu more", line->shown - named);
	add_text(page, claim->namespace);
	add_text(page, claim->name);
	if (claim->pod_count > 1)
		terminal_cell(&page->table, TONE_PLAIN, "%s and %zu more", claim->pods[0],
			      claim->pod_count - 1);
	else
		add_text(page, claim->pods ? claim->pods[0] : NULL);
	add_text(page, line->node->name);
	add_text(page, devices);
	terminal_end_row(&page->table);
}

struct namespace_sum {
	const char *name;
	int64_t claims, devices, nodes;
	const struct census_node *last;
};

static int most_devices_first(const void *left, const void *right)
{
	const struct namespace_sum *a = left, *b = right;

	return (b->devices > a->devices) - (b->devices < a->devices) ?: strcmp(a->name, b->name);
}

static void print_namespaces(struct overview_page *page, const struct claim_line *lines, size_t line_count)
{
	AUTO_FREE struct namespace_sum *sums = xcalloc(line_count, sizeof(*sums));
	AUTO(string_set_clear) struct string_set known = { 0 };
	size_t count = 0;

	CENSUS_EACH(line, lines, line_count) {
		struct string_member *member = string_set_add(&known, line->uses->claim->namespace);
		struct namespace_sum *sum = member->value = member->value ?: &sums[count++];

		*sum = (struct namespace_sum){ member->text, sum->claims + 1,
					       sum->devices + (int64_t)line->shown,
					       sum->nodes + (sum->last != line->node), line->node };
	}
	qsort(sums, count, sizeof(*sums), most_devices_first);
	terminal_heading(&page->table, "NAMESPACE\tCLAIMS\tDEVICES\tNODES");
	CENSUS_EACH(sum, sums, MIN(count, page->row_limit)) {
		add_text(page, sum->name);
		terminal_cell(&page->table, TONE_PLAIN, "%" PRId64, sum->claims);
		terminal_cell(&page->table, TONE_PLAIN, "%" PRId64, sum->devices);
		terminal_cell(&page->table, TONE_PLAIN, "%" PRId64, sum->nodes);
		terminal_end_row(&page->table);
	}
	page_end_table(page, count, "namespace");
	terminal_line(TONE_PLAIN, "(-n NAMESPACE, a node's name or --all shows the claims)");
}

static void print_claims(struct overview_page *page)
{
	const struct overview_filter *filter = &page->overview->filter;
	size_t count;
	AUTO_FREE struct claim_line *lines = claim_lines(page->overview, &count);

	if (count > page->row_limit && !filter->namespace && !filter->node_count) {
		print_namespaces(page, lines, count);
	} else if (count) {
		terminal_heading(&page->table, "NAMESPACE\tCLAIM\tPOD\tNODE\tDEVICES");
		CENSUS_EACH(line, lines, MIN(count, page->row_limit))
			add_claim_line(page, line);
		page_end_table(page, count, "claim");
	}
}

static void add_share(struct overview_page *page, int64_t used, int64_t size, bool is_limit)
{
	if (page->overview->census->unread[CENSUS_ADDRESSES])
		terminal_cell(&page->table, TONE_PLAIN, "?/%" PRId64, size);
	else
		terminal_cell(&page->table, is_limit && used >= size ? TONE_ERROR : TONE_PLAIN,
			      "%" PRId64 "/%" PRId64 " (%" PRId64 "%%)", used, size,
			      size ? used * 100 / size : 0);
}

static void add_pool_line(struct overview_page *page, const struct census_pool *pool)
{
	int64_t size = pool->size;

	if (pool->piece_count && __builtin_mul_overflow(pool->size, pool->pieces_taken, &size))
		size = INT64_MAX;
	add_text(page, pool->name);
	add_text(page, pool->subnet ?: "?");
	if (pool->subnet && !(pool->piece_count && page->overview->census->unread[CENSUS_ADDRESSES]))
		add_share(page, pool->used, size, !pool->piece_count);
	else
		add_figure(page, pool->used, CENSUS_ADDRESSES);
	if (pool->piece_count) {
		add_share(page, pool->pieces_taken, pool->piece_count, false);
		add_figure(page, pool->pieces_full, CENSUS_ADDRESSES);
	} else {
		add_text(page, NULL);
		add_text(page, NULL);
	}
	terminal_end_row(&page->table);
}

static void print_pools(struct overview_page *page)
{
	const struct overview *overview = page->overview;

	if (!overview->pool_count)
		return;
	terminal_heading(&page->table, "POOL\tSUBNET\tADDRESSES\tPIECES\tFULL PIECES");
	CENSUS_EACH(pool, overview->pools, MIN(overview->pool_count, page->row_limit))
		add_pool_line(page, *pool);
	page_end_table(page, overview->pool_count, "pool");
}

void overview_print(const struct overview *overview, bool all)
{
	struct overview_page page = { overview, .row_limit = all ? SIZE_MAX : SCREENFUL };

	print_summary(overview);
	print_problems(&page);
	page_print_grid(&page);
	print_rails(&page);
	print_devices(&page);
	print_claims(&page);
	print_pools(&page);
}
