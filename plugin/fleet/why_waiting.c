/* A pod that has no node: works out on each node what the scheduler does not tell, and picks the nearest. */
#include "plugin/fleet/why.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"

#define EFFORT 5000000 /* steps of the search, for all nodes */
#define NOT_ALLOCATED " cannot allocate all claims"

/* From the second to STANDING_UNKNOWN, in the order of the obstacles' bits. */
enum standing {
	STANDING_FITS,
	STANDING_DEAD,
	STANDING_TAKEN,
	STANDING_CLOSED,
	STANDING_RESERVED,
	STANDING_CONSTRAINT,
	STANDING_FOREIGN,
	STANDING_TOO_FEW,
	STANDING_UNKNOWN,
	STANDING_SILENT,
	STANDING_COUNT,
};

struct waiting {
	struct inquiry *inquiry;
	struct answer *answer;
	struct demand *demand;
	struct stock stock;
	const char *scheduler; /* its last word, or NULL */
	want_set active;

	/* Of the nodes that the pod may use: */
	size_t usable, publishing;
	struct few standings[STANDING_COUNT];
	const struct stock_node *first, *nearest;
	struct fit fit;     /* of the nearest */
	size_t nearness;    /* how many devices it lacks */
	struct answer dead; /* evidence of the first few nodes with a dead rail */
	const char *doubt;  /* a node whose devices are not all known */

	const struct stock_node *elsewhere; /* the nearest that the pod may not use, if it has the devices */
	unsigned elsewhere_obstacles;
};

static void waiting_clear(struct waiting *waiting)
{
	for (size_t i = 0; i < STANDING_COUNT; i++)
		few_clear(&waiting->standings[i]);
	answer_clear(&waiting->dead);
	fit_clear(&waiting->fit);
	stock_clear(&waiting->stock);
}

/* On how many nodes the scheduler's last try failed for want of devices; SIZE_MAX if it blames them in
 * other words. */
static size_t scheduler_blames(const struct waiting *waiting)
{
	static const char *const words[] = { "resourceclaim", "ResourceClaim",    "DynamicResources",
					     "device class",  "allocate devices", "resource class" };
	const char *message = waiting->scheduler ?: "", *at = strstr(message, NOT_ALLOCATED);

	for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
		if (strstr(message, words[i]))
			return SIZE_MAX;
	}
	while (at && at > message && isdigit((unsigned char)at[-1]))
		at--;
	return at ? strtoul(at, NULL, 10) ?: SIZE_MAX : 0;
}

/* Without a search of our own, only the scheduler can say that the NICs are not the cause. */
static bool by_scheduler(struct waiting *waiting, const char *handicap)
{
	if (waiting->scheduler && strstr(waiting->scheduler, "CEL runtime error")) {
		answer_advise(waiting->answer,
			      "Correct the selector, or test for the attribute before you read it.");
		return answer_give(waiting->answer, VERDICT_SELECTOR_FAILS,
				   "the scheduler cannot evaluate a selector: %s",
				   strstr(waiting->scheduler, "CEL runtime error"));
	}
	if (!waiting->scheduler || scheduler_blames(waiting))
		return answer_give(waiting->answer, VERDICT_CANNOT_TELL, "the pod has no node, and %s",
				   handicap);
	answer_show(waiting->answer, "Whether it would get its NICs is not known: %s.", handicap);
	return answer_give(waiting->answer, VERDICT_OTHER_CAUSE,
			   "the scheduler turns the pod away before it comes to the NICs");
}

static bool has_allocated_nics(const struct inquiry *inquiry)
{
	bool found = false;

	for (size_t i = 0; i < inquiry->claim_count; i++) {
		json_auto_t *results = claim_results(inquiry->claims[i].object);

		found = found || item_with(results, "driver", inquiry->fleet->driver);
	}
	return found;
}

static bool wants_no_nics(struct waiting *waiting)
{
	for (size_t i = 0; i < waiting->demand->want_count; i++) {
		if (!waiting->demand->wants[i].foreign)
			return false;
	}
	if (has_allocated_nics(waiting->inquiry))
		return answer_give(
			waiting->answer, VERDICT_OTHER_CAUSE,
			"the pod's NICs are allocated already, and it waits to be given their node");
	return answer_give(waiting->answer, VERDICT_NO_NIC_CLAIMS, "the pod claims no device of %s",
			   waiting->demand->driver);
}

