/* The device plugins compare selectors as plain text, so "15B3" or "3b:00.2" selects nothing there. nicdra
 * would understand both, and so hand out devices that were never offered. Such values are left out. */
#include <regex.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "plugin/import/selectors.h"

#define PCI_ADDRESS "[0-9a-f]{4,8}:[0-9a-f]{2}:[01][0-9a-f]\\.[0-7]"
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
	{ "ifNames", "[^[:space:]/:,*?#%]{1,15}" },
	{ "pfNames", "[^[:space:]/:,*?#%]{1,15}" RANGES },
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

/* Of two entries that name one PF, the plugin reads only the first. */
static bool repeats_a_pf(const json_t *values, size_t position, const char *text)
{
	size_t length = strcspn(text, "#");

	for (size_t i = 0; i < position; i++) {
		const char *earlier = json_string_value(json_array_get(values, i)) ?: "";

		if (strcspn(earlier, "#") == length && strncasecmp(earlier, text, length) == 0)
			return true;
	}
	return false;
}

bool import_selector_key(struct source *source, const char *about, const json_t *from, const char *from_key,
			 json_t *to, const char *to_key)
{
	json_t *given = take_whole(source, from, from_key), *value;
	json_auto_t *values = json_is_array(given) ? json_incref(given) : json_pack("[O*]", given);
	bool names_pfs = text_equal(to_key, "pfNames") || text_equal(to_key, "rootDevices");
	size_t i;

	json_array_foreach(values, i, value) {
		AUTO_FREE char *number =
			json_is_integer(value) ? xasprintf("%lld", json_integer_value(value)) : NULL;
		const char *text = number ?: json_string_value(value) ?: "";
		AUTO_FREE char *part =
			names_pfs && repeats_a_pf(values, i, text) ? NULL : usable_part(to_key, text);

		if (part)
			json_array_append_new(json_ensure_array(to, to_key), json_string(part));
		if (!part)
			source_changed(
				source,
				"%s: %s: \"%.80s\" selects nothing in the device plugin, and is left out",
				about, from_key, text);
		else if (!text_equal(part, text))
			source_changed(source, "%s: %s: the device plugin reads \"%.80s\" as \"%s\"", about,
				       from_key, text, part);
	}
	return json_array_size(values) == 0 || json_at(to, to_key);
}

char *import_resource_name(struct source *source, const json_t *pool, const char *fallback)
{
	const char *prefix =
		take_text(source, pool, "resourcePrefix") ?: source->import->options->resource_prefix;

	return xasprintf("%s/%s", prefix ?: fallback, take_text(source, pool, "resourceName") ?: "");
}
