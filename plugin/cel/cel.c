#include "plugin/cel/cel.h"

#include "base/json.h"
#include "base/text.h"
#include "plugin/cel/cel_tree.h"

#define COST_MAX 20000

struct cel_binding {
	const struct cel_program *binder;
	struct cel_value value;
	const struct cel_binding *outer;
};

static struct cel_value evaluate(struct cel_run *run, const struct cel_program *node,
				 const struct cel_binding *bound);

static struct cel_value as_bool(struct cel_value value)
{
	if (value.type == CEL_BOOL || cel_is_trouble(value))
		return value;
	return CEL_VALUE(CEL_ERROR, .text = "a value that must be true or false is of another type");
}

/* &&, ||, all() and exists(). One deciding operand outweighs the others' errors, wherever it stands. */
static struct cel_value combine(struct cel_run *run, const struct cel_program *node,
				const struct cel_binding *bound, const struct cel_value *list)
{
	bool deciding = node->form == CEL_OR || node->form == CEL_EXISTS;
	struct cel_value answer = CEL_BOOLEAN(!deciding);

	for (size_t i = 0; i < (list ? list->count : node->count); i++) {
		struct cel_value each =
			as_bool(list ? evaluate(run, node->operands[1],
						&(struct cel_binding){ node, list->items[i], bound })
				     : evaluate(run, node->operands[i], bound));

		if (each.type == CEL_BOOL && each.integer == deciding)
			return each;
		if (each.type == CEL_UNSURE || answer.type == CEL_BOOL)
			answer = each;
	}
	return answer;
}

/* As an optional. Once a chain of fields has one, the rest of the chain is optional too. */
static struct cel_value find_field(struct cel_run *run, const struct cel_program *node,
				   const struct cel_binding *bound, bool required)
{
	struct cel_value container = evaluate(run, node->operands[0], bound);
	struct cel_value key = evaluate(run, node->operands[1], bound);

	if (container.type == CEL_OPTIONAL && container.count) {
		container = *container.items;
		required = false;
	}
	if (cel_is_trouble(container) || container.type == CEL_OPTIONAL)
		return container;

	struct cel_value found = cel_is_trouble(key) ? key : cel_find(run, container, key);

	if (cel_is_trouble(found) || !required)
		return found;
	if (found.count)
		return *found.items;
	return cel_printf(run, CEL_ERROR, "no such key: %s", key.text ?: "an index past the list's end");
}

static struct cel_value with_all_operands(struct cel_run *run, const struct cel_program *node,
					  const struct cel_binding *bound)
{
	struct cel_value *values = cel_items(run, node->count);

	for (size_t i = 0; i < node->count; i++) {
		values[i] = evaluate(run, node->operands[i], bound);
		if (cel_is_trouble(values[i]))
			return values[i];
	}
	if (node->form == CEL_ITEMS)
		return CEL_VALUE(CEL_LIST, .items = values, .count = node->count);
	return cel_call(run, node->name, values, node->count);
}

/* The forms that look at their first operand before they evaluate another. */
static struct cel_value after_first(struct cel_run *run, const struct cel_program *node,
				    const struct cel_binding *bound)
{
	struct cel_value first = evaluate(run, node->operands[0], bound);

	if (node->form == CEL_BIND)
		return evaluate(run, node->operands[1], &(struct cel_binding){ node, first, bound });
	if (node->form == CEL_CHOICE)
		first = as_bool(first);
	if (cel_is_trouble(first))
		return first;
	if (node->form == CEL_CHOICE)
		return evaluate(run, node->operands[first.integer ? 1 : 2], bound);
	if (node->form == CEL_OR_VALUE && first.type == CEL_OPTIONAL)
		return first.count ? *first.items : evaluate(run, node->operands[1], bound);
	if (node->form == CEL_MATCHES && first.type == CEL_STRING)
		return cel_pattern_match(node->pattern, first.text);
	if ((node->form == CEL_ALL || node->form == CEL_EXISTS) && first.type == CEL_LIST)
		return combine(run, node, bound, &first);
	return CEL_VALUE(CEL_UNSURE, .text = "a method of such a value");
}

