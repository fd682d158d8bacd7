/* Builds values from libyaml's events rather than its documents, so that a limit stops the parse at once. */
#include "plugin/config/yaml.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <yaml.h>

#include "base/file.h"
#include "base/text.h"

#define DIGITS "0123456789"

/* A source is the array [line, detail]. The detail is an unquoted scalar's text, an array or object of the
 * children's sources, or null. A member whose key was repeated also has the earlier one's line. */
enum { SOURCE_LINE, SOURCE_DETAIL, SOURCE_EARLIER_LINE };

struct limits {
	json_int_t bytes, depth, values, text;
};

struct node {
	json_t *value, *detail;
	int line;
};

struct reader {
	yaml_parser_t parser;
	yaml_event_t event; /* the one being read */
	const char *name, *data;
	size_t size;
	struct error *err;
	json_t *anchors; /* name: [value, detail, values, text, height] */
	json_int_t values, text, deepest;
	struct limits most;
	json_t *all; /* for yaml_parse_all(), else NULL */
};

static int read_node(struct reader *reader, int depth, struct node *node);

static void drop_node(struct node *node)
{
	json_decref(node->value);
	json_decref(node->detail);
}

static void drop_reader(struct reader *reader)
{
	yaml_event_delete(&reader->event);
	yaml_parser_delete(&reader->parser);
	json_decref(reader->anchors);
}

