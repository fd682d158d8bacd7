/* Puts into words what keeps a pod from the node that comes nearest to taking it. */
#include "plugin/fleet/why.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/text.h"

#define DEVICES_SHOWN 8

struct unfit {
	struct answer *answer;
	const struct demand *demand;
	const struct stock_node *node;
	const struct fit *fit;
};

struct want_tally {
	int64_t matching, usable;
};

static struct want_tally tally_of(const struct unfit *unfit, size_t want)
{
	struct want_tally tally = { 0 };

	for (size_t i = 0; i < unfit->node->candidate_count; i++) {
		const struct candidate *candidate = &unfit->node->candidates[i];

		if (candidate->wants & WANT_BIT(want)) {
			tally.matching++;
			tally.usable += !fit_pick(unfit->demand, want, candidate).obstacles;
		}
	}
	return tally;
}

/* What follows the device's name, for those obstacles. */
static char *state_of(const struct pick *pick, unsigned obstacles)
{
	const struct candidate *candidate = pick->candidate;
	char *text = NULL;

	obstacles &= pick->obstacles;
	if (obstacles & OBSTACLE_RESERVED)
		text_append(&text, "; ", "is reserved");
	if (obstacles & OBSTACLE_DEAD)
		text_append(&text, "; ", "is unhealthy: %s", candidate->fault);
	if (obstacles & OBSTACLE_CLOSED)
		text_append(&text, "; ", "is closed: %s", candidate->closure);
	if ((obstacles & OBSTACLE_TAKEN) && pick->short_of)
		text_append(&text, "; ", "needs more than is left of the %s", pick->short_of->name);
	if ((obstacles & OBSTACLE_TAKEN) && candidate->holders)
		text_append(&text, "; ", "is held by %s", candidate->holders);
	return text ?: xstrdup("is free");
}

static void show_want(const struct unfit *unfit, size_t index)
{
	const struct want *want = &unfit->demand->wants[index];
	struct want_tally tally = tally_of(unfit, index);
	AUTO_FREE char *needed = want->all ? xstrdup("all that match") : xasprintf("%" PRId64, want->count);
	size_t hindered = 0;

	answer_show(unfit->answer, "On %s, %s needs %s; matching devices: %" PRId64 ", usable: %" PRId64 ".",
		    unfit->node->name, want->title, needed, tally.matching, tally.usable);
	for (size_t i = 0; i < unfit->node->candidate_count; i++) {
		const struct candidate *candidate = &unfit->node->candidates[i];
		struct pick pick = fit_pick(unfit->demand, index, candidate);

		if (!(candidate->wants & WANT_BIT(index)) || !pick.obstacles || hindered++ >= DEVICES_SHOWN)
			continue;

		AUTO_FREE char *title = device_title(candidate->name, candidate->rail);
		AUTO_FREE char *state = state_of(&pick, ~0U);
		answer_show(unfit->answer, "%s %s.", title, state);
	}
	if (hindered > DEVICES_SHOWN)
		answer_show(unfit->answer, "%zu more cannot be used by %s either.", hindered - DEVICES_SHOWN,
			    want->title);
}

static const char *constraint_kind(const struct constraint *constraint)
{
	return constraint->distinct ? "distinctAttribute" : "matchAttribute";
}

static void show_values(const struct unfit *unfit, size_t constraint, size_t want)
{
	AUTO(string_set_free_values) struct string_set counts = { 0 };
	AUTO(few_clear) struct few values = { 0 };

	for (size_t i = 0; i < unfit->node->candidate_count; i++) {
		const struct candidate *candidate = &unfit->node->candidates[i];

		if (!(candidate->wants & WANT_BIT(want)) ||
		    fit_pick(unfit->demand, want, candidate).obstacles)
			continue;

		struct string_member *count =
			string_set_add(&counts, candidate->values[constraint] ?: "no value");
		count->value = count->value ?: xcalloc(1, sizeof(size_t));
		++*(size_t *)count->value;
	}
	STRING_SET_FOREACH(count, &counts) {
		AUTO_FREE char *text = xasprintf("%zu with %s", *(size_t *)count->value, count->text);

		few_add(&values, text);
	}
	if (values.count)
		answer_show(unfit->answer, "By %s %s, the usable devices for %s are: %s.",
			    constraint_kind(&unfit->demand->constraints[constraint]),
			    unfit->demand->constraints[constraint].attribute,
			    unfit->demand->wants[want].title, few_text(&values));
}