/* Sets aside the other drivers' requests that cannot be followed. Returns one for NICs, if there is any. */
static const struct want *sort_out_doubts(struct waiting *waiting)
{
	const struct demand *demand = waiting->demand;

	waiting->active = ~(want_set)0;
	for (const struct want *want = demand->wants; want < demand->wants + demand->want_count; want++) {
		if (want->doubt && !want->foreign)
			return want;
		if (want->doubt) {
			waiting->active &= ~WANT_BIT(want->request);
			answer_show(waiting->answer, "This leaves out %s, since %s.", want->title,
				    want->doubt);
		}
	}
	return NULL;
}

static enum standing standing_of(const struct stock_node *node, unsigned obstacles)
{
	if (obstacles == OBSTACLE_TOO_FEW && !node->publishes)
		return STANDING_SILENT;
	if (obstacles == (OBSTACLE_DEAD | OBSTACLE_TAKEN))
		return STANDING_DEAD;
	return obstacles ? (enum standing)(32 - __builtin_clz(obstacles)) : STANDING_FITS;
}

/* Among nodes with the same obstacles, the nearest is the one that lacks the fewest devices. */
static size_t lack_of(const struct stock_node *node, const struct fit *fit)
{
	size_t lack = 0;

	for (size_t i = 0; i < fit->pick_count; i++)
		lack += fit->picks[i].obstacles != 0;
	return fit->obstacles == OBSTACLE_TOO_FEW ? SIZE_MAX - node->candidate_count : lack;
}

/* A taint or a cordon may be an oversight, so such a node comes before one that the pod itself leaves out. */
static void note_excluded(struct waiting *waiting, const struct stock_node *node, unsigned obstacles)
{
	const struct stock_node *known = waiting->elsewhere;
	bool by_node = node->exclusion.by_node;

	if (obstacles >= (by_node ? OBSTACLE_TOO_FEW : 1))
		return;
	if (!known || (by_node && (!known->exclusion.by_node || obstacles < waiting->elsewhere_obstacles))) {
		waiting->elsewhere = node;
		waiting->elsewhere_obstacles = obstacles;
	}
}

static void try_node(struct waiting *waiting, const struct stock_node *node, int64_t *effort)
{
	AUTO(fit_clear) struct fit fit = { 0 };

	fit_node(waiting->demand, waiting->active, node, effort, &fit);
	if (node->exclusion.reason) {
		note_excluded(waiting, node, fit.obstacles);
		return;
	}

	size_t lack = lack_of(node, &fit);

	waiting->first = waiting->first ?: node;
	waiting->usable++;
	waiting->publishing += node->publishes;
	few_add(&waiting->standings[standing_of(node, fit.obstacles)], node->name);
	if (standing_of(node, fit.obstacles) == STANDING_DEAD &&
	    waiting->standings[STANDING_DEAD].count <= FEW)
		why_show_dead(&waiting->dead, node, &fit);
	if (node->slices_due > 0 || node->unreported)
		waiting->doubt = node->name;
	if (!waiting->nearest || fit.obstacles < waiting->fit.obstacles ||
	    (fit.obstacles == waiting->fit.obstacles && lack < waiting->nearness)) {
		struct fit farther = waiting->fit;

		waiting->nearest = node;
		waiting->nearness = lack;
		waiting->fit = fit;
		fit = farther;
	}
}

static void show_nodes(struct waiting *waiting)
{
	static const char *const titles[STANDING_COUNT] = {
		"where the devices are free",
		"with a dead rail",
		"where devices are taken",
		"where devices are closed to new pods",
		"where devices are reserved",
		"where a constraint cannot be met",
		"with too few of another driver's devices",
		"with too few devices that match",
		"with too many combinations to try",
		"where no daemon publishes devices",
	};

	for (size_t i = 0; waiting->usable > 1 && i < STANDING_COUNT; i++) {
		struct few *nodes = &waiting->standings[i];

		if (nodes->count)
			answer_show(waiting->answer, "%zu node%s %s: %s.", nodes->count, plural(nodes->count),
				    titles[i], few_text(nodes));
	}
	FOR_EACH_JSON(line, waiting->usable > 1 ? waiting->dead.evidence : NULL)
		answer_show(waiting->answer, "%s", json_string_value(line));
	if (waiting->elsewhere && !waiting->elsewhere_obstacles &&
	    waiting->answer->verdict != VERDICT_OTHER_CAUSE)
		answer_show(waiting->answer, "The devices are free on %s, which %s.",
			    waiting->elsewhere->name, waiting->elsewhere->exclusion.reason);
	if (!waiting->stock.has_nodes)
		answer_show(waiting->answer,
			    "Which nodes the pod may use is not known, so this counts them all.");
}

