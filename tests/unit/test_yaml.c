/* Reading and printing YAML. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "plugin/config/yaml.h"
#include "tests/unit/unit.h"

static void assert_reads_as(const char *yaml, size_t size, const char *expected)
{
	json_auto_t *value = NULL;
	struct error err;

	assert_ok(yaml_parse("f", yaml, size, &value, NULL, &err), err);

	AUTO_FREE char *text = json_dumps(value, JSON_COMPACT | JSON_SORT_KEYS | JSON_ENCODE_ANY);
	assert_string_equal(text, expected);
}

static void assert_refused(const char *yaml, const char *expected)
{
	json_t *value = NULL;
	struct error err;

	assert_true(yaml_parse("f", yaml, strlen(yaml), &value, NULL, &err) < 0);
	assert_null(value);
	assert_contains(err.text, expected);
	assert_null(strstr(err.text, "s3cret"));
}

static void every_way_to_save_a_file_reads_the_same(void **state)
{
	static const char *const forms[] = {
		"a: 1\nb: [x, z]\n",
		"a: 1\nb: [x, z]",
		"\357\273\277a: 1\nb: [x, z]\n",
		"a: 1\r\nb:\r\n- x\r\n- z\r\n",
		"a: 1\rb:\r- x\r- z\r",
		"# top\n\na: 1 # one\nb:\n    - 'x'  \n    - \"z\"\n",
		"---\na: 1\nb: [x, z]\n---\n",
		"---\n# Source: chart\n---\na: 1\nb: [x, z]\n...\n",
		"%YAML 1.2\n---\na: 1\nb: [x, z]\n",
		"{\n\t\"a\":1,\n\t\"b\":\t[\n\t\t\"x\",\n\t\t\"z\"\n\t]\n}\n",
		"<<: {a: 2, b: [x, z]}\na: 1\n",
		"a: 1\n<<: [{b: [x, z]}, {a: 3, b: 4}]\n",
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(forms); i++)
		assert_reads_as(forms[i], strlen(forms[i]), "{\"a\":1,\"b\":[\"x\",\"z\"]}");
	assert_reads_as("\xff\xfe"
			"a\0:\0 \0"
			"1\0\r\0\n\0",
			14, "{\"a\":1}");
	assert_reads_as("\xfe\xff\0a\0:\0 \0"
			"1",
			10, "{\"a\":1}");
}

static void scalars_have_the_types_of_yaml_1_2(void **state)
{
	static const char *const cases[][2] = {
		{ "", "null" },
		{ "[~, null, True, FALSE, yes]", "[null,null,true,false,\"yes\"]" },
		{ "[8086, -3, 0710, 0x15B3, 0o17, 1.5]", "[8086,-3,710,5555,15,1.5]" },
		{ "[15b3, 101e, 0000:03:00.1, 1e999, 0x, -, 99999999999999999999]",
		  "[\"15b3\",\"101e\",\"0000:03:00.1\",\"1e999\",\"0x\",\"-\",\"99999999999999999999\"]" },
		{ "['1', !!str 2, !!int '3', \"null\"]", "[\"1\",\"2\",3,\"null\"]" },
		{ "{0x10: a, '<<': b}", "{\"0x10\":\"a\",\"<<\":\"b\"}" },
		{ "[&m {a: &n 1}, *m, *n, {<<: *m, b: 2}]", "[{\"a\":1},{\"a\":1},1,{\"a\":1,\"b\":2}]" },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_reads_as(cases[i][0], strlen(cases[i][0]), cases[i][1]);
}

static void the_source_keeps_lines_and_spelling(void **state)
{
	static const char yaml[] = "base: &base\n  ids:\n  - 0x15B3\n  - '1e10'\nuse:\n  <<: *base\n";
	json_auto_t *value = NULL;
	json_auto_t *source = NULL;
	struct error err;

	(void)state;
	assert_ok(yaml_parse("f", yaml, strlen(yaml), &value, &source, &err), err);

	const json_t *use = yaml_source_member(source, "use"), *ids = yaml_source_member(use, "ids");
	assert_int_equal(yaml_source_line(use), 5);
	assert_int_equal(yaml_source_line(yaml_source_item(ids, 1)), 4);
	assert_string_equal(yaml_source_text(yaml_source_item(ids, 0)), "0x15B3");
	assert_null(yaml_source_text(yaml_source_item(ids, 1)));
}

static void errors_give_the_line_and_never_the_content(void **state)
{
	static const char *const cases[][2] = {
		{ "s3cret: 1\nb: 2\n's3cret': 3\n", "f:3: duplicate key: line 1 has it" },
		{ "a:\n\tb: s3cret\n", "f:2: YAML cannot be indented with tabs" },
		{ "a: 1\nb: \"s3cret\n", "from line 2" },
		{ "a: 1\nb: s3cret: x\n", "f:2: mapping values are not allowed" },
		{ "a: 1\n# s3cret caf\xe9 au lait\n",
		  "f:2: invalid trailing UTF-8 octet; save the file as UTF-8" },
		{ "a: 1\n---\nb: s3cret\n", "f:3: a second document" },
		{ "a:\xc2\xa0s3cret\nb: 1\n", "f:1: this line has a no-break space" },
		{ "```yaml\na: s3cret\n```\n", "f:1: this is a Markdown fence" },
		{ "// s3cret\n{\n  \"a\": 1\n}\n", "f:1: a comment must start with #" },
		{ "a: *s3cret\n", "f:1: an alias" },
		{ "a: &s3cret [*s3cret]\n", "f:1: an alias" },
		{ "a: !s3cret\n", "f:1: unknown tag" },
		{ "a: \"s3cret\\0\"\n", "f:1: a value holds a NUL" },
		{ "[s3cret]: 1\n", "f:1: a key must be text" },
		{ "<<: s3cret\n", "f:1: \"<<\" takes a mapping" },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_refused(cases[i][0], cases[i][1]);
}

static char *repeated(char letter, size_t count)
{
	return memset(xcalloc(count + 1, 1), letter, count);
}

static void limits_hold_through_aliases(void **state)
{
	AUTO_FREE char *open = repeated('[', YAML_MAX_BYTES);
	AUTO_FREE char *close = repeated(']', 20);
	AUTO_FREE char *text = repeated('x', YAML_MAX_BYTES + 1);
	AUTO_FREE char *deep = xasprintf("a: &a %.20s%s\nb: %.20s*a%s\n", open, close, open, close);
	AUTO_FREE char *wide = xasprintf("[&a %.900000s, *a, *a, *a, *a]", text);
	AUTO_FREE char *bomb = xstrdup("a: &a [x, x, x, x, x, x, x, x]");

	(void)state;
	for (int name = 'b'; name <= 'z'; name++)
		text_append(&bomb, "\n", "%c: &%c [*%c, *%c, *%c, *%c]", name, name, name - 1, name - 1,
			    name - 1, name - 1);
	assert_refused(open, "limit of 32 levels");
	assert_refused(deep, "f:2: nested deeper");
	assert_refused(text, "limit of 1048576 bytes");
	assert_refused(wide, "with aliases expanded");
	assert_refused(bomb, "f:8: past the limit of 100000 values");
}

static void files_are_named_in_errors(void **state)
{
	AUTO_FREE char *path = xasprintf("%s/c.yaml", (const char *)*state);
	json_t *value = NULL;
	struct error err;

	assert_int_equal(yaml_read_file(path, &value, &err), -ENOENT);
	tree_write(*state, "c.yaml", "a: 1\na: 2\n");
	assert_int_equal(yaml_read_file(path, &value, &err), -EBADMSG);
	assert_contains(err.text, "/c.yaml:2: ");
}

static void what_is_printed_reads_back(void **state)
{
	json_auto_t *value = json_pack("{s[sssssssssss] s{si sb sn} s[] s{}}", "texts", "eth0", "8086", "no",
				       "", "null", "0000:03:00.1", "a: b", "a #b", "two\nlines", "x ",
				       "caf\xc3\xa9", "more", "<<", -1, "1", 1, "z", "list", "map");
	json_auto_t *again = NULL;
	AUTO_FREE char *text = NULL;
	struct error err;
	size_t size;
	FILE *out = open_memstream(&text, &size);

	(void)state;
	assert_ok(yaml_print(out, value, &err), err);
	fclose(out);
	assert_true(text_starts_with(text, "texts:\n- eth0\n- \"8086\"\n- \"no\"\n"));
	assert_contains(text, "\"0000:03:00.1\"");
	assert_ok(yaml_parse("f", text, size, &again, NULL, &err), err);
	assert_true(json_equal(value, again));
}

static void a_copy_is_printed_as_kubectl_would_read_it(void **state)
{
	const char *yaml = "[0644, '0644', yes, 'yes', yEs, 1_000, 0x10, 09, 0.1, 1.2.3, {a: [Off, ~]}]";
	json_auto_t *value = NULL;
	json_auto_t *source = NULL;
	AUTO_FREE char *text = NULL;
	struct error err;
	size_t size;
	FILE *out = open_memstream(&text, &size);

	(void)state;
	assert_ok(yaml_parse("f", yaml, strlen(yaml), &value, &source, &err), err);

	json_auto_t *copy = yaml_as_kubectl(value, source);
	assert_ok(yaml_print(out, copy, &err), err);
	fclose(out);
	assert_string_equal(text, "- 420\n- \"0644\"\n- true\n- \"yes\"\n- yEs\n- 1000\n- 16\n- 9\n- 0.1\n"
				  "- \"1.2.3\"\n- a:\n  - false\n  - null\n");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_way_to_save_a_file_reads_the_same),
		cmocka_unit_test(scalars_have_the_types_of_yaml_1_2),
		cmocka_unit_test(the_source_keeps_lines_and_spelling),
		cmocka_unit_test(errors_give_the_line_and_never_the_content),
		cmocka_unit_test(limits_hold_through_aliases),
		tree_test(files_are_named_in_errors),
		cmocka_unit_test(what_is_printed_reads_back),
		cmocka_unit_test(a_copy_is_printed_as_kubectl_would_read_it),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
