/* The device plugins compare selectors as plain text, so "15B3" or "3b:00.2" selects nothing there. nicdra
 * would understand both, and so hand out devices that were never offered. Such values are left out. */
#include "plugin/import/devices/selectors.h"

#include <regex.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "plugin/import/node_terms.h"

#define PCI_ADDRESS "[0-9a-f]{4,8}:[0-9a-f]{2}:[01][0-9a-f]\\.[0-7]"
#define LINK_NAME "[^[:space:]/:,*?#%]{1,15}"
#define RANGE "[0-9]{1,9}(-[0-9]{1,9})?"
#define RANGES "(#" RANGE "(," RANGE ")*)?"

static const struct form {
	const char *key, *pattern;
} forms[] = {
	{ "vendors", "[0-9a-f]{4}" },
	{ "devices", "[0-9a-f]{4}" },
	{ "pciAddresses", PCI_ADDRESS },
	{ "acpiIndexes", "0|[1-9][0-9]*" },
	{ "linkTypes", "ether|infiniband" },
	{ "pKeys", "0x[0-9a-f]{4}" },
	{ "auxTypes", "sf" },
	{ "drivers", "[[:alnum:]_.-]+" },
	{ "ifNames", LINK_NAME },
	{ "pfNames", LINK_NAME RANGES },
	{ "altNames", "(" LINK_NAME "|[[:alnum:]_.+=@~-]+)" RANGES },
	{ "rootDevices", PCI_ADDRESS RANGES },
};

/* The length of the longest start of text that has the key's form. */
static size_t valid_length(const char *key, const char *text)
{
	size_t i = 0;
	regmatch_t match;
	regex_t form;

	while (i + 1 < ARRAY_SIZE(forms) && !text_equal(forms[i].key, key))
		i++;

	AUTO_FREE char *anchored = xasprintf("^(%s)", forms[i].pattern);
	if (regcomp(&form, anchored, REG_EXTENDED) != 0)
		abort();

	int rc = regexec(&form, text, 1, &match, 0);
	regfree(&form);
	return rc == 0 ? match.rm_eo : 0;
}

/* The part of a value that can match, which the caller frees, or NULL. A list of VF numbers counts up to its
 * first malformed part. */
static char *usable_part(const char *key, const char *text)
{
	AUTO_FREE char *part = xstrndup(text, valid_length(key, text));
	char *comma = strrchr(part, ',');

	if (*part && (!text[strlen(part)] || (strchr(part, '#') && text[strlen(part)] == ',')))
		return TAKE(part);
	return comma ? xstrndup(part, comma - part) : NULL;
}

const char *selector_find_value(const json_t *values, const char *text)
{
	size_t length = strcspn(text, "#");

	for (size_t i = 0; i < json_array_size(values); i++) {
		const char *value = json_string_value(json_array_get(values, i)) ?: "";

		if (strcspn(value, "#") == length && strncasecmp(value, text, length) == 0)
			return value;
	}
	return NULL;
}

bool selector_copy_key(const struct selector_copy *copy, const char *from_key, const char *to_key)
{
	json_t *given = take_whole(copy->source, copy->from, from_key), *value;
	json_auto_t *values = json_as_array(given);
	bool by_name = text_equal(to_key, "pfNames"),
	     names_pfs = by_name || text_equal(to_key, "rootDevices");
	size_t i;

	json_array_foreach(values, i, value) {
		AUTO_FREE char *number =
			json_is_integer(value) ? xasprintf("%lld", json_integer_value(value)) : NULL;
		const char *text = number ?: json_string_value(value) ?: "";
		/* Of two entries that name one PF, the plugin reads only the first. */
		bool repeats = names_pfs && (selector_find_value(values, text) ?: text) != text;
		AUTO_FREE char *part =
			repeats ? NULL : usable_part(by_name && copy->alt_names ? "altNames" : to_key, text);

		if (part)
			json_array_append_new(json_ensure_array(copy->to, to_key), json_string(part));
		if (!part)
			source_changed(
				copy->source,
				"%s: %s: \"%.80s\" selects nothing in the device plugin, and is left out",
				copy->about, from_key, text);
		else if (!text_equal(part, text))
			source_changed(copy->source, "%s: %s: the device plugin reads \"%.80s\" as \"%s\"",
				       copy->about, from_key, text, part);
	}
	return json_array_size(values) == 0 || json_at(copy->to, to_key);
}

bool selector_names_pfs(const json_t *selector)
{
	return json_at(selector, "pfNames") || json_at(selector, "rootDevices");
}

bool selectors_may_meet(const json_t *a, const json_t *b)
{
	const char *key;
	json_t *values;

	json_object_foreach((json_t *)a, key, values) {
		const json_t *others = json_object_get(b, key);
		bool meet = !json_is_array(values) || !others;

		for (size_t i = 0; !meet && i < json_array_size(values); i++)
			meet = selector_find_value(others, json_string_value(json_array_get(values, i)));
		if (!meet)
			return false;
	}
	return true;
}

/* These say where the plugin's image can run, and not where its pools are meant to be. */
static bool is_platform_label(const char *key)
{
	const char *plain = text_starts_with(key, "beta.") ? key + strlen("beta.") : key;

	return text_equal(plain, "kubernetes.io/arch") || text_equal(plain, "kubernetes.io/os");
}

json_t *selector_of_pod(const json_t *labels, const json_t *affinity)
{
	json_t *terms = json_at(affinity, "requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms");
	json_auto_t *plain = json_object();
	const char *key;
	json_t *value;

	/* What is malformed goes on as it is, for the daemon's parser to refuse. */
	if (labels && !json_is_object(labels))
		return json_deep_copy(labels);
	json_object_foreach((json_t *)labels, key, value) {
		if (!is_platform_label(key))
			json_object_set(plain, key, value);
	}
	if (!terms)
		return json_object_size(plain) ? json_incref(plain) : NULL;

	terms = json_deep_copy(terms);
	node_terms_narrow(terms, node_term_of_labels(plain));
	return json_pack("{so}", "nodeSelectorTerms", terms);
}

json_t *selector_of_node_names(const json_t *names)
{
	return json_pack("{s[o]}", "nodeSelectorTerms", node_term_of_names("In", names));
}