static bool no_usable_node(struct waiting *waiting)
{
	const struct stock_node *node = waiting->elsewhere;

	if (waiting->usable &&
	    !(node && node->exclusion.by_node && waiting->fit.obstacles == OBSTACLE_TOO_FEW))
		return false;
	if (node)
		return answer_give(waiting->answer, VERDICT_OTHER_CAUSE, "the pod's NICs are %s %s, which %s",
				   waiting->elsewhere_obstacles ? "on" : "free on", node->name,
				   node->exclusion.reason);
	return waiting->stock.has_nodes &&
	       answer_give(waiting->answer, VERDICT_OTHER_CAUSE,
			   "the pod's nodeSelector, affinity and tolerations leave it no node at all");
}

static bool no_daemon(struct waiting *waiting)
{
	const struct few *silent = &waiting->standings[STANDING_SILENT];

	if (waiting->first && (!silent->count || waiting->fit.obstacles != OBSTACLE_TOO_FEW))
		return false;

	/* The daemon also runs on nodes that have no NICs, so one that is down tells the most. */
	const char *down = why_find_daemon_down(waiting->inquiry, &waiting->stock);
	const char *node = down ?: waiting->first ? waiting->first->name : NULL;

	if (waiting->publishing) {
		if (down && why_daemon_pods(waiting->inquiry, down, NULL) == DAEMON_DOWN)
			answer_advise(waiting->answer, "If %s has the devices, get its daemon running first.",
				      down);
		return false;
	}
	if (node && why_daemon_pods(waiting->inquiry, node, NULL) == DAEMON_RUNS) {
		answer_advise(waiting->answer,
			      "Read the daemon's log. `nicdra list --all` in its pod says why each "
			      "NIC is withheld.");
		return answer_give(waiting->answer, VERDICT_NO_MATCH,
				   "the daemon runs on %s, but publishes no device", node);
	}
	answer_show(waiting->answer,
		    "There is no ResourceSlice of %s for any node that the pod may use. A daemon "
		    "that finds no NIC to offer writes none either.",
		    waiting->demand->driver);
	why_advise_daemon(waiting->inquiry, node ?: "NODE");
	return answer_give(waiting->answer, VERDICT_NO_DAEMON, "no daemon publishes NICs on %s",
			   node ? few_text(&waiting->standings[STANDING_SILENT]) : "any node");
}

/* A card that has vanished leaves no device to match. Only its group's expect.devices tells of it. */
static bool falls_short_on(struct waiting *waiting, const struct stock_node *node)
{
	const struct demand *demand = waiting->demand;

	for (const struct shortfall *gap = node->shortfalls; gap < node->shortfalls + node->shortfall_count;
	     gap++) {
		if (node == waiting->nearest)
			answer_show(waiting->answer, "On %s, group %s has %d of %d devices.", node->name,
				    gap->group, gap->found, gap->expected);
		for (const struct want *want = demand->wants; want < demand->wants + demand->want_count;
		     want++) {
			if (gap->found >= want->count || gap->expected < want->count ||
			    !want_names_group(demand, want, gap->group))
				continue;
			answer_advise(waiting->answer, "Look for the card with lspci and dmesg on the node.");
			return answer_give(waiting->answer, VERDICT_DEAD_RAIL,
					   "%s needs a dead rail: on %s, group %s has %d of %d devices",
					   want->title, node->name, gap->group, gap->found, gap->expected);
		}
	}
	return false;
}