/* The search sets the constraints aside all together, so it cannot say which of several is to blame. */
static bool constraint_unmet(const struct unfit *unfit)
{
	const struct demand *demand = unfit->demand;
	AUTO(string_set_clear) struct string_set seen = { 0 };
	AUTO(few_clear) struct few titles = { 0 };

	for (size_t c = 0; c < demand->constraint_count; c++) {
		const struct constraint *constraint = &demand->constraints[c];
		AUTO_FREE char *title = xasprintf("%s %s of claim \"%s\"", constraint_kind(constraint),
						  constraint->attribute, constraint->claim_title);

		if (!string_set_has(&seen, title))
			few_add(&titles, string_set_add(&seen, title)->text);
		for (size_t i = 0; i < demand->want_count; i++) {
			if (constraint->wants & WANT_BIT(i))
				show_values(unfit, c, i);
		}
	}
	answer_advise(unfit->answer,
		      "Drop the constraint, ask for fewer devices, or use an attribute that they "
		      "all have. A claim cannot be edited, so make a new one.");
	return answer_give(unfit->answer, VERDICT_CONSTRAINT_UNMET,
			   "%s has enough devices, but no choice of them meets %s%s", unfit->node->name,
			   titles.count > 1 ? "all of: " : "", few_text(&titles));
}

static bool too_few(const struct unfit *unfit)
{
	const struct demand *demand = unfit->demand;
	const struct want *lacking = NULL;
	int64_t found = 0;

	for (size_t i = 0; i < demand->want_count; i++) {
		const struct want *want = &demand->wants[i];
		struct want_tally tally = tally_of(unfit, i);
		bool stands_alone =
			want->request == i && (i + 1 == demand->want_count || want[1].request != i);

		if (want->foreign)
			continue;
		show_want(unfit, i);
		if (!lacking && stands_alone && tally.matching < want->count) {
			lacking = want;
			found = tally.matching;
		}
	}
	for (size_t i = 0; !lacking && i < unfit->node->candidate_count; i++) {
		const struct candidate *candidate = &unfit->node->candidates[i];

		if (candidate->draw_count) {
			answer_show(unfit->answer, "The requests also share limits such as the %s.",
				    candidate->draws->from->name);
			break;
		}
	}
	answer_advise(unfit->answer,
		      "A pod's devices all come from one node. Ask for fewer, widen the selectors, "
		      "or give the nodes more, as with pf.numVfs.");
	if (lacking)
		return answer_give(unfit->answer, VERDICT_TOO_FEW,
				   "no one node has enough devices: %s needs %" PRId64
				   ", and %s has %" PRId64,
				   lacking->title, lacking->count, unfit->node->name, found);
	return answer_give(unfit->answer, VERDICT_TOO_FEW,
			   "no one node has enough devices for all of the pod's requests together");
}

static bool foreign_lacking(const struct unfit *unfit)
{
	AUTO(few_clear) struct few titles = { 0 };

	for (size_t i = 0; i < unfit->demand->want_count; i++) {
		if (unfit->demand->wants[i].foreign) {
			few_add(&titles, unfit->demand->wants[i].title);
			show_want(unfit, i);
		}
	}
	return answer_give(unfit->answer, VERDICT_OTHER_CAUSE,
			   "%s has too few of another driver's devices, for %s", unfit->node->name,
			   few_text(&titles));
}

/* The pick to name in the verdict: rather one of ours, and rather one whose request has too few even alone.
 */
static const struct pick *culprit_of(const struct unfit *unfit, unsigned obstacle)
{
	const struct pick *culprit = NULL;
	int best = -1;

	for (const struct pick *pick = unfit->fit->picks; pick < unfit->fit->picks + unfit->fit->pick_count;
	     pick++) {
		int weight =
			2 * (tally_of(unfit, pick->want).usable < unfit->demand->wants[pick->want].count) +
			!pick->candidate->foreign;

		if ((pick->obstacles & obstacle) && weight > best) {
			best = weight;
			culprit = pick;
		}
	}
	return culprit;
}

