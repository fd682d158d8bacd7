/* A recursive-descent parser. After a failure it reads nothing more, and its tree is only freed. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/text.h"
#include "plugin/cel/cel_tree.h"

#define SOURCE_MAX (10 << 10) /* the API's limit */
#define HEIGHT_MAX 100
#define WORD "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

struct cel_scope {
	const struct cel_program *binder;
	const struct cel_scope *outer;
};

struct cel_parser {
	const char *source;
	const char *at;     /* the next token */
	const char *behind; /* the end of the last one */
	const char *failed; /* or NULL */
	int depth;
	const struct cel_scope *scope;
};

static struct cel_program *parse_expression(struct cel_parser *parser);

static void give_up(struct cel_parser *parser)
{
	parser->failed = parser->failed ?: parser->at;
	parser->at += strlen(parser->at);
}

static void advance(struct cel_parser *parser, size_t length)
{
	parser->behind = parser->at += length;
	for (;;) {
		parser->at += strspn(parser->at, " \t\r\n\f");
		if (!text_starts_with(parser->at, "//"))
			return;
		parser->at += strcspn(parser->at, "\n");
	}
}

static bool take(struct cel_parser *parser, const char *token)
{
	size_t length = strlen(token);

	if (!text_starts_with(parser->at, token) ||
	    (isalpha((unsigned char)*token) && strspn(parser->at, WORD) != length))
		return false;
	advance(parser, length);
	return true;
}

static void require(struct cel_parser *parser, const char *token)
{
	if (!take(parser, token))
		give_up(parser);
}

static char *take_word(struct cel_parser *parser)
{
	size_t length = strspn(parser->at, WORD);
	char *word = xstrndup(parser->at, length);

	if (length)
		advance(parser, length);
	else
		give_up(parser);
	return word;
}

static void add_operand(struct cel_parser *parser, struct cel_program *node, struct cel_program *operand)
{
	*APPEND(node->operands, node->count) = operand;
	node->height = MAX(node->height, operand->height + 1);
	if (node->height > HEIGHT_MAX)
		give_up(parser);
}

/* Takes over name and first, either of which may be NULL. */
static struct cel_program *node_new(struct cel_parser *parser, enum cel_form form, char *name,
				    struct cel_program *first)
{
	struct cel_program *node = xcalloc(1, sizeof(*node));

	node->form = form;
	node->name = name;
	if (first)
		add_operand(parser, node, first);
	return node;
}

static struct cel_program *constant(struct cel_parser *parser, enum cel_type type, char *text,
				    int64_t integer)
{
	struct cel_program *node = node_new(parser, CEL_CONSTANT, text, NULL);

	node->value = CEL_VALUE(type, .text = text, .integer = integer);
	return node;
}

static struct cel_program *parse_string(struct cel_parser *parser, bool raw)
{
	static const char escapes[] = "\\\"'`?nrt", meanings[] = "\\\"'`?\n\r\t";
	const char *at = parser->at + raw, *escape;
	char quote = *at++, text[SOURCE_MAX];
	size_t length = 0;

	for (; *at && *at != quote && *at != '\n'; at++) {
		if (raw || *at != '\\')
			text[length++] = *at;
		else if (at[1] && (escape = strchr(escapes, *++at)))
			text[length++] = meanings[escape - escapes];
		else
			break;
	}
	if (*at == quote)
		advance(parser, at + 1 - parser->at);
	else
		give_up(parser);
	return constant(parser, CEL_STRING, xstrndup(text, length), 0);
}

static struct cel_program *parse_number(struct cel_parser *parser)
{
	AUTO_FREE char *text = xstrndup(parser->at, strspn(parser->at, WORD "."));
	long long number;

	advance(parser, strlen(text));
	if (text_to_int(text, text_starts_with(text, "0x") ? 16 : 10, 0, INT64_MAX, &number) < 0)
		return constant(parser, CEL_UNSURE, xasprintf("the number %s", text), 0);
	return constant(parser, CEL_INT, NULL, number);
}

