#include "plugin/fleet/peers.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/text.h"
#include "plugin/fleet/traits.h"

/* So many nodes do not share a fault by chance: one in 50, but at least 3 and at most 10. */
#define COMMON_SHARE 50
#define COMMON_LEAST 3
#define COMMON_MOST 10
/* More nodes than that have still lost a card if they lack at most a quarter of the devices, have no others,
 * and are outnumbered by this factor. */
#define OUTNUMBERED 4
/* How many of the most usual shapes a rare one is tried against. */
#define CANDIDATES_MAX 64

struct shape_part {
	const char *rail, *model;
	int count;
	bool grouped;
};

struct node_shape {
	const char *key, *kind;
	struct shape_part *parts;
	size_t part_count;
	int total;

	const struct census_node **nodes; /* those that have the shape, and then those that have joined it */
	size_t node_count, own_count;
	struct string_set cpus; /* of its own nodes */
	bool dissolved;         /* All its nodes have joined another. */
};

struct comparison {
	struct fleet_problems *problems;
	struct string_set explained; /* "node/rail", or "node/" for a whole node */
	struct node_shape **shapes;
	size_t shape_count;
};

static bool is_rare(size_t count, size_t usual)
{
	return count < MIN(MAX(usual / COMMON_SHARE, COMMON_LEAST), COMMON_MOST) &&
	       (count < usual || count == 1);
}

/* Marks a node's rail, or with NULL the node, as having a problem. Returns whether it had one before. */
static bool mark_explained(struct comparison *comparison, const struct census_node *node, const char *rail)
{
	AUTO_FREE char *key = xasprintf("%s/%s", node->name, rail ?: "");
	bool known = string_set_has(&comparison->explained, key);

	string_set_add(&comparison->explained, key);
	return known;
}

static int by_rail_and_model(const void *left, const void *right)
{
	const struct shape_part *a = left, *b = right;

	return strcmp(a->rail, b->rail) ?: strcmp(a->model ?: "", b->model ?: "");
}

static void add_to_shape(struct node_shape *shape, const struct census_device *device)
{
	shape->total++;
	for (size_t i = shape->part_count; i-- > 0;) {
		if (shape->parts[i].rail == device->rail && shape->parts[i].model == device->model) {
			shape->parts[i].count++;
			return;
		}
	}
	*APPEND(shape->parts, shape->part_count) =
		(struct shape_part){ device->rail, device->model, 1, device->grouped };
}

/* Puts the node with the others of its shape, in a set whose keys spell the shapes out. */
static void sort_in(struct comparison *comparison, struct string_set *keys, const struct census_node *node)
{
	struct node_shape own = { .kind = node->kind };
	AUTO_FREE char *key = xstrdup(node->kind);

	CENSUS_EACH(device, node->devices, node->device_count) {
		if (device->state != CENSUS_WITHHELD)
			add_to_shape(&own, device);
	}
	if (!own.parts)
		return;
	qsort(own.parts, own.part_count, sizeof(*own.parts), by_rail_and_model);
	CENSUS_EACH(part, own.parts, own.part_count)
		text_append(&key, "\n", "%s\t%s\t%d", part->rail, part->model ?: "", part->count);

	struct string_member *member = string_set_add(keys, key);
	struct node_shape *shape = member->value;

	if (shape) {
		free(own.parts);
	} else {
		member->value = shape = xcalloc(1, sizeof(*shape));
		*shape = own;
		shape->key = member->text;
		*APPEND(comparison->shapes, comparison->shape_count) = shape;
	}
	*APPEND(shape->nodes, shape->node_count) = node;
	shape->own_count++;
	string_set_add(&shape->cpus, node->cpus ?: "");
}

static int most_usual_first(const void *left, const void *right)
{
	const struct node_shape *a = *(struct node_shape *const *)left,
				*b = *(struct node_shape *const *)right;

	return (int)b->own_count - (int)a->own_count ?: b->total - a->total ?: strcmp(a->key, b->key);
}

/* How many devices two shapes have in common. */
static int overlap(const struct node_shape *a, const struct node_shape *b)
{
	int common = 0;

	CENSUS_EACH(part, a->parts, a->part_count) {
		const struct shape_part *match =
			bsearch(part, b->parts, b->part_count, sizeof(*part), by_rail_and_model);

		common += match ? MIN(part->count, match->count) : 0;
	}
	return common;
}

/* The shape before this one in the order that a node of it is most like, or NULL. */
static struct node_shape *find_usual(const struct comparison *comparison, size_t index,
				     const struct census_node *node)
{
	const struct node_shape *own = comparison->shapes[index];
	struct node_shape *best = NULL;
	int most = 0;

	for (size_t i = 0; i < MIN(index, CANDIDATES_MAX); i++) {
		struct node_shape *usual = comparison->shapes[i];

		if (usual->dissolved || usual->kind != own->kind ||
		    !string_set_has(&usual->cpus, node->cpus ?: ""))
			continue;

		int common = overlap(own, usual);
		/* One node against one other: only a plain loss shows which of them is right. */
		bool plausible = usual->own_count > 1 || common == own->total;
		bool lost_card = common == own->total && common * 4 >= usual->total * 3 &&
				 own->own_count * OUTNUMBERED <= usual->own_count;

		if (!lost_card && !is_rare(own->own_count, usual->own_count))
			continue;
		if (plausible && common > most && common * 2 >= MAX(own->total, usual->total)) {
			best = usual;
			most = common;
		}
	}
	return best;
}

