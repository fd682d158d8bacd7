#include "plugin/fleet/fit.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define NODE_STEPS 200000
#define NO_TWIN SIZE_MAX

struct fit_search {
	const struct demand *demand;
	const struct stock_node *node;
	want_set active;
	unsigned ignored; /* obstacles */
	size_t *twins;    /* for each candidate, the last before it that would do just as well */
	unsigned *uses;   /* for each candidate, how often it is picked */
	struct fit fit;
	int64_t steps;
};

struct pick fit_pick(const struct demand *demand, size_t want, const struct candidate *candidate)
{
	want_set bit = WANT_BIT(want);
	struct pick pick = { want, candidate, .obstacles = 0 };

	pick.obstacles |= candidate->dead & bit ? OBSTACLE_DEAD : 0;
	pick.obstacles |= candidate->closed & bit ? OBSTACLE_CLOSED : 0;
	pick.obstacles |= candidate->reserved & bit ? OBSTACLE_RESERVED : 0;
	if (demand->wants[want].admin)
		return pick;
	if (candidate->holders && !candidate->shared) {
		pick.obstacles |= OBSTACLE_TAKEN;
		return pick;
	}
	for (const struct draw *draw = candidate->draws; draw < candidate->draws + candidate->draw_count;
	     draw++) {
		const struct allowance *from = draw->from;

		if ((draw->wants & bit) && from->used + from->drawn + draw->amount > from->total) {
			pick.obstacles |= OBSTACLE_TAKEN;
			pick.short_of = from;
		}
	}
	return pick;
}

/* Returns whether the pod's own draws are within every allowance. */
static bool draw_for(const struct fit_search *search, const struct pick *pick, double sign)
{
	bool within = true;

	for (size_t i = 0; !search->demand->wants[pick->want].admin && i < pick->candidate->draw_count; i++) {
		const struct draw *draw = &pick->candidate->draws[i];

		if (draw->wants & WANT_BIT(pick->want)) {
			draw->from->drawn += sign * draw->amount;
			within = within && draw->from->drawn <= draw->from->total;
		}
	}
	return within;
}

/* Values are interned, so equal ones are one pointer. */
static bool keeps_constraints(const struct fit_search *search, const struct pick *next)
{
	for (size_t c = 0; c < search->demand->constraint_count; c++) {
		const struct constraint *constraint = &search->demand->constraints[c];
		const char *value = next->candidate->values[c];

		if (!(constraint->wants & WANT_BIT(next->want)))
			continue;
		if (!value)
			return false;
		for (size_t i = 0; i < search->fit.pick_count; i++) {
			const struct pick *pick = &search->fit.picks[i];

			if ((constraint->wants & WANT_BIT(pick->want)) &&
			    (pick->candidate->values[c] == value) == constraint->distinct)
				return false;
		}
	}
	return true;
}

/* Admin access keeps a device only from the other requests of its claim. */
static bool is_picked(const struct fit_search *search, size_t want, size_t index)
{
	const struct candidate *candidate = &search->node->candidates[index];
	const struct want *wants = search->demand->wants;

	for (size_t i = 0; search->uses[index] && !candidate->shared && i < search->fit.pick_count; i++) {
		const struct pick *pick = &search->fit.picks[i];

		if (pick->candidate == candidate &&
		    (!wants[want].admin || wants[pick->want].claim == wants[want].claim))
			return true;
	}
	return false;
}

static bool is_open(const struct fit_search *search, size_t want, size_t index)
{
	const struct candidate *candidate = &search->node->candidates[index];

	if (!(candidate->wants & WANT_BIT(want)) || is_picked(search, want, index))
		return false;

	struct pick pick = fit_pick(search->demand, want, candidate);
	return !(pick.obstacles & ~search->ignored) &&
	       ((search->ignored & OBSTACLE_CONSTRAINT) || keeps_constraints(search, &pick));
}

/* Undo it with put_back() either way. */
static bool take(struct fit_search *search, size_t want, size_t index)
{
	struct pick pick = fit_pick(search->demand, want, &search->node->candidates[index]);

	search->uses[index]++;
	*APPEND(search->fit.picks, search->fit.pick_count) = pick;
	return draw_for(search, &pick, 1);
}