static struct cel_program *parse_operands(struct cel_parser *parser, struct cel_program *node,
					  const char *end)
{
	while (!take(parser, end)) {
		add_operand(parser, node, parse_expression(parser));
		if (!take(parser, ",")) {
			require(parser, end);
			break;
		}
	}
	return node;
}

/* What follows the parenthesis of a macro that names a variable. list is NULL for cel.bind. */
static struct cel_program *parse_binder(struct cel_parser *parser, enum cel_form form,
					struct cel_program *list)
{
	struct cel_program *node = node_new(parser, form, take_word(parser), list);
	struct cel_scope scope = { node, parser->scope };

	require(parser, ",");
	if (!list) {
		add_operand(parser, node, parse_expression(parser));
		require(parser, ",");
	}
	parser->scope = &scope;
	add_operand(parser, node, parse_expression(parser));
	parser->scope = scope.outer;
	require(parser, ")");
	return node;
}

/* What follows the parenthesis. Takes over name, and receiver, which may be NULL. */
static struct cel_program *parse_call(struct cel_parser *parser, char *name, struct cel_program *receiver)
{
	if (receiver && (text_equal(name, "all") || text_equal(name, "exists"))) {
		enum cel_form form = *name == 'a' ? CEL_ALL : CEL_EXISTS;

		free(name);
		return parse_binder(parser, form, receiver);
	}

	struct cel_program *node =
		parse_operands(parser, node_new(parser, CEL_FUNCTION, name, receiver), ")");

	if (node->count == 1 && text_equal(name, "has") && node->operands[0]->form == CEL_FIELD)
		node->form = CEL_HAS;
	if (node->count == 2 && text_equal(name, "orValue"))
		node->form = CEL_OR_VALUE;
	if (node->count == 2 && text_equal(name, "matches")) {
		struct cel_value pattern = node->operands[1]->value;

		node->form = CEL_MATCHES;
		node->pattern = pattern.type == CEL_STRING ? cel_pattern_new(pattern.text) : NULL;
	}
	return node;
}

static struct cel_program *parse_name(struct cel_parser *parser)
{
	AUTO_FREE char *name = take_word(parser);

	if (take(parser, "("))
		return parse_call(parser, TAKE(name), NULL);
	for (const struct cel_scope *scope = parser->scope; scope; scope = scope->outer) {
		if (text_equal(scope->binder->name, name)) {
			struct cel_program *node = node_new(parser, CEL_VARIABLE, NULL, NULL);

			node->binder = scope->binder;
			return node;
		}
	}
	if (text_equal(name, "true") || text_equal(name, "false"))
		return constant(parser, CEL_BOOL, NULL, *name == 't');
	if (text_equal(name, "device"))
		return constant(parser, CEL_DEVICE, NULL, 0);
	return constant(parser, CEL_UNSURE, xasprintf("the name %s", name), 0);
}

static struct cel_program *parse_primary(struct cel_parser *parser)
{
	bool raw = tolower((unsigned char)*parser->at) == 'r';

	if (parser->at[raw] == '"' || parser->at[raw] == '\'')
		return parse_string(parser, raw);
	if (isdigit((unsigned char)*parser->at))
		return parse_number(parser);
	if (take(parser, "["))
		return parse_operands(parser, node_new(parser, CEL_ITEMS, NULL, NULL), "]");
	if (take(parser, "cel")) {
		require(parser, ".");
		require(parser, "bind");
		require(parser, "(");
		return parse_binder(parser, CEL_BIND, NULL);
	}
	if (!take(parser, "("))
		return parse_name(parser);

	struct cel_program *node = parse_expression(parser);

	require(parser, ")");
	return node;
}

static struct cel_program *parse_member(struct cel_parser *parser)
{
	struct cel_program *node = parse_primary(parser);

	for (bool dot; (dot = take(parser, ".")) || take(parser, "[");) {
		enum cel_form form = take(parser, "?") ? CEL_MAYBE : CEL_FIELD;
		char *name = dot ? take_word(parser) : NULL;

		if (dot && form == CEL_FIELD && take(parser, "(")) {
			node = parse_call(parser, name, node);
			continue;
		}
		node = node_new(parser, form, NULL, node);
		add_operand(parser, node,
			    dot ? constant(parser, CEL_STRING, name, 0) : parse_expression(parser));
		if (!dot)
			require(parser, "]");
	}
	return node;
}

