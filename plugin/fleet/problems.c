#include "plugin/fleet/problems.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "plugin/fleet/peers.h"

#define NEARLY_FULL_PERCENT 90

const char *const problem_kind_names[PROBLEM_KINDS] = {
	[PROBLEM_VANISHED] = "vanished",
	[PROBLEM_CLAIM] = "claimFault",
	[PROBLEM_UNHEALTHY] = "unhealthy",
	[PROBLEM_NODE_NOT_READY] = "nodeNotReady",
	[PROBLEM_NO_DAEMON] = "noDaemon",
	[PROBLEM_SHORTFALL] = "shortfall",
	[PROBLEM_POOL_FULL] = "poolFull",
	[PROBLEM_NO_PIECE] = "noPiece",
	[PROBLEM_WITHHELD] = "withheld",
	[PROBLEM_INCOMPLETE] = "incomplete",
	[PROBLEM_FEWER_DEVICES] = "fewerDevices",
	[PROBLEM_SPEED] = "lowerSpeed",
	[PROBLEM_PCIE_WIDTH] = "narrowerPcie",
	[PROBLEM_MTU] = "lowerMtu",
	[PROBLEM_POOL_NEARLY_FULL] = "poolNearlyFull",
	[PROBLEM_MODEL] = "otherModel",
	[PROBLEM_FIRMWARE] = "otherFirmware",
};

struct fleet_problem *problem_add(struct fleet_problems *problems, struct fleet_problem problem,
				  const char *format, ...)
{
	va_list args;

	va_start(args, format);
	AUTO_FREE char *text = xvasprintf(format, args);
	va_end(args);

	struct fleet_problem *added = APPEND(problems->items, problems->count);
	*added = problem;
	added->text = census_text(text);
	return added;
}

void problems_clear(struct fleet_problems *problems)
{
	free(TAKE(problems->items));
	problems->count = 0;
}

/* The VFs of one PF mostly fail together, and are then one problem. */
static bool fails_alike(const struct census_device *a, const struct census_device *b)
{
	return a && a->state == b->state && a->reason == b->reason && a->port == b->port &&
	       a->rail == b->rail;
}

/* Counts the claims of the devices that fail like this one, or with NULL of the whole node. */
static void count_claims(struct fleet_problem *problem, const struct census_device *like)
{
	const struct census_node *node = problem->node;
	const struct census_claim *last = NULL; /* A claim's uses are together. */

	CENSUS_EACH(use, node->uses, node->use_count) {
		if (use->claim == last || (like && !fails_alike(census_device(node, use->device), like)))
			continue;
		last = use->claim;
		problem->claim = problem->claim ?: use->claim;
		problem->claim_count++;
	}
}

static struct fleet_problem about_device(enum problem_kind kind, const struct census_node *node,
					 const struct census_device *device)
{
	return (struct fleet_problem){ kind, node, .rail = device->rail, .port = device->port };
}

static void find_unhealthy(struct fleet_problems *problems, const struct census_node *node)
{
	CENSUS_EACH(device, node->devices, node->device_count) {
		int count = 0;

		if (device->state != CENSUS_UNHEALTHY)
			continue;
		CENSUS_EACH(other, node->devices, node->device_count) {
			if (fails_alike(other, device) && other < device)
				break;
			count += fails_alike(other, device);
		}
		if (count == 0)
			continue;

		AUTO_FREE char *subject = count == 1 ? xasprintf("%s is", device->name)
						     : xasprintf("%d devices of %s are", count, device->port);
		count_claims(problem_add(problems, about_device(PROBLEM_UNHEALTHY, node, device),
					 "%s unhealthy: %s", subject,
					 device->reason ?: "the node gives no reason"),
			     device);
	}
}

/* A group may withhold some devices for good reasons, such as the PFs of its VFs, but hardly all. */
static void find_withheld(struct fleet_problems *problems, const struct census_node *node)
{
	AUTO(string_set_clear) struct string_set settled = { 0 };

	CENSUS_EACH(device, node->devices, node->device_count) {
		if (device->state != CENSUS_WITHHELD)
			string_set_add(&settled, device->rail);
	}
	/* Backwards, since a PF sorts before its VFs, whose reason tells more. */
	for (size_t i = node->device_count; i-- > 0;) {
		const struct census_device *device = &node->devices[i];

		if (string_set_has(&settled, device->rail))
			continue;
		string_set_add(&settled, device->rail);
		problem_add(problems, about_device(PROBLEM_WITHHELD, node, device), "offers no device: %s %s",
			    device->name, device->reason);
	}
}

