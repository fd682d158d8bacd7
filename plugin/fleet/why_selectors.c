/* Which term of a selector turns the devices away, and what they have instead. */
#include "plugin/fleet/why.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/spelling.h"
#include "base/text.h"

#define GUARD_ADVICE                                                                                         \
	"Test for an attribute before you read it, as in device.attributes[\"%s\"].?NAME.orValue(DEFAULT)."

static const char *last_part(const char *name)
{
	const char *slash = strrchr(name, '/');

	return slash ? slash + 1 : name;
}

/* A name with no domain is one whose domain the selector computes. */
static bool is_published(const struct demand *demand, const char *name)
{
	STRING_SET_FOREACH(known, &demand->attributes) {
		AUTO_FREE char *full = xasprintf("%s/%s", demand->driver, known->text);

		if (text_equal(name, full) || text_equal(name, known->text) ||
		    text_equal(name, last_part(known->text)))
			return true;
	}
	return false;
}

/* Returns a clause, which the caller frees. */
static char *unknown_attribute(const struct demand *demand, const char *name)
{
	size_t best = strlen(last_part(name)) / 3 + 1;
	const char *nearest = NULL;

	STRING_SET_FOREACH(known, &demand->attributes) {
		size_t distance = edit_distance(last_part(known->text), last_part(name));

		if (distance < best) {
			best = distance;
			nearest = known->text;
		}
	}
	if (!nearest)
		return xasprintf("no device has the attribute %s", name);

	bool qualified = strchr(nearest, '/');
	return xasprintf("no device has the attribute %s (did you mean %s%s%s?)", name,
			 qualified ? "" : demand->driver, qualified ? "" : "/", nearest);
}

static int by_version(const void *a, const void *b)
{
	return strverscmp(*(const char *const *)a, *(const char *const *)b);
}

static void show_values(struct answer *answer, const struct sieve *sieve, const char *name)
{
	AUTO_FREE char *prefix = xasprintf("%s = ", name);
	AUTO_FREE const char **values = NULL;
	AUTO_FREE char *text = NULL;
	size_t count = 0;

	STRING_SET_FOREACH(pair, &sieve->values) {
		if (text_starts_with(pair->text, prefix))
			*APPEND(values, count) = pair->text + strlen(prefix);
	}
	if (!count) {
		answer_show(answer, "None of those has the attribute %s.", name);
		return;
	}
	qsort(values, count, sizeof(*values), by_version);
	for (size_t i = 0; i < count; i++)
		text_append(&text, ", ", "%s", values[i]);
	answer_show(answer, "Their values of %s: %s%s.", name, text,
		    string_set_count(&sieve->values) < SIEVE_VALUES ? "" : ", and perhaps others");
}

/* Returns the last sieve that any device reached. */
static const struct sieve *show_sieves(struct answer *answer, const struct want *want)
{
	const struct sieve *last = NULL;
	size_t left = want->too_small;

	for (size_t i = 0; i < want->sieve_count; i++)
		left += want->sieves[i].stopped;
	answer_show(answer, "The nodes that the pod may use have %zu device%s.", left, plural(left));
	for (const struct sieve *sieve = want->sieves; sieve < want->sieves + want->sieve_count; sieve++) {
		if (!sieve->stopped)
			continue;
		last = sieve;
		left -= sieve->stopped;
		answer_show(answer, "%s%s turns %zu away and leaves %zu: %s",
			    sieve->of_class ? "The class " : "The request",
			    sieve->of_class ? want->class_name : "", sieve->stopped, left,
			    cel_text(sieve->term));
	}
	return last;
}

bool why_no_match(struct inquiry *inquiry, const struct demand *demand, const struct want *want)
{
	struct answer *answer = &inquiry->answer;
	const struct sieve *sieve = show_sieves(answer, want);
	AUTO_FREE char *unknown = NULL;

	if (want->too_small) {
		AUTO_FREE char *asked = json_dumps(json_at(want->spec, "capacity.requests"), 0);

		answer_advise(answer, "Ask for less, or choose a class of faster devices.");
		return answer_give(answer, VERDICT_NO_MATCH,
				   "no device has the capacity that %s asks for: %s", want->title,
				   asked ?: "");
	}
	if (!sieve) {
		answer_advise(answer, "`nicdra list --all` on a node says why each of its NICs is withheld.");
		return answer_give(answer, VERDICT_NO_MATCH,
				   "the nodes that the pod may use publish no NIC for %s", want->title);
	}
	FOR_EACH_JSON(entry, sieve->names) {
		const char *name = json_string_value(entry);

		if (is_published(demand, name))
			show_values(answer, sieve, name);
		else
			unknown = unknown ?: unknown_attribute(demand, name);
	}
	if (want->failure)
		answer_show(answer, "A selector fails on %s", want->failure);
	if (sieve->of_class)
		answer_advise(answer,
			      "Choose another class, or check the node config: `nicdra list --all` on a "
			      "node says why each of its NICs is withheld.");
	else
		answer_advise(answer, "Correct the selector. A claim cannot be edited, so make a new one.");
	return answer_give(answer, VERDICT_NO_MATCH, "%s matches no device: %s%s", want->title,
			   unknown ?: "none passes ", unknown ? "" : cel_text(sieve->term));
}

bool why_selector_fails(struct inquiry *inquiry, const struct want *want)
{
	struct answer *answer = &inquiry->answer;

	answer_show(answer, "The term is: %s", cel_text(want->fails));
	answer_show(answer, "It fails on %zu free device%s, and the scheduler gives up at the first of them.",
		    want->failed, plural(want->failed));
	answer_advise(answer, GUARD_ADVICE, inquiry->fleet->driver);
	return answer_give(answer, VERDICT_SELECTOR_FAILS, "a selector of %s fails on %s", want->title,
			   want->failure);
}