static bool group_falls_short(struct waiting *waiting)
{
	if (falls_short_on(waiting, waiting->nearest))
		return true;
	STRING_SET_FOREACH(member, &waiting->stock.nodes) {
		const struct stock_node *node = member->value;

		if (!node->exclusion.reason && falls_short_on(waiting, node))
			return true;
	}
	return false;
}

/* A slow or miscabled link changes the very attributes that a selector may read. */
static void show_near_miss(struct waiting *waiting)
{
	STRING_SET_FOREACH(member, &waiting->stock.nodes) {
		const struct stock_node *node = member->value;
		const char *fault = stock_fault(node, node->near_miss);

		if (node->exclusion.reason || !fault)
			continue;
		answer_show(waiting->answer,
			    "On %s, %s (%s) matches but for its link's speed, width or switch, and is "
			    "unhealthy: %s.",
			    node->name, node->near_miss, node->near_miss_rail, fault);
		answer_advise(waiting->answer, "If the pod is meant to have %s on %s, repair its link first.",
			      node->near_miss, node->name);
		return;
	}
}

/* A request none of whose alternatives matches any device. */
static bool nothing_matches(struct waiting *waiting)
{
	const struct demand *demand = waiting->demand;

	for (size_t first = 0, end; first < demand->want_count; first = end) {
		bool matches = false;

		for (end = first; end < demand->want_count && demand->wants[end].request == first; end++)
			matches = matches || demand->wants[end].matched;
		if (matches || demand->wants[first].foreign)
			continue;
		for (size_t i = first + 1; i < end; i++)
			answer_show(waiting->answer, "Its alternative \"%s\" matches no device either.",
				    demand->wants[i].name);
		return why_no_match(waiting->inquiry, demand, &demand->wants[first]);
	}
	return false;
}

/* Whether the scheduler comes upon such a device depends on its order, so only its word makes a verdict. */
static bool selector_fails(struct waiting *waiting)
{
	const struct demand *demand = waiting->demand;
	bool confirmed = waiting->scheduler && strstr(waiting->scheduler, "CEL runtime error");

	for (const struct want *want = demand->wants; want < demand->wants + demand->want_count; want++) {
		if (want->failed && confirmed)
			return want->matched ? why_selector_fails(waiting->inquiry, want)
					     : why_no_match(waiting->inquiry, demand, want);
		if (want->failed && want->matched)
			answer_show(waiting->answer, "A selector of %s fails on %s", want->title,
				    want->failure);
	}
	return false;
}

static bool fits_somewhere(struct waiting *waiting)
{
	struct few *nodes = &waiting->standings[STANDING_FITS];
	const struct stock *stock = &waiting->stock;

	if (!stock->has_holders)
		return by_scheduler(waiting,
				    "devices match, but it is not known whether other namespaces hold them");
	if (!stock->has_nodes)
		return by_scheduler(waiting,
				    "devices are free, but perhaps only on nodes that it may not use");
	if (!waiting->scheduler)
		return answer_give(
			waiting->answer, VERDICT_STARTING,
			"the pod's NICs are free on %s, and the scheduler \"%s\" has not tried it yet",
			few_text(nodes), text_at(waiting->inquiry->pod, "spec.schedulerName"));
	if (scheduler_blames(waiting) <= waiting->usable - nodes->count)
		return answer_give(waiting->answer, VERDICT_OTHER_CAUSE,
				   "the pod's NICs are free on %s, and something else keeps it off",
				   few_text(nodes));
	answer_advise(waiting->answer,
		      "If the devices were freed just now, wait: a scheduler can take five minutes "
		      "to try again. Changing an annotation of the pod hurries it.");
	return answer_give(
		waiting->answer, VERDICT_CANNOT_TELL,
		"the pod's NICs seem free on %s, but the scheduler's last try could not allocate its claims",
		few_text(nodes));
}

static bool judge_nodes(struct waiting *waiting)
{
	if (no_usable_node(waiting) || no_daemon(waiting) || selector_fails(waiting))
		return true;
	if (!waiting->fit.obstacles)
		return fits_somewhere(waiting);
	if (waiting->standings[STANDING_UNKNOWN].count)
		return by_scheduler(waiting, "its requests have too many combinations to try");
	if (waiting->fit.obstacles == OBSTACLE_TOO_FEW && waiting->doubt) {
		AUTO_FREE char *handicap = xasprintf(
			"the slices and the report of %s do not list all its devices", waiting->doubt);

		return by_scheduler(waiting, handicap);
	}
	if (waiting->fit.obstacles == OBSTACLE_TOO_FEW)
		show_near_miss(waiting);
	if (waiting->fit.obstacles == OBSTACLE_TOO_FEW &&
	    (group_falls_short(waiting) || nothing_matches(waiting)))
		return true;
	return why_unfit(waiting->inquiry, waiting->demand, waiting->nearest, &waiting->fit);
}