/* Of several, the first is the verdict. */
static const struct device_cause {
	unsigned obstacle;
	enum why_verdict verdict;
	const char *lack, *remedy;
} device_causes[] = {
	{ OBSTACLE_RESERVED, VERDICT_RESERVED_RAIL, "a reserved rail",
	  "Only a class that names the group can have its devices. Ask the administrator for that class, or "
	  "choose other devices." },
	{ OBSTACLE_DEAD, VERDICT_DEAD_RAIL, "a dead rail",
	  "Repair the link, or whatever else the reason names. The device is then offered again by itself." },
	{ OBSTACLE_CLOSED, VERDICT_CLOSED, "a device that is closed to new pods",
	  "Lift the cordon or the taint, or remove the reason for which the node withholds the device." },
	{ OBSTACLE_TAKEN, VERDICT_ALL_TAKEN, "devices that are taken",
	  "Wait for one of those pods to end, or delete it. A claim that no pod uses frees its devices when "
	  "it "
	  "is deleted." },
};

static bool devices_hindered(const struct unfit *unfit, const struct device_cause *cause,
			     const struct pick *culprit)
{
	const struct demand *demand = unfit->demand;
	AUTO_FREE char *title = device_title(culprit->candidate->name, culprit->candidate->rail);
	AUTO_FREE char *state = state_of(culprit, cause->obstacle);
	want_set hindered = 0;

	for (size_t i = 0; i < unfit->fit->pick_count; i++)
		hindered |= unfit->fit->picks[i].obstacles ? WANT_BIT(unfit->fit->picks[i].want) : 0;
	for (size_t i = 0; i < demand->want_count; i++) {
		if (!(hindered & WANT_BIT(i)))
			continue;
		show_want(unfit, i);
		for (size_t c = 0; c < demand->constraint_count; c++) {
			if (demand->constraints[c].wants & WANT_BIT(i))
				show_values(unfit, c, i);
		}
	}
	if (culprit->candidate->foreign)
		return answer_give(unfit->answer, VERDICT_OTHER_CAUSE,
				   "%s needs another driver's device: %s on %s %s",
				   demand->wants[culprit->want].title, title, unfit->node->name, state);
	answer_advise(unfit->answer, "%s", cause->remedy);
	return answer_give(unfit->answer, cause->verdict, "%s needs %s: %s on %s %s",
			   demand->wants[culprit->want].title, cause->lack, title, unfit->node->name, state);
}

bool why_unfit(struct inquiry *inquiry, const struct demand *demand, const struct stock_node *node,
	       const struct fit *fit)
{
	const struct unfit unfit = { &inquiry->answer, demand, node, fit };

	if (fit->obstacles & OBSTACLE_TOO_FEW)
		return too_few(&unfit);
	if (fit->obstacles & OBSTACLE_CONSTRAINT)
		return constraint_unmet(&unfit);
	if (fit->obstacles & OBSTACLE_FOREIGN)
		return foreign_lacking(&unfit);
	for (const struct device_cause *cause = device_causes;
	     cause < device_causes + ARRAY_SIZE(device_causes); cause++) {
		const struct pick *culprit = culprit_of(&unfit, cause->obstacle);

		if (culprit)
			return devices_hindered(&unfit, cause, culprit);
	}
	return false;
}

void why_show_dead(struct answer *answer, const struct stock_node *node, const struct fit *fit)
{
	for (const struct pick *pick = fit->picks; pick < fit->picks + fit->pick_count; pick++) {
		if (!(pick->obstacles & OBSTACLE_DEAD))
			continue;

		AUTO_FREE char *title = device_title(pick->candidate->name, pick->candidate->rail);
		AUTO_FREE char *state = state_of(pick, OBSTACLE_DEAD);
		answer_show(answer, "On %s, %s %s.", node->name, title, state);
		return;
	}
}
