#include "plugin/fleet/overview.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

void device_counts_add(struct device_counts *counts, const struct census_device *device)
{
	if (device->state == CENSUS_WITHHELD) {
		counts->withheld++;
		return;
	}
	counts->devices++;
	counts->free += device->state == CENSUS_USABLE && device->holders < device->room;
	counts->held += device->holders > 0;
	counts->unhealthy += device->state == CENSUS_UNHEALTHY;
	counts->cordoned += device->state == CENSUS_CORDONED;
}

const char *overview_state(const struct overview *overview, const struct census_device *device)
{
	static const char *const closed[] = { [CENSUS_CORDONED] = "cordoned",
					      [CENSUS_UNHEALTHY] = "unhealthy",
					      [CENSUS_WITHHELD] = "withheld" };

	if (device->state != CENSUS_USABLE)
		return closed[device->state];
	return device->holders ? "held" : overview->census->unread[CENSUS_CLAIMS] ? "usable" : "free";
}

bool overview_shows_device(const struct overview *overview, const struct census_device *device)
{
	return !overview->filter.rail || (device && text_equal(device->rail, overview->filter.rail));
}

bool overview_shows_use(const struct overview *overview, const struct census_node *node,
			const struct census_use *use)
{
	const struct overview_filter *filter = &overview->filter;

	return (!filter->namespace || text_equal(use->claim->namespace, filter->namespace)) &&
	       (!filter->rail || overview_shows_device(overview, census_device(node, use->device)));
}

static bool passes(const struct overview *overview, const struct census_node *node)
{
	const struct overview_filter *filter = &overview->filter;
	bool named = filter->node_count == 0, used = !filter->namespace;

	for (size_t i = 0; i < filter->node_count && !named; i++)
		named = text_equal(filter->nodes[i], node->name);
	for (size_t i = 0; i < node->use_count && !used; i++)
		used = overview_shows_use(overview, node, &node->uses[i]);
	return named && used && (!filter->by_selector || node->matches_selector);
}

static bool has_rail(const struct census_node *node, const char *rail)
{
	CENSUS_EACH(device, node->devices, node->device_count) {
		if (text_equal(device->rail, rail))
			return true;
	}
	return false;
}

/* A node's own trouble bears on each of its rails, and on any if it shows none. */
static bool shows_problem(const struct overview *overview, const struct fleet_problem *problem)
{
	const struct census_node *node = problem->node;
	const char *rail = overview->filter.rail;

	if (!node)
		return true;
	if (rail &&
	    (problem->rail ? !text_equal(problem->rail, rail) : node->device_count && !has_rail(node, rail)))
		return false;
	return passes(overview, node);
}

static int check_filter(const struct overview *overview, struct error *err)
{
	const struct fleet_census *census = overview->census;
	const struct overview_filter *filter = &overview->filter;
	bool known = !filter->rail || census->unread[CENSUS_SLICES];

	for (size_t i = 0; i < filter->node_count; i++) {
		if (!string_set_has(&census->nodes, filter->nodes[i]))
			return error_set(err, -ENOENT, "there is no node \"%s\"%s", filter->nodes[i],
					 census->unread[CENSUS_NODES] ? " among those that you can see" : "");
	}
	STRING_SET_FOREACH(member, &census->nodes)
		known = known || has_rail(member->value, filter->rail);
	CENSUS_EACH(problem, overview->problems.items, overview->problems.count)
		known = known || text_equal(problem->rail, filter->rail);
	return known ? 0 : error_set(err, -ENOENT, "no node has the group or rail \"%s\"", filter->rail);
}

static void filter_problems(struct overview *overview)
{
	struct fleet_problems *problems = &overview->problems;
	size_t kept = 0;

	CENSUS_EACH(problem, problems->items, problems->count) {
		if (!shows_problem(overview, problem))
			continue;
		overview->errors += problem->kind < PROBLEM_FIRST_WARNING;
		problems->items[kept++] = *problem;
	}
	problems->count = kept;
}

static int worst_row_first(const void *left, const void *right)
{
	const struct overview_row *a = left, *b = right;
	int order = a->worst && b->worst ? problem_compare(a->worst, b->worst) : !a->worst - !b->worst;

	return order ?: (b->problem_count > a->problem_count) - (b->problem_count < a->problem_count)
			  ?: strverscmp(a->node->name, b->node->name);
}

