/* The operators and functions whose arguments are all evaluated first. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "plugin/cel/cel_value.h"

struct cel_arguments {
	struct cel_run *run;
	const char *name;
	struct cel_value a, b;
};

static struct cel_value whole_number(int64_t number)
{
	return CEL_VALUE(CEL_INT, .integer = number);
}

static struct cel_value equality(const struct cel_arguments *call)
{
	struct cel_value same = cel_equal(call->run, call->a, call->b);

	same.integer ^= *call->name == '!';
	return same;
}

/* Returns what follows the three numbers, or NULL if the text does not begin with them. */
static const char *version_numbers(const char *text, int64_t numbers[3])
{
	for (int i = 0; i < 3; i++) {
		size_t digits = strspn(text, "0123456789");

		if (!digits || digits > 18 || (digits > 1 && *text == '0') || (i < 2 && text[digits] != '.'))
			return NULL;
		numbers[i] = strtoll(text, NULL, 10);
		text += digits + (i < 2);
	}
	return text;
}

static struct cel_value version_order(const char *a, const char *b)
{
	int64_t left[3], right[3];

	a = version_numbers(a, left);
	b = version_numbers(b, right);
	for (int i = 0; a && b && i < 3; i++) {
		if (left[i] != right[i])
			return whole_number(left[i] < right[i] ? -1 : 1);
	}
	if (!a || !b || (*a == '-' && *b == '-' && !text_equal(a, b)))
		return CEL_VALUE(CEL_UNSURE, .text = "the order of such versions");
	return whole_number((*b == '-') - (*a == '-'));
}

static struct cel_value compare(const struct cel_arguments *call)
{
	struct cel_value a = call->a, b = call->b;

	if (a.type == CEL_VERSION)
		return version_order(a.text, b.text);
	if (a.type == CEL_QUANTITY)
		return whole_number((a.quantity > b.quantity) - (a.quantity < b.quantity));
	if (a.type == CEL_STRING)
		return whole_number(strcmp(a.text, b.text));
	return whole_number((a.integer > b.integer) - (a.integer < b.integer));
}

static struct cel_value inequality(const struct cel_arguments *call)
{
	struct cel_value order = compare(call);
	bool less = *call->name == '<' || text_equal(call->name, "isLessThan");

	if (cel_is_trouble(order))
		return order;
	return CEL_BOOLEAN(order.integer ? (order.integer < 0) == less : call->name[1] == '=');
}

static struct cel_value arithmetic(const struct cel_arguments *call)
{
	int64_t a = call->a.integer, b = call->b.integer, result = 0;
	char sign = *call->name;
	bool fails = sign == '+'   ? __builtin_add_overflow(a, b, &result)
		     : sign == '-' ? __builtin_sub_overflow(a, b, &result)
		     : sign == '*' ? __builtin_mul_overflow(a, b, &result)
				   : b == 0 || (a == INT64_MIN && b == -1);

	if (fails)
		return CEL_VALUE(CEL_ERROR, .text = b ? "an integer overflows" : "a division by zero");
	return whole_number(sign == '/' ? a / b : sign == '%' ? a % b : result);
}

static struct cel_value negative(const struct cel_arguments *call)
{
	return arithmetic(&(struct cel_arguments){ .name = "-", .b = call->a });
}

static struct cel_value opposite(const struct cel_arguments *call)
{
	return CEL_BOOLEAN(!call->a.integer);
}

static struct cel_value joined(const struct cel_arguments *call)
{
	return cel_printf(call->run, CEL_STRING, "%s%s", call->a.text, call->b.text);
}

static struct cel_value has_item(struct cel_run *run, struct cel_value list, struct cel_value item)
{
	struct cel_value answer = CEL_BOOLEAN(false);

	run->cost += list.count;
	for (size_t i = 0; i < list.count; i++) {
		struct cel_value same = cel_equal(run, item, list.items[i]);

		if (cel_is_trouble(same))
			answer = same;
		else if (same.integer)
			return same;
	}
	return answer;
}

static struct cel_value in_list(const struct cel_arguments *call)
{
	return has_item(call->run, call->b, call->a);
}

static struct cel_value includes(const struct cel_arguments *call)
{
	return call->a.type == CEL_LIST ? has_item(call->run, call->a, call->b) : equality(call);
}

static struct cel_value in_names(const struct cel_arguments *call)
{
	struct cel_value found = cel_find(call->run, call->b, call->a);

	return cel_is_trouble(found) ? found : CEL_BOOLEAN(found.count);
}

static struct cel_value in_domains(const struct cel_arguments *call)
{
	const char *name;
	json_t *entry;

	json_object_foreach((json_t *)call->b.json, name, entry) {
		const char *domain = strchr(name, '/') ? name : call->run->driver;
		size_t length = strcspn(domain, "/");

		if (strlen(call->a.text) == length && strncmp(domain, call->a.text, length) == 0)
			return CEL_BOOLEAN(true);
	}
	return CEL_BOOLEAN(false);
}

static struct cel_value size_of(const struct cel_arguments *call)
{
	int64_t size = (int64_t)call->a.count;

	/* A string's is in code points. */
	for (const char *at = call->a.text; at && *at; at++)
		size += (*at & 0xc0) != 0x80;
	return whole_number(size);
}

static struct cel_value has_part(const struct cel_arguments *call)
{
	const char *text = call->a.text, *part = call->b.text;

