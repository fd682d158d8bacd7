/* Lists, watch streams and the meaning of the server's errors. */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/apiserver/stream.h"
#include "plugin/apiserver/transfer.h"
#include "tests/unit/unit.h"

#define EVENT(type, name, version)                                                                           \
	"{\"type\":\"" type "\",\"object\":{\"metadata\":{\"name\":\"" name                                  \
	"\",\"resourceVersion\":\"" version "\"}}}\n"

static void note_event(void *seen, const json_t *object, bool deleted)
{
	text_append(seen, " ", "%c%s", deleted ? '-' : '+', json_text_at(object, "metadata.name"));
}

static void note_item(void *seen, const json_t *item)
{
	note_event(seen, item, false);
}

static void a_stream_may_be_cut_anywhere(void **state)
{
	const char text[] =
		EVENT("ADDED", "a", "1") EVENT("MODIFIED", "é\\n", "2") "\r\n" EVENT("DELETED", "a", "3")
			EVENT("BOOKMARK", "", "x9") "{\"type\":\"ADD";
	size_t size = strlen(text);
	struct error err;

	(void)state;
	for (size_t step = 1; step <= size; step++) {
		AUTO_FREE char *seen = NULL;
		struct watch_stream stream = { .on_event = note_event, .context = &seen };

		for (size_t at = 0; at < size; at += step)
			assert_ok(watch_stream_feed(&stream, text + at, MIN(step, size - at), &err), err);
		assert_string_equal(seen, "+a +é\n -a");
		assert_string_equal(stream.version, "x9");
		watch_stream_clear(&stream);
	}
}

static void bad_events_end_a_stream(void **state)
{
	static const struct {
		const char *line;
		int code;
	} cases[] = {
		{ "{\"type\":\"ERROR\",\"object\":{\"code\":410,\"message\":\"too old\"}}\n", -ESTALE },
		{ "{\"type\":\"ERROR\",\"object\":{\"code\":504}}\n", -EAGAIN },
		{ "{\"type\":\"ERROR\"}\n", -EAGAIN },
		{ "{\"type\":\"ADDED\",\"object\":{}}\n", -EPROTO },
		{ "<html>\n", -EPROTO },
		{ "[1, 2]\n", -EPROTO },
	};
	struct error err;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct watch_stream stream = { 0 };

		assert_int_equal(watch_stream_feed(&stream, cases[i].line, strlen(cases[i].line), &err),
				 cases[i].code);
		watch_stream_clear(&stream);
	}
}

static void an_endless_line_is_refused(void **state)
{
	size_t size = 1024 * 1024;
	AUTO_FREE char *part = memset(xcalloc(size, 1), ' ', size);
	struct watch_stream stream = { 0 };
	struct error err;

	(void)state;
	for (int i = 0; i < 4; i++)
		assert_ok(watch_stream_feed(&stream, part, size, &err), err);
	assert_int_equal(watch_stream_feed(&stream, part, 1, &err), -EFBIG);
	watch_stream_clear(&stream);
}

static void lists_are_read_whole_or_not_at_all(void **state)
{
	static const struct {
		const char *text, *seen;
	} cases[] = {
		{ "{\"kind\":\"L\",\"metadata\":{\"resourceVersion\":\"7\"},\"items\":[{\"metadata\":{"
		  "\"name\":\"ü]\"}},"
		  "{\"metadata\":{\"name\":\"b\"}}]}",
		  "start +ü] +b" },
		{ " { \"items\" : [ ] , \"n\" : 1, \"metadata\" : {\"resourceVersion\":\"7\"} }", "start" },
		{ "{\"items\":null,\"listMeta\":{\"resourceVersion\":\"7\"}}", "start" },
	};
	struct error err;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		AUTO_FREE char *seen = xstrdup("start");
		AUTO(list_page_clear) struct list_page page = { 0 };
		size_t size = strlen(cases[i].text);

		assert_ok(list_parse(cases[i].text, size, NULL, note_item, &seen, &page, &err), err);
		assert_string_equal(seen, cases[i].seen);
		assert_string_equal(page.version, "7");
		assert_null(page.next);
		while (size-- > 0)
			assert_int_equal(list_parse(cases[i].text, size, NULL, note_item, &seen, &page, &err),
					 -EPROTO);
	}
}

