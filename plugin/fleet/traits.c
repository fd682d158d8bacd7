#include "plugin/fleet/traits.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

/* Up to so many ports differ by a fault if more agree. More only do if twice as many agree. */
#define FEW_PORTS 2

/* A port's value of one trait. A figure is only wrong if it is lower, and a text if it is another. */
struct trait_vote {
	const struct census_node *node;
	const struct census_device *device;
	const char *model; /* NULL if the trait is compared across models */
	const char *text;
	int figure;
};

const char *speed_text(int mbps)
{
	char text[32];

	snprintf(text, sizeof(text), mbps < 1000 ? "%g Mb/s" : "%g Gb/s", mbps < 1000 ? mbps : mbps / 1000.0);
	return mbps ? census_text(text) : NULL;
}

static const char *figure_text(const char *prefix, int figure)
{
	char text[32];

	snprintf(text, sizeof(text), "%s%d", prefix, figure);
	return figure ? census_text(text) : NULL;
}

static const struct trait {
	enum problem_kind kind;
	const char *phrase;
} traits[] = {
	{ PROBLEM_SPEED, "runs at" },         { PROBLEM_PCIE_WIDTH, "has PCIe" },
	{ PROBLEM_MTU, "allows an MTU of" },  { PROBLEM_MODEL, "is a model" },
	{ PROBLEM_FIRMWARE, "has firmware" },
};

/* Its text is NULL if the device does not say. */
static struct trait_vote vote_of(enum problem_kind kind, const struct census_node *node,
				 const struct census_device *device)
{
	switch (kind) {
	case PROBLEM_SPEED:
		return (struct trait_vote){ node, device, NULL, speed_text(device->speed_mbps),
					    device->speed_mbps };
	case PROBLEM_PCIE_WIDTH:
		return (struct trait_vote){ node, device, device->model, figure_text("x", device->pcie_width),
					    device->pcie_width };
	case PROBLEM_MTU:
		return (struct trait_vote){ node, device, device->model, figure_text("", device->max_mtu),
					    device->max_mtu };
	case PROBLEM_MODEL:
		return (struct trait_vote){ node, device, NULL, device->model, 0 };
	default:
		return (struct trait_vote){ node, device, device->model, device->firmware, 0 };
	}
}

static int compare_texts(const char *a, const char *b)
{
	return a == b ? 0 : strcmp(a ?: "", b ?: "");
}

static int by_rail(const struct trait_vote *a, const struct trait_vote *b)
{
	return compare_texts(a->device->rail, b->device->rail) ?: compare_texts(a->model, b->model);
}

static int by_port(const struct trait_vote *a, const struct trait_vote *b)
{
	return by_rail(a, b) ?: compare_texts(a->device->port, b->device->port);
}

static int in_port_order(const void *a, const void *b)
{
	return by_port(a, b);
}

/* How many votes from the first are equal to it. */
static size_t run_length(const struct trait_vote *votes, const struct trait_vote *end,
			 int (*compare)(const struct trait_vote *a, const struct trait_vote *b))
{
	const struct trait_vote *at = votes;

	while (at < end && compare(votes, at) == 0)
		at++;
	return at - votes;
}

struct trait_tally {
	struct string_set counts; /* a size_t for each text */
	const struct trait_vote *usual;
};

static size_t count_of(const struct trait_tally *tally, const struct trait_vote *vote)
{
	const size_t *count = string_set_value(&tally->counts, vote->text);

	return count ? *count : 0;
}

static void tally_clear(struct trait_tally *tally)
{
	string_set_free_values(&tally->counts);
}

static struct trait_tally tally_of(const struct trait_vote *votes, size_t count)
{
	struct trait_tally tally = { .usual = votes };

	CENSUS_EACH(vote, votes, count) {
		struct string_member *member = string_set_add(&tally.counts, vote->text);
		size_t *sum = member->value = member->value ?: xcalloc(1, sizeof(*sum));
		size_t own = ++*sum, most = count_of(&tally, tally.usual);

		if (own > most || (own == most && vote->figure > tally.usual->figure))
			tally.usual = vote;
	}
	return tally;
}

static void judge(const struct trait *trait, const struct trait_vote *vote, const struct trait_tally *tally,
		  struct fleet_problems *problems)
{
	const struct trait_vote *usual = tally->usual;
	const struct census_device *device = vote->device;
	size_t own = count_of(tally, vote), most = count_of(tally, usual);
	bool worse = vote->figure ? vote->figure < usual->figure : vote->text != usual->text;
	/* Of one against one, the lower figure is the odd one, but neither version is. */
	bool odd = most >= 2 * own || (own <= FEW_PORTS && own < most) || (own == 1 && vote->figure);

	/* An unhealthy device has its reason, which may be this very figure. */
	if (worse && odd && device->state != CENSUS_UNHEALTHY)
		problem_add(problems,
			    (struct fleet_problem){ trait->kind, vote->node, .rail = device->rail,
						    .port = device->port },
			    "%s %s %s, where %zu peer%s %s", device->port, trait->phrase, vote->text, most,
			    most == 1 ? " has" : "s have", usual->text);
}

/* A rail's ports may differ by design, so a port is held to those of its name. One whose name no peer has is
 * held to the whole rail, if that is of one mind. */
static void judge_rail(const struct trait *trait, const struct trait_vote *votes, size_t count,
		       struct fleet_problems *problems)
{
	AUTO(tally_clear) struct trait_tally rail = tally_of(votes, count);
	bool agreed = count_of(&rail, rail.usual) == count - 1 && count > FEW_PORTS;

	for (const struct trait_vote *first = votes; first < votes + count;) {
		size_t length = run_length(first, votes + count, by_port);
		AUTO(tally_clear) struct trait_tally port = tally_of(first, length);

		CENSUS_EACH(vote, first, length)
			judge(trait, vote, length == 1 && agreed ? &rail : &port, problems);
		first += length;
	}
}

/* One for each port, however many VFs it has. */
static void add_votes(enum problem_kind kind, const struct census_node *node, struct trait_vote **votes,
		      size_t *count)
{
	size_t first = *count;

	CENSUS_EACH(device, node->devices, node->device_count) {
		bool voted = device->state == CENSUS_WITHHELD;

		for (size_t i = *count; i > first && !voted; i--)
			voted = (*votes)[i - 1].device->port == device->port &&
				(*votes)[i - 1].device->rail == device->rail;

		struct trait_vote vote = voted ? (struct trait_vote){ 0 } : vote_of(kind, node, device);
		if (vote.text)
			*APPEND(*votes, *count) = vote;
	}
}

void traits_compare(const struct census_node *const *peers, size_t count, struct fleet_problems *problems)
{
	for (const struct trait *trait = traits; count > 1 && trait < traits + ARRAY_SIZE(traits); trait++) {
		AUTO_FREE struct trait_vote *votes = NULL;
		size_t vote_count = 0;

		for (size_t i = 0; i < count; i++)
			add_votes(trait->kind, peers[i], &votes, &vote_count);
		if (!votes)
			continue;
		qsort(votes, vote_count, sizeof(*votes), in_port_order);
		for (size_t i = 0, length; i < vote_count; i += length) {
			length = run_length(votes + i, votes + vote_count, by_rail);
			judge_rail(trait, votes + i, length, problems);
		}
	}
}