	return CEL_BOOLEAN(text_equal(call->name, "startsWith") ? text_starts_with(text, part)
			   : text_equal(call->name, "endsWith") ? text_ends_with(text, part)
								: strstr(text, part) != NULL);
}

static struct cel_value in_one_case(const struct cel_arguments *call)
{
	struct cel_value copy = cel_printf(call->run, CEL_STRING, "%s", call->a.text);

	for (unsigned char *at = (unsigned char *)copy.text; *at; at++)
		*at = *call->name == 'l' ? tolower(*at) : toupper(*at);
	return copy;
}

static struct cel_value to_int(const struct cel_arguments *call)
{
	long long number = call->a.integer;
	const char *text = call->a.text;

	if (text &&
	    (isspace((unsigned char)*text) || text_to_int(text, 10, INT64_MIN, INT64_MAX, &number) < 0))
		return cel_printf(call->run, CEL_ERROR, "\"%s\" is not an integer", text);
	return whole_number(number);
}

static struct cel_value to_string(const struct cel_arguments *call)
{
	if (call->a.type == CEL_INT)
		return cel_printf(call->run, CEL_STRING, "%lld", (long long)call->a.integer);
	return CEL_VALUE(CEL_STRING, .text = call->a.text ?: call->a.integer ? "true" : "false");
}

static struct cel_value to_quantity(const struct cel_arguments *call)
{
	return cel_quantity(call->run, call->a.text);
}

static struct cel_value to_version(const struct cel_arguments *call)
{
	int64_t numbers[3];
	const char *rest = version_numbers(call->a.text, numbers);

	if (!rest || !strchr("-+", *rest))
		return cel_printf(call->run, CEL_ERROR, "\"%s\" is not a semantic version", call->a.text);
	return CEL_VALUE(CEL_VERSION, .text = call->a.text);
}

static struct cel_value version_part(const struct cel_arguments *call)
{
	static const char *const parts[] = { "major", "minor", "patch" };
	int64_t numbers[3];

	if (!version_numbers(call->a.text, numbers))
		return CEL_VALUE(CEL_UNSURE, .text = "such a version");
	return whole_number(numbers[text_position(call->name, parts, ARRAY_SIZE(parts))]);
}

static struct cel_value has_value(const struct cel_arguments *call)
{
	return CEL_BOOLEAN(call->a.count);
}

static struct cel_value value_of(const struct cel_arguments *call)
{
	return call->a.count ? *call->a.items : CEL_VALUE(CEL_ERROR, .text = "value() of an empty optional");
}

/* A signature has a letter of enum cel_type for each argument, or '.' for any type. */
static const struct cel_function {
	const char *name, *signatures;
	struct cel_value (*run)(const struct cel_arguments *call);
} functions[] = {
	{ "==", "..", equality },
	{ "!=", "..", equality },
	{ "in", "sn", in_names },
	{ "in", "sd", in_domains },
	{ "in", ".l", in_list },
	{ "!", "b", opposite },
	{ "<", "ii ss bb", inequality },
	{ "<=", "ii ss bb", inequality },
	{ ">", "ii ss bb", inequality },
	{ ">=", "ii ss bb", inequality },
	{ "+", "ss", joined },
	{ "+", "ii", arithmetic },
	{ "-", "ii", arithmetic },
	{ "*", "ii", arithmetic },
	{ "/", "ii", arithmetic },
	{ "%", "ii", arithmetic },
	{ "-", "i", negative },
	{ "size", "s l", size_of },
	{ "startsWith", "ss", has_part },
	{ "endsWith", "ss", has_part },
	{ "contains", "ss", has_part },
	{ "lowerAscii", "s", in_one_case },
	{ "upperAscii", "s", in_one_case },
	{ "includes", "..", includes },
	{ "int", "i s", to_int },
	{ "string", "i s b", to_string },
	{ "quantity", "s", to_quantity },
	{ "semver", "s", to_version },
	{ "compareTo", "qq vv", compare },
	{ "isLessThan", "qq vv", inequality },
	{ "isGreaterThan", "qq vv", inequality },
	{ "major", "v", version_part },
	{ "minor", "v", version_part },
	{ "patch", "v", version_part },
	{ "hasValue", "o", has_value },
	{ "value", "o", value_of },
};

static bool accepts(const char *signatures, const char *types)
{
	for (const char *at = signatures; *at; at += strspn(at, " ")) {
		size_t length = strcspn(at, " "), same = 0;

		while (same < length && types[same] && (at[same] == '.' || at[same] == types[same]))
			same++;
		if (same == length && !types[same])
			return true;
		at += length;
	}
	return false;
}

struct cel_value cel_call(struct cel_run *run, const char *name, const struct cel_value *args, size_t count)
{
	struct cel_arguments call = { .run = run, .name = name };
	char types[3] = "";
	bool known = false;

	if (count == 1 || count == 2) {
		call.a = args[0];
		call.b = args[count - 1];
		types[0] = (char)call.a.type;
		types[count - 1] = (char)call.b.type;
	}
	for (const struct cel_function *each = functions; each < functions + ARRAY_SIZE(functions); each++) {
		if (!text_equal(each->name, name))
			continue;
		if (accepts(each->signatures, types))
			return each->run(&call);
		known |= strcspn(each->signatures, " ") == count;
	}
	/* The table is complete for these types alone. */
	if (known && strspn(types, "bis") == count)
		return cel_printf(run, CEL_ERROR, "%s does not take values of these types", name);
	return cel_printf(run, CEL_UNSURE, known ? "%s with these types" : "the function %s", name);
}