#define fail_at(reader, line, format, ...)                                                                   \
	error_set((reader)->err, -EBADMSG, "%s:%d: " format, (reader)->name, (int)(line), ##__VA_ARGS__)

static int event_line(const struct reader *reader)
{
	return (int)reader->event.start_mark.line + 1;
}

/* What comes along when text is pasted, and draws an error from libyaml that does not name it. Returns 0 if
 * there is no such thing up to the line of the error. */
static int blame_paste(struct reader *reader, size_t error_line)
{
	AUTO_FREE char *copy = xstrndup(reader->data, reader->size);
	char *rest = copy, *text;

	for (size_t line = 1; line <= error_line && (text = strsep(&rest, "\n")); line++) {
		if (*text_trim(text) == '#')
			continue;
		if (line + 1 >= error_line && strstr(text, "\xc2\xa0"))
			return fail_at(reader, line,
				       "this line has a no-break space (U+00A0); use a plain one");
		if (text_starts_with(text, "```"))
			return fail_at(reader, line, "this is a Markdown fence; remove it");
		if (text_starts_with(text, "//") || text_starts_with(text, "/*"))
			return fail_at(reader, line, "a comment must start with #");
	}
	return 0;
}

static int syntax_error(struct reader *reader)
{
	const yaml_parser_t *parser = &reader->parser;
	const char *problem = parser->problem ?: "out of memory";
	size_t line = parser->problem_mark.line + 1;

	if (parser->error == YAML_READER_ERROR) {
		for (size_t i = 0; i < parser->problem_offset; i++)
			line += reader->data[i] == '\n';
		return fail_at(reader, line, "%s; save the file as UTF-8 text", problem);
	}
	if (parser->error == YAML_SCANNER_ERROR && *parser->buffer.pointer == '\t')
		return fail_at(reader, line, "YAML cannot be indented with tabs; use spaces");
	if (blame_paste(reader, line) < 0)
		return -EBADMSG;
	if (parser->context)
		return fail_at(reader, line, "%s (%s from line %zu)", problem, parser->context,
			       parser->context_mark.line + 1);
	return fail_at(reader, line, "%s", problem);
}

static int advance(struct reader *reader)
{
	yaml_event_delete(&reader->event);
	return yaml_parser_parse(&reader->parser, &reader->event) ? 0 : syntax_error(reader);
}

static int charge(struct reader *reader, json_int_t values, json_int_t text, json_int_t depth)
{
	reader->values += values;
	reader->text += text;
	if (depth > reader->deepest)
		reader->deepest = depth;
	if (depth > reader->most.depth)
		return fail_at(reader, event_line(reader), "nested deeper than the limit of %lld levels",
			       reader->most.depth);
	if (reader->values > reader->most.values || reader->text > reader->most.text)
		return fail_at(reader, event_line(reader),
			       "past the limit of %lld values or %lld bytes of text, with aliases expanded",
			       reader->most.values, reader->most.text);
	return 0;
}

static bool made_of(const char *text, const char *characters)
{
	return *text && !text[strspn(text, characters)];
}

static bool spelled(const char *text, const char *lower, const char *title, const char *upper)
{
	return text_equal(text, lower) || text_equal(text, title) || text_equal(text, upper);
}

/* NULL if the text is no number, or one that JSON cannot hold. */
static json_t *plain_number(const char *text)
{
	const char *digits = text;
	long long integer;
	int base = 0;
	char *end;

	if (made_of(text + (*text == '-' || *text == '+'), DIGITS))
		base = 10;
	else if (text_starts_with(text, "0x") && made_of(digits += 2, DIGITS "abcdefABCDEF"))
		base = 16;
	else if (text_starts_with(text, "0o") && made_of(digits += 2, "01234567"))
		base = 8;
	if (base)
		return text_to_int(digits, base, LLONG_MIN, LLONG_MAX, &integer) < 0 ? NULL
										     : json_integer(integer);
	if (!made_of(text, DIGITS "+-.eE"))
		return NULL;

	double real = strtod(text, &end);
	return *end || !isfinite(real) ? NULL : json_real(real);
}

static json_t *plain_value(const char *text)
{
	if (!*text || text_equal(text, "~") || spelled(text, "null", "Null", "NULL"))
		return json_null();
	if (spelled(text, "true", "True", "TRUE"))
		return json_true();
	if (spelled(text, "false", "False", "FALSE"))
		return json_false();
	return plain_number(text) ?: json_string(text);
}

static int read_scalar(struct reader *reader, struct node *node)
{
	const char *text = (const char *)reader->event.data.scalar.value;
	const char *tag = (const char *)reader->event.data.scalar.tag;
	bool plain = reader->event.data.scalar.style == YAML_PLAIN_SCALAR_STYLE;

	if (strlen(text) != reader->event.data.scalar.length)
		return fail_at(reader, node->line, "a value holds a NUL character");
	if (tag)
		plain = !text_equal(tag, YAML_STR_TAG) && !text_equal(tag, "!");
	node->value = plain ? plain_value(text) : json_string(text);
	node->detail = json_null();
	if (plain)
		node->detail = json_is_string(node->value) ? json_incref(node->value) : json_string(text);
	if (!node->value)
		return fail_at(reader, node->line, "a value is not valid UTF-8");
	return charge(reader, 0, (json_int_t)strlen(text), 0);
}

static int read_sequence(struct reader *reader, int depth, struct node *node)
{
	int rc;

	node->value = json_array();
	node->detail = json_array();
	while ((rc = advance(reader)) == 0 && reader->event.type != YAML_SEQUENCE_END_EVENT) {
		AUTO(drop_node) struct node item = { 0 };

		rc = read_node(reader, depth + 1, &item);
		if (rc < 0)
			return rc;
		json_array_append(node->value, item.value);
		json_array_append_new(node->detail, json_pack("[iO]", item.line, item.detail));
	}
	return rc;
}

/* "<<" brings the members of a mapping, or of several. The mapping's own win, and then the earlier. */
static int merge(struct reader *reader, struct node *node, const struct node *from)
{
	bool several = json_is_array(from->value);

	for (size_t i = 0; i < (several ? json_array_size(from->value) : 1); i++) {
		json_t *value = several ? json_array_get(from->value, i) : from->value;
		json_t *detail = several ? json_array_get(json_array_get(from->detail, i), SOURCE_DETAIL)
					 : from->detail;

		if (!json_is_object(value))
			return fail_at(reader, from->line, "\"<<\" takes a mapping, or a list of mappings");
		json_object_update_missing(node->value, value);
		json_object_update_missing(node->detail, detail);
	}
	return 0;
}

static int read_member(struct reader *reader, int depth, struct node *node, json_t *key_lines)
{
	AUTO(drop_node) struct node key = { 0 };
	AUTO(drop_node) struct node member = { 0 };
	int rc = read_node(reader, depth + 1, &key);

	rc = rc ?: advance(reader);
	rc = rc ?: read_node(reader, depth + 1, &member);
	if (rc < 0)
		return rc;

	const char *plain = json_string_value(key.detail), *name = plain ?: json_string_value(key.value);
	if (!name)
		return fail_at(reader, key.line, "a key must be text, not a list or a mapping");
	if (text_equal(plain, "<<"))
		return merge(reader, node, &member);

	json_t *earlier = json_object_get(key_lines, name);
	if (earlier && !reader->all)
		return fail_at(reader, key.line, "duplicate key: line %d has it already; keep one",
			       (int)json_integer_value(earlier));
	json_object_set(node->value, name, member.value);
	json_object_set_new(node->detail, name, json_pack("[iOO*]", key.line, member.detail, earlier));
	json_object_set_new(key_lines, name, json_integer(key.line));
	return 0;
}

static int read_mapping(struct reader *reader, int depth, struct node *node)
{
	json_auto_t *key_lines = json_object();
	int rc;

	node->value = json_object();
	node->detail = json_object();
	while ((rc = advance(reader)) == 0 && reader->event.type != YAML_MAPPING_END_EVENT) {
		rc = read_member(reader, depth, node, key_lines);
		if (rc < 0)
			break;
	}
	return rc;
}

static int read_alias(struct reader *reader, int depth, struct node *node)
{
	json_t *anchor = json_object_get(reader->anchors, (const char *)reader->event.data.alias.anchor);
	json_int_t values, text, height;

	/* An anchor is noted at the end of its value, so nothing can contain itself. */
	if (json_unpack(anchor, "[OOIII]", &node->value, &node->detail, &values, &text, &height) < 0)
		return fail_at(reader, node->line,
			       "an alias (*name) needs an anchor (&name) on an earlier value");
	return charge(reader, values, text, depth + height);
}

static int read_content(struct reader *reader, int depth, struct node *node, char **ret_anchor)
{
	const yaml_event_t *event = &reader->event;
	bool scalar = event->type == YAML_SCALAR_EVENT;
	/* Sequences and mappings begin with the same fields. */
	const yaml_char_t *anchor = scalar ? event->data.scalar.anchor : event->data.mapping_start.anchor;
	const char *tag = (const char *)(scalar ? event->data.scalar.tag : event->data.mapping_start.tag);

	if (tag && !text_equal(tag, "!") && !text_starts_with(tag, "tag:yaml.org,2002:"))
		return fail_at(reader, node->line,
			       "unknown tag; put a value that starts with \"!\" in quotes");
	*ret_anchor = xstrdup((const char *)anchor);
	if (scalar)
		return read_scalar(reader, node);
	if (event->type == YAML_SEQUENCE_START_EVENT)
		return read_sequence(reader, depth, node);
	return read_mapping(reader, depth, node);
}

/* Reads the node that the present event begins. The caller drops it, also after a failure. */
static int read_node(struct reader *reader, int depth, struct node *node)
{
	json_int_t values = reader->values, text = reader->text, deepest = reader->deepest;
	AUTO_FREE char *anchor = NULL;

	node->line = event_line(reader);
	if (reader->event.type == YAML_ALIAS_EVENT)
		return read_alias(reader, depth, node);

	reader->deepest = 0;
	int rc = charge(reader, 1, 0, depth);
	rc = rc ?: read_content(reader, depth, node, &anchor);
	if (rc < 0)
		return rc;
	if (anchor)
		json_object_set_new(reader->anchors, anchor,
				    json_pack("[OOIII]", node->value, node->detail, reader->values - values,
					      reader->text - text, reader->deepest - depth));
	return charge(reader, 0, 0, deepest);
}

/* A "---" before or after the content makes an empty document, which does not count. The one document
 * goes to root, unless there is an array for all of them. */
static int read_stream(struct reader *reader, struct node *root)
{
	int rc;

	while ((rc = advance(reader)) == 0 && reader->event.type != YAML_STREAM_END_EVENT) {
		AUTO(drop_node) struct node node = { 0 };

		if (reader->event.type != YAML_DOCUMENT_START_EVENT)
			continue;
		rc = advance(reader);
		rc = rc ?: read_node(reader, 0, &node);
		if (rc < 0)
			return rc;
		if (json_is_null(node.value))
			continue;
		if (reader->all)
			json_array_append_new(reader->all,
					      json_pack("[O[iO]]", node.value, node.line, node.detail));
		else if (root->value)
			return fail_at(reader, node.line,
				       "a second document begins here; the file must hold one");
		else
			*root = (struct node){ TAKE(node.value), TAKE(node.detail), node.line };
	}
	return rc;
}

/* The reader has its input, its limits and err. */
static int parse(struct reader *reader, struct node *root)
{
	if (reader->size > (size_t)reader->most.bytes)
		return error_set(reader->err, -EFBIG, "%s is larger than the limit of %lld bytes",
				 reader->name, reader->most.bytes);
	if (!yaml_parser_initialize(&reader->parser))
		abort();
	reader->anchors = json_object();
	yaml_parser_set_input_string(&reader->parser, (const unsigned char *)reader->data, reader->size);
	return read_stream(reader, root);
}

int yaml_parse(const char *name, const char *data, size_t size, json_t **ret, json_t **ret_source,
	       struct error *err)
{
	const struct limits most = { YAML_MAX_BYTES, YAML_MAX_DEPTH, YAML_MAX_VALUES, YAML_MAX_TEXT };
	AUTO(drop_reader)
	struct reader reader = { .name = name, .data = data, .size = size, .err = err, .most = most };
	AUTO(drop_node) struct node root = { .line = 1 };
	int rc = parse(&reader, &root);

	if (rc < 0)
		return rc;
	if (ret_source)
		*ret_source = json_pack("[iO?]", root.line, root.detail);
	*ret = TAKE(root.value) ?: json_null();
	return 0;
}

int yaml_parse_all(const char *name, const char *data, size_t size, bool with_aliases, json_t **ret,
		   struct error *err)
{
	const struct limits most = {
		YAML_STREAM_MAX_BYTES,
		YAML_STREAM_MAX_DEPTH,
		MIN((json_int_t)size + (with_aliases ? YAML_MAX_VALUES : 2), YAML_STREAM_MAX_VALUES),
		2 * (json_int_t)size + (with_aliases ? YAML_MAX_TEXT : 0),
	};
	json_auto_t *all = json_array();
	AUTO(drop_reader)
	struct reader reader = {
		.name = name, .data = data, .size = size, .err = err, .most = most, .all = all
	};
	AUTO(drop_node) struct node unused = { 0 };
	int rc = parse(&reader, &unused);

	if (rc == 0)
		*ret = TAKE(all);
	return rc;
}

int yaml_read_file(const char *path, json_t **ret, struct error *err)
{
	AUTO_FREE char *data = NULL;
	size_t size;
	int rc = file_read(path, YAML_MAX_BYTES, &data, &size, err);

	return rc ?: yaml_parse(path, data, size, ret, NULL, err);
}

const json_t *yaml_source_member(const json_t *source, const char *key)
{
	return json_object_get(json_array_get(source, SOURCE_DETAIL), key);
}

const json_t *yaml_source_item(const json_t *source, size_t index)
{
	return json_array_get(json_array_get(source, SOURCE_DETAIL), index);
}

int yaml_source_line(const json_t *source)
{
	return (int)json_integer_value(json_array_get(source, SOURCE_LINE));
}

const char *yaml_source_text(const json_t *source)
{
	return json_string_value(json_array_get(source, SOURCE_DETAIL));
}

int yaml_source_earlier_line(const json_t *source)
{
	return (int)json_integer_value(json_array_get(source, SOURCE_EARLIER_LINE));
}