static struct cel_value evaluate(struct cel_run *run, const struct cel_program *node,
				 const struct cel_binding *bound)
{
	struct cel_value found;

	if (++run->cost > COST_MAX)
		return CEL_VALUE(CEL_UNSURE, .text = "an expression with so many steps");
	switch (node->form) {
	case CEL_CONSTANT:
		return node->value;
	case CEL_VARIABLE:
		while (bound && bound->binder != node->binder)
			bound = bound->outer;
		return bound ? bound->value : CEL_VALUE(CEL_UNSURE, .text = "a variable from outside");
	case CEL_AND:
	case CEL_OR:
		return combine(run, node, bound, NULL);
	case CEL_FIELD:
	case CEL_MAYBE:
		return find_field(run, node, bound, node->form == CEL_FIELD);
	case CEL_HAS:
		found = find_field(run, node->operands[0], bound, false);
		return cel_is_trouble(found) ? found : CEL_BOOLEAN(found.count);
	case CEL_ITEMS:
	case CEL_FUNCTION:
		return with_all_operands(run, node, bound);
	default:
		return after_first(run, node, bound);
	}
}

enum cel_verdict cel_match(const struct cel_program *program, const char *driver, const json_t *device,
			   struct error *why)
{
	AUTO(cel_run_clear) struct cel_run run = { .driver = driver, .device = device };
	struct cel_value answer = as_bool(evaluate(&run, program, NULL));

	if (answer.type == CEL_UNSURE)
		return error_set(why, CEL_UNKNOWN, "nicdra does not evaluate %s", answer.text);
	if (answer.type == CEL_ERROR)
		return error_set(why, CEL_FAILS, "%s", answer.text);
	return answer.integer ? CEL_TRUE : CEL_FALSE;
}

const struct cel_program *cel_term(const struct cel_program *program, size_t index)
{
	if (program->form == CEL_AND && program->operands[0]->text)
		return index < program->count ? program->operands[index] : NULL;
	return index == 0 ? program : NULL;
}

const char *cel_text(const struct cel_program *program)
{
	return program->text;
}

static const struct cel_program *resolved(const struct cel_program *node)
{
	while (node->form == CEL_VARIABLE && node->binder->form == CEL_BIND)
		node = node->binder->operands[0];
	return node;
}

static const char *literal(const struct cel_program *node)
{
	node = resolved(node);
	return node->value.type == CEL_STRING ? node->value.text : NULL;
}

static bool is_field(const struct cel_program *node)
{
	return node->form == CEL_FIELD || node->form == CEL_MAYBE;
}

/* Adds the name if names is device.attributes[...]. */
static void add_name(json_t *found, const struct cel_program *names, const char *name)
{
	const struct cel_program *domains = is_field(names) ? resolved(names->operands[0]) : names;

	if (!name || !is_field(domains) || resolved(domains->operands[0])->value.type != CEL_DEVICE ||
	    !text_equal(literal(domains->operands[1]), "attributes"))
		return;

	const char *domain = literal(names->operands[1]);
	AUTO_FREE char *full = domain ? xasprintf("%s/%s", domain, name) : xstrdup(name);

	if (!json_array_has_text(found, text_sanitize(full)))
		json_array_append_new(found, json_text(full));
}

static void add_names(json_t *found, const struct cel_program *node)
{
	if (is_field(node))
		add_name(found, resolved(node->operands[0]), literal(node->operands[1]));
	if (node->form == CEL_FUNCTION && node->count == 2 && text_equal(node->name, "in"))
		add_name(found, resolved(node->operands[1]), literal(node->operands[0]));
	for (size_t i = 0; i < node->count; i++)
		add_names(found, node->operands[i]);
}

json_t *cel_attribute_names(const struct cel_program *program)
{
	json_t *found = json_array();

	add_names(found, program);
	return found;
}
