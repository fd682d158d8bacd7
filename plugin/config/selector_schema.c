/* How selectors are written. Names and grammar are those of the SR-IOV network device plugin. */
#include <ctype.h>
#include <limits.h>
#include <net/if.h>
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/config/selector.h"
#include "plugin/config/values.h"

static const char *skip_hex_prefix(const char *text)
{
	return strncasecmp(text, "0x", 2) == 0 ? text + 2 : text;
}

/* Fewer than four digits need the 0x: they are more likely what a YAML tool made of an unquoted 0710. */
static json_t *parse_pci_id(const char *text)
{
	const char *digits = skip_hex_prefix(text);

	if (!value_made_of(digits, HEX_DIGITS, 4) || (digits == text && strlen(digits) < 4))
		return NULL;
	return json_sprintf("%04lx", strtoul(digits, NULL, 16));
}

static json_t *parse_pkey(const char *text)
{
	const char *digits = skip_hex_prefix(text);

	return value_made_of(digits, HEX_DIGITS, 4) ? json_integer(strtol(digits, NULL, 16)) : NULL;
}

/* lspci leaves out a domain of 0000. */
static json_t *parse_pci_address(const char *text)
{
	AUTO_FREE char *address = xasprintf("%s%s", strlen(text) == strlen("3b:00.2") ? "0000:" : "", text);
	regex_t form;

	text_lower(address);
	if (regcomp(&form, "^[0-9a-f]{4,8}:[0-9a-f]{2}:[01][0-9a-f]\\.[0-7]$", REG_EXTENDED | REG_NOSUB) != 0)
		abort();

	bool valid = regexec(&form, address, 0, NULL, 0) == 0;
	regfree(&form);
	return valid ? json_string(address) : NULL;
}

static json_t *parse_name(const char *text)
{
	return value_made_of(text, ALPHANUMERIC "_.-", 63) ? json_string(text) : NULL;
}

static json_t *parse_acpi_index(const char *text)
{
	return value_made_of(text, DIGITS, 10) ? json_sprintf("%llu", strtoull(text, NULL, 10)) : NULL;
}

/* An alternative name may be longer than a link's own. */
static bool is_link_name(const char *text)
{
	enum { LONGEST = 127 };

	return text_is_ifname(text) ||
	       (strlen(text) >= IFNAMSIZ && value_made_of(text, ALPHANUMERIC "_.-+=@~", LONGEST));
}

/* The kernel would take a comma or a star, but here they are a list or a pattern that would never match. */
static json_t *parse_link_name(const char *text)
{
	return is_link_name(text) && !strpbrk(text, ",*?#") ? json_string(text) : NULL;
}

/* YAML splits an unquoted [eth0#0,2-7] at the comma, which leaves a "name" of digits. */
static json_t *parse_pf_name(const char *text)
{
	return value_made_of(text, DIGITS "-", SIZE_MAX) ? NULL : parse_link_name(text);
}

/* "<PF>" or "<PF>#<ranges>" becomes {"pf", "ranges"}. */
static json_t *parse_pf_entry(const char *text, json_t *(*parse_pf)(const char *text))
{
	const char *hash = strchrnul(text, '#');
	AUTO_FREE char *name = xstrndup(text, hash - text);
	json_auto_t *pf = parse_pf(name);
	json_auto_t *ranges = *hash ? json_array() : NULL;

	if (!pf || (ranges && !ranges_parse(hash + 1, 0, INT32_MAX, ranges)))
		return NULL;
	return json_pack("{sO sO*}", "pf", pf, "ranges", ranges);
}

static json_t *parse_named_pf(const char *text)
{
	return parse_pf_entry(text, parse_pf_name);
}

static json_t *parse_root_device(const char *text)
{
	return parse_pf_entry(text, parse_pci_address);
}

static json_t *parse_link_type(const char *text)
{
	if (!strcasecmp(text, "ether") || !strcasecmp(text, "ethernet"))
		return json_string("ethernet");
	return !strcasecmp(text, "infiniband") ? json_string("infiniband") : NULL;
}

static bool is_label_value(const char *text)
{
	return value_made_of(text, ALPHANUMERIC "_.-", 63) && isalnum((unsigned char)text[0]) &&
	       isalnum((unsigned char)text[strlen(text) - 1]);
}

static json_t *parse_label_key(const char *text)
{
	const char *name = value_after_domain(text, 253);

	return name && is_label_value(name) ? json_string(text) : NULL;
}

static json_t *parse_label_value(const char *text)
{
	return !*text || is_label_value(text) ? json_string(text) : NULL;
}

static const struct type label_key = { .read = schema_text,
				       .parse = parse_label_key,
				       .accepts = "a label's key, such as topology.kubernetes.io/zone" };

static const struct type label_value = {
	.read = schema_text,
	.parse = parse_label_value,
	.accepts = "a label's value: at most 63 letters, digits, '_', '.' and '-', or \"\"",
};

static int check_requirement(const struct config_node *at, json_t *requirement, struct error *err)
{
	const char *operation = json_text_at(requirement, "operator");
	const json_t *values = json_at(requirement, "values");
	size_t count = json_array_size(values);
	long long number;

	if (text_ends_with(operation, "In"))
		return count ? 0 : member_fail(at, "values", err, "%s needs at least one", operation);
	if (strstr(operation, "Exist"))
		return count ? member_fail(at, "values", err, "%s takes none", operation) : 0;
	if (count != 1 ||
	    text_to_int(json_string_value(json_array_get(values, 0)), 10, 0, LLONG_MAX, &number) < 0)
		return member_fail(at, "values", err, "%s needs one integer", operation);
	return 0;
}