static void put_back(struct fit_search *search, size_t pick_count)
{
	while (search->fit.pick_count > pick_count) {
		const struct pick *pick = &search->fit.picks[--search->fit.pick_count];

		search->uses[pick->candidate - search->node->candidates]--;
		draw_for(search, pick, -1);
	}
}

static bool has_enough(const struct fit_search *search, size_t want, size_t first, int64_t needed)
{
	for (size_t i = first; needed > 0 && i < search->node->candidate_count; i++)
		needed -= is_open(search, want, i);
	return needed <= 0;
}

static size_t next_request(const struct demand *demand, size_t want)
{
	size_t next = want;

	while (next < demand->want_count && demand->wants[next].request == demand->wants[want].request)
		next++;
	return next;
}

static bool meet_from(struct fit_search *search, size_t want);

/* Picks in the candidates' order from first on, since another order would give the same set. */
static bool meet_count(struct fit_search *search, size_t want, size_t first, int64_t needed)
{
	size_t before = search->fit.pick_count;

	if (needed <= 0)
		return meet_from(search, next_request(search->demand, want));
	if (--search->steps < 0 || !has_enough(search, want, first, needed))
		return false;
	for (size_t i = first; i < search->node->candidate_count && search->steps >= 0; i++) {
		size_t twin = search->twins[i];

		if ((twin != NO_TWIN && twin >= first && !search->uses[twin] && !search->uses[i]) ||
		    !is_open(search, want, i))
			continue;
		if (take(search, want, i) && meet_count(search, want, i + 1, needed - 1))
			return true;
		put_back(search, before);
	}
	return false;
}

/* "All" is what the scheduler sees. Only if that is nothing do the devices that it cannot see matter. */
static bool meet_all(struct fit_search *search, size_t want)
{
	size_t before = search->fit.pick_count;
	bool met = true;

	for (size_t i = 0; met && i < search->node->candidate_count; i++) {
		const struct candidate *candidate = &search->node->candidates[i];

		if ((candidate->wants & ~candidate->reserved & WANT_BIT(want)) && !candidate->absent)
			met = is_open(search, want, i) && take(search, want, i);
	}
	if (met && search->fit.pick_count == before)
		return meet_count(search, want, 0, 1);
	if (met && meet_from(search, next_request(search->demand, want)))
		return true;
	put_back(search, before);
	return false;
}

static bool is_set_aside(const struct fit_search *search, size_t want)
{
	bool foreign = search->ignored & OBSTACLE_FOREIGN;

	for (size_t i = want; i < next_request(search->demand, want); i++)
		foreign = foreign && search->demand->wants[i].foreign;
	return foreign || !(search->active & WANT_BIT(want));
}

/* want is the first of its request. */
static bool meet_from(struct fit_search *search, size_t want)
{
	const struct demand *demand = search->demand;

	if (want == demand->want_count)
		return true;
	if (is_set_aside(search, want))
		return meet_from(search, next_request(demand, want));
	for (size_t i = want; i < next_request(demand, want); i++) {
		if (demand->wants[i].all ? meet_all(search, i)
					 : meet_count(search, i, 0, demand->wants[i].count))
			return true;
	}
	return false;
}

/* A matching of requests to devices that knows nothing of constraints between them, or of allowances. */
struct matching {
	want_set *open;  /* for each candidate, the requests that may have it, each by its first want */
	want_set *owner; /* for each candidate, the one that has it, or 0 */
	bool *visited;
	size_t count;
};

/* Finds the request one more device, if need be by moving others to another. */
static bool augment(struct matching *matching, want_set request)
{
	for (size_t i = 0; i < matching->count; i++) {
		if ((matching->open[i] & request) && !matching->owner[i]) {
			matching->owner[i] = request;
			return true;
		}
	}
	for (size_t i = 0; i < matching->count; i++) {
		if (!(matching->open[i] & request) || matching->visited[i] || matching->owner[i] == request)
			continue;
		matching->visited[i] = true;
		if (augment(matching, matching->owner[i])) {
			matching->owner[i] = request;
			return true;
		}
	}
	return false;
}