static void only_a_404_that_names_the_object_means_that_it_is_gone(void **state)
{
	json_auto_t *named = json_pack("{ss s{ss}}", "reason", "NotFound", "details", "name", "c");
	json_auto_t *general = json_pack("{ss s{}}", "reason", "NotFound", "details");
	struct error err;

	(void)state;
	assert_int_equal(api_status_error(404, named, "c", &err), -ENOENT);
	assert_int_equal(api_status_error(404, named, "d", &err), -EOPNOTSUPP);
	assert_int_equal(api_status_error(404, general, "c", &err), -EOPNOTSUPP);
	assert_int_equal(api_status_error(404, general, NULL, &err), -EOPNOTSUPP);
	assert_int_equal(api_status_error(404, NULL, "c", &err), -EOPNOTSUPP);
	assert_int_equal(api_status_error(302, NULL, "c", &err), -EPROTO);
}

static void a_field_is_blamed_by_the_causes_and_not_by_the_message(void **state)
{
	json_auto_t *status = json_pack("{ss s{s[{ss} {ss}]}}", "message", "status.allocation: Invalid value",
					"details", "causes", "field", "spec", "field", "status.devices");

	(void)state;
	assert_true(api_status_blames(status, "status.devices"));
	assert_false(api_status_blames(status, "status.allocation"));
	assert_false(api_status_blames(NULL, "status.allocation"));
}

static void members_that_are_not_wanted_are_not_parsed(void **state)
{
	static const char *const keys[] = { "a", "b", NULL };
	static const char *const cases[][2] = {
		{ "{\"x\":{\"\\u0000\":1},\"a\":1}", "{\"a\":1}" },
		{ "{ \"a\" : \"x\" , \"x\" : 1e999 , \"ab\" : 99999999999999999999 }", "{\"a\":\"x\"}" },
		{ "{\"a\":[{\"\":\"\\ud800\",\"b\":2,\"a\\u0000\":\"\xff\"},\"x\"]}",
		  "{\"a\":[{\"b\":2},\"x\"]}" },
		{ "{\"x\":[\"]}\\\",\\\\\",{\"a\":1}],\"b\":\", }\"}", "{\"b\":\", }\"}" },
		{ "{\"x\":1}", "{}" },
	};
	struct error err;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		json_auto_t *object = NULL;
		size_t size = strlen(cases[i][0]);

		assert_ok(object_parse(cases[i][0], size, keys, &object, &err), err);

		AUTO_FREE char *text = json_dumps(object, JSON_COMPACT);
		assert_string_equal(text, cases[i][1]);
		while (size-- > 0)
			assert_int_equal(object_parse(cases[i][0], size, keys, &object, &err), -EPROTO);
	}
}

static void every_object_has_a_limit_of_values(void **state)
{
	static const char *const keys[] = { "metadata", "name", NULL };
	struct error err;

	(void)state;
	for (size_t count = 65500; count <= 65536; count += 36) {
		AUTO_FREE char *zeros = xcalloc(count, 2);

		for (size_t i = 0; i < 2 * count - 1; i++)
			zeros[i] = i % 2 ? ',' : '0';

		AUTO_FREE char *item = xasprintf(
			"{\"metadata\":{\"name\":\"a\",\"resourceVersion\":\"1\"},\"x\":[%s]}", zeros);
		AUTO_FREE char *list =
			xasprintf("{\"metadata\":{\"resourceVersion\":\"1\"},\"items\":[%s,%s]}", item, item);
		AUTO_FREE char *event = xasprintf("{\"type\":\"ADDED\",\"object\":%s}\n", item);
		AUTO_FREE char *seen = NULL;
		AUTO(list_page_clear) struct list_page page = { 0 };
		AUTO(watch_stream_clear)
		struct watch_stream stream = { .on_event = note_event, .context = &seen };
		json_auto_t *object = NULL;
		int expected = count == 65536 ? -EFBIG : 0;

		assert_int_equal(object_parse(item, strlen(item), NULL, &object, &err), expected);
		assert_int_equal(watch_stream_feed(&stream, event, strlen(event), &err), expected);
		assert_int_equal(list_parse(list, strlen(list), NULL, note_item, &seen, &page, &err),
				 expected);
		list_page_clear(&page);
		assert_ok(list_parse(list, strlen(list), keys, note_item, &seen, &page, &err), err);
		assert_string_equal(seen, expected ? "+a +a" : "+a +a +a +a +a");
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_stream_may_be_cut_anywhere),
		cmocka_unit_test(bad_events_end_a_stream),
		cmocka_unit_test(an_endless_line_is_refused),
		cmocka_unit_test(lists_are_read_whole_or_not_at_all),
		cmocka_unit_test(only_a_404_that_names_the_object_means_that_it_is_gone),
		cmocka_unit_test(a_field_is_blamed_by_the_causes_and_not_by_the_message),
		cmocka_unit_test(members_that_are_not_wanted_are_not_parsed),
		cmocka_unit_test(every_object_has_a_limit_of_values),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
