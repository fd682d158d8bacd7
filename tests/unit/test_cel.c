#include "tests/unit/unit.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/cel/cel.h"

#define SAMPLES "tests/unit/selectors/"

static const char *const verdicts[] = { "false", "true", "fails", "unknown" };

static char *spelt_out(const char *text)
{
	char *whole = xstrdup("");

	for (const char *sign; (sign = strstr(text, "$A")) || strstr(text, "$C");) {
		const char *other = strstr(text, "$C");

		sign = sign && (!other || sign < other) ? sign : other;
		text_append(&whole, "", "%.*sdevice.%s[\"example.com\"]", (int)(sign - text), text,
			    sign[1] == 'A' ? "attributes" : "capacity");
		text = sign + 2;
	}
	text_append(&whole, "", "%s", text);
	return whole;
}

static struct cel_program *compiled(const char *text)
{
	AUTO_FREE char *whole = spelt_out(text);
	struct cel_program *program = NULL;
	struct error err;

	assert_ok(cel_compile(whole, &program, &err), err);
	return program;
}

static void assert_verdict(const char *wanted, const char *text, const json_t *device)
{
	AUTO(drop_cel_program) struct cel_program *program = compiled(text);
	struct error why = { "" };
	const char *found = verdicts[cel_match(program, "example.com", device, &why)];

	if (!text_equal(found, wanted))
		fail_msg("%s: %s, not %s. %s", text, found, wanted, why.text);
}

static json_t *sample_device(void)
{
	return json_load_file(SAMPLES "device.json", 0, NULL);
}

static void it_agrees_with_the_scheduler(void **state)
{
	json_auto_t *device = sample_device();
	AUTO_FREE char *cases = NULL;
	struct error err;
	size_t size, count = 0;

	(void)state;
	assert_ok(file_read(SAMPLES "cases.txt", 1 << 20, &cases, &size, &err), err);
	for (char *rest = cases, *line; (line = strsep(&rest, "\n")) && *line; count++) {
		const char *wanted = strsep(&line, " ");

		if (*wanted != '#')
			assert_verdict(wanted, line, device);
	}
	assert_true(count > 50);
}

static void lists_and_shared_devices_of_later_releases(void **state)
{
	json_auto_t *device =
		parse_json("{'allowMultipleAllocations': true, 'capacity': {'claims': '8'}, 'attributes': "
			   "{'numaNodes': {'ints': [0, 1]}, 'type': {'string': 'vf'}}}");

	(void)state;
	assert_verdict("true", "device.allowMultipleAllocations && $C.claims == quantity('8')", device);
	assert_verdict("true", "$A.numaNodes.includes(1) && $A.type.includes('vf')", device);
	assert_verdict("false", "2 in $A.numaNodes", device);
}

static void it_does_not_guess(void **state)
{
	static const char *const texts[] = {
		"$A.pfName.charAt(0) == 'e'",
		"$A.rail == 0 || $A.speedMbps > 1.5",
		"$A.numaNode == 0u",
		"$A.firmware == '28.39.1002'",
		"semver('1.0.0-a').isLessThan(semver('1.0.0-b'))",
		"semver('v1', true).major() == 1",
		"$A.exists(name, name == 'type')",
		"$A.?rail.or($A.?numaNode).hasValue()",
		"$A.pfName.matches('(?i)ENS')",
		"$A.pfName.matches('e+?')",
		"$A.pfName.matches('[[:alpha:]]')",
		"$A.pfName.matches('(e{60}){60}')",
		"$A['switch'].matches('^l.f')",
		"cel.bind(l,[0,1,2,3,4,5,6,7],l.all(a,l.all(b,l.all(c,l.all(d,l.all(e,true))))))",
	};
	json_auto_t *device = sample_device();

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
		assert_verdict("unknown", texts[i], device);
}

static void what_it_cannot_read_is_refused(void **state)
{
	static const char *const texts[] = {
		"", "(true", "true true", "'open", "'\\", "{'a': 1}.a", "'\\x41'"
	};
	static const char *const endless[] = { "(", "!", "1+", "[", "true?true:", "a.b" };
	struct cel_program *program = NULL;
	struct error err;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
		assert_int_equal(cel_compile(texts[i], &program, &err), -EOPNOTSUPP);
	for (size_t i = 0; i < ARRAY_SIZE(endless); i++) {
		AUTO_FREE char *text = NULL;

		for (int times = 0; times < 1000; times++)
			text_append(&text, "", "%s", endless[i]);
		text_append(&text, "", "1");
		assert_int_equal(cel_compile(text, &program, &err), -EOPNOTSUPP);
	}
}

static void a_selector_comes_apart(void **state)
{
	AUTO(drop_cel_program)
	struct cel_program *program =
		compiled("device.driver == 'x' &&\n  ($A.?rail.hasValue() ||\n  'vlan' in $A) && "
			 "cel.bind(nic, device.attributes['b'], has(nic.root))\n");
	json_auto_t *names = cel_attribute_names(program), *device = sample_device();
	json_auto_t *wanted = parse_json("['example.com/rail', 'example.com/vlan', 'b/root']");
	struct error why;

	(void)state;
	assert_true(json_equal(names, wanted));
	assert_string_equal(cel_text(cel_term(program, 0)), "device.driver == 'x'");
	assert_contains(cel_text(cel_term(program, 1)), "hasValue() || 'vlan' in");
	assert_int_equal(cel_match(cel_term(program, 0), "x", device, &why), CEL_TRUE);
	assert_int_equal(cel_match(cel_term(program, 2), "x", device, &why), CEL_FALSE);
	assert_null(cel_term(program, 3));
	assert_ptr_equal(cel_term(cel_term(program, 1), 0), cel_term(program, 1));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(it_agrees_with_the_scheduler),
		cmocka_unit_test(lists_and_shared_devices_of_later_releases),
		cmocka_unit_test(it_does_not_guess),
		cmocka_unit_test(what_it_cannot_read_is_refused),
		cmocka_unit_test(a_selector_comes_apart),
	};

	memory_init();
	return cmocka_run_group_tests(tests, NULL, NULL);
}