/* How many devices the request must have to itself, at the least; -1 if it cannot be met even alone. */
static int64_t least_need(const struct fit_search *search, size_t request, want_set *open)
{
	int64_t least = -1;

	for (size_t w = request; w < next_request(search->demand, request); w++) {
		const struct want *want = &search->demand->wants[w];
		int64_t need = want->admin ? 0 : want->count, found = 0;

		for (size_t i = 0; i < search->node->candidate_count; i++) {
			if (!is_open(search, w, i))
				continue;
			found++;
			if (search->node->candidates[i].shared)
				need -= need > 0;
			else
				open[i] |= WANT_BIT(request);
		}
		if (found >= want->count && (least < 0 || need < least))
			least = need;
	}
	return least;
}

/* Where there are simply too few devices, the search would try every way of sharing them out. */
static bool may_suffice(const struct fit_search *search)
{
	size_t count = search->node->candidate_count;
	AUTO_FREE want_set *open = xcalloc(count + 1, sizeof(*open));
	AUTO_FREE want_set *owner = xcalloc(count + 1, sizeof(*owner));
	AUTO_FREE bool *visited = xcalloc(count + 1, sizeof(*visited));
	struct matching matching = { open, owner, visited, count };

	for (size_t request = 0; request < search->demand->want_count;
	     request = next_request(search->demand, request)) {
		int64_t need = is_set_aside(search, request) ? 0 : least_need(search, request, open);

		while (need > 0 && augment(&matching, WANT_BIT(request))) {
			memset(visited, 0, count * sizeof(*visited));
			need--;
		}
		if (need)
			return false;
	}
	return true;
}

/* On success, *best gets the picks. */
static bool fits_without(struct fit_search *search, unsigned obstacles, struct fit *best)
{
	search->ignored = obstacles;
	if (!may_suffice(search) || !meet_from(search, 0))
		return false;
	best->obstacles = obstacles;
	best->pick_count = 0;
	for (size_t i = 0; i < search->fit.pick_count; i++)
		*APPEND(best->picks, best->pick_count) = search->fit.picks[i];
	put_back(search, 0);
	return true;
}

static bool are_alike(const struct demand *demand, const struct candidate *a, const struct candidate *b)
{
	bool alike = a->wants == b->wants && a->dead == b->dead && a->closed == b->closed &&
		     a->reserved == b->reserved && !a->holders == !b->holders && !a->shared && !b->shared &&
		     a->absent == b->absent && a->draw_count == b->draw_count;

	for (size_t i = 0; alike && i < a->draw_count; i++)
		alike = a->draws[i].from == b->draws[i].from && a->draws[i].amount == b->draws[i].amount;
	for (size_t i = 0; alike && i < demand->constraint_count; i++)
		alike = a->values[i] == b->values[i];
	return alike;
}

void fit_node(const struct demand *demand, want_set active, const struct stock_node *node, int64_t *effort,
	      struct fit *ret)
{
	AUTO_FREE size_t *twins = xcalloc(node->candidate_count + 1, sizeof(*twins));
	AUTO_FREE unsigned *uses = xcalloc(node->candidate_count + 1, sizeof(*uses));
	int64_t steps = MIN(*effort, NODE_STEPS);
	struct fit_search search = { demand, node, active, .twins = twins, .uses = uses, .steps = steps };

	for (size_t i = 0; i < node->candidate_count; i++) {
		twins[i] = i - 1;
		while (twins[i] != NO_TWIN &&
		       !are_alike(demand, &node->candidates[twins[i]], &node->candidates[i]))
			twins[i]--;
	}
	*ret = (struct fit){ .obstacles = OBSTACLE_TOO_FEW };
	if (!fits_without(&search, 0, ret) && fits_without(&search, OBSTACLE_TOO_FEW - 1, ret)) {
		for (unsigned obstacle = OBSTACLE_FOREIGN; obstacle; obstacle >>= 1) {
			if (ret->obstacles != obstacle)
				fits_without(&search, ret->obstacles & ~obstacle, ret);
		}
	}
	if (search.steps < 0)
		ret->obstacles = OBSTACLE_UNKNOWN;
	*effort -= steps - MAX(search.steps, 0);
	fit_clear(&search.fit);
}

void fit_clear(struct fit *fit)
{
	free(fit->picks);
	*fit = (struct fit){ 0 };
}