static const struct field expression_fields[] = {
	{ "key", .type = &label_key, .required = true },
	{ "operator", .type = CHOICE("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"), .required = true },
	{ "values", .type = LIST(&label_value, NODES_MAX) },
	{ 0 },
};

static json_t *parse_node_name(const char *text)
{
	return text_is_dns_subdomain(text) ? json_string(text) : NULL;
}

const struct type selector_node_name = { .read = schema_text,
					 .parse = parse_node_name,
					 .accepts = "the name of a Node" };

static const struct field name_fields[] = {
	{ "key", .type = CHOICE("metadata.name"), .required = true },
	{ "operator", .type = CHOICE("In", "NotIn"), .required = true },
	{ "values", .type = LIST(&selector_node_name, NODES_MAX) },
	{ 0 },
};

static const struct field term_fields[] = {
	{ "matchExpressions", .type = LIST(OBJECT(expression_fields, check_requirement), 32) },
	{ "matchFields", .type = LIST(OBJECT(name_fields, check_requirement), 32) },
	{ 0 },
};

static const struct field terms_fields[] = {
	{ "nodeSelectorTerms", .type = TYPE(.read = schema_list, .item = OBJECT(term_fields, NULL), .min = 1,
					    .max = 256, .never_blank = true) },
	{ 0 },
};

static int read_node_selector(const struct type *type, const struct config_node *at, json_t **ret,
			      struct error *err)
{
	const json_t *terms = json_object_get(at->value, "nodeSelectorTerms");

	return (json_is_array(terms) || json_is_object(terms) ? schema_object : schema_map)(type, at, ret,
											    err);
}

const struct type selector_of_nodes = {
	.read = read_node_selector,
	.fields = terms_fields,
	.key = &label_key,
	.item = &label_value,
	.max = 32,
	.never_blank = true,
};

const struct type selector_link_name = {
	.read = schema_text,
	.parse = parse_link_name,
	.accepts = "one link's exact name, or an alternative name of at most 127 characters",
};

static const struct type pci_id = {
	.read = schema_text,
	.parse = parse_pci_id,
	.accepts = "four hex digits, such as 15b3",
};

#define ANY_OF(of) TYPE(.read = schema_list, .item = (of), .max = 1024, .never_blank = true)

static const struct field exclusion_fields[] = {
	{ "nodeSelector", .type = &selector_of_nodes },
	/* A selector's fields are those from here on. */
	{ "types", .type = ANY_OF(CHOICE("pf", "vf", "sf", "virtual")) },
	{ "vendors", .type = ANY_OF(&pci_id) },
	{ "devices", .type = ANY_OF(&pci_id) },
	{ "drivers", .type = ANY_OF(TEXT(parse_name, "a driver's exact name, such as mlx5_core")) },
	{ "pciAddresses", .type = ANY_OF(TEXT(parse_pci_address, "a PCI address, such as 0000:3b:00.2")) },
	{ "acpiIndexes", .type = ANY_OF(TEXT(parse_acpi_index, "a decimal number")) },
	{ "pfNames", .type = ANY_OF(TEXT(parse_named_pf, "a PF's exact name, alone or with VF numbers and "
							 "then in quotes, such as \"ens3f0#0,2-7\"")) },
	{ "rootDevices",
	  .type = ANY_OF(TEXT(parse_root_device, "a PF's PCI address, alone or with VF numbers and then in "
						 "quotes, such as \"0000:3b:00.0#0,2-7\"")) },
	{ "pfDevices", .type = ANY_OF(&pci_id) },
	{ "linkTypes", .type = ANY_OF(TEXT(parse_link_type, "ethernet (or ether) or infiniband")) },
	{ "pKeys", .type = ANY_OF(TEXT(parse_pkey, "up to four hex digits, such as \"0x8001\"")) },
	{ "auxTypes", .type = ANY_OF(CHOICE("sf")) },
	{ "ifNames", .type = ANY_OF(&selector_link_name) },
	{ "rdmaDevices", .type = ANY_OF(TEXT(parse_name, "an RDMA device's exact name, such as mlx5_0")) },
	{ "isRdma", .type = &schema_boolean },
	{ "ddpProfiles",
	  .refusal = "nicdra does not read DDP profiles; select those NICs by pfNames or rootDevices" },
	{ "vdpaType", .refusal = "nicdra does not hand out vDPA devices; leave them to the device plugin" },
	{ "needVhostNet", .refusal = "this key selects nothing; give the group defaults: {vhostNet: true}" },
	{ "deviceIDs", .refusal = "this selector is called devices here" },
	{ 0 },
};

/* As in the device plugin, an empty list and isRdma: false do not filter. */
static int check_selector(const struct config_node *at, json_t *selector, struct error *err)
{
	bool had_keys = !selector_matches_everything(selector);
	const char *key;
	json_t *value;
	void *next;

	json_object_foreach_safe(selector, next, key, value) {
		if (json_is_false(value) || (json_is_array(value) && !json_array_size(value)))
			json_object_del(selector, key);
	}
	if (had_keys && selector_matches_everything(selector))
		return config_node_fail(
			at, err,
			"an empty list and isRdma: false do not filter, so this would match every "
			"device; name some, or write {} to mean all");
	return 0;
}

const struct type selector_exclusion = { .read = schema_object,
					 .fields = exclusion_fields,
					 .check = check_selector };

const struct type selector_list = {
	.read = schema_list,
	.item = OBJECT(exclusion_fields + 1, check_selector),
	.min = 1,
	.max = 256,
};