/* 1.30 keeps a claim's selectors in other objects and another language, and its slices have no report. */
static bool judge_named_resources(struct waiting *waiting)
{
	STRING_SET_FOREACH(member, &waiting->stock.nodes) {
		const struct stock_node *node = member->value;

		if (node->exclusion.reason)
			continue;
		waiting->first = waiting->first ?: node;
		waiting->usable++;
		waiting->publishing += node->publishes;
		if (!node->publishes)
			few_add(&waiting->standings[STANDING_SILENT], node->name);
	}
	waiting->fit.obstacles = waiting->publishing ? OBSTACLE_UNKNOWN : OBSTACLE_TOO_FEW;
	if (no_usable_node(waiting) || no_daemon(waiting))
		return true;
	answer_advise(waiting->answer,
		      "`nicdra status` shows which devices are free, and the Nodes' Events which are "
		      "unhealthy.");
	return by_scheduler(waiting,
			    "on Kubernetes 1.30 nicdra cannot work out which devices a claim matches");
}

static bool judge(struct waiting *waiting)
{
	struct inquiry *inquiry = waiting->inquiry;
	const json_t *gate = json_array_get(json_at(inquiry->pod, "spec.schedulingGates"), 0);
	int64_t effort = EFFORT;

	for (size_t i = 0; i < inquiry->claim_count; i++) {
		if (!inquiry->claims[i].object)
			return by_scheduler(waiting, "its claims could not be read");
	}
	if (wants_no_nics(waiting))
		return true;
	if (gate)
		return answer_give(waiting->answer, VERDICT_OTHER_CAUSE,
				   "the scheduling gate \"%s\" holds the pod back", text_at(gate, "name"));
	if (!waiting->demand->classes)
		return by_scheduler(waiting, "the classes of devices could not be read");
	if (waiting->demand->want_count > WANTS_MAX)
		return by_scheduler(waiting, "it has more requests than nicdra can follow");
	stock_read(inquiry, waiting->demand, &waiting->stock);
	if (!waiting->stock.has_slices)
		return by_scheduler(waiting, "the cluster's devices could not be read");
	if (inquiry->fleet->version->kubelet_publishes)
		return judge_named_resources(waiting);
	if (wants_no_nics(waiting)) /* A class that names no driver has now shown whose devices it takes. */
		return true;

	const struct want *doubtful = sort_out_doubts(waiting);
	if (doubtful) {
		AUTO_FREE char *handicap =
			xasprintf("nicdra cannot follow %s: %s", doubtful->title, doubtful->doubt);

		return by_scheduler(waiting, handicap);
	}
	STRING_SET_FOREACH(member, &waiting->stock.nodes)
		try_node(waiting, member->value, &effort);

	bool judged = judge_nodes(waiting);
	show_nodes(waiting);
	return judged || by_scheduler(waiting, "no one cause could be found");
}

bool why_waiting(struct inquiry *inquiry, struct demand *demand)
{
	const json_t *scheduled =
		item_with(json_at(inquiry->pod, "status.conditions"), "type", "PodScheduled");
	AUTO(waiting_clear)
	struct waiting waiting = { inquiry, &inquiry->answer, demand,
				   .scheduler = json_text_at(scheduled, "message") };
	bool judged = judge(&waiting);

	if (waiting.scheduler) {
		/* What follows the first sentence is about preemption. */
		const char *end =
			text_starts_with(waiting.scheduler, "0/") ? strstr(waiting.scheduler, ". ") : NULL;
		const char *rest = end ? end + 1 : strchr(waiting.scheduler, '\0');

		answer_show(waiting.answer, "The scheduler says: %.*s", (int)(rest - waiting.scheduler),
			    waiting.scheduler);
	}
	return judged;
}
