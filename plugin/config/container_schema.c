#include "plugin/config/container_schema.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/quantity.h"
#include "base/text.h"
#include "plugin/config/values.h"

#define VALUE_SIZE_MAX 1024
#define BYTES_MAX 0x1p60

/* JSON from the API has no spelling of its own for a number. The caller frees the result, or gets NULL. */
static char *spelling(const struct config_node *at)
{
	const char *text = config_node_text(at);

	return !text && json_is_integer(at->value) ? json_dumps(at->value, JSON_ENCODE_ANY) : xstrdup(text);
}

/* 0 for a text that is no quantity. Whoever writes 4096m does not mean 4 bytes. */
static double bytes_of(const char *text)
{
	long double bytes;

	return quantity_parse(text, &bytes) && !strpbrk(text, "mun") ? (double)bytes : 0;
}

static int read_memlock(const struct type *type, const struct config_node *at, json_t **ret,
			struct error *err)
{
	AUTO_FREE char *text = spelling(at);
	double bytes = text ? bytes_of(text) : 0;

	if (text && strcasecmp(text, "unlimited") == 0)
		*ret = json_string("unlimited");
	else if (bytes >= 1 && bytes <= BYTES_MAX)
		*ret = json_sprintf("%.0f", bytes);
	else
		return config_node_refuse(at, err, type->accepts);
	return 0;
}

const struct type container_schema_memlock = {
	.read = read_memlock,
	.accepts = "unlimited, or a number of bytes above 0, such as 512Mi or 2Gi",
};

static json_t *parse_variable_name(const char *text)
{
	bool plain = value_made_of(text, ALPHANUMERIC "_", 128) && !isdigit((unsigned char)*text);
	bool ours = text_starts_with(text, "NICDRA_") || text_starts_with(text, "PCIDEVICE_");

	return plain && !ours ? json_string(text) : NULL;
}

static int read_variable_value(const struct type *type, const struct config_node *at, json_t **ret,
			       struct error *err)
{
	AUTO_FREE char *text = spelling(at);

	if (!text || strlen(text) > VALUE_SIZE_MAX || !value_is_printable(text))
		return config_node_refuse(at, err, type->accepts);
	*ret = json_string(text);
	return 0;
}

static const struct type variable_value = {
	.read = read_variable_value,
	.accepts = "an integer, or up to 1024 bytes of text in quotes with no control characters",
};

const struct type container_schema_variables = {
	.read = schema_map,
	.key = TEXT(parse_variable_name, "up to 128 letters, digits and '_', which start with no digit and "
					 "with neither NICDRA_ nor PCIDEVICE_"),
	.item = &variable_value,
	.max = 64,
};

static json_t *parse_info_key(const char *text)
{
	return *text && strlen(text) <= 128 && value_is_printable(text) ? json_string(text) : NULL;
}

const struct type container_schema_additional_info = {
	.read = schema_map,
	.key = TEXT(parse_info_key, "up to 128 bytes of text with no control characters"),
	.item = &variable_value,
	.max = 64,
};

int container_schema_check(const struct config_node *at, const json_t *config, struct error *err)
{
	static const struct {
		const char *option, *variable;
	} lists[] = { { "nccl", "NCCL_IB_HCA" }, { "ucx", "UCX_NET_DEVICES" } };

	for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
		if (json_array_has_text(json_at(config, "env"), lists[i].option) &&
		    json_object_get(json_at(config, "variables"), lists[i].variable))
			return member_fail(at, "variables", err, "env: %s sets %s too; keep one of the two",
					   lists[i].option, lists[i].variable);
	return 0;
}