static void make_rows(struct overview *overview)
{
	AUTO(string_set_free_values) struct string_set troubled = { 0 };

	CENSUS_EACH(problem, overview->problems.items, overview->problems.count) {
		if (!problem->node)
			continue;

		struct string_member *member = string_set_add(&troubled, problem->node->name);
		struct overview_row *row = member->value = member->value ?: xcalloc(1, sizeof(*row));

		row->worst = row->worst ?: problem;
		row->problem_count++;
	}
	STRING_SET_FOREACH(member, &overview->census->nodes) {
		const struct census_node *node = member->value;
		const struct overview_row *trouble = string_set_value(&troubled, node->name);
		struct overview_row row = trouble ? *trouble : (struct overview_row){ 0 };

		if (!passes(overview, node) || (overview->filter.problems_only && !row.worst))
			continue;
		row.node = node;
		CENSUS_EACH(device, node->devices, node->device_count) {
			if (overview_shows_device(overview, device))
				device_counts_add(&row.counts, device);
		}
		if (row.worst || row.counts.devices || row.counts.withheld ||
		    (node->use_count && !overview->filter.rail))
			*APPEND(overview->rows, overview->row_count) = row;
		else
			overview->other_nodes++;
	}
	if (overview->rows)
		qsort(overview->rows, overview->row_count, sizeof(*overview->rows), worst_row_first);
}

struct rail_sum {
	struct overview_rail rail;
	const struct census_node *last;
};

static int rails_by_name(const void *a, const void *b)
{
	return strverscmp(((const struct overview_rail *)a)->name, ((const struct overview_rail *)b)->name);
}

static void count_rails(struct overview *overview)
{
	AUTO(string_set_free_values) struct string_set sums = { 0 };

	CENSUS_EACH(row, overview->rows, overview->row_count) {
		CENSUS_EACH(device, row->node->devices, row->node->device_count) {
			if (!overview_shows_device(overview, device))
				continue;

			struct string_member *member = string_set_add(&sums, device->rail);
			struct rail_sum *sum = member->value = member->value ?: xcalloc(1, sizeof(*sum));

			sum->rail.name = device->rail;
			sum->rail.nodes += sum->last != row->node;
			sum->last = row->node;
			device_counts_add(&sum->rail.counts, device);
			device_counts_add(&overview->counts, device);
		}
	}
	STRING_SET_FOREACH(member, &sums)
		*APPEND(overview->rails, overview->rail_count) = ((struct rail_sum *)member->value)->rail;
	if (overview->rails)
		qsort(overview->rails, overview->rail_count, sizeof(*overview->rails), rails_by_name);
}

static double fullness(const struct census_pool *pool)
{
	if (pool->piece_count)
		return (double)pool->pieces_taken / (double)pool->piece_count;
	return pool->size ? (double)pool->used / (double)pool->size : 0;
}

static int fullest_first(const void *left, const void *right)
{
	const struct census_pool *a = *(struct census_pool *const *)left,
				 *b = *(struct census_pool *const *)right;

	return (fullness(b) > fullness(a)) - (fullness(b) < fullness(a)) ?: strverscmp(a->name, b->name);
}

static void list_pools(struct overview *overview)
{
	STRING_SET_FOREACH(member, &overview->census->pools) {
		bool shown = !overview->filter.problems_only;

		for (size_t i = 0; i < overview->problems.count && !shown; i++)
			shown = overview->problems.items[i].pool == member->value;
		if (shown)
			*APPEND(overview->pools, overview->pool_count) = member->value;
	}
	if (overview->pools)
		qsort(overview->pools, overview->pool_count, sizeof(struct census_pool *), fullest_first);
}

int overview_make(const struct fleet_census *census, const struct overview_filter *filter,
		  struct overview *ret, struct error *err)
{
	*ret = (struct overview){ census, *filter, .problems = problems_find(census) };

	int rc = check_filter(ret, err);
	if (rc < 0)
		return rc;
	filter_problems(ret);
	make_rows(ret);
	count_rails(ret);
	list_pools(ret);
	return 0;
}

void overview_clear(struct overview *overview)
{
	problems_clear(&overview->problems);
	free(overview->rows);
	free(overview->rails);
	free(overview->pools);
}
