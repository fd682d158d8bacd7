/* The nodes of a config, and the errors that name them. */
#include <string.h>

#include "base/text.h"
#include "plugin/config/schema.h"
#include "plugin/config/yaml.h"

/* How much of the author's text an error repeats, so that the advice after it is never cut off. */
#define QUOTE_MAX 70

struct config_node config_node_member(const struct config_node *at, const char *key)
{
	return (struct config_node){ .value = json_object_get(at->value, key),
				     .source = yaml_source_member(at->source, key),
				     .file = at->file,
				     .parent = at,
				     .key = key };
}

struct config_node config_node_item(const struct config_node *at, size_t index)
{
	if (!json_is_array(at->value))
		return *at;
	return (struct config_node){ .value = json_array_get(at->value, index),
				     .source = yaml_source_item(at->source, index),
				     .file = at->file,
				     .parent = at,
				     .index = index };
}

const char *config_node_text(const struct config_node *at)
{
	const char *text = json_string_value(at->value);

	if (text)
		return strlen(text) == json_string_length(at->value) ? text : NULL;
	return json_is_null(at->value) ? NULL : yaml_source_text(at->source);
}

static const char *ellipsis(const char *text)
{
	return strlen(text) > QUOTE_MAX ? "..." : "";
}

static void append_path(const struct config_node *at, char **path)
{
	if (!at->parent)
		return;
	append_path(at->parent, path);
	if (at->key)
		text_append(path, ".", "%.*s%s", QUOTE_MAX, at->key, ellipsis(at->key));
	else
		text_append(path, "", "[%zu]", at->index);
}

void config_node_error(const struct config_node *at, struct error *err, const char *format, ...)
{
	AUTO_FREE char *path = NULL;
	va_list args;

	va_start(args, format);
	AUTO_FREE char *message = xvasprintf(format, args);
	va_end(args);

	error_format(err, 0, "%s", message);
	append_path(at, &path);
	if (path)
		error_prefix(err, "%s", path);
	/* What is missing has no line, so give that of its surroundings. */
	while (!at->source && at->parent)
		at = at->parent;
	if (at->file)
		error_prefix(err, "%s:%d", at->file, yaml_source_line(at->source));
}

static char *describe(const struct config_node *at)
{
	const char *plain = yaml_source_text(at->source);

	if (json_is_object(at->value))
		return xstrdup("a mapping");
	if (json_is_array(at->value))
		return xstrdup(json_array_size(at->value) ? "a list" : "an empty list");
	if (!at->value || json_is_null(at->value))
		return xstrdup("an empty value");
	return plain && !json_is_string(at->value) ? xstrdup(plain) : json_dumps(at->value, JSON_ENCODE_ANY);
}

void config_node_error_value(const struct config_node *at, struct error *err, const char *accepts)
{
	AUTO_FREE char *value = describe(at);
	const char *text = value ?: "the value";

	config_node_error(at, err, "%.*s%s is not accepted; use %s", QUOTE_MAX, text, ellipsis(text),
			  accepts);
}