static void find_hurt_claims(struct fleet_problems *problems, const struct census_node *node)
{
	CENSUS_EACH(use, node->uses, node->use_count) {
		const struct census_device *device = census_device(node, use->device);
		struct fleet_problem problem = { PROBLEM_VANISHED, node, .claim = use->claim,
						 .claim_count = 1 };

		if (!device && census_node_is_whole(node))
			problem_add(problems, problem, "%s is allocated, but no longer published",
				    use->device);
		if (!device || !use->complaint || device->state == CENSUS_UNHEALTHY)
			continue;
		problem.kind = PROBLEM_CLAIM;
		problem.rail = device->rail;
		problem.port = device->port;
		problem_add(problems, problem, "%s: %s", use->device,
			    *use->complaint ? use->complaint : "not ready");
	}
}

/* The kubelet removes the slices of a daemon that has gone, and then only its pod or the claims give it away.
 */
static void find_silence(struct fleet_problems *problems, const struct fleet_census *census,
			 const struct census_node *node)
{
	bool wiped = !node->slices_seen && !census->unread[CENSUS_SLICES] && node->use_count;
	struct fleet_problem problem = { PROBLEM_NO_DAEMON, node, .claim = NULL };

	count_claims(&problem, NULL);
	if (node->not_ready && (node->device_count || wiped)) {
		problem.kind = PROBLEM_NODE_NOT_READY;
		problem_add(problems, problem, "the Node is not ready, so what it says may be out of date");
	} else if (node->daemon == CENSUS_POD_NOT_READY) {
		problem_add(problems, problem, "the daemon's pod %s is not ready%s%s", node->daemon_pod,
			    node->daemon_trouble ? ": " : "", node->daemon_trouble ?: "");
	} else if (wiped && node->daemon == CENSUS_NO_POD) {
		problem_add(problems, problem, "no daemon publishes its devices, though some are allocated");
	} else if (wiped) {
		problem.kind = PROBLEM_VANISHED;
		problem_add(problems, problem, "devices are allocated, but the daemon publishes none");
	}
}

static void find_in_report(struct fleet_problems *problems, const struct fleet_census *census,
			   const struct census_node *node)
{
	const struct fleet_problem incomplete = { PROBLEM_INCOMPLETE, node, .rail = NULL };

	CENSUS_EACH(each, node->shortfalls, node->shortfall_count)
		problem_add(
			problems,
			(struct fleet_problem){ PROBLEM_SHORTFALL, node, .rail = census_text(each->group) },
			"has %d of the %d device%s that it should", each->found, each->expected,
			plural(each->expected));
	if (node->slices_seen < node->slices_due)
		problem_add(problems, incomplete, "has published %" PRId64 " of its %" PRId64 " slices",
			    node->slices_seen, node->slices_due);
	if (node->omitted)
		problem_add(problems, incomplete,
			    "its report has no room for %" PRId64 " more closed device%s", node->omitted,
			    plural(node->omitted));
	CENSUS_EACH(piece, node->pieces, node->piece_count) {
		const struct census_pool *pool = piece->pool;

		if (!piece->subnet && !census->unread[CENSUS_ADDRESSES] && node->slices_seen)
			problem_add(problems, (struct fleet_problem){ PROBLEM_NO_PIECE, node, .pool = pool },
				    "has no piece of pool %s%s", pool->name,
				    pool->pieces_taken >= pool->piece_count ? ", which has none left" : "");
	}
}

/* A pool whose pieces are all taken is only wrong for a node that lacks one. */
static void find_full_pool(struct fleet_problems *problems, const struct census_pool *pool)
{
	bool full = pool->used >= pool->size;

	if (pool->subnet && !pool->piece_count && pool->used * 100 >= pool->size * NEARLY_FULL_PERCENT)
		problem_add(problems,
			    (struct fleet_problem){ full ? PROBLEM_POOL_FULL : PROBLEM_POOL_NEARLY_FULL,
						    .pool = pool },
			    "pool %s is %sfull: %" PRId64 " of %" PRId64 " addresses are taken", pool->name,
			    full ? "" : "nearly ", pool->used, pool->size);
}

int problem_compare(const struct fleet_problem *a, const struct fleet_problem *b)
{
	return (b->claim != NULL) - (a->claim != NULL) ?: (int)a->kind - (int)b->kind;
}

static int worst_first(const void *left, const void *right)
{
	const struct fleet_problem *a = left, *b = right;

	return problem_compare(a, b) ?: strverscmp(a->node ? a->node->name : "", b->node ? b->node->name : "")
		       ?: strverscmp(a->rail ?: "", b->rail ?: "") ?: strcmp(a->text, b->text);
}

struct fleet_problems problems_find(const struct fleet_census *census)
{
	struct fleet_problems problems = { 0 };

	STRING_SET_FOREACH(member, &census->nodes) {
		find_hurt_claims(&problems, member->value);
		find_unhealthy(&problems, member->value);
		find_silence(&problems, census, member->value);
		find_in_report(&problems, census, member->value);
		find_withheld(&problems, member->value);
	}
	STRING_SET_FOREACH(member, &census->pools)
		find_full_pool(&problems, member->value);
	peers_compare(census, &problems);
	if (problems.items)
		qsort(problems.items, problems.count, sizeof(*problems.items), worst_first);
	return problems;
}
