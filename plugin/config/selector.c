#include "plugin/config/selector.h"

#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/config/node_selector.h"
#include "plugin/config/values.h"

static bool has_any(const json_t *values, const char *const *names)
{
	for (; names && *names; names++) {
		if (json_array_has_text(values, *names))
			return true;
	}
	return false;
}

static bool has_pkey(const json_t *values, const char *text)
{
	long long pkey;

	if (!text || text_to_int(text, 16, 0, 0xffff, &pkey) < 0)
		return false;
	for (size_t i = 0; i < json_array_size(values); i++) {
		if (json_integer_value(json_array_get(values, i)) == pkey)
			return true;
	}
	return false;
}

/* In place of a VF's number: */
enum { ANY_VF = -2, EVERY_VF = -1 };

static bool names_pf(const json_t *entries, const char *pf, int index)
{
	for (size_t i = 0; pf && i < json_array_size(entries); i++) {
		const json_t *entry = json_array_get(entries, i), *ranges = json_at(entry, "ranges");

		if (strcasecmp(json_text_at(entry, "pf"), pf) == 0 &&
		    (!ranges || index == ANY_VF || ranges_contain(ranges, index)))
			return true;
	}
	return false;
}

static bool is_pf(const struct selector_subject *subject)
{
	return text_equal(subject->type, "pf");
}

static bool is_pf_key(const char *key)
{
	return text_equal(key, "pfNames") || text_equal(key, "rootDevices") || text_equal(key, "pfDevices");
}

static bool names_any(const json_t *entries, const char *const *names, int index)
{
	for (; names && *names; names++) {
		if (names_pf(entries, *names, index))
			return true;
	}
	return false;
}

/* Whether a key about PFs names the subject itself. */
static bool names_subject(const char *key, const json_t *entries, const struct selector_subject *pf,
			  int index)
{
	if (text_equal(key, "pfDevices"))
		return json_array_has_text(entries, pf->device);
	if (text_equal(key, "rootDevices"))
		return names_pf(entries, pf->pci_address, index);
	return names_any(entries, pf->if_names, index);
}

static bool key_matches(const char *key, const json_t *values, const struct selector_subject *subject)
{
	const struct {
		const char *key, *value;
	} texts[] = {
		{ "types", subject->type },
		{ "auxTypes", subject->type },
		{ "vendors", subject->vendor },
		{ "devices", subject->device },
		{ "pfDevices", subject->pf_device },
		{ "drivers", subject->driver },
		{ "pciAddresses", subject->pci_address },
		{ "acpiIndexes", subject->acpi_index },
		{ "linkTypes", subject->link_type },
	};

	for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
		if (text_equal(key, texts[i].key))
			return json_array_has_text(values, texts[i].value);
	}
	if (text_equal(key, "pfNames"))
		return !is_pf(subject) && (names_pf(values, subject->pf_name, subject->index) ||
					   names_any(values, subject->pf_names, subject->index));
	if (text_equal(key, "rootDevices"))
		return !is_pf(subject) && names_pf(values, subject->pf_pci_address, subject->index);
	if (text_equal(key, "pKeys"))
		return has_pkey(values, subject->pkey);
	if (text_equal(key, "ifNames"))
		return has_any(values, subject->if_names);
	if (text_equal(key, "rdmaDevices"))
		return has_any(values, subject->rdma_devices);
	if (text_equal(key, "isRdma"))
		return subject->rdma_devices && subject->rdma_devices[0];
	return text_equal(key, "nodeSelector"); /* It is not about the device. */
}

static bool key_excludes(const char *key, const json_t *values, const struct selector_subject *subject)
{
	if (is_pf(subject) && is_pf_key(key))
		return names_subject(key, values, subject, EVERY_VF);
	return key_matches(key, values, subject);
}

/* VFs have their PF's vendor and link type, and RDMA only if it has. The rest cannot be told in advance. */
static bool key_foretells(const char *key)
{
	return text_equal(key, "vendors") || text_equal(key, "linkTypes") || text_equal(key, "isRdma") ||
	       text_equal(key, "types") || text_equal(key, "auxTypes") || is_pf_key(key);
}

static bool key_admits_vfs(const char *key, const json_t *values, const struct selector_subject *pf)
{
	if (is_pf_key(key))
		return names_subject(key, values, pf, ANY_VF);
	if (text_equal(key, "types") || text_equal(key, "auxTypes"))
		return json_array_has_text(values, "vf");
	return !key_foretells(key) || key_matches(key, values, pf);
}

static bool all_keys(const json_t *selector, const struct selector_subject *subject,
		     bool (*test)(const char *key, const json_t *values,
				  const struct selector_subject *subject))
{
	const char *key;
	json_t *values;

	json_object_foreach((json_t *)selector, key, values) {
		if (!test(key, values, subject))
			return false;
	}
	return true;
}

bool selector_matches(const json_t *selector, const struct selector_subject *subject)
{
	return all_keys(selector, subject, key_matches);
}

bool selector_selects(const json_t *selector, const struct selector_subject *subject)
{
	bool plain_link =
		text_equal(subject->type, "virtual") && !(subject->rdma_devices && subject->rdma_devices[0]);

	return selector_matches(selector, subject) &&
	       (!plain_link || json_at(selector, "ifNames") || json_at(selector, "types"));
}

bool selector_excludes(const json_t *selector, const struct selector_subject *subject)
{
	return all_keys(selector, subject, key_excludes);
}

/* A vendor names a PF only if nothing else narrows the selector, or other cards of its make would get VFs. */
static bool names_a_pf(const json_t *selector)
{
	const char *key;
	json_t *values;

	if (json_at(selector, "pfNames") || json_at(selector, "rootDevices") ||
	    json_at(selector, "pfDevices"))
		return true;
	json_object_foreach((json_t *)selector, key, values) {
		if (!key_foretells(key))
			return false;
	}
	return json_at(selector, "vendors") != NULL;
}

bool selector_means_pf(const json_t *selector, const struct selector_subject *pf)
{
	return selector_matches(selector, pf) ||
	       (names_a_pf(selector) && all_keys(selector, pf, key_admits_vfs));
}

bool selector_matches_everything(const json_t *selector)
{
	return json_object_size(selector) == (json_at(selector, "nodeSelector") ? 1 : 0);
}

bool selector_rule_applies(const json_t *rule, const json_t *labels)
{
	return node_selector_matches(json_at(rule, "nodeSelector"), labels);
}