static int count_in_rail(const struct node_shape *shape, const char *rail)
{
	int count = 0;

	CENSUS_EACH(part, shape->parts, shape->part_count)
		count += part->rail == rail ? part->count : 0;
	return count;
}

/* A device that would fill the gap if the node did not withhold it, or NULL. */
static const struct census_device *find_withheld_like(const struct census_node *node,
						      const struct shape_part *part)
{
	CENSUS_EACH(device, node->devices, node->device_count) {
		if (device->state == CENSUS_WITHHELD && device->rail == part->rail &&
		    device->model == part->model)
			return device;
	}
	return NULL;
}

static void compare_counts(struct comparison *comparison, const struct census_node *node,
			   const struct node_shape *own, const struct node_shape *usual)
{
	CENSUS_EACH(part, usual->parts, usual->part_count) {
		int found = count_in_rail(own, part->rail), expected = count_in_rail(usual, part->rail);

		/* With no group a rail goes by its link's name, which may simply be another on this node. */
		if (found >= expected || (!part->grouped && own->total >= usual->total) ||
		    mark_explained(comparison, node, part->rail))
			continue;

		const struct census_device *withheld = find_withheld_like(node, part);
		AUTO_FREE char *cause =
			withheld ? xasprintf("; %s %s", withheld->name, withheld->reason) : NULL;

		problem_add(comparison->problems,
			    (struct fleet_problem){ PROBLEM_FEWER_DEVICES, node, .rail = part->rail },
			    "has %d device%s, where %zu peer%s %d%s", found, plural(found), usual->own_count,
			    usual->own_count == 1 ? " has" : "s have", expected, cause ?: "");
	}
}

static void join_usual_shapes(struct comparison *comparison, size_t index)
{
	struct node_shape *own = comparison->shapes[index];
	size_t kept = 0;

	for (size_t i = 0; i < own->node_count; i++) {
		const struct census_node *node = own->nodes[i];
		struct node_shape *usual = find_usual(comparison, index, node);

		if (usual) {
			*APPEND(usual->nodes, usual->node_count) = node;
			compare_counts(comparison, node, own, usual);
		} else {
			own->nodes[kept++] = node;
		}
	}
	own->node_count = kept;
	own->dissolved = kept == 0;
}

struct machine_count {
	size_t with_devices, without;
};

static struct machine_count *machines_like(struct string_set *counts, const struct census_node *node)
{
	AUTO_FREE char *key = xasprintf("%s\n%s", node->kind, node->cpus ?: "");
	struct string_member *member = string_set_add(counts, key);

	return member->value = member->value ?: xcalloc(1, sizeof(struct machine_count));
}

/* A node with no device has no shape, so only its labels and CPUs say what it is. */
static void find_empty_nodes(struct comparison *comparison, const struct fleet_census *census)
{
	AUTO(string_set_free_values) struct string_set counts = { 0 };

	STRING_SET_FOREACH(member, &census->nodes) {
		const struct census_node *node = member->value;
		struct machine_count *count = machines_like(&counts, node);

		*(node->device_count ? &count->with_devices : &count->without) += 1;
	}
	STRING_SET_FOREACH(member, &census->nodes) {
		const struct census_node *node = member->value;
		const struct machine_count *count = machines_like(&counts, node);
		bool runs = node->slices_seen || node->daemon == CENSUS_POD_READY;

		if (node->device_count || node->shortfall_count || !count->with_devices ||
		    !is_rare(count->without, count->with_devices) || mark_explained(comparison, node, NULL))
			continue;
		problem_add(comparison->problems,
			    (struct fleet_problem){ PROBLEM_FEWER_DEVICES, node, .rail = NULL },
			    "publishes no device, where %zu peer%s; %s", count->with_devices,
			    count->with_devices == 1 ? " does" : "s do",
			    node->not_ready ? "the Node is not ready"
			    : runs          ? "its daemon finds none"
					    : "it may have no daemon");
	}
}

void peers_compare(const struct fleet_census *census, struct fleet_problems *problems)
{
	AUTO(string_set_free_values) struct string_set keys = { 0 };
	struct comparison comparison = { .problems = problems };

	CENSUS_EACH(problem, problems->items, problems->count) {
		if (problem->node && (!problem->rail || problem->kind == PROBLEM_SHORTFALL ||
				      problem->kind == PROBLEM_WITHHELD))
			mark_explained(&comparison, problem->node, problem->rail);
	}
	STRING_SET_FOREACH(member, &census->nodes) {
		if (census_node_is_whole(member->value))
			sort_in(&comparison, &keys, member->value);
	}
	if (comparison.shapes)
		qsort(comparison.shapes, comparison.shape_count, sizeof(struct node_shape *),
		      most_usual_first);
	CENSUS_EACH(shape, comparison.shapes, comparison.shape_count)
		join_usual_shapes(&comparison, shape - comparison.shapes);
	find_empty_nodes(&comparison, census);

	CENSUS_EACH(each, comparison.shapes, comparison.shape_count) {
		struct node_shape *shape = *each;

		traits_compare(shape->nodes, shape->node_count, problems);
		free(shape->parts);
		free(shape->nodes);
		string_set_clear(&shape->cpus);
	}
	free(comparison.shapes);
	string_set_clear(&comparison.explained);
}