static struct cel_program *parse_unary(struct cel_parser *parser)
{
	struct cel_program *node;

	if (++parser->depth > HEIGHT_MAX)
		give_up(parser);

	const char *sign = take(parser, "!") ? "!" : take(parser, "-") ? "-" : NULL;

	if (parser->failed)
		node = constant(parser, CEL_BOOL, NULL, 0);
	else if (sign)
		node = node_new(parser, CEL_FUNCTION, xstrdup(sign), parse_unary(parser));
	else
		node = parse_member(parser);
	parser->depth--;
	return node;
}

/* From the loosest to the tightest. An operator comes before those that it begins with. */
static const struct {
	enum cel_form form;
	const char *tokens[8];
} levels[] = {
	{ CEL_OR, { "||" } },
	{ CEL_AND, { "&&" } },
	{ CEL_FUNCTION, { "==", "!=", "<=", ">=", "<", ">", "in" } },
	{ CEL_FUNCTION, { "+", "-" } },
	{ CEL_FUNCTION, { "*", "/", "%" } },
};

static struct cel_program *parse_binary(struct cel_parser *parser, size_t level)
{
	if (level == ARRAY_SIZE(levels))
		return parse_unary(parser);

	size_t from = parser->at - parser->source;
	struct cel_program *node = parse_binary(parser, level + 1), *chain = NULL;

	for (const char *const *token = levels[level].tokens; *token;) {
		if (!take(parser, *token)) {
			token++;
			continue;
		}
		if (!chain || levels[level].form == CEL_FUNCTION)
			node = chain = node_new(parser, levels[level].form, xstrdup(*token), node);
		add_operand(parser, node, parse_binary(parser, level + 1));
		token = levels[level].tokens;
	}
	node->from = from;
	node->to = MAX(from, (size_t)(parser->behind - parser->source));
	return node;
}

static struct cel_program *parse_expression(struct cel_parser *parser)
{
	struct cel_program *node = parse_binary(parser, 0);

	if (!take(parser, "?"))
		return node;
	node = node_new(parser, CEL_CHOICE, NULL, node);
	add_operand(parser, node, parse_binary(parser, 0));
	require(parser, ":");
	parser->depth++;
	add_operand(parser, node, parse_expression(parser));
	parser->depth--;
	return node;
}

/* On one line. */
static char *excerpt(const char *source, size_t from, size_t to)
{
	char *text = xstrndup(source + from, to - from), *out = text;

	for (const char *at = text; *at; out++) {
		size_t blank = strspn(at, " \t\r\n");
		bool breaks = memchr(at, '\n', blank);

		*out = breaks ? ' ' : *at;
		at += breaks ? blank : 1;
	}
	*out = '\0';
	return text_sanitize(text_trim(text));
}

int cel_compile(const char *text, struct cel_program **ret, struct error *err)
{
	struct cel_parser parser = { .source = text, .at = text };

	if (strlen(text) > SOURCE_MAX)
		return error_set(err, -EOPNOTSUPP, "the expression has more than %d bytes", SOURCE_MAX);
	advance(&parser, 0);

	AUTO(drop_cel_program) struct cel_program *root = parse_expression(&parser);

	if (*parser.at)
		give_up(&parser);
	if (parser.failed)
		return error_set(err, -EOPNOTSUPP, "nicdra cannot read the expression from \"%.24s\" on",
				 parser.failed);
	root->text = excerpt(text, 0, strlen(text));
	for (size_t i = 0; root->form == CEL_AND && i < root->count; i++)
		root->operands[i]->text = excerpt(text, root->operands[i]->from, root->operands[i]->to);
	*ret = TAKE(root);
	return 0;
}

void cel_free(struct cel_program *program)
{
	if (!program)
		return;
	for (size_t i = 0; i < program->count; i++)
		cel_free(program->operands[i]);
	cel_pattern_free(program->pattern);
	free(program->operands);
	free(program->name);
	free(program->text);
	free(program);
}
